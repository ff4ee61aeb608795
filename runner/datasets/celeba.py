"""CelebA (Liu et al. 2015), in its official text layout and its common CSV layout."""

from pathlib import Path

import pandas as pd

from runner import locations
from runner.datasets.manifest import SPLIT_CODES, Manifest, Published, coded, image_rows
from runner.datasets.tables import from_rows, read_file, read_table, refuse_rows
from runner.datasets.text_files import decode
from runner.errors import InputError

PUBLISHED = Published(
    202_599,
    {
        "train": (71629, 66874, 22880, 1387),
        "val": (8535, 8276, 2874, 182),
        "test": (9767, 7535, 2480, 180),
    },
)
_IMAGES = ("img_align_celeba/img_align_celeba", "img_align_celeba", "Img/img_align_celeba")
_SIGNS = {"-1": 0, "0": 0, "1": 1}


def table_3() -> pd.DataFrame:
    """The 34 attributes of the paper's Table 3, with their training counts by gender."""
    return pd.read_csv(Path(__file__).with_name("celeba_table3.csv"), index_col="attribute")


def read(folder: str) -> Manifest | None:
    source = _find(folder, "Anno", "list_attr_celeba")
    if source is None:
        return None
    partition_file = _find(folder, "Eval", "list_eval_partition")
    if partition_file is None:
        raise InputError(
            f"{folder} has CelebA's attributes, but no list_eval_partition.txt or .csv."
        )
    table, partition = _read(source), _read(partition_file)
    ids = table.pop("image_id")
    listed = partition["image_id"]
    refuse_rows(partition_file, "a repeated image", listed[listed.duplicated()])
    splits = ids.map(partition.set_index("image_id").iloc[:, 0])
    refuse_rows(source, f"an image that {partition_file} lacks", ids[splits.isna()])
    columns = {name: coded(source, column, _SIGNS, _words(name)) for name, column in table.items()}
    images = image_rows(source, _image_folder(folder), ids, splits, SPLIT_CODES)
    labels = pd.DataFrame(columns, table.index)
    return Manifest("celeba", source, images, labels, "blond_hair", "male", PUBLISHED)


def _words(attribute: str) -> list[str]:
    name = attribute.replace("_", " ")
    return ["female" if name == "male" else f"not {name}", name]


def _find(folder: str, subfolder: str, stem: str) -> str | None:
    names = (f"{above}{stem}.{kind}" for above in ("", f"{subfolder}/") for kind in ("txt", "csv"))
    return next(filter(locations.is_file, (locations.join(folder, n) for n in names)), None)


def _read(file: str) -> pd.DataFrame:
    if file.endswith(".csv"):
        return read_table(file, ["image_id"])
    lines = decode(read_file(file, "table"), f"The table {file}").splitlines()
    rows = [(number, line.split()) for number, line in enumerate(lines, start=1) if line.strip()]
    if "partition" in file.rpartition("/")[2]:
        return from_rows(["image_id", "partition"], rows, file)
    count = int(rows.pop(0)[1][0]) if rows and "".join(rows[0][1]).isdecimal() else None
    # The header names the attributes, but not the first column.
    names = [name for name in rows.pop(0)[1] if name != "image_id"] if rows else []
    if count is not None and count != len(rows):
        raise InputError(f"{file} says that it lists {count:,} images, but has {len(rows):,} rows.")
    return from_rows(["image_id", *names], rows, file)


def _image_folder(folder: str) -> str:
    """The first of the usual places that has images. Any subset of them may be absent."""
    places = [locations.join(folder, name) for name in _IMAGES]
    return next((place for place in places if locations.has_files(place)), places[1])
