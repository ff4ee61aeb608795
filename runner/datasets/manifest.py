"""One table for every kind of data set: a row an image."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from runner import locations
from runner.datasets.tables import column_name, refuse_rows
from runner.errors import InputError

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
SPLIT_CODES = dict(zip("012", SPLITS, strict=True))
MAX_GROUPS, MAX_COLUMNS_NAMED = 5000, 60


@dataclass(frozen=True)
class Published:
    """A known data set's size, and its counts by split for the default label and group."""

    images: int
    counts: Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Groups:
    """Each image's class and group, as numbers into `classes` and `names`.

    A group is a class together with a value of the grouping column, or just a class without one.
    """

    label: str
    attribute: str | None
    classes: list[str]
    names: list[str]
    y: NDArray[np.int64]
    group: NDArray[np.int64]
    split: NDArray[np.int64]
    values: list[str] = field(default_factory=list)
    """The grouping column's."""

    @property
    def context(self) -> NDArray[np.int64]:
        """Each image's number into `values`."""
        return self.group % max(1, len(self.values))

    def in_splits(self, *splits: str) -> NDArray[np.bool_]:
        return np.isin(self.split, [SPLITS.index(split) for split in splits])

    def sizes(self, split: str) -> NDArray[np.intp]:
        return np.bincount(self.group[self.split == SPLITS.index(split)], minlength=len(self.names))

    def take(self, rows: NDArray[np.bool_]) -> "Groups":
        return dataclasses.replace(
            self, y=self.y[rows], group=self.group[rows], split=self.split[rows]
        )


@dataclass(frozen=True)
class Manifest:
    name: str
    source: str
    """The table or folder that the rows came from."""
    images: pd.DataFrame
    """`id` (the path as the data gives it), `path` and `split`, indexed by row number."""
    columns: pd.DataFrame
    """Every column that could be a label or a group."""
    label: str = "label"
    group: str | None = None
    published: Published | None = None
    notes: list[str] = field(default_factory=list)

    def take(self, rows: NDArray[np.bool_]) -> "Manifest":
        return dataclasses.replace(self, images=self.images[rows], columns=self.columns[rows])

    @property
    def shortfall(self) -> str | None:
        """How much of a known data set this is, if not all."""
        if self.published and len(self.images) < self.published.images:
            return f"{len(self.images):,} of {self.published.images:,} images"
        return None

    def present(self) -> NDArray[np.bool_]:
        return np.array([s is not None for s in locations.stamps(self.images["path"].tolist())])

    def attribute(self, group: str) -> str | None:
        """The column that a `group` setting names."""
        return {"auto": self.group, "none": None}.get(name := column_name(group), name)

    def groups(self, label: str = "auto", group: str = "auto") -> Groups:
        """`auto` takes the data set's own column, and `group="none"` groups by class alone."""
        label = self.label if column_name(label) == "auto" else column_name(label)
        attribute = self.attribute(group)
        if attribute == label and column_name(group) == "auto":
            attribute = None
        if attribute == label:
            raise InputError(f"The column {label!r} can't be both the label and the group.")
        classes = self.categories(label)
        y = groups = classes.codes.astype(np.int64)
        names = list(classes.categories)
        values = self.categories(attribute) if attribute else None
        if len(names) * (1 if values is None else len(values.categories)) > MAX_GROUPS:
            raise InputError(
                f"This label and group make more than the limit of {MAX_GROUPS:,} groups."
            )
        if values is not None:
            groups = y * len(values.categories) + values.codes
            names = [f"{name} / {value}" for name in names for value in values.categories]
        split = pd.Index(SPLITS).get_indexer(self.images["split"])
        contexts = [] if values is None else list(values.categories)
        return Groups(label, attribute, list(classes.categories), names, y, groups, split, contexts)

    def column(self, name: str) -> pd.Series:
        if self.columns.columns.empty:
            raise InputError(
                f"{self.source} has no labels. Put each class in a subfolder, or use a table with "
                "the columns path and label."
            )
        if name not in self.columns:
            real = ", ".join(self.columns.columns[:MAX_COLUMNS_NAMED])
            more = " and more" * (len(self.columns.columns) > MAX_COLUMNS_NAMED)
            raise InputError(f"Unknown column {name!r}. {self.source} has: {real}{more}.")
        return self.columns[name]

    def categories(self, name: str, may_be_empty: bool = False) -> pd.Categorical:
        column = self.column(name)
        if not may_be_empty:
            refuse_rows(self.source, f"no {name}", self.images["id"][column == ""])
        values = pd.Categorical(column)
        spelling = values.categories.str.casefold().str.split().str.join(" ")
        if spelling.has_duplicates:
            twins = values.categories[spelling == spelling[spelling.duplicated()][0]]
            firsts = column[column.isin(twins)].drop_duplicates()
            refuse_rows(self.source, f"one {name} spelt in several ways", firsts)
        return values


def image_rows(
    source: str, folder: str, ids: pd.Series, splits: pd.Series | None, names: Mapping[str, str]
) -> pd.DataFrame:
    """`Manifest.images` for a table's rows. Data without splits is all test data."""
    refuse_rows(source, "no path", ids[ids == ""])
    refuse_rows(
        source, "a repeated path", ids[ids.duplicated(keep=False)].sort_values(kind="stable")
    )
    split = "test"
    if splits is not None:
        split = splits.str.lower().map(names)
        refuse_rows(
            source, f"a split other than {', '.join(filter(None, names))}", splits[pd.isna(split)]
        )
    paths = [locations.join(folder, id.replace("\\", "/")) for id in ids.tolist()]
    return pd.DataFrame({"id": ids, "path": paths, "split": split})


def coded(
    source: str, column: pd.Series, codes: Mapping[str, int], names: list[str]
) -> pd.Categorical:
    """A column of codes such as 0 and 1, in words."""
    places, distinct = pd.factorize(column)
    numbers = pd.Series(distinct.map(codes).to_numpy(float)[places], column.index)
    refuse_rows(source, f"{column.name} is not one of {', '.join(codes)}", column[numbers.isna()])
    return pd.Categorical.from_codes(numbers.astype(int), names)
