"""Users' own data: a folder of images, or a table of paths."""

import posixpath

import pandas as pd

from runner import locations
from runner.datasets.manifest import SPLIT_NAMES, Manifest, image_rows
from runner.datasets.tables import name_some, read_table, refuse_rows
from runner.errors import InputError
from runner.ledger import LEDGER

# The formats that can't be decoded are listed too, so that they fail by name.
_READABLE = ".jpg .jpeg .jpe .jfif .png .webp .bmp .gif .tif .tiff .avif .ppm .pgm .pbm .jp2"
_UNREADABLE = ".heic .heif .dcm .dicom .nii .jxl .svg .psd .exr .raw .dng .cr2 .cr3 .nef .arw .raf"
IMAGE_SUFFIXES = tuple(f"{_READABLE} {_UNREADABLE}".split())
OWN_ID = "clipskew_id"
"""In an audit's table, whose paths are absolute: the id that the image had in the data."""


def read_paths(source: str, blank_splits: bool = False) -> Manifest:
    """With `blank_splits`, a row need not have a split, and then has the split ""."""
    table = read_table(source, ["path"])
    ids, splits = table.pop("path"), table.pop("split") if "split" in table else None
    names = SPLIT_NAMES | ({"": ""} if blank_splits else {})
    images = image_rows(source, locations.parent(source), ids, splits, names)
    if OWN_ID in table:  # a table of ours, which kept its text from being run as formulas
        table = table.replace(r"^'(?=\s*[=+\-@])", "", regex=True)
        ids = table.pop(OWN_ID).replace("", None).fillna(ids)
        refuse_rows(source, f"a repeated {OWN_ID}", ids[ids.duplicated(keep=False)])
        images["id"] = ids
    name = posixpath.basename(source)
    return Manifest(name, source, images, table, group="group" if "group" in table else None)


def read_image(file: str) -> Manifest:
    images = pd.DataFrame({"id": locations.name(file), "path": file, "split": "test"}, [1])
    return Manifest(locations.name(file), file, images, images[[]])


def read_folder(folder: str) -> Manifest:
    """A subfolder is a class. Above the classes there may be a folder for each split."""
    files = locations.walk(folder)
    # Our own figures are not data, even when --out lies inside the folder.
    ours = tuple(
        f"{file.removesuffix(LEDGER)}figures/"
        for file in files
        if posixpath.basename(file) == LEDGER
    )
    files = [file for file in files if not (_is_litter(file) or file.startswith(ours))]
    if odd := [file for file in files if file.encode(errors="replace").decode() != file]:
        raise InputError(f"{folder}: the name {odd[0]!r} is not UTF-8. Rename the file.")
    ids = [file for file in files if file.lower().endswith(IMAGE_SUFFIXES)]
    others = sorted(set(files) - set(ids))
    notes = []
    if others:
        named = name_some(others)
        notes.append(
            f"{len(others):,} files in {folder} are not named as images, and were left out: {named}"
        )
    if not ids:
        raise InputError(" ".join([f"There are no images at {folder}.", *notes]))

    above = [id.split("/")[:-1] for id in ids]
    split_of = [SPLIT_NAMES.get(parts[0].lower()) if parts else None for parts in above]
    has_splits = all(split_of)
    if not has_splits and any(
        split and len(parts) > 1 for split, parts in zip(split_of, above, strict=True)
    ):
        outside = [id for id, split in zip(ids, split_of, strict=True) if not split]
        raise InputError(
            f"{folder} has folders for splits, but some images lie outside them: "
            f"{name_some(outside)}."
        )
    splits = [SPLIT_NAMES[parts.pop(0).lower()] for parts in above] if has_splits else "test"
    labels = [parts[0] if parts else "" for parts in above]
    rows = pd.RangeIndex(1, len(ids) + 1)
    paths = [locations.join(folder, id) for id in ids]
    images = pd.DataFrame({"id": ids, "path": paths, "split": splits}, rows)
    columns = pd.DataFrame({"label": labels} if any(labels) else {}, rows)
    return Manifest(posixpath.basename(folder), folder, images, columns, notes=notes)


def _is_litter(file: str) -> bool:
    """What file managers and archivers leave behind, such as .DS_Store and ._photo.jpg."""
    return any(
        part.startswith(".") or part.lower() in ("__macosx", "thumbs.db", "desktop.ini")
        for part in file.split("/")
    )
