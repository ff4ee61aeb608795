"""A user's table, with `path`, `split`, `labels` and maybe `ignore`. Semicolons join names."""

import numpy as np
import pandas as pd

from runner import locations
from runner.datasets.manifest import SPLIT_NAMES, image_rows
from runner.datasets.multilabel.labelled import IGNORED, PRESENT, Columns, Labelled, Reading, plain
from runner.datasets.tables import read_table, refuse_rows
from runner.errors import InputError

_ADVICE = " If it is right, list all labels with labels=."


def read(source: str, reading: Reading) -> Labelled:
    table = read_table(source, ["path"])
    if "ignore" not in table:
        table = table.rename(columns={"ignored": "ignore"})
    if "labels" not in table:
        raise InputError(
            f"{source} has no text column named labels, with names joined by semicolons. It has: "
            f"{', '.join(table)}."
        )
    folder = locations.parent(source)
    images = image_rows(source, folder, table["path"], table.get("split"), SPLIT_NAMES)
    validation = int((images["split"] == "val").sum())
    notes = [f"The {validation:,} val rows of {source} count as training images."] * bool(
        validation
    )
    images = images.assign(split=images["split"].replace("val", "train"), listed_in=source)
    present, ignored = (
        _names(table.get(column, table["labels"].iloc[:0])) for column in ("labels", "ignore")
    )
    is_training = images["split"] == "train"
    seen = pd.concat([present, ignored])
    known = seen[is_training[seen.index].to_numpy()] if is_training.any() else seen
    columns = Columns(reading.labels or _vocabulary(known, source))

    truth = np.zeros((len(table), len(columns.labels)), np.int8)
    for names, value in ((present, PRESENT), (ignored, IGNORED)):
        column_of = {
            name: columns.find(name, f"{source}, row {row}", _ADVICE)
            for row, name in names.drop_duplicates().items()
        }
        places = table.index.get_indexer(names.index), names.map(column_of).to_numpy(np.intp)
        refuse_rows(source, "a label both present and ignored", names[truth[places] == -value])
        truth[places] = value
    return Labelled(locations.name(source), images, columns.labels, truth, notes=notes)


def _names(cells: pd.Series) -> pd.Series:
    """A name a line, under its row's number."""
    names = cells.str.split(";").explode().astype("str").str.replace("\xa0", " ").str.strip()
    return names[names != ""]


def _vocabulary(names: pd.Series, source: str) -> list[str]:
    """A name spelt in several ways is one label, under its commonest spelling."""
    spellings = {plain(name): name for name in reversed(names.value_counts().index)}
    if not spellings:
        raise InputError(f"{source}: no training image has a label.")
    for row, name in names.drop_duplicates().items():
        words = name.casefold().split()
        if set(name) & set(",|\n") or (len(words) > 1 and set(words) <= spellings.keys()):
            raise InputError(
                f"{source}, row {row}: {name!r} looks like several labels. Join them with "
                f"semicolons.{_ADVICE}"
            )
    return [spellings[name] for name in sorted(spellings)]
