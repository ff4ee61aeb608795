"""The report on a probe for each attribute."""

import numpy as np
import pandas as pd

from runner.reporting.plots import MAX_FIGURES, MAX_LABELS, Band, band_plot
from runner.reporting.probes import group_table, probe_notes, smallest_group
from runner.reporting.report import Figure, Report, Table, safe_name
from runner.reporting.series import (
    INTERVALS,
    SPREAD,
    Series,
    columns_of,
    group_names,
    panels_of,
    series_of,
    varying,
)


def attributes_report(results: pd.DataFrame) -> Report:
    shown = [*columns_of(varying(results)), "method"]
    lowest_first = sorted(series_of(results), key=lambda own: own.average("group_mean"))
    panels = dict(sorted(panels_of(lowest_first, shown).items()))
    series, keys = [own for panel in panels.values() for own in panel], [*shown[:-1], "label"]
    lines = [
        {key: own[key] for key in [*shown, "label", "supervision"]}
        | {
            "worst_group": own.spread("worst_group"),
            "interval": own.interval("worst_group"),
            "group_mean": own.spread("group_mean"),
            "train_weighted": own.spread("train_weighted"),
            "smallest group": smallest_group(own),
            "one-class seeds": own.one_class,
        }
        for own in series
    ]
    figures = [
        Figure(
            "attributes" if len(panels) == 1 else f"attributes-{safe_name(name)}",
            f"{name}. Each band runs from the worst group to the best, as in the paper's Figure 2. "
            "In brackets: the test images in the smallest group."
            + f" These are the lowest {MAX_LABELS}."
            * (len(panel) > MAX_LABELS),
            band_plot([_band(own) for own in panel[:MAX_LABELS]]),
        )
        for name, panel in list(panels.items())[:MAX_FIGURES]
    ]
    caption = (
        f"{SPREAD} {INTERVALS} “Smallest group” counts test images, and “one-class seeds” the "
        "probes that give them all one class."
    )
    return Report(
        title=f"A probe for each attribute: {series[0]['data']}",
        introduction=(
            "How much of each attribute can a linear probe read from the frozen vectors, in every "
            f"group of {series[0]['group']}? Attributes are sorted by their mean over groups."
        ),
        tables=[
            Table("summary", "Summary", caption, pd.DataFrame(lines)),
            _count_table(panels),
            group_table(series, [*shown, "label"]),
        ],
        figures=figures,
        notes=probe_notes(series, keys),
    )


def _band(series: Series) -> Band:
    columns = [f"test_accuracy[{group}]" for group in group_names(series.rows[0])]
    best = np.mean([max(row[c] for c in columns if c in row) for row in series.rows])
    worst = series.mean("worst_group")
    assert worst  # data without test images was refused
    label = f"{series['label']} ({smallest_group(series):,})"
    return Band(label, worst, series.average("group_mean"), float(best))


def _count_table(panels: dict[str, list[Series]]) -> Table:
    lines = [
        {
            "probes": name,
            "attributes": len(panel),
            "worst_group over 75%": sum(own.average("worst_group") > 0.75 for own in panel),
            "group_mean over 80%": sum(own.average("group_mean") > 0.8 for own in panel),
            "worst_group over 95%": sum(own.average("worst_group") > 0.95 for own in panel),
        }
        for name, panel in panels.items()
    ]
    caption = (
        "On CelebA with ViT-L/14, the paper has over 25, over 23 and at least 5, of 29 attributes."
    )
    return Table("counts", "How many attributes pass", caption, pd.DataFrame(lines))
