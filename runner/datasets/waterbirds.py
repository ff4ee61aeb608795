"""Waterbirds (Sagawa et al. 2019), as published."""

import pandas as pd

from runner import locations
from runner.datasets.manifest import SPLIT_CODES, Manifest, Published, coded, image_rows
from runner.datasets.scenes import kind_of
from runner.datasets.tables import read_file, read_table
from runner.errors import InputError

FOLDER = "waterbird_complete95_forest2water2"
PUBLISHED = Published(
    11_788,
    {"train": (3498, 184, 56, 1057), "val": (467, 466, 133, 133), "test": (2255, 2255, 642, 642)},
)


def read(folder: str) -> Manifest | None:
    for inner in ("metadata.csv", f"{FOLDER}/metadata.csv"):
        source = locations.join(folder, inner)
        if locations.is_file(source) and b"img_filename" in read_file(source, "table").lower():
            break
    else:
        return None
    table = read_table(source, ["img_filename"])
    if absent := [name for name in ("y", "place", "split") if name not in table]:
        raise InputError(f"{source} lacks Waterbirds' column {absent[0]!r}.")
    codes = {"0": 0, "1": 1}
    columns = {
        "y": coded(source, table["y"], codes, ["landbird", "waterbird"]),
        "place": coded(source, table["place"], codes, ["land", "water"]),
    }
    if "place_filename" in table:
        own = table["place_filename"].str.lstrip("/")
        columns |= {"subclass": own.map(kind_of), "background_path": own}
    images = image_rows(
        source, locations.parent(source), table["img_filename"], table["split"], SPLIT_CODES
    )
    return Manifest(
        "waterbirds", source, images, pd.DataFrame(columns, table.index), "y", "place", PUBLISHED
    )
