"""Data sets whose images have any number of labels: VOC, COCO, and users' tables."""

from collections.abc import Sequence

from runner import locations
from runner.datasets.multilabel import coco, table, voc
from runner.datasets.multilabel.labelled import Labelled, Reading, plain
from runner.errors import InputError


def read_labelled(location: str, reading: Reading) -> Labelled:
    if locations.is_file(location):
        return table.read(location, reading)
    for read in (voc.read, coco.read):
        if data := read(location, reading):
            return data
    raise InputError(
        f"{location} is no table, no VOC folder (with ImageSets/Main) and no COCO folder (with "
        "annotations/instances_train*.json or instances_val*.json)."
    )


def shared_labels(ours: Sequence[str], theirs: Sequence[str]) -> dict[int, int]:
    """For each of our columns whose label the other data set has too, its column there."""

    def common(label: str) -> str:
        return voc.IN_COCO.get(plain(label), plain(label))

    there = {common(label): column for column, label in enumerate(theirs)}
    return {i: there[common(label)] for i, label in enumerate(ours) if common(label) in there}
