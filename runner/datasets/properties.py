"""Plain properties of a picture, measured from its pixels."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from runner import locations
from runner.datasets.decoding import Unreadable, decode_image, open_image

PROPERTIES = {
    "blur": slice(0, 3),
    "size": slice(3, 4),
    "aspect ratio": slice(4, 5),
    "colour": slice(5, 24),
}
"""Each one's columns."""
NAMES = ("brightness", "tint", "blur", "size", "aspect ratio")
COLUMNS, _SIDE = 24, 160
_HUES = ("red", "yellow", "green", "blue-green", "blue", "purple")
_OPPOSITES = {
    "blur": ("blurred", "sharp"),
    "size": ("smaller", "larger"),
    "aspect ratio": ("taller", "wider"),
}


def measure(paths: Sequence[str], threads: int) -> NDArray[np.float32]:
    """A row an image, of NaN if it can't be read."""
    with ThreadPoolExecutor(threads) as pool:
        return np.array(list(pool.map(_measure, paths)), np.float32).reshape(-1, COLUMNS)


def describe(
    name: str, typical: NDArray[np.floating], shifts: NDArray[np.floating]
) -> tuple[str, list[str]]:
    """A name for what differs, and one for each context. A context's row of `shifts` says how its
    images differ from others of their class, and its row of `typical` what they are like."""
    if name != "colour":
        return name, [_OPPOSITES[name][int(own.sum() > 0)] for own in shifts]
    light, casts, colourful = (
        shifts[:, :3].mean(1),
        shifts[:, 3:12].reshape(-1, 3, 3).mean(1),
        shifts[:, 12],
    )
    if np.abs(casts).max() < np.abs(light).max() / 2:
        return "brightness", ["brighter" if own > 0 else "darker" for own in light]
    if typical[:, 12].min() < 0.005:
        return "colour", ["in colour" if own > 0 else "black and white" for own in colourful]
    angles = np.arctan2(np.sqrt(3) * (casts[:, 1] - casts[:, 2]), casts @ [2, -1, -1])
    hues = [_HUES[round(own / (np.pi / 3)) % 6] for own in angles]
    if len(hues) > 2:
        return "tint", [f"more {hue}" for hue in hues]
    # The tinted context is the one whose darkest and lightest pixels are further from grey.
    tinted = int(np.abs(typical[:, 3:6] + typical[:, 9:12]).sum(1).argmax())
    return "tint", [f"{'more' if own == tinted else 'less'} {hues[tinted]}" for own in range(2)]


def _measure(path: str) -> list[float]:
    try:
        content = locations.read_bytes(path)
        width, height = open_image(content).size
        image = decode_image(content, at_least=_SIDE)
    except (Unreadable, FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError):
        return [np.nan] * COLUMNS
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
        *-np.diff(steps),
        np.log(width * height),
        np.log(image.width / image.height),
        *levels.mean(1),
        *(levels - levels.mean(1, keepdims=True)).ravel(),
        colourful,
        *(edges - edges.mean()),
        *np.quantile(casts, [0.05, 0.95], axis=1).mean(0),
    ]
