"""Accuracy by group, and its summaries, with intervals."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from runner.datasets.manifest import Groups
from runner.intervals import Rate, weighted_rate, wilson, worst_rate

SUMMARIES = ("worst_group", "minority_group", "group_mean", "test_mean", "train_weighted")


def score_groups(
    correct: NDArray[np.bool_], groups: Groups, train_sizes: Sequence[int]
) -> dict[str, float]:
    """Columns such as `worst_group_low`, `val_worst_group` and `test_accuracy[GROUP]`.

    A figure that does not exist, such as an empty group's accuracy, is NaN.
    """
    scores: dict[str, float] = {}
    for split in ("test", "val"):
        sizes, hits = groups.sizes(split).tolist(), groups.take(correct).sizes(split).tolist()
        rates = _summaries(hits, sizes, train_sizes)
        for name in SUMMARIES:
            column = name if split == "test" else f"val_{name.removeprefix('test_')}"
            scores |= _columns(column, rates.get(name))
        for name, right, size in zip(groups.names, hits, sizes, strict=True):
            scores |= _columns(
                f"{split}_accuracy", wilson(right / size, size) if size else None, f"[{name}]"
            )
            scores[f"{split}_size[{name}]"] = size
    return scores | {
        f"train_size[{n}]": size for n, size in zip(groups.names, train_sizes, strict=True)
    }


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


def _columns(name: str, rate: Rate | None, suffix: str = "") -> dict[str, float]:
    values = rate or (math.nan,) * 3
    return {f"{name}{end}{suffix}": v for end, v in zip(("", "_low", "_high"), values, strict=True)}
