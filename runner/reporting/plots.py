"""Plots, as PNG and PDF. Users' words are drawn as text, never as mathematics."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, get_font_names
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Patch
from matplotlib.textpath import TextToPath
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from runner.intervals import Rate
from runner.reporting.report import Drawing

GREEN, DARK_GREEN, GREY = "#6cc08b", "#14613a", "#d5dbd8"
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
MAX_FIGURES = 12
MAX_LABELS = 150
_WIDER_FONTS = ("Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "WenQuanYi Zen Hei")


def recovery_matrix(
    title: str, words: Sequence[str], contains: NDArray[np.bool_], exact: NDArray[np.bool_]
) -> Drawing:
    """Rows are initial words and columns targets. Bars count each target's successful starts."""
    count = len(words)
    side = max(2.5, 0.15 * count) if count <= MAX_LABELS else 12
    with drawing_on(side + 1.6, side + 3.0) as (figure, drawing):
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
            # Plain texts, since ticks take several times as long to lay out and draw.
            labels = [shorten(word, 22) for word in words]
            grid.set(xticks=[], yticks=[])
            small: Any = {"fontsize": 8, "in_layout": False}
            for i, label in enumerate(labels):
                grid.text(i, count - 0.3, label, rotation=90, ha="center", va="top", **small)
                grid.text(-0.7, i, label, ha="right", va="center", **small)
            grid.xaxis.labelpad = grid.yaxis.labelpad = 8 + max(
                _width(label, 8) for label in labels
            )
            edges = np.arange(0.5, count - 1)
            grid.hlines(edges, -0.5, count - 0.5, color=GREY, linewidth=0.5)
            grid.vlines(edges, -0.5, count - 0.5, color=GREY, linewidth=0.5)
        key = {"exact": DARK_GREEN, "contains": GREEN, "not recovered": "white"}
        patches = [Patch(facecolor=c, edgecolor="grey", label=name) for name, c in key.items()]
        figure.legend(handles=patches, loc="outside lower center", ncols=3, frameon=False)
    return drawing


def rate_plot(measure: str, rows: Sequence[tuple[str, Rate, float | None]]) -> Drawing:
    """Each row is a label, a rate with its interval, and the paper's figure if it has one."""
    with drawing_on(7.5, 1.1 + 0.38 * len(rows)) as (figure, drawing):
        axes = figure.subplots()
        draw_points(
            axes, [rate for _, rate, _ in rows], 0, color=DARK_GREEN, marker="o", label="ours"
        )
        if paper := [(known, y) for y, (_, _, known) in enumerate(rows) if known is not None]:
            axes.plot(*zip(*paper, strict=True), "|", color="#c9541b", ms=14, mew=2, label="paper")
            figure.legend(loc="outside upper right", ncols=2, frameon=False)
        _rate_axes(axes, [label for label, _, _ in rows], measure)
    return drawing


def group_plot(
    groups: Sequence[str], series: Mapping[str, Sequence[Rate | None]], measure: str = "accuracy"
) -> Drawing:
    """A band for each group, and in it a point with its interval for each series."""
    band = max(0.5 if len(groups) < 10 else 0.3, 0.11 * len(series))
    with drawing_on(8, 0.9 + 0.2 * len(series) + band * len(groups)) as (figure, drawing):
        axes = figure.subplots()
        for i, (name, rates) in enumerate(series.items()):
            offset, colour = (i + 1) / (len(series) + 1) - 0.5, COLOURS[i % len(COLOURS)]
            draw_points(
                axes,
                rates,
                offset,
                color=colour,
                marker="os"[i // len(COLOURS)],
                label=f" {shorten(name, 100)}",
            )
        _rate_axes(axes, groups, measure)
        axes.hlines(np.arange(0.5, len(groups) - 1), 0, 1, color=GREY)
        figure.legend(loc="outside upper left", frameon=False)
    return drawing


class Band(NamedTuple):
    label: str
    worst: Rate
    mean: float
    best: float


def band_plot(bands: Sequence[Band]) -> Drawing:
    with drawing_on(7.5, 1.1 + 0.22 * len(bands)) as (figure, drawing):
        axes, y = figure.subplots(), range(len(bands))
        worst, best = (
            np.array(own) for own in zip(*((b.worst.value, b.best) for b in bands), strict=True)
        )
        axes.barh(y, best - worst, 0.7, worst, color=GREEN, alpha=0.6, label="worst to best group")
        style = {"color": "#55605c", "marker": "|", "linewidth": 0.8}
        draw_points(
            axes, [band.worst for band in bands], 0, label="worst group, 95% interval", **style
        )
        means = [band.mean for band in bands]
        axes.plot(
            means, y, "o", color=DARK_GREEN, markersize=4, clip_on=False, label="mean over groups"
        )
        _rate_axes(axes, [band.label for band in bands], "accuracy")
        axes.set_axisbelow(True)
        figure.legend(loc="outside upper right", ncols=3, frameon=False)
    return drawing


def change_map(
    rows: Sequence[str], columns: Sequence[str], changes: NDArray[np.floating]
) -> Drawing:
    with drawing_on(3.2 + 0.45 * len(columns), 1.8 + 0.22 * len(rows)) as (figure, drawing):
        axes, points = figure.subplots(), 100 * changes
        reach = max(1.0, float(np.nanmax(np.abs(points))))
        axes.imshow(points, cmap="RdBu", vmin=-reach, vmax=reach, aspect="auto")
        for (i, j), value in np.ndenumerate(points):
            colour = "white" if abs(value) > 0.6 * reach else "black"
            text = f"{round(value):+d}" if np.isfinite(value) else ""
            axes.text(
                j, i, text, ha="center", va="center", fontsize=7, color=colour, in_layout=False
            )
        axes.set_title("change in worst-group accuracy, points", fontsize=9)
        axes.set_yticks(range(len(rows)), [shorten(row, 40) for row in rows])
        axes.set_xticks(
            range(len(columns)), columns, rotation=45, ha="right", rotation_mode="anchor"
        )
    return drawing


def change_plot(
    groups: Sequence[str],
    panels: Mapping[str, Sequence[tuple[Rate | None, Rate | None]]],
    outline: str,
) -> Drawing:
    """A panel for each model, with each group's rate before and after."""
    columns, rows = min(3, len(panels)), -(-len(panels) // 3)
    with drawing_on(1.6 + 2.9 * columns, 0.5 + rows * (0.8 + 0.45 * len(groups))) as (
        figure,
        drawing,
    ):
        for i, (title, pairs) in enumerate(panels.items()):
            axes = figure.add_subplot(
                rows, columns, i + 1, title=textwrap.fill(shorten(title, 100), 34)
            )
            before, after = zip(*pairs, strict=True)
            draw_points(
                axes, before, -0.12, color="grey", marker="o", label=None if i else "original"
            )
            removed = f"background removed ({outline})"
            draw_points(
                axes, after, 0.12, color=DARK_GREEN, marker="s", label=None if i else removed
            )
            _rate_axes(axes, groups, "accuracy")
            axes.tick_params(labelleft=i % columns == 0)
        figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return drawing


def box_plots(
    panels: Sequence[tuple[str, Mapping[str, Mapping[str, NDArray[np.floating]]]]],
) -> Drawing:
    """Each panel has a title and, for each prompt, its cosines with each set of images."""
    columns, rows = min(3, len(panels)), -(-len(panels) // 3)
    with drawing_on(3.8 * columns, 3.3 * rows) as (figure, drawing):
        for i, (title, prompts) in enumerate(panels):
            axes = figure.add_subplot(rows, columns, i + 1, ylabel="cosine")
            axes.set_title(title, fontsize=9)
            for place, sets in enumerate(prompts.values()):
                drawn = axes.boxplot(
                    list(sets.values()),
                    positions=[place - 0.2, place + 0.2],
                    widths=0.3,
                    showmeans=True,
                    patch_artist=True,
                    flierprops={"markersize": 3},
                )
                for box, colour in zip(drawn["boxes"], ("#f3dfb4", "#bcd9ee"), strict=False):
                    box.set_facecolor(colour)
            axes.set_xticks(
                range(len(prompts)), [textwrap.fill(shorten(p, 60), 20) for p in prompts]
            )
            axes.margins(y=0.18)
            axes.legend(
                drawn["boxes"],
                [f" {shorten(s, 18)}" for s in sets],
                loc="upper center",
                ncols=2,
                frameon=False,
            )
    return drawing


def draw_points(axes: Axes, rates: Sequence[Rate | None], offset: float, **style: Any) -> None:
    if known := [(*rate, y + offset) for y, rate in enumerate(rates) if rate is not None]:
        value, low, high, y = np.array(known).T
        errors = np.abs([value - low, high - value])
        axes.errorbar(value, y, xerr=errors, linestyle="", markersize=5, clip_on=False, **style)


def _rate_axes(axes: Axes, labels: Sequence[str], measure: str) -> None:
    wrapped = [
        "\n".join(textwrap.fill(shorten(line, 100), 50) for line in label.splitlines())
        for label in labels
    ]
    axes.set_yticks(range(len(labels)), wrapped)
    axes.set(xlim=(0, 1), ylim=(len(labels) - 0.5, -0.5), xlabel=measure)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="x", color=GREY)


@contextmanager
def drawing_on(width: float, height: float) -> Iterator[tuple[Figure, Drawing]]:
    fonts = ["DejaVu Sans", *sorted(set(_WIDER_FONTS) & set(get_font_names()))]
    style: Any = {
        "text.parse_math": False,
        "text.usetex": False,
        "font.family": fonts,
        "font.size": 9,
        "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    }
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(width, height), layout=ConstrainedLayoutEngine(wspace=0.06))
        drawing: Drawing = {}
        yield figure, drawing
        for kind, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
            figure.savefig(file := io.BytesIO(), format=kind, dpi=130, metadata=metadata)
            drawing[kind] = file.getvalue()
            figure.set_layout_engine(None)  # it is laid out now


def _width(text: str, size: float) -> float:
    """In points."""
    return TextToPath().get_text_width_height_descent(text, FontProperties(size=size), False)[0]


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"
