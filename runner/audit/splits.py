"""Make the splits that the data lacks, so that nothing leaks from one to another."""

import dataclasses

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from runner.audit.labels import FEWEST_IMAGES, Codes, Labels
from runner.datasets.manifest import SPLITS
from runner.datasets.tables import name_some
from runner.errors import InputError

SHARES = {"train": 0.6, "val": 0.2, "test": 0.2}
_MOST_COPIES = 50  # more alike than this are a kind of picture, and not copies of one


def sample(labels: Labels, size: int, seed: int) -> NDArray[np.bool_]:
    """About `size` rows, in proportion but with enough of each class. A larger one holds them."""
    order = np.random.default_rng(seed).permutation(len(labels.y))
    strata = pd.Series(order).groupby([labels.y[order], labels.images["split"].to_numpy()[order]])
    places, sizes = strata.cumcount().to_numpy(), strata.transform("size").to_numpy()
    rank = np.where(places < FEWEST_IMAGES, 0, (places + 0.5) / sizes)
    chosen = order[np.argsort(rank, kind="stable")[: max(size, int((rank == 0).sum()))]]
    return np.isin(np.arange(len(order)), chosen)


def check_given(labels: Labels, names: pd.Series) -> None:
    """That no value of --split-by is on two sides already."""
    given = labels.images["split"][labels.images["split"] != ""]
    sides = given.groupby(labels.unit[labels.images["split"] != ""]).transform("nunique")
    if leaking := names[given.index[sides > 1]].unique().tolist():
        raise InputError(
            f"The data's own splits put these values of {names.name} on several sides: "
            f"{name_some(leaking)}. Remove or empty the column `split`, and it is made afresh."
        )


def with_splits(labels: Labels, duplicates: Codes, seed: int) -> tuple[Labels, list[str]]:
    """Also says which splits were made. No row leaves a given test split."""
    split = labels.images["split"].to_numpy(object, copy=True)
    if set(split) == {"test"}:  # as all data is that has no splits
        split[:] = ""
    unit = _joined(labels.unit, duplicates)
    for own in (labels.unit, unit):  # a row without a split follows its patient, or else its copy
        placed = pd.Series(split).replace("", None).groupby(own).transform("first").fillna("")
        split = np.where(split == "", placed.to_numpy(object), split)

    made = [name for name in SPLITS if name not in split]
    pool = split == ""
    if made and pool.sum() < sum(SHARES[name] for name in made) * len(split) / 2:
        source = "val" if "train" in made else "train"
        pool |= split == source
        targets = [*made, source]
    else:
        targets = made or ["train"]
    if pool.any():
        strata = labels.y
        for factor in labels.factors:
            strata = pd.factorize(strata * (len(factor.values) + 1) + factor.codes + 1)[0]
        names = [name for name in SPLITS if name in targets]
        shares = np.array([SHARES[name] for name in names])
        dealt = _deal(labels.y[pool], strata[pool], unit[pool], shares / shares.sum(), seed)
        split[pool] = np.array(names, object)[dealt]

    labels = dataclasses.replace(
        labels, images=labels.images.assign(split=split.astype(str)), unit=unit
    )
    sizes = np.bincount(labels.y[labels.in_split("train")], minlength=len(labels.classes))
    if few := [repr(name) for name, size in zip(labels.classes, sizes, strict=True) if size < 3]:
        raise InputError(f"These classes have under 3 training images: {name_some(few)}.")
    for name in SPLITS:
        if not labels.in_split(name).any():
            raise InputError(
                f"No image is left for the {name} split. With copies and the values of --split-by "
                f"kept together, the data has only {len(set(unit))} parts to deal out."
            )
    return labels, made


def _joined(unit: Codes, pairs: Codes) -> Codes:
    """Copies of one picture become one unit."""

    def components(edges: Codes, count: int) -> Codes:
        graph = coo_array((np.ones(len(edges), bool), tuple(edges.T)), shape=(count, count))
        return np.asarray(connected_components(graph, directed=False)[1], np.int64)

    copy = components(pairs, len(unit))
    pairs = pairs[np.bincount(copy)[copy[pairs[:, 0]]] <= _MOST_COPIES]
    return components(unit[pairs], int(unit.max()) + 1)[unit]


def _deal(y: Codes, strata: Codes, unit: Codes, shares: NDArray[np.floating], seed: int) -> Codes:
    """Each row's side. A unit counts under its rarest stratum, and goes where that is short."""
    _, first, unit, sizes = np.unique(unit, True, True, True)
    rarest = pd.Series(np.bincount(strata)[strata]).groupby(unit).idxmin().to_numpy()
    order = np.random.default_rng(seed).permutation(len(first))
    order = order[np.argsort(-sizes[order], kind="stable")]
    by_stratum, by_class = (np.zeros((own.max() + 1, len(shares))).tolist() for own in (strata, y))
    sides, wanted = np.empty(len(first), np.int64), shares.tolist()
    for own in order.tolist():
        here, of_class, size = by_stratum[strata[rarest[own]]], by_class[y[rarest[own]]], sizes[own]
        fullness = [
            (a / share, b / share) for a, b, share in zip(here, of_class, wanted, strict=True)
        ]
        sides[own] = side = fullness.index(min(fullness))
        here[side] += size
        of_class[side] += size
    return sides[unit]
