"""Where each image's object is: a mask or a box."""

import posixpath

import numpy as np
import pandas as pd

from runner import locations
from runner.datasets.tables import name_some, read_table, refuse_rows
from runner.errors import InputError

_KEYS = ("path", "img_filename", "image_id", "id")
_CORNERS = ["x0", "y0", "x1", "y1"]


def outlined(images: pd.DataFrame, masks: str, boxes: str) -> pd.DataFrame:
    """`images` with a `mask` column, or without `masks` a `box` column."""
    return _with_masks(images, masks) if masks else _with_boxes(images, boxes)


def _with_masks(images: pd.DataFrame, folder: str) -> pd.DataFrame:
    """An image's mask has its id, below `folder`, ending in .png, as CUB's segmentations do."""
    names = (posixpath.splitext(id.replace("\\", "/"))[0].lstrip("/") for id in images["id"])
    masks = pd.Series([locations.join(folder, f"{name}.png") for name in names], images.index)
    refuse_rows(
        folder, "images that would share one mask", images["id"][masks.duplicated(keep=False)]
    )
    if not any(locations.stamps(masks.tolist())):
        raise InputError(f"{folder} has none of the images' masks, such as {masks.iloc[0]}.")
    return images.assign(mask=masks)


def _with_boxes(images: pd.DataFrame, file: str) -> pd.DataFrame:
    """Boxes are corners in pixels, on the image as a viewer shows it."""
    table = read_table(file, _KEYS)
    if absent := [name for name in _CORNERS if name not in table]:
        raise InputError(f"The table {file} has no column {absent[0]}. It needs x0, y0, x1 and y1.")
    ids = table[next(name for name in _KEYS if name in table)]
    refuse_rows(file, "a repeated image", ids[ids.duplicated()])
    x0, y0, x1, y1 = (pd.to_numeric(table[name], errors="coerce") for name in _CORNERS)
    is_box = np.isfinite(x0 + y0 + x1 + y1) & (x1 - x0 > 1) & (y1 - y0 > 1)
    refuse_rows(file, "corners that are not pixels with x0 < x1 and y0 < y1", ids[~is_box])
    corners = (" ".join(str(round(v)) for v in box) for box in zip(x0, y0, x1, y1, strict=True))
    boxes = images["id"].map(dict(zip(ids, corners, strict=True)))
    if len(lacking := images["id"][boxes.isna()]):
        raise InputError(
            f"{file} has no box for {len(lacking):,} images: {name_some(lacking.tolist())}"
        )
    return images.assign(box=boxes)
