"""How a classifier does on the test images, group by group."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from runner.audit.labels import Codes, Factor, Labels
from runner.intervals import Rate, clustered_rate, resampled_change

FEWEST_RANKED = 20


class Group(NamedTuple):
    """One class, within one value of a factor or as a whole."""

    name: str
    y: int
    rows: NDArray[np.intp]
    among: NDArray[np.intp]
    """The images of every class that share its value."""
    factor: Factor | None
    trained_on: int
    is_ranked: bool


@dataclass(frozen=True)
class Outputs:
    predicted: Codes
    chances: NDArray[np.float32] | None = None


class Measures:
    """Rows are numbered within `rows`, the images that are scored."""

    def __init__(self, labels: Labels, rows: NDArray[np.bool_]) -> None:
        self.labels, self.groups = labels.take(rows), list[Group]()
        train = labels.take(labels.in_split("train"))
        for factor, seen in zip(self.labels.factors, train.factors, strict=True):
            for code in range(len(factor.values)):
                self.groups += self._within(factor, code, train.y[seen.codes == code])
        # A class whose images are not all in ranked groups must not drop out of sight.
        is_covered = np.zeros(len(self.labels.y), bool)
        for group in self.groups:
            is_covered[group.rows] |= group.is_ranked
        whole = self._within(None, 0, train.y)
        self.groups += [own for own in whole if not (len(own.rows) and is_covered[own.rows].all())]

    def _within(self, factor: Factor | None, code: int, trained: Codes) -> list[Group]:
        among = np.flatnonzero(factor.codes == code) if factor else np.arange(len(self.labels.y))
        sizes, classes = (
            np.bincount(trained, minlength=len(self.labels.classes)),
            self.labels.y[among],
        )
        groups, may_rank = [], not (factor and _is_rough(factor))
        for y, name in enumerate(self.labels.classes):
            own, title = among[classes == y], f"{name} / {factor.values[code]}" if factor else name
            is_ranked = may_rank and len(own) >= FEWEST_RANKED
            groups.append(Group(title, y, own, among, factor, sizes[y], is_ranked))
        return groups

    @cached_property
    def ranked(self) -> list[Group]:
        return [group for group in self.groups if group.is_ranked]

    def right(self, outputs: Outputs) -> NDArray[np.bool_]:
        return np.asarray(outputs.predicted == self.labels.y)

    def rate(self, outputs: Outputs, rows: NDArray[np.intp] | slice = slice(None)) -> Rate | None:
        right = outputs.predicted[rows] == self.labels.y[rows]
        return clustered_rate(right, self.labels.unit[rows]) if len(right) else None

    def worst_first(self, outputs: Outputs) -> list[Group]:
        right = self.right(outputs)
        return sorted(self.ranked, key=lambda group: right[group.rows].mean())

    def worst(self, outputs: Outputs) -> Rate | None:
        """Its lower end is the least of the groups', since any may be the worst."""
        if not (rates := [r for group in self.ranked if (r := self.rate(outputs, group.rows))]):
            return None
        return min(rates)._replace(low=min(rate.low for rate in rates))

    def class_mean(self, outputs: Outputs) -> float:
        return float(pd.Series(self.right(outputs)).groupby(self.labels.y).mean().mean())

    def change(self, before: Outputs, after: Outputs, worst: bool) -> Rate:
        """In the worst ranked group, or in all the images."""
        each = [group.rows for group in self.ranked] if worst else [np.arange(len(self.labels.y))]
        rows, group = np.concatenate(each), np.repeat(np.arange(len(each)), list(map(len, each)))
        old, new = self.right(before)[rows], self.right(after)[rows]
        return resampled_change(old, new, group, self.labels.unit[rows])

    def details(self, outputs: Outputs, group: Group) -> dict[str, Any]:
        """Precision, AUROC and calibration set the class against the others in its group."""
        is_own, rows = self.labels.y[group.among] == group.y, group.among
        called = outputs.predicted[rows] == group.y
        found: dict[str, Any] = {
            "recall": self.rate(outputs, group.rows),
            "precision": clustered_rate(is_own[called], self.labels.unit[rows][called])
            if called.any()
            else None,
            "AUROC": None,
            "calibration error": None,
        }
        if outputs.chances is not None and len(rows):
            chances, own = outputs.chances[rows, group.y], int(is_own.sum())
            if 0 < own < len(rows):
                wins = pd.Series(chances).rank()[is_own].sum() - own * (own + 1) / 2
                found["AUROC"] = float(wins / own / (len(rows) - own))
            bins = np.minimum(chances * 10, 9).astype(int)
            found["calibration error"] = float(
                np.abs(np.bincount(bins, chances - is_own)).sum() / len(rows)
            )
        return found


def _is_rough(factor: Factor) -> bool:
    """Guessed groups that may be nothing but the easy and the hard images."""
    return factor.source == "suspected" and not factor.is_shortcut
