"""The user's columns, checked before any image is read."""

import dataclasses
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from runner.audit.config import AuditConfig
from runner.datasets.manifest import MAX_GROUPS, Manifest
from runner.datasets.tables import column_name, name_some, refuse_rows
from runner.errors import InputError

FEWEST_IMAGES, MAX_VALUES, MAX_NUMBERS = 10, 100, 20
MODEL_LABELLED = "model-labelled"
SPLIT_SOURCE, MADE = "split_source", "made"
"""In an audit's table of images: whether the audit made the row's split."""
SCORES = ("prediction", "confidence", "chance_of_label", "plain_prediction")
NONE = "none"
"""For --group and --split-by: do not choose a column."""
NOTHING = ("", "n/a", "nan", "null", "?")  # not NA, which may be North America

Codes = NDArray[np.int64]
"""A number for each image, or -1 where it has none."""


class Column(NamedTuple):
    """A column of the table that sorts the images into a few groups."""

    name: str
    values: list[str]
    codes: Codes
    is_guessed: NDArray[np.bool_]
    """The cells that a model filled in."""

    def take(self, rows: NDArray[np.bool_]) -> "Column":
        return self._replace(codes=self.codes[rows], is_guessed=self.is_guessed[rows])


@dataclass(frozen=True)
class Labels:
    images: pd.DataFrame
    column: str
    classes: list[str]
    y: Codes
    groups: list[Column]
    """Those that the user gave."""
    others: pd.DataFrame
    """The table's columns that no option names."""
    theirs: Codes | None
    """Their own model's predictions."""
    unit: Codes
    """Images that share one stay on one side."""
    unit_column: str
    """The column that `unit` came from, if any."""

    def take(self, rows: NDArray[np.bool_]) -> "Labels":
        return dataclasses.replace(
            self,
            images=self.images[rows],
            y=self.y[rows],
            groups=[column.take(rows) for column in self.groups],
            others=self.others[rows],
            theirs=None if self.theirs is None else self.theirs[rows],
            unit=self.unit[rows],
        )

    def in_split(self, *names: str) -> NDArray[np.bool_]:
        return np.asarray(self.images["split"].isin(names))

    def check_sizes(self) -> None:
        sizes = np.bincount(self.y, minlength=len(self.classes))
        if len(self.classes) < 2:
            raise InputError(f"The column {self.column!r} has only one class, {self.classes[0]!r}.")
        if few := [
            f"{c!r} ({n})" for c, n in zip(self.classes, sizes, strict=True) if n < FEWEST_IMAGES
        ]:
            raise InputError(
                f"A class needs {FEWEST_IMAGES} images, to be trained on and tested. These have "
                f"too few: {name_some(few)}. Merge them into other classes, or remove their rows."
            )


def read_labels(manifest: Manifest, config: AuditConfig) -> Labels:
    by_class = manifest.groups(config.label, "none")
    label, classes = by_class.label, by_class.classes
    asked = [name for name in dict.fromkeys(map(column_name, config.group)) if name != NONE]
    theirs, unit_column = column_name(config.predictions), column_name(config.split_by)
    if label in (*asked, theirs, unit_column):
        raise InputError(f"The column {label!r} is the label, and can be nothing else.")
    groups = [_group(manifest, name, len(classes)) for name in asked]
    if not config.group and manifest.group not in (None, label, theirs, unit_column):
        with suppress(InputError):  # Nobody asked for it, so if it is unfit it is just a column.
            groups = [_group(manifest, str(manifest.group), len(classes))]

    unit = np.arange(len(by_class.y))
    if unit_column == NONE:
        unit_column = ""
    if unit_column:
        names = manifest.column(unit_column).astype("str").str.casefold()
        refuse_rows(manifest.source, f"no {unit_column}", manifest.images["id"][names == ""])
        unit = pd.factorize(names)[0]

    images, named = (
        manifest.images,
        [label, theirs, unit_column, *(column.name for column in groups)],
    )
    named += [f"{column.name}_source" for column in groups]
    if SPLIT_SOURCE in manifest.columns:
        images = images.assign(
            split=images["split"].mask(manifest.columns[SPLIT_SOURCE] == MADE, "")
        )
    if set(SCORES) <= set(manifest.columns):  # An audit's own table: its scores are no attributes.
        named += [name for name in manifest.columns if _is_ours(name, manifest.columns)]
    others = manifest.columns.drop(columns=named, errors="ignore")
    predictions = _predictions(manifest, theirs, classes) if theirs else None
    labels = Labels(
        images, label, classes, by_class.y, groups, others, predictions, unit, unit_column
    )
    labels.check_sizes()
    return labels


def _is_ours(name: str, columns: pd.DataFrame) -> bool:
    is_score = name.removeprefix("clipskew_") in SCORES
    return is_score or name.endswith("_source") or f"{name}_source" in columns


def _group(manifest: Manifest, name: str, classes: int) -> Column:
    column = manifest.column(name).astype("str")
    filled = column[~column.str.casefold().isin(NOTHING)]
    count = filled.nunique()
    if (
        count > MAX_NUMBERS
        and pd.to_numeric(filled.str.replace(",", "."), errors="coerce").notna().all()
    ):
        raise InputError(
            f"The column {name!r} holds continuous numbers ({count:,} different ones), and a group "
            "needs a few values that many images share. Put them in ranges, such as under 40."
        )
    if count > MAX_VALUES or count > max(MAX_NUMBERS / 2, len(filled) / 4):
        raise InputError(
            f"The column {name!r} holds free text or ids ({count:,} different values), and a group "
            "needs a few values that many images share. For patients or products, use --split-by."
        )
    if count < 2:
        found = f"only the value {filled.iloc[0]!r}" if count else "no values"
        raise InputError(f"The column {name!r} has {found}. Fill in some images of another group.")
    if count * classes > MAX_GROUPS:
        raise InputError(
            f"The label and {name!r} make more than the limit of {MAX_GROUPS:,} groups."
        )
    values = manifest.categories(name, may_be_empty=True)
    values = values.set_categories(
        [value for value in values.categories if value in set(filled.unique())]
    )
    source = manifest.columns.get(f"{name}_source", pd.Series("", column.index))
    is_guessed = np.asarray(source == MODEL_LABELLED) & (values.codes >= 0)
    return Column(name, list(values.categories), values.codes.astype(np.int64), is_guessed)


def _predictions(manifest: Manifest, name: str, classes: list[str]) -> Codes:
    def plain(texts: pd.Series) -> pd.Series:
        """A column of numbers with gaps is often saved as 1.0 for 1."""
        words = texts.astype("str").str.casefold().str.split().str.join(" ")
        return words.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)

    column = manifest.column(name)
    known = {text: number for number, text in enumerate(plain(pd.Series(classes)))}
    codes = plain(column).map(dict.fromkeys((*NOTHING, "na"), -1) | known)
    problem = f"{name} is not the name of a class ({name_some(classes)})"
    refuse_rows(manifest.source, problem, column[codes.isna()])
    if (codes < 0).all():
        raise InputError(f"The column {name!r} has no predictions.")
    return np.asarray(codes, np.int64)
