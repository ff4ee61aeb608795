"""The multi-label report's plots."""

from collections.abc import Mapping, Sequence

from matplotlib.patches import Patch

from runner.intervals import Rate
from runner.reporting.plots import DARK_GREEN, GREY, draw_points, drawing_on, shorten
from runner.reporting.report import Drawing


def change_panels(names: Sequence[str], panels: Mapping[str, Sequence[Rate | None]]) -> Drawing:
    with drawing_on(2.6 + 2.3 * len(panels), 1 + 0.25 * len(names)) as (figure, drawing):
        all_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
        for axes, (title, rates) in zip(all_axes, panels.items(), strict=True):
            axes.axvline(0, color="grey", linewidth=0.8)
            in_points = [rate and Rate(*(100 * end for end in rate)) for rate in rates]
            draw_points(axes, in_points, 0, color=DARK_GREEN, marker="o")
            axes.set(title=title, xlabel="points", ylim=(len(names) - 0.5, -0.5))
            axes.set_yticks(range(len(names)), [shorten(name, 70) for name in names])
            axes.grid(color=GREY, linewidth=0.5)
    return drawing


def leaning_plot(
    pairs: Sequence[tuple[str, str]], biases: Sequence[float], scored: Sequence[bool]
) -> Drawing:
    with drawing_on(7, 1.1 + 0.22 * len(pairs)) as (figure, drawing):
        axes, key = figure.subplots(), {"scored as a pair": DARK_GREEN, "not scored": "#aab4b0"}
        colours = [list(key.values())[not own] for own in scored]
        axes.barh(range(len(pairs)), [bias - 1 for bias in biases], 0.7, 1, color=colours)
        names = [f"{shorten(label, 30)}, with {shorten(context, 30)}" for label, context in pairs]
        axes.set_yticks(range(len(pairs)), names)
        axes.axvline(1, color="grey", linewidth=0.8)
        axes.set(xlabel="bias (1 is none)", ylim=(len(pairs) - 0.5, -0.5))
        patches = [Patch(color=colour, label=name) for name, colour in key.items()]
        figure.legend(handles=patches, loc="outside upper right", ncols=2, frameon=False)
    return drawing
