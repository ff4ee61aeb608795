"""Decide which attributes a classifier should ignore, and fit it.

Shape suffixes: N images, C classes.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from runner.core.calibration import Calibration, calibrate
from runner.core.classifier import Linear, combined, mean_by
from runner.examine.attributes import Attribute, Inputs
from runner.examine.crossfit import CrossFit, assign_folds
from runner.examine.discovery import discover
from runner.examine.evidence import Evidence, exceptions
from runner.examine.fix import Fit, fit_fix
from runner.examine.overlap import is_same, named_after_column, without_overlaps
from runner.examine.plain import fit_discriminant
from runner.examine.sample import Sample
from runner.examine.suspects import described, unrelated_differences

_COST_TO_GIVEN, _COST_TO_FOUND = 0.02, 0.1
"""How much accuracy the worst group so far may lose, so that the fix can ignore one more attribute.
A part of the class itself costs far more than a second shortcut does."""


class Model(NamedTuple):
    classifier: Linear
    calibration: Calibration
    logits_NC: Tensor
    """For every image, from a fit that lacked its label."""


def worst_group(logits_NC: Tensor, y_N: Tensor, attributes: Sequence[Tensor]) -> float:
    """The lowest accuracy of any class, or of any group of one of these attributes."""
    right_N = (logits_NC.argmax(1) == y_N).float()
    groupings = [combined(y_N)] + [combined(y_N, codes_N) for codes_N in attributes]
    return min(float(mean_by(group_N, right_N).min()) for group_N in groupings)


class Decision:
    """The part of an examination that cross-validation repeats: the search and the fix."""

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
        self.units = len(unit_N.unique())
        self.beats_chance = self.evidence.beats_chance(len(self.rows))

    def attributes_and_fix(self) -> tuple[list[Attribute], Fit | None]:
        if not self.beats_chance:
            return list(self.inputs.known), None
        known = [self._tested(attribute) for attribute in self.inputs.known]
        sample = Sample(self.inputs, self.rows, self.evidence, self._names_CD)
        known += [described(sample, phrases) for phrases in self.inputs.suspects]
        ignored = _shortcuts(known)
        fix = self._fix(ignored) if ignored else None
        if fix and not self._helps(fix, ignored):
            known, fix, ignored = [_left_alone(attribute) for attribute in known], None, []

        given, found = [a for a in known if a.source == "given"], list[Attribute]()
        for attribute in discover(sample, ignored):
            if any(is_same(sample, attribute, other) for other in given):
                continue  # The given groups have been judged already, on their true values.
            if attribute.status == "shortcut":
                wider = self._fix([*ignored, attribute])
                if self._helps(wider, [attribute]) and self._affords(wider, fix, given, ignored):
                    fix, ignored = wider, [*ignored, attribute]
                else:
                    attribute = _left_alone(attribute)
            found.append(named_after_column(sample, attribute, known))

        for attribute in unrelated_differences(sample, ignored):
            if not any(attribute.shares_a_name(other) for other in known + found):
                known.append(attribute)
        return sorted(known + found, key=_rank), fix

    @cached_property
    def _unfixed(self) -> Fit:
        return fit_discriminant(self.crossfit)

    def _helps(self, fix: Fit, attributes: Sequence[Attribute]) -> bool:
        """Whether it keeps up the lower of two accuracies: on the exceptions, and on the rest."""
        y_N = self.crossfit.y_N
        is_exception_N = torch.zeros_like(y_N, dtype=torch.bool)
        for codes_N in self._codes(attributes):
            is_exception_N[codes_N >= 0] |= exceptions(y_N[codes_N >= 0], codes_N[codes_N >= 0])
        part_N = combined(is_exception_N.long())
        before, after = (
            mean_by(part_N, (fit.held_out_NC.argmax(1) == y_N).float()).min()
            for fit in (self._unfixed, fix)
        )
        return bool(after >= before - _COST_TO_GIVEN)

    def _affords(
        self, wider: Fit, fix: Fit | None, given: Sequence[Attribute], ignored: Sequence[Attribute]
    ) -> bool:
        """Whether the groups that come first can afford a fix that ignores one more attribute."""
        if not given and not ignored:
            return True
        first, cost = (given, _COST_TO_GIVEN) if given else (ignored, _COST_TO_FOUND)
        before, after = (
            worst_group(fit.held_out_NC, self.crossfit.y_N, self._codes(first))
            for fit in (fix or self._unfixed, wider)
        )
        return after >= before - cost

    def _codes(self, attributes: Iterable[Attribute]) -> list[Tensor]:
        return [attribute.codes_N[self.rows] for attribute in attributes]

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
        known = self._codes(a for a in attributes if a.source != "proposed")
        found = self._codes(a for a in attributes if a.source == "proposed")
        return fit_fix(self.crossfit, known + without_overlaps(found), self._names_CD)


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
