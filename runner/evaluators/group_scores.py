"""Accuracy by group, and its summaries, with intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from runner.datasets.manifest import Groups
from runner.intervals import Rate, weighted_rate, wilson, worst_rate
from runner.store.keys import digest_integers

SUMMARIES = ("worst_group", "minority_group", "group_mean", "test_mean", "train_weighted")


@dataclass(frozen=True, eq=False)
class Scored:
    """The validation and test images' labels, and the training split's group sizes."""

    groups: Groups
    train_sizes: list[int]

    @property
    def identity(self) -> Any:
        arrays = np.stack([self.groups.y, self.groups.group, self.groups.split])
        return [digest_integers(arrays), self.groups.names, self.train_sizes]


def score_cells(correct: NDArray[np.bool_], labels: Scored) -> pd.DataFrame:
    """A row for each row of `correct`, which is cells by images.

    Its columns are such as `worst_group_low`, `val_worst_group` and `test_accuracy[GROUP]`. A
    figure that does not exist, such as an empty group's accuracy, is NA. `test_correct` has a bit
    an image, ordered by group and then as the data lists them.
    """
    groups, columns = labels.groups, dict[str, Any]()
    for split in ("test", "val"):
        images = np.flatnonzero(groups.in_splits(split))
        by_group = correct[:, images[np.argsort(groups.group[images], kind="stable")]]
        if split == "test":
            bits = [own.tobytes() for own in np.packbits(by_group, axis=1)]
        sizes = groups.sizes(split).tolist()
        parts = np.split(by_group, np.cumsum(sizes[:-1], dtype=int), axis=1)
        hits = np.stack([part.sum(1) for part in parts], axis=1).tolist()
        rates = [_summaries(own, sizes, labels.train_sizes) for own in hits]
        for name in SUMMARIES:
            column = name if split == "test" else f"val_{name.removeprefix('test_')}"
            columns |= _columns(column, [own.get(name) for own in rates])
        for g, (name, size) in enumerate(zip(groups.names, sizes, strict=True)):
            accuracies = [wilson(own[g] / size, size) if size else None for own in hits]
            columns |= _columns(f"{split}_accuracy", accuracies, f"[{name}]")
            columns[f"{split}_size[{name}]"] = size
    for name, size in zip(groups.names, labels.train_sizes, strict=True):
        columns[f"train_size[{name}]"] = size
    return pd.DataFrame(columns | {"test_correct": bits})


def _summaries(hits: list[int], sizes: list[int], train_sizes: Sequence[int]) -> dict[str, Rate]:
    present = [g for g, size in enumerate(sizes) if size]
    if not present:
        return {}
    h, n, trained = ([values[g] for g in present] for values in (hits, sizes, train_sizes))
    rates = {
        "worst_group": worst_rate(h, n),
        "group_mean": weighted_rate(h, n, [1] * len(n)),
        "test_mean": wilson(sum(h) / sum(n), sum(n)),
    }
    if sum(train_sizes):
        smallest = trained.index(min(trained))
        # Neither can be known if a group that decides it has no images in this split.
        if min(trained) <= min(size for size in train_sizes if size):
            rates["minority_group"] = wilson(h[smallest] / n[smallest], n[smallest])
        if sum(trained) == sum(train_sizes):
            rates["train_weighted"] = weighted_rate(h, n, trained)
    return rates


def _columns(name: str, rates: Sequence[Rate | None], suffix: str = "") -> dict[str, Any]:
    values = np.array([rate or (math.nan,) * 3 for rate in rates]).T
    return {
        f"{name}{end}{suffix}": pd.arrays.FloatingArray(own, np.isnan(own))
        for end, own in zip(("", "_low", "_high"), values, strict=True)
    }
