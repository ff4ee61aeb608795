"""How a classifier does on held-out images, group by group. The intervals are the studies' own."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from runner.audit.labels import Codes, Labels
from runner.examine.attributes import Attribute
from runner.intervals import (
    Rate,
    contenders,
    effective_trials,
    paired_change,
    wilson,
    worst_change,
    worst_rate,
)

FEWEST_RANKED = 20

Rows = NDArray[np.intp]


class Group(NamedTuple):
    """One class, within one value of an attribute or as a whole."""

    name: str
    y: int
    rows: Rows
    among: Rows
    """The images of every class that share its value."""
    attribute: Attribute | None
    trained_on: int
    is_ranked: bool


@dataclass(frozen=True)
class Outputs:
    """A classifier's, for every image."""

    predicted: Codes
    probabilities: NDArray[np.float32] | None = None


class Measures:
    """The groups of the scored images, and any classifier's figures on them.

    Args:
        labels: Of all the images.
        attributes: Those whose groups are shown. If the user gave any, only theirs are ranked.
        is_scored: The images that the figures are of.
    """

    def __init__(
        self, labels: Labels, attributes: Sequence[Attribute], is_scored: NDArray[np.bool_]
    ) -> None:
        self.labels, self.rows = labels, np.flatnonzero(is_scored)
        self._is_scored, self._is_training = is_scored, ~labels.in_split("test")
        has_given = any(attribute.source == "given" for attribute in attributes)
        self.groups = list[Group]()
        for attribute in attributes:
            is_doubtful = attribute.is_rough or attribute.source == "column"
            may_rank = attribute.source == "given" or not (has_given or is_doubtful)
            for code, value in enumerate(attribute.values):
                has_value = attribute.codes_N.numpy() == code
                self.groups += self._each_class(has_value, attribute, f" / {value}", may_rank)
        # A class whose images are not all in ranked groups must not drop out of sight.
        is_covered = np.zeros(len(labels.y), bool)
        for group in self.groups:
            is_covered[group.rows] |= group.is_ranked
        self.classes = self._each_class(np.ones(len(labels.y), bool), None, "", True)
        self.groups += [g for g in self.classes if not (len(g.rows) and is_covered[g.rows].all())]

    def _each_class(
        self, is_member: NDArray[np.bool_], attribute: Attribute | None, suffix: str, may_rank: bool
    ) -> list[Group]:
        labels, among = self.labels, np.flatnonzero(is_member & self._is_scored)
        trained_on = np.bincount(
            labels.y[is_member & self._is_training], minlength=len(labels.classes)
        )
        groups, classes = [], labels.y[among]
        for y, name in enumerate(labels.classes):
            rows = among[classes == y]
            is_ranked = may_rank and len(rows) >= FEWEST_RANKED
            groups.append(Group(name + suffix, y, rows, among, attribute, trained_on[y], is_ranked))
        return groups

    @cached_property
    def ranked(self) -> list[Group]:
        return [group for group in self.groups if group.is_ranked]

    def right(self, outputs: Outputs, rows: Rows) -> NDArray[np.bool_]:
        return np.asarray(outputs.predicted[rows] == self.labels.y[rows])

    def rate(self, outputs: Outputs, rows: Rows | None = None) -> Rate | None:
        """The accuracy on these rows, or on all the scored ones."""
        rows = self.rows if rows is None else rows
        return self._share(self.right(outputs, rows), rows)

    def worst_first(self, outputs: Outputs) -> list[Group]:
        return sorted(self.ranked, key=lambda group: self.right(outputs, group.rows).mean())

    def worst(self, outputs: Outputs) -> Rate | None:
        """The lowest accuracy of a ranked group."""
        hits, trials = [], []
        for group in self.ranked:
            right = self.right(outputs, group.rows)
            trials.append(effective_trials(right, self.labels.unit[group.rows]))
            hits.append(float(right.mean()) * trials[-1])
        return worst_rate(*contenders(hits, trials)) if hits else None

    def class_mean(self, outputs: Outputs) -> float:
        return float(
            np.mean([self.right(outputs, g.rows).mean() for g in self.classes if len(g.rows)])
        )

    def change(self, before: Outputs, after: Outputs) -> Rate:
        """In the accuracy on all the scored images."""
        rows = self.rows
        return paired_change(
            self.right(before, rows), self.right(after, rows), units=self.labels.unit[rows]
        )

    def worst_change(self, before: Outputs, after: Outputs) -> Rate:
        """In the lowest accuracy of a ranked group."""
        old, new = (
            [self.right(side, group.rows)[None] for group in self.ranked]
            for side in (before, after)
        )
        return worst_change(old, new, [self.labels.unit[group.rows] for group in self.ranked])

    def details(self, outputs: Outputs, group: Group) -> dict[str, Any]:
        """Precision, AUROC and calibration set the class against others that share its value."""
        rows = group.among
        is_member, is_called = self.labels.y[rows] == group.y, outputs.predicted[rows] == group.y
        found: dict[str, Any] = {
            "recall": self.rate(outputs, group.rows),
            "precision": self._share(is_member[is_called], rows[is_called]),
            "AUROC": None,
            "calibration error": None,
        }
        if outputs.probabilities is not None and len(rows):
            probabilities, members = outputs.probabilities[rows, group.y], int(is_member.sum())
            if 0 < members < len(rows):
                wins = (
                    pd.Series(probabilities).rank()[is_member].sum() - members * (members + 1) / 2
                )
                found["AUROC"] = float(wins / members / (len(rows) - members))
            bins = np.minimum(probabilities * 10, 9).astype(int)
            errors = np.bincount(bins, probabilities - is_member)
            found["calibration error"] = float(np.abs(errors).sum() / len(rows))
        return found

    def _share(self, is_hit: NDArray[np.bool_], rows: Rows) -> Rate | None:
        if not len(rows):
            return None
        return wilson(float(is_hit.mean()), effective_trials(is_hit, self.labels.unit[rows]))
