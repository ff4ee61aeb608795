"""From labelled vectors to a verdict, the attributes behind it, and a classifier.

Shape suffixes: N images, C classes.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from runner.examine.attributes import Attribute, Inputs
from runner.examine.crossfit import FOLDS
from runner.examine.decision import Decision, Model
from runner.examine.evidence import ENOUGH_EXCEPTIONS
from runner.examine.plain import fit_plain

Verdict = Literal["shortcut", "suspected", "none_found", "cannot_tell"]
Obstacle = Literal[
    "at_chance",
    "few_images",
    "few_units",
    "empty_group",
    "unclear_groups",
    "no_errors",
    "unlike_test",
]

FEWEST_IMAGES = 200
"""With fewer, even a tenth of them are not enough exceptions."""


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
    decision = Decision(inputs)
    attributes, fix = decision.attributes_and_fix()
    verdict, obstacle = _verdict(attributes, decision)
    fold_N = torch.full_like(inputs.y_N, -1)
    fold_N[decision.rows] = decision.crossfit.fold_N
    return Examination(
        verdict,
        obstacle,
        attributes,
        decision.model(fit_plain(decision.crossfit)),
        decision.model(fix) if fix else None,
        decision.evidence.names_FCD is not None,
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
        decision = Decision(dataclasses.replace(inputs, y_N=y_N, known=given))
        fix = decision.attributes_and_fix()[1]
        return decision.model(fix) if fix else None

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


def _verdict(
    attributes: Sequence[Attribute], decision: Decision
) -> tuple[Verdict, Obstacle | None]:
    findings = [attribute for attribute in attributes if attribute.is_finding]
    if any(attribute.status == "shortcut" for attribute in findings):
        return "shortcut", None
    has_names = decision.evidence.names_FCD is not None
    if any(
        a.status != "weak" or a.source == "suspected" or (has_names and a.words) for a in findings
    ):
        return "suspected", None
    if not decision.beats_chance:
        return "cannot_tell", "at_chance"
    if len(decision.rows) < FEWEST_IMAGES:
        return "cannot_tell", "few_images"
    if not decision.evidence.beats_chance(decision.units):
        return "cannot_tell", "few_units"
    given = [a.codes_N[decision.rows] for a in attributes if a.source == "given"]
    if any((codes_N >= 0).sum() < ENOUGH_EXCEPTIONS for codes_N in given):
        return "cannot_tell", "empty_group"
    if findings:
        return "cannot_tell", "unclear_groups"
    if not has_names and decision.evidence.errors < ENOUGH_EXCEPTIONS:
        return "cannot_tell", "no_errors"
    return "none_found", None
