"""The plots of probes read as text."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from runner.intervals import Rate
from runner.reporting.plots import COLOURS, DARK_GREEN, GREY, drawing_on, shorten
from runner.reporting.report import Drawing


def word_count_plot(rates: Sequence[Rate], others: Mapping[str, Rate | None]) -> Drawing:
    with drawing_on(6.5, 3.6) as (figure, drawing):
        axes, counts = figure.subplots(), range(1, len(rates) + 1)
        value, low, high = np.array(rates).T
        errors = np.abs([value - low, high - value])
        axes.errorbar(counts, value, errors, color=DARK_GREEN, marker="o", label="words")
        for (name, rate), colour in zip(others.items(), ("grey", *COLOURS[1::-1]), strict=True):
            if rate:
                axes.axhline(rate.value, color=colour, linestyle="--", label=name)
        axes.set(
            xlabel="most words a class", ylabel="worst-group accuracy", xticks=counts, ylim=(0, 1)
        )
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(axis="y", color=GREY)
        figure.legend(loc="outside upper right", ncols=4, frameon=False)
    return drawing


def concept_plot(classes: Mapping[str, pd.DataFrame]) -> Drawing:
    columns, rows = min(3, len(classes)), -(-len(classes) // 3)
    with drawing_on(0.5 + 3.6 * columns, 0.4 + 3.8 * rows) as (figure, drawing):
        for i, (name, own) in enumerate(classes.items()):
            axes = figure.add_subplot(rows, columns, i + 1, title=f"towards {shorten(name, 30)}")
            y = np.arange(len(own))
            for offset, probe, title, colour in (
                (-0.2, "erm", "ERM probe", COLOURS[1]),
                (0.2, "reweighted", "reweighted probe", COLOURS[0]),
            ):
                axes.barh(y + offset, own[probe], 0.4, color=colour, label=None if i else title)
            axes.set_yticks(y, own["concept"])
            axes.axvline(0, color="grey", linewidth=0.8)
            axes.set(xlabel="correlation", xlim=(None, 1), ylim=(len(own) - 0.4, -0.6))
        figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return drawing
