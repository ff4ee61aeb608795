"""Plots, as PNG bytes. Users' words are drawn as text, never as mathematics."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from runner.reporting.intervals import Rate

GREEN, DARK_GREEN, GREY = "#6cc08b", "#14613a", "#d5dbd8"
MAX_LABELS = 150
_WIDER_FONTS = ("Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "WenQuanYi Zen Hei")


def recovery_matrix(
    title: str, words: Sequence[str], contains: NDArray[np.bool_], exact: NDArray[np.bool_]
) -> bytes:
    """Rows are initial words and columns targets. Bars count each target's successful starts."""
    count = len(words)
    side = max(2.5, 0.15 * count) if count <= MAX_LABELS else 12
    with _drawing(side + 1.6, side + 3.0) as (figure, png):
        bars, grid = figure.subplots(2, 1, height_ratios=[0.9, side])
        bars.set_title(textwrap.fill(title, int(11 * side)))
        bars.bar(range(count), contains.sum(0), color=GREEN)
        bars.set(xlim=(-0.5, count - 0.5), ylim=(0, count), xticks=[], ylabel="successful\nstarts")
        bars.yaxis.set_major_locator(MaxNLocator(3, integer=True))
        colours = ListedColormap(["white", GREEN, DARK_GREEN])
        levels = np.where(exact, 2, contains).astype(np.uint8)
        grid.imshow(levels, cmap=colours, vmin=0, vmax=2, aspect="auto", interpolation="nearest")
        grid.set(xlabel="target", ylabel="initial")
        if count <= MAX_LABELS:
            labels = [_shorten(word, 22) for word in words]
            grid.set_xticks(range(count), labels, rotation=90, fontsize=8)
            grid.set_yticks(range(count), labels, fontsize=8)
            edges = np.arange(0.5, count - 1)
            grid.hlines(edges, -0.5, count - 0.5, color=GREY, linewidth=0.5)
            grid.vlines(edges, -0.5, count - 0.5, color=GREY, linewidth=0.5)
        key = {"exact": DARK_GREEN, "contains": GREEN, "not recovered": "white"}
        patches = [Patch(facecolor=c, edgecolor="grey", label=name) for name, c in key.items()]
        figure.legend(handles=patches, loc="outside lower center", ncols=3, frameon=False)
    return png.getvalue()


def rate_plot(measure: str, rows: Sequence[tuple[str, Rate, float | None]]) -> bytes:
    """Each row is a label, a rate with its interval, and the paper's figure if it has one."""
    labels = [textwrap.fill(_shorten(label, 100), 50) for label, _, _ in rows]
    with _drawing(7.5, 1.1 + 0.38 * len(rows)) as (figure, png):
        axes = figure.subplots()
        value, low, high = np.array([rate for _, rate, _ in rows]).T
        errors = [value - low, high - value]
        axes.errorbar(
            value,
            range(len(rows)),
            xerr=errors,
            fmt="o",
            color=DARK_GREEN,
            label="ours",
            clip_on=False,
        )
        if paper := [(known, y) for y, (_, _, known) in enumerate(rows) if known is not None]:
            axes.plot(*zip(*paper, strict=True), "|", color="#c9541b", ms=14, mew=2, label="paper")
            figure.legend(loc="outside upper right", ncols=2, frameon=False)
        axes.set_yticks(range(len(rows)), labels)
        axes.set(xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5), xlabel=measure)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(axis="x", color=GREY)
    return png.getvalue()


@contextmanager
def _drawing(width: float, height: float) -> Iterator[tuple[Figure, io.BytesIO]]:
    fonts = ["DejaVu Sans", *sorted(set(_WIDER_FONTS) & set(get_font_names()))]
    style: Any = {
        "text.parse_math": False,
        "text.usetex": False,
        "font.family": fonts,
        "font.size": 9,
    }
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure, png = Figure(figsize=(width, height), layout="constrained"), io.BytesIO()
        yield figure, png
        figure.savefig(png, format="png", dpi=130)


def _shorten(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"
