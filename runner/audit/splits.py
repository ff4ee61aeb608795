"""Which images are held out together, so that nothing leaks from one side to the other."""

import dataclasses

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from runner.audit.labels import FEWEST_IMAGES, Codes, Labels
from runner.datasets.tables import name_some
from runner.errors import InputError

_MOST_COPIES = 50  # more alike than this are a kind of picture, and not copies of one


def sample(labels: Labels, size: int, seed: int) -> NDArray[np.bool_]:
    """About `size` rows, in proportion but with enough of each class. A larger one holds them."""
    order = np.random.default_rng(seed).permutation(len(labels.y))
    strata = pd.Series(order).groupby([labels.y[order], labels.images["split"].to_numpy()[order]])
    places, sizes = strata.cumcount().to_numpy(), strata.transform("size").to_numpy()
    rank = np.where(places < FEWEST_IMAGES, 0, (places + 0.5) / sizes)
    chosen = order[np.argsort(rank, kind="stable")[: max(size, int((rank == 0).sum()))]]
    return np.isin(np.arange(len(order)), chosen)


def on_several_sides(labels: Labels) -> NDArray[np.bool_]:
    """The images whose unit the data's own splits divide."""
    split = labels.images["split"].replace("", None)
    return np.asarray(split.groupby(labels.unit).transform("nunique") > 1)


def check_given(labels: Labels, names: pd.Series) -> None:
    """That no value of --split-by is on two sides already."""
    if leaking := names[on_several_sides(labels)].unique().tolist():
        raise InputError(
            f"The data's own splits put these values of {names.name} on several sides: "
            f"{name_some(leaking)}. Remove or empty the column `split`, and it is made afresh."
        )


def settled(labels: Labels, duplicates: Codes) -> Labels:
    """With each set of copies in one unit, and each row without a split following its unit."""
    split = labels.images["split"].to_numpy(object, copy=True)
    if set(split) == {"test"}:  # as all data is that has no splits
        split[:] = ""
    unit = _joined(labels.unit, duplicates)
    for together in (labels.unit, unit):  # its patient first, or else its copy
        placed = pd.Series(split).replace("", None).groupby(together).transform("first").fillna("")
        split = np.where(split == "", placed.to_numpy(object), split)
    labels = dataclasses.replace(
        labels, images=labels.images.assign(split=split.astype(str)), unit=unit
    )

    is_training = ~labels.in_split("test")
    sizes = np.bincount(labels.y[is_training], minlength=len(labels.classes))
    if few := [repr(name) for name, size in zip(labels.classes, sizes, strict=True) if size < 3]:
        raise InputError(f"These classes have under 3 training images: {name_some(few)}.")
    if (count := len(set(unit[is_training]))) < 3:
        raise InputError(
            "No image can be held out. With copies and the values of --split-by kept together, the "
            f"training images are in only {count} parts, and 3 are needed."
        )
    return labels


def completed(labels: Labels, fold: Codes) -> NDArray[np.object_]:
    """Every image's split, with a fold standing in for each split that the data lacks.

    The audit does not need these. They let its table of images be a study's data.
    """
    split: NDArray[np.object_] = labels.images["split"].to_numpy(object, copy=True)
    has_training = (split == "train").any() or (split == "").any()
    is_spare = np.isin(split, ["", "train" if has_training else "val"])
    lacking = [name for name in ("test", "val") if name not in split[~is_spare]]
    split[is_spare] = "train"
    for number, name in enumerate(lacking):
        split[is_spare & (fold == number)] = name
    return split


def _joined(unit: Codes, pairs: Codes) -> Codes:
    """Copies of one picture become one unit."""

    def components(edges: Codes, count: int) -> Codes:
        graph = coo_array((np.ones(len(edges), bool), tuple(edges.T)), shape=(count, count))
        return np.asarray(connected_components(graph, directed=False)[1], np.int64)

    copy = components(pairs, len(unit))
    pairs = pairs[np.bincount(copy)[copy[pairs[:, 0]]] <= _MOST_COPIES]
    return components(unit[pairs], int(unit.max()) + 1)[unit]
