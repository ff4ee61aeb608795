"""COCO (Lin et al. 2014), with COCO-Stuff (Caesar et al. 2018) where its files lie beside it."""

import json
import re
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from runner import locations
from runner.datasets.multilabel.labelled import (
    IGNORED,
    PRESENT,
    Columns,
    Labelled,
    Reading,
    refuse_repeats,
)
from runner.datasets.tables import read_file
from runner.errors import InputError

_OTHER = 183  # COCO-Stuff's name for the pixels of things
_KEPT = {
    "images",
    "annotations",
    "categories",
    "id",
    "file_name",
    "image_id",
    "category_id",
    "name",
}


class _File(NamedTuple):
    location: str
    images: dict[Any, str]
    categories: dict[int, str]
    present: set[tuple[Any, int]]


def read(folder: str, reading: Reading) -> Labelled | None:
    names = locations.entries(at := f"{folder}/annotations")
    if not (parts := _parts(names, reading.year, at)):
        return None
    if reading.labels:
        raise InputError("labels= is for VOC and for tables. COCO's files name their own.")
    things = {part: _read_file(f"{at}/instances_{part}.json") for part in parts}
    # Stuff was published for the 2017 splits alone, whose images are those of 2014.
    stuff = [
        _read_file(f"{at}/{name}", but=_OTHER)
        for name in names
        if reading.stuff and re.fullmatch(r"stuff_(train|val)\d*\.json", name)
    ]
    categories = _categories([*things.values(), *stuff])
    images = pd.DataFrame(
        [
            (str(id), f"{inside}/{name}", parts[part], file.location)
            for part, file in things.items()
            for inside in [_image_folder(folder, part, file)]
            for id, name in file.images.items()
        ],
        columns=["id", "path", "split", "listed_in"],
    )
    refuse_repeats(images)

    row_of = {id: row for row, id in enumerate(images["id"].tolist())}
    column_of = {id: column for column, id in enumerate(categories)}
    truth = np.zeros((len(images), len(categories)), np.int8)
    for image, category in set().union(*(file.present for file in [*things.values(), *stuff])):
        if (row := row_of.get(str(image))) is not None:
            truth[row, column_of[category]] = PRESENT
    stuff_ids, notes = {id for file in stuff for id in file.categories}, []
    uncovered = ~images["id"].isin({str(id) for file in stuff for id in file.images}).to_numpy()
    if stuff and uncovered.any():
        truth[np.ix_(uncovered, [column_of[id] for id in stuff_ids])] = IGNORED
        notes.append(f"No stuff file lists {uncovered.sum():,} images, whose stuff is ignored.")
    labels, kinds = Columns(categories.values()).labels, frozenset(map(categories.get, stuff_ids))
    data = Labelled(
        locations.name(folder), images, labels, truth, frozenset(map(str, kinds)), notes
    )
    return data.take((truth == PRESENT).any(1)) if reading.unannotated == "drop" else data


def _parts(names: Collection[str], year: str, folder: str) -> dict[str, str]:
    """Such as {"train2014": "train", "val2014": "test"}. COCO's own test labels are secret."""
    found = [m for name in names if (m := re.fullmatch(r"instances_(train|val)(\d*)\.json", name))]
    years = sorted({match[2] for match in found})
    if found and (year not in years if year else len(years) > 1):
        raise InputError(f"{folder} has the years {', '.join(years)}. Choose one with year=.")
    return {
        match[1] + match[2]: "train" if match[1] == "train" else "test"
        for match in found
        if year in ("", match[2])
    }


def _read_file(location: str, but: int | None = None) -> _File:
    def slim(entry: dict[str, Any]) -> dict[str, Any]:
        """Outlines are dropped as they are parsed, or they would fill the memory."""
        return {key: value for key, value in entry.items() if key in _KEPT}

    content = read_file(location, "annotation file")
    try:
        whole = json.loads(content, object_hook=slim)
        listed = [(image["id"], str(image["file_name"])) for image in whole["images"]]
        images = dict(listed)
        categories = {int(own["id"]): str(own["name"]) for own in whole["categories"]}
        present = {(own["image_id"], int(own["category_id"])) for own in whole["annotations"]}
    except KeyError as error:
        raise InputError(f"{location} is not in COCO's form: an entry lacks {error}.") from error
    except (ValueError, TypeError) as error:
        raise InputError(f"{location} is not JSON in COCO's form: {error}.") from error
    if len(images) < len(listed):
        refuse_repeats(pd.DataFrame({"id": [str(id) for id, _ in listed], "listed_in": location}))
    for image, category in present:
        if image not in images or category not in categories:
            what = f"category {category}" if image in images else f"image {image!r}"
            raise InputError(f"{location}: an annotation names the {what}, which is not listed.")
    categories = {id: name for id, name in categories.items() if id != but}
    return _File(location, images, categories, {pair for pair in present if pair[1] != but})


def _categories(files: list[_File]) -> dict[int, str]:
    """In the order of their ids."""
    names: dict[int, str] = {}
    for file in files:
        for id, name in file.categories.items():
            if names.setdefault(id, name) != name:
                raise InputError(
                    f"{file.location} calls category {id} {name!r}, and another file {names[id]!r}."
                )
    return dict(sorted(names.items()))


def _image_folder(folder: str, part: str, file: _File) -> str:
    places = [f"{folder}/{inner}" for inner in (part, f"images/{part}", "images")]
    first = next(iter(file.images.values()), "")
    return next((place for place in places if locations.is_file(f"{place}/{first}")), places[0])
