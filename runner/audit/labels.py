"""The user's columns, checked before any image is read."""

import dataclasses
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from runner.audit.config import AuditConfig
from runner.datasets.manifest import MAX_GROUPS, Manifest
from runner.datasets.tables import column_name, name_some, refuse_rows
from runner.errors import InputError

FEWEST_IMAGES, MAX_VALUES, MAX_NUMBERS = 10, 100, 20
MODEL_LABELLED = "model-labelled"
_NOTHING = ("", "n/a", "nan", "null", "?")  # not NA, which may be North America

Codes = NDArray[np.int64]
"""A number for each image, or -1 where it has none."""


@dataclass(frozen=True)
class Factor:
    """Something that sorts the images into groups, beside their class."""

    name: str
    values: list[str]
    codes: Codes
    is_guessed: NDArray[np.bool_]
    source: str = "given"
    """Or `suspected`, or `proposed`."""
    skew: float = 0.0
    is_shortcut: bool = False
    is_sure: bool = True

    def take(self, rows: NDArray[np.bool_]) -> "Factor":
        return dataclasses.replace(self, codes=self.codes[rows], is_guessed=self.is_guessed[rows])


@dataclass(frozen=True)
class Remarks:
    notes: list[str] = field(default_factory=list)
    confounds: list[str] = field(default_factory=list)
    """What tells the classes apart without exception, and so can't be tested or removed."""
    looked_for: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Labels:
    images: pd.DataFrame
    column: str
    classes: list[str]
    y: Codes
    factors: list[Factor]
    theirs: Codes | None
    """Their own model's predictions."""
    unit: Codes
    """Images that share one stay on one side."""

    def take(self, rows: NDArray[np.bool_]) -> "Labels":
        return dataclasses.replace(
            self,
            images=self.images[rows],
            y=self.y[rows],
            factors=[factor.take(rows) for factor in self.factors],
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
    groups = manifest.groups(config.label, "none")
    asked = list(dict.fromkeys(map(column_name, config.group)))
    theirs, by = column_name(config.predictions), column_name(config.split_by)
    if groups.label in (*asked, theirs, by):
        raise InputError(f"The column {groups.label!r} is the label, and can be nothing else.")
    unit = np.arange(len(groups.y))
    if by:
        names = manifest.column(by).astype("str").str.casefold()
        refuse_rows(manifest.source, f"no {by}", manifest.images["id"][names == ""])
        unit = pd.factorize(names)[0]
    labels = Labels(
        manifest.images,
        groups.label,
        groups.classes,
        groups.y,
        [_factor(manifest, name, len(groups.classes)) for name in asked],
        _predictions(manifest, theirs, groups.classes) if theirs else None,
        unit,
    )
    labels.check_sizes()
    return labels


def _factor(manifest: Manifest, name: str, classes: int) -> Factor:
    column = manifest.column(name).astype("str")
    filled = column[~column.str.casefold().isin(_NOTHING)]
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
        [own for own in values.categories if own in set(filled.unique())]
    )
    source = manifest.columns.get(f"{name}_source", pd.Series("", column.index))
    is_guessed = np.asarray(source == MODEL_LABELLED) & (values.codes >= 0)
    return Factor(name, list(values.categories), values.codes.astype(np.int64), is_guessed)


def _predictions(manifest: Manifest, name: str, classes: list[str]) -> Codes:
    def plain(texts: pd.Series) -> pd.Series:
        """A column of numbers with gaps is often saved as 1.0 for 1."""
        words = texts.astype("str").str.casefold().str.split().str.join(" ")
        return words.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)

    column = manifest.column(name)
    known = {own: number for number, own in enumerate(plain(pd.Series(classes)))}
    codes = plain(column).map(dict.fromkeys((*_NOTHING, "na"), -1) | known)
    problem = f"{name} is not the name of a class ({name_some(classes)})"
    refuse_rows(manifest.source, problem, column[codes.isna()])
    if (codes < 0).all():
        raise InputError(f"The column {name!r} has no predictions.")
    return np.asarray(codes, np.int64)
