"""PASCAL VOC (Everingham et al. 2010), and other data in its layout."""

from collections.abc import Collection
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from runner import locations
from runner.datasets.multilabel.labelled import (
    ABSENT,
    IGNORED,
    PRESENT,
    Columns,
    Labelled,
    Reading,
    Truth,
    refuse_repeats,
)
from runner.datasets.tables import read_file
from runner.datasets.text_files import decode
from runner.errors import InputError

LABELS = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)
IN_COCO = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}
_DIFFICULT = 2  # until the user's rule for it is applied


def read(folder: str, reading: Reading) -> Labelled | None:
    if not (root := _root(folder, reading.year)):
        return None
    files = locations.entries(lists := f"{root}/ImageSets/Main")
    splits, notes = _splits(files, lists)
    images = pd.DataFrame(
        [
            (id, f"{root}/JPEGImages/{id}.jpg", split, f"{lists}/{name}.txt", name)
            for name, split in splits.items()
            for _, (id,) in _lines(f"{lists}/{name}.txt", 1)
        ],
        columns=["id", "path", "split", "listed_in", "list"],
    )
    refuse_repeats(images)
    ending = f"_{next(iter(splits))}.txt"
    own = [name.removesuffix(ending) for name in files if name.endswith(ending) and name[0] != "."]
    columns = Columns(reading.labels or sorted(own) or LABELS)
    if locations.has_files(f"{root}/Annotations") or not own:
        truth = _from_annotations(images["id"].tolist(), f"{root}/Annotations", columns)
    else:
        truth = _from_class_lists(images, lists, columns.labels)
    rule = {"ignore": IGNORED, "positive": PRESENT, "negative": ABSENT}[reading.difficult]
    truth[truth == _DIFFICULT] = rule
    name = locations.name(root)
    return Labelled(name, images.drop(columns="list"), columns.labels, truth, notes=notes)


def _root(folder: str, year: str) -> str | None:
    """The folder itself, or one inside it. `year` matters only if there are several."""
    inside = (f"{folder}/{kit}VOC{y}" for kit in ("", "VOCdevkit/") for y in range(2007, 2013))
    roots = [root for root in (folder, *inside) if locations.has_files(f"{root}/ImageSets/Main")]
    if len(roots) > 1 and not (roots := [r for r in roots if r.endswith(f"/VOC{year}")]):
        raise InputError(f"{folder} holds several years of VOC. Name one's folder, or add year=.")
    return next(iter(roots), None)


def _splits(files: Collection[str], lists: str) -> tuple[dict[str, str], list[str]]:
    """Each list that is used, and the split that it gives."""
    has = [name for name in ("trainval", "train", "val", "test") if f"{name}.txt" in files]
    if not has:
        raise InputError(f"{lists} has no trainval.txt, train.txt, val.txt or test.txt.")
    if "test" not in has and {"train", "val"} <= set(has):
        note = f"{lists} has no test.txt, so val.txt gives the test images."
        return {"train": "train", "val": "test"}, [note]
    used = [name for name in has if "trainval" not in has or name not in ("train", "val")]
    return {name: "test" if name == "test" else "train" for name in used}, []


def _lines(file: str, words: int) -> list[tuple[int, list[str]]]:
    text = decode(read_file(file, "list"), f"The list {file}")
    lines = [(n, line.split()) for n, line in enumerate(text.splitlines(), 1) if line.strip()]
    for number, cells in lines:
        if len(cells) != words:
            wanted = "an image's id" + " and 1, 0 or -1" * (words == 2)
            raise InputError(f"{file}, line {number}: expected {wanted}, not {' '.join(cells)!r}.")
    return lines


def _from_annotations(ids: list[str], folder: str, columns: Columns) -> Truth:
    files = [f"{folder}/{id}.xml" for id in ids]
    contents = locations.in_parallel(lambda file: read_file(file, "annotation"), files)
    truth = np.zeros((len(ids), len(columns.labels)), np.int8)
    for row, file, content in zip(truth, files, contents, strict=True):
        try:
            tree = ElementTree.fromstring(content)
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise InputError(f"{file} is not valid XML: {error}.") from error
        if tree.tag != "annotation":
            raise InputError(f"{file} holds <{tree.tag}>, not a VOC <annotation>.")
        for thing in tree.findall("object"):  # its parts have names too, which are no labels
            name, difficult = (thing.findtext(tag, "").strip() for tag in ("name", "difficult"))
            if not name or difficult not in ("", "0", "1"):
                problem = f"<difficult> is {difficult!r}, not 0 or 1" if name else "no <name>"
                raise InputError(f"{file}: an object has {problem}.")
            column = columns.find(name, file, " If it is right, list all labels with labels=.")
            if row[column] != PRESENT:
                row[column] = _DIFFICULT if difficult == "1" else PRESENT
    return truth


def _from_class_lists(images: pd.DataFrame, lists: str, labels: list[str]) -> Truth:
    codes = {"1": PRESENT, "-1": ABSENT, "0": _DIFFICULT}
    truth = np.zeros((len(images), len(labels)), np.int8)
    for name, ids in images.groupby("list")["id"]:
        for column, label in enumerate(labels):
            file, found = f"{lists}/{label}_{name}.txt", dict[str, int]()
            for number, (id, code) in _lines(file, 2):
                if code not in codes or id in found:
                    problem = f"{id} is listed twice" if code in codes else f"{code} is no code"
                    raise InputError(f"{file}, line {number}: {problem}.")
                found[id] = codes[code]
            if (values := ids.map(found)).isna().any():
                raise InputError(f"{file} lacks the image {ids[values.isna()].iloc[0]}.")
            truth[ids.index, column] = values
    return truth
