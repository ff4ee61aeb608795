"""The report on methods side by side."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.ticker import PercentFormatter

from runner.intervals import worst_change
from runner.reporting.plots import COLOURS, GREY, MAX_FIGURES, draw_points, drawing_on, shorten
from runner.reporting.probes import group_table, probe_notes
from runner.reporting.report import Drawing, Figure, Report, Table, safe_name
from runner.reporting.series import (
    INTERVALS,
    ONE_CLASS,
    SPREAD,
    Series,
    columns_of,
    panels_of,
    points,
    series_of,
    varying,
)

LEVELS = {
    "none": "no labels",
    "class": "class labels",
    "val_groups": "validation groups",
    "train_groups": "training groups",
}
OURS = ("blind_groups", "blind")


def comparison_report(results: pd.DataFrame, swept: Sequence[str]) -> Report:
    keys = [*columns_of(swept), *varying(results, ["label"])]
    series = series_of(results)
    panels = {name: sorted(own, key=_rank) for name, own in panels_of(series, keys).items()}
    scored = [own for own in series if own.rates("worst_group")]
    notes = probe_notes(scored, [*keys, "select"]) if scored else []
    if results["skewed_validation"].any():
        notes.append(
            "For the rows without group labels, each seed resampled the validation split to the "
            "training split's skew."
        )
    caption = (
        f"{SPREAD} Supervision is the most that a row used, its choice of settings included. "
        "Changes are in points, on the same images and seeds: from ERM chosen without groups, and "
        f"from the best that our method may do with that supervision. {INTERVALS} {ONE_CLASS}"
    )
    lines = [line for panel in panels.values() for line in _lines(panel, keys, series)]
    headline = pd.DataFrame(lines).replace("", None).dropna(axis="columns", how="all").fillna("")
    tables = [
        Table("summary", "Worst-group accuracy", caption, headline),
        _chosen(scored, keys),
        _candidates(results, keys),
        group_table(scored, [*keys, "method", "select"]),
    ]
    figures = [
        Figure(
            "methods" if len(panels) == 1 else f"methods-{safe_name(name)}",
            f"{name}. Worst-group accuracy, the mean over seeds. {INTERVALS}",
            _plot(panel),
        )
        for name, panel in list(panels.items())[:MAX_FIGURES]
    ]
    introduction = (
        "Every method had the same vectors and splits, and fitted each setting of its grid. A rule "
        "then chose one setting without the test images. Ours are blind and blind_groups."
    )
    title = f"Methods compared: {series[0]['data']}"
    return Report(title, introduction, [t for t in tables if len(t.rows)], figures, notes)


def _level(series: Series) -> int:
    return list(LEVELS).index(series["supervision"])


def _rank(series: Series) -> tuple[int, float]:
    return _level(series), -(series.mean("worst_group") or [-1])[0]


def _lines(
    panel: Sequence[Series], keys: Sequence[str], order: list[Series]
) -> list[dict[str, Any]]:
    whole = [own for own in panel if len(own.rates("worst_group")) == len(own.rows)]

    planned = sorted(whole, key=lambda own: (-_level(own), order.index(own)))

    def change(own: Series, methods: Sequence[str], level: int) -> str:
        allowed = [
            s for name in methods for s in planned if s["method"] == name and _level(s) <= level
        ]
        if own not in whole or not allowed or allowed[0] is own:
            return ""
        return points(worst_change(allowed[0].correct(), own.correct()))

    return [
        {key: own[key] for key in [*keys, "supervision", "method", "select"]}
        | {
            "worst group": own.headline or "does not apply",
            "interval": own.interval("worst_group"),
            "group mean": own.spread("group_mean"),
            "train-weighted": own.spread("train_weighted"),
            "from ERM": change(own, ["erm"], 1),
            "from ours": change(own, OURS, _level(own)),
            "note": _not_applicable(own) or own["note"],
        }
        for own in panel
    ]


def _not_applicable(series: Series) -> str:
    causes = [row["not_applicable"] for row in series.rows if row["not_applicable"]]
    some = f" under {len(causes)} of {len(series.rows)} seeds" * (len(causes) < len(series.rows))
    return f"does not apply{some}: {causes[0]}" if causes else ""


def _in_words(settings: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def _chosen(series: Sequence[Series], keys: Sequence[str]) -> Table:
    lines = [
        {key: own[key] for key in [*keys, "method", "select"]}
        | {"settings": _in_words(json.loads(settings)), "seeds": count}
        for own in series
        for settings, count in Counter(row["settings"] for row in own.rows).most_common()
        if settings not in ("", "{}")
    ]
    caption = "Each setting that a rule chose, and under how many seeds."
    return Table("chosen", "The settings chosen", caption, pd.DataFrame(lines), folded=True)


def _candidates(results: pd.DataFrame, keys: Sequence[str]) -> Table:
    names = [*keys, "method", "seed"]
    fits = results.drop_duplicates(["configuration", "fit"])[[*names, "candidates"]]
    lines = [
        dict(zip(names, fit, strict=True)) | own | {"settings": _in_words(own["settings"])}
        for *fit, candidates in fits.itertuples(index=False)
        for own in json.loads(candidates)
    ]
    caption = "Validation scores, under the names of the rules that go by them."
    return Table("candidates", "Every candidate", caption, pd.DataFrame(lines), folded=True)


def _plot(panel: Sequence[Series]) -> Drawing:
    rules = Counter((own["method"], own["supervision"]) for own in panel)
    labels = [
        shorten(own["method"], 40)
        + f" ({own['select']})" * (rules[own["method"], own["supervision"]] > 1)
        for own in panel
    ]
    with drawing_on(7.5, 1.1 + 0.21 * len(panel)) as (figure, drawing):
        axes = figure.subplots()
        for (level, name), colour in zip(LEVELS.items(), COLOURS, strict=False):
            rates = [s.mean("worst_group") if s["supervision"] == level else None for s in panel]
            draw_points(axes, rates, 0, color=colour, marker="o", label=name)
        axes.set_yticks(range(len(panel)), labels)
        for tick, own in zip(axes.get_yticklabels(), panel, strict=True):
            tick.set_fontweight("bold" if own["method"] in OURS else "normal")
        axes.set(xlim=(0, 1), ylim=(len(panel) - 0.5, -0.5), xlabel="worst-group accuracy")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(axis="x", color=GREY)
        figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return drawing
