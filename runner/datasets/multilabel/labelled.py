"""Images with any number of labels each."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from runner.errors import InputError, unknown

PRESENT, ABSENT, IGNORED = 1, 0, -1
MAX_LABELS = 1000

Truth = NDArray[np.int8]
"""Images by labels: PRESENT, ABSENT or IGNORED."""


@dataclass(frozen=True)
class Reading:
    """How to read a data set, where its files leave a choice."""

    labels: Sequence[str] = ()
    difficult: str = "ignore"
    unannotated: str = "keep"
    stuff: bool = True
    year: str = ""


@dataclass(frozen=True)
class Labelled:
    name: str
    images: pd.DataFrame
    """`id`, `path`, `split` (train or test), and the file that the image is `listed_in`."""
    labels: list[str]
    truth: Truth
    stuff: frozenset[str] = frozenset()
    """The labels that are not objects."""
    notes: list[str] = field(default_factory=list)

    def take(self, rows: NDArray[np.bool_]) -> "Labelled":
        return dataclasses.replace(self, images=self.images[rows], truth=self.truth[rows])

    def of_split(self, split: str) -> "Labelled":
        return self.take((self.images["split"] == split).to_numpy())


def plain(label: str) -> str:
    return " ".join(label.replace("_", " ").casefold().split())


class Columns:
    """Finds a label's column, however it is capitalised."""

    def __init__(self, labels: Iterable[str]) -> None:
        self.labels = list(labels)
        self._columns: dict[str, int] = {}
        for column, label in enumerate(self.labels):
            if self._columns.setdefault(plain(label), column) != column:
                raise InputError(f"The label {label!r} is given twice.")
        if len(self.labels) > MAX_LABELS:
            raise InputError(
                f"The data has {len(self.labels):,} labels, past the limit of {MAX_LABELS:,}."
            )

    def find(self, label: str, place: str, advice: str = "") -> int:
        if (column := self._columns.get(plain(label))) is None:
            raise InputError(f"{place}: {unknown('label', label, self.labels)}{advice}")
        return column


def refuse_repeats(images: pd.DataFrame) -> None:
    if len(twice := images[images["id"].duplicated(keep=False)]):
        first = twice[twice["id"] == twice["id"].iloc[0]]
        places = " and ".join(dict.fromkeys(first["listed_in"]))
        raise InputError(f"The image {first['id'].iloc[0]!r} is listed twice, in {places}.")
