"""From labelled vectors to a verdict, the attributes behind it, and a classifier.

Shape suffixes: N images, C classes.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from runner.core.calibration import Calibration, calibrate
from runner.core.classifier import Linear, combined, mean_by
from runner.examine.attributes import Attribute, Inputs
from runner.examine.crossfit import FOLDS, CrossFit, assign_folds
from runner.examine.discovery import discover, without_overlaps
from runner.examine.evidence import ENOUGH_EXCEPTIONS, Evidence
from runner.examine.fix import Fit, fit_fix
from runner.examine.plain import fit_plain
from runner.examine.sample import Sample
from runner.examine.suspects import described, unrelated_differences

Verdict = Literal["shortcut", "suspected", "none_found", "cannot_tell"]
Obstacle = Literal["at_chance", "few_images", "unclear_groups", "no_errors"]

FEWEST_IMAGES = 200
"""With fewer, even a tenth of them are not enough exceptions."""
_COST_TO_GIVEN, _COST_TO_FOUND = 0.02, 0.1
"""How much accuracy the worst group so far may lose, so that the fix can ignore one more attribute.
A part of the class itself costs far more than a second shortcut does."""


class Model(NamedTuple):
    classifier: Linear
    calibration: Calibration
    logits_NC: Tensor
    """For every image, from a fit that lacked its label."""


@dataclass(frozen=True)
class Examination:
    verdict: Verdict
    obstacle: Obstacle | None
    """Why the verdict is `cannot_tell`."""
    attributes: list[Attribute]
    """All that were given or found: shortcuts by their harm, other findings, and then the rest."""
    plain: Model
    fixed: Model | None
    """Only if the verdict is `shortcut`."""
    has_useful_names: bool
    fold_N: Tensor
    """The fold in which each labelled image was held out, and -1 for the others."""

    @property
    def model(self) -> Model:
        """The one to use."""
        return self.fixed or self.plain


def examine(inputs: Inputs) -> Examination:
    """Look for shortcuts, and fit a classifier that ignores those that the exceptions prove.

    Both classifiers are fitted to all the labelled images. The same inputs give the same result.
    """
    search = _Search(inputs)
    attributes, fix = search.attributes_and_fix()
    verdict, obstacle = _verdict(attributes, search)
    fold_N = torch.full_like(inputs.y_N, -1)
    fold_N[search.rows] = search.crossfit.fold_N
    return Examination(
        verdict,
        obstacle,
        attributes,
        search.model(fit_plain(search.crossfit)),
        search.model(fix) if fix else None,
        search.evidence.names_FCD is not None,
        fold_N,
    )


def cross_validate(inputs: Inputs, examination: Examination) -> tuple[Tensor, Tensor, int]:
    """Repeat the search and the fix without each fold, and predict that fold.

    The fix's own held-out logits would flatter it, since the attributes were found, and its heads
    weighed, on all the images. A fold in which nothing is found gets the plain classifier.

    Returns:
        Each image's predicted class and its probabilities, and how many folds found a shortcut.
    """
    given = [attribute for attribute in inputs.known if attribute.source == "given"]

    def fix_without(is_held_out_N: Tensor) -> Model | None:
        y_N = inputs.y_N.masked_fill(is_held_out_N, -1)
        if len(y_N[y_N >= 0].unique()) < len(inputs.classes):
            return None  # All of some class is in this fold, as when it has only one patient.
        search = _Search(dataclasses.replace(inputs, y_N=y_N, known=given))
        fix = search.attributes_and_fix()[1]
        return search.model(fix) if fix else None

    plain = examination.plain
    predicted_N, probabilities_NC = plain.logits_NC.argmax(1), plain.calibration(plain.logits_NC)
    folds, found = [examination.fold_N == fold for fold in range(FOLDS)], 0
    for is_held_out_N, model in zip(folds, _side_by_side(fix_without, folds), strict=True):
        if model:
            predicted_N[is_held_out_N] = model.logits_NC[is_held_out_N].argmax(1)
            probabilities_NC[is_held_out_N] = model.calibration(model.logits_NC[is_held_out_N])
            found += 1
    return predicted_N, probabilities_NC, found


def _side_by_side(
    fit: Callable[[Tensor], Model | None], folds: Sequence[Tensor]
) -> Iterator[Model | None]:
    """The folds share out torch's threads, since most of a search's steps are too small for two."""
    threads = torch.get_num_threads()
    workers = min(threads, len(folds))
    try:
        with ThreadPoolExecutor(workers, "", torch.set_num_threads, (threads // workers,)) as pool:
            yield from pool.map(fit, folds)
    finally:
        torch.set_num_threads(threads)


def worst_group(logits_NC: Tensor, y_N: Tensor, attributes: Sequence[Tensor]) -> float:
    """The lowest accuracy of any class, or of any group of one of these attributes."""
    right_N = (logits_NC.argmax(1) == y_N).float()
    groupings = [combined(y_N)] + [combined(y_N, codes_N) for codes_N in attributes]
    return min(float(mean_by(group_N, right_N).min()) for group_N in groupings)


class _Search:
    """The part of an examination that cross-validation repeats."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.rows = inputs, (inputs.y_N >= 0).nonzero()[:, 0]
        y_N = inputs.y_N[self.rows]
        unit_N = self.rows if inputs.unit_N is None else inputs.unit_N[self.rows]
        given = [a.codes_N[self.rows] for a in inputs.known if a.source == "given"]
        fold_N = assign_folds(combined(y_N, *given), unit_N, inputs.seed)
        self.crossfit = CrossFit(inputs.x_ND[self.rows], y_N, fold_N)
        self._names_CD = (
            inputs.vocabulary.class_names(inputs.classes) if inputs.vocabulary else None
        )
        self.evidence = Evidence(self.crossfit, self._names_CD)
        self.beats_chance = self.evidence.beats_chance(len(unit_N.unique()))

    def attributes_and_fix(self) -> tuple[list[Attribute], Fit | None]:
        if not self.beats_chance:
            return list(self.inputs.known), None
        attributes = [self._tested(attribute) for attribute in self.inputs.known]
        sample = Sample(self.inputs, self.rows, self.evidence, self._names_CD)
        attributes += [described(sample, phrases) for phrases in self.inputs.suspects]
        ignored = _shortcuts(attributes)
        fix = self._fix(ignored) if ignored else None

        # Each found shortcut joins the fix only if the groups of those before it can afford that.
        cost = _COST_TO_GIVEN if ignored else _COST_TO_FOUND
        found = discover(sample, ignored)
        for index, attribute in enumerate(found):
            if attribute.status == "shortcut":
                wider = self._fix([*ignored, attribute])
                if fix and self._worst(wider, ignored) < self._worst(fix, ignored) - cost:
                    found[index] = _left_alone(attribute)
                else:
                    fix, ignored = wider, [*ignored, attribute]

        for attribute in unrelated_differences(sample, ignored):
            if not any(attribute.shares_a_name(other) for other in attributes + found):
                attributes.append(attribute)
        return sorted(attributes + found, key=_rank), fix

    def model(self, fit: Fit) -> Model:
        logits_NC = fit.classifier(self.inputs.x_ND)
        logits_NC[self.rows] = fit.held_out_NC
        return Model(fit.classifier, calibrate(fit.held_out_NC, self.crossfit.y_N), logits_NC)

    def _tested(self, attribute: Attribute) -> Attribute:
        """A column that the user did not give may follow from the label, so it is only reported."""
        status, skew, harm = self.evidence.test(attribute.codes_N[self.rows])
        tested = dataclasses.replace(attribute, status=status, skew=skew, harm=harm)
        return _left_alone(tested) if attribute.source == "column" else tested

    def _fix(self, attributes: Sequence[Attribute]) -> Fit:
        known = [a.codes_N[self.rows] for a in attributes if a.source != "proposed"]
        found = [a.codes_N[self.rows] for a in attributes if a.source == "proposed"]
        return fit_fix(self.crossfit, known + without_overlaps(found), self._names_CD)

    def _worst(self, fit: Fit, attributes: Sequence[Attribute]) -> float:
        return worst_group(
            fit.held_out_NC, self.crossfit.y_N, [a.codes_N[self.rows] for a in attributes]
        )


def _rank(attribute: Attribute) -> tuple[bool, bool, bool, bool, float]:
    return (
        attribute.status != "shortcut",
        not attribute.is_finding,
        attribute.source != "given",
        attribute.status == "weak",
        -attribute.harm,
    )


def _shortcuts(attributes: Sequence[Attribute]) -> list[Attribute]:
    return [attribute for attribute in attributes if attribute.status == "shortcut"]


def _left_alone(attribute: Attribute) -> Attribute:
    if attribute.status == "shortcut":
        return dataclasses.replace(attribute, status="not_fixed")
    return attribute


def _verdict(attributes: Sequence[Attribute], search: _Search) -> tuple[Verdict, Obstacle | None]:
    findings = [attribute for attribute in attributes if attribute.is_finding]
    if any(attribute.status == "shortcut" for attribute in findings):
        return "shortcut", None
    has_names = search.evidence.names_FCD is not None
    if any(
        a.status != "weak" or a.source == "suspected" or (has_names and a.words) for a in findings
    ):
        return "suspected", None
    if not search.beats_chance:
        return "cannot_tell", "at_chance"
    if len(search.rows) < FEWEST_IMAGES:
        return "cannot_tell", "few_images"
    if findings:
        return "cannot_tell", "unclear_groups"
    if not has_names and search.evidence.errors < ENOUGH_EXCEPTIONS:
        return "cannot_tell", "no_errors"
    return "none_found", None
