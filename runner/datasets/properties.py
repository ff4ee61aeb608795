"""Plain properties of a picture, measured from its pixels."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from runner import locations
from runner.datasets.decoding import Unreadable, decode_image, open_image

PROPERTIES = {
    "brightness": slice(0, 3),
    "blur": slice(3, 6),
    "size": slice(6, 7),
    "aspect ratio": slice(7, 8),
    "tint": slice(8, 24),
}
"""Each one's columns. The first rises with brightness, sharpness, size and width."""
_SIDE, _COLUMNS = 160, 24


def measure(paths: Sequence[str], threads: int) -> NDArray[np.float32]:
    """A row an image, of NaN if it can't be read."""
    with ThreadPoolExecutor(threads) as pool:
        return np.array(list(pool.map(_measure, paths)), np.float32).reshape(-1, _COLUMNS)


def describe(name: str, shift: NDArray[np.floating]) -> str:
    """What images are called whose measures differ so from the others'."""
    if name == "tint":
        cast = shift[:9].reshape(3, 3).sum(0)
        if abs(shift[9]) > 2 * np.abs(cast).max():
            return "more colourful" if shift[9] > 0 else "greyer"
        hue = np.arctan2(np.sqrt(3) * (cast[1] - cast[2]), 2 * cast[0] - cast[1] - cast[2])
        hues = ("redder", "yellower", "greener", "more blue-green", "bluer", "more purple")
        return hues[round(hue / (np.pi / 3)) % 6]
    words = {
        "brightness": ("darker", "brighter"),
        "blur": ("blurred", "sharp"),
        "size": ("smaller", "larger"),
        "aspect ratio": ("taller", "wider"),
    }
    return words[name][int(shift.sum() > 0)]


def _measure(path: str) -> list[float]:
    try:
        content = locations.read_bytes(path)
        width, height = open_image(content).size
        image = decode_image(content, at_least=_SIDE)
    except (Unreadable, FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError):
        return [np.nan] * _COLUMNS
    small = ImageOps.fit(image, (_SIDE, _SIDE), Image.Resampling.BILINEAR)
    grey = np.asarray(small.convert("L"), np.float32)
    steps = [
        np.log(
            np.abs(grey[n:] - grey[:-n]).mean() + np.abs(grey[:, n:] - grey[:, :-n]).mean() + 0.1
        )
        for n in (1, 2, 4, 8)
    ]
    # A tint shows best in the darkest and lightest pixels, which are otherwise nearly grey.
    counts = np.cumsum(np.reshape(small.histogram(), (3, 256)), axis=1) / _SIDE**2
    dark, light, mean = (counts < 0.01).sum(1), (counts < 0.99).sum(1), (1 - counts).sum(1)
    levels = np.stack([dark, mean, light]) / 255
    # Edges are nearly grey too, whatever the scene's colours.
    pixels = np.asarray(small.reduce(2), np.float32)
    edges = np.log(np.abs(np.diff(pixels, axis=0)).mean((0, 1)) + 0.1)
    casts = (pixels - pixels.mean(2, keepdims=True))[::2, ::2].reshape(-1, 3).T / 255
    colourful = np.abs(casts).mean()
    return [
        *levels.mean(1),
        *-np.diff(steps),
        np.log(width * height),
        np.log(image.width / image.height),
        *(levels - levels.mean(1, keepdims=True)).ravel(),
        colourful,
        *(edges - edges.mean()),
        *np.quantile(casts, [0.05, 0.95], axis=1).mean(0),
    ]
