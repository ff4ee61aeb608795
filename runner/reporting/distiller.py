"""The report on heads under projections."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from runner.reporting.paper import beside_paper, image_against_text
from runner.reporting.plots import MAX_FIGURES, MAX_LABELS, change_map, group_plot
from runner.reporting.probes import group_table, probe_notes, smallest_group
from runner.reporting.report import Figure, Report, Table, safe_name
from runner.reporting.series import (
    INTERVALS,
    ONE_CLASS,
    SPREAD,
    SUPERVISION,
    Series,
    columns_of,
    panels_of,
    series_of,
    varying,
)

MAX_LABELS_PLOTTED, MAX_LINES_PLOTTED = 6, 40


def distiller_report(results: pd.DataFrame) -> Report:
    series, settings = series_of(results), columns_of(varying(results))
    keys = [*settings, *varying(results, ["label"])]
    columns = [*keys, "method", "projection", "n_vectors"]
    tables = [
        _headline(series, keys),
        image_against_text(series, keys),
        beside_paper(series, keys),
        _measures(series, columns),
        group_table(series, columns),
    ]
    many = results["label"].nunique() > MAX_LABELS_PLOTTED
    figures = (many and _maps(series, settings)) or _plots(series, keys)
    notes = probe_notes(series, keys)
    if any(own["outline"] == "boxes" for own in series):
        notes.append(
            "Backgrounds were erased outside boxes, so some is left. The paper used masks."
        )
    return Report(
        title=f"Projecting backgrounds out: {series[0]['data']}",
        introduction=(
            "VisualDistiller removes the span of a few background vectors from each image's vector "
            "before a head classifies it. Each seed trains its own probes and draws its own images."
        ),
        tables=[table for table in tables if len(table.rows)],
        figures=figures,
        notes=notes,
    )


def _headline(series: Sequence[Series], keys: Sequence[str]) -> Table:
    def head(own: Series) -> tuple[Any, ...]:
        return own["method"], *(own[key] for key in keys)

    supervision = {head(s): s["supervision"] for s in series if s["supervision"] != "oracle"}
    lines: dict[tuple[Any, ...], dict[str, Any]] = {}
    for own in series:
        names = {key: own[key] for key in keys} | {"projection": own.line}
        line = lines.setdefault(tuple(names.values()), names | {"oracle": _oracle(own).strip()})
        line[f"{own['method']} ({supervision.get(head(own), 'oracle')})"] = own.headline
    caption = (
        f"{SPREAD} Each head has its supervision in brackets, and each projection its number of "
        f"vectors. {SUPERVISION} {ONE_CLASS}"
    )
    return Table(
        "summary", "Worst-group accuracy", caption, pd.DataFrame(lines.values()).fillna("")
    )


def _measures(series: Sequence[Series], columns: Sequence[str]) -> Table:
    lines = [
        {name: own[name] for name in [*columns, "supervision"]}
        | own.measures()
        | {"smallest group": smallest_group(own)}
        for own in series
    ]
    caption = f"{SPREAD} {INTERVALS} “Train-weighted” is the paper's “Avg”."
    return Table("measures", "Every measure", caption, pd.DataFrame(lines), folded=True)


def _plots(series: Sequence[Series], keys: Sequence[str]) -> list[Figure]:
    figures, panels = [], panels_of(series, keys)
    for name, panel in list(panels.items())[:MAX_FIGURES]:
        lines = list(dict.fromkeys(own.line + _oracle(own) for own in panel))[:MAX_LINES_PLOTTED]
        rates = {(own["method"], own.line + _oracle(own)): own.mean("worst_group") for own in panel}
        methods = {method: [rates.get((method, line)) for line in lines] for method, _ in rates}
        figures.append(
            Figure(
                "projections" if len(panels) == 1 else f"projections-{safe_name(name)}",
                f"{name}. Worst-group accuracy, the mean over seeds. {INTERVALS}",
                group_plot(lines, methods, "worst-group accuracy"),
            )
        )
    return figures


def _maps(series: Sequence[Series], settings: Sequence[str]) -> list[Figure]:
    """Labels by projections, where there is an unprojected head to measure the change from."""
    figures: list[Figure] = []
    for name, panel in panels_of(series, [*settings, "method"]).items():
        means: dict[str, dict[str, float]] = {}
        for own in panel:
            means.setdefault(own.line + _oracle(own), {})[own["label"]] = own.average("worst_group")
        table = pd.DataFrame(means).iloc[:MAX_LABELS, :MAX_LINES_PLOTTED]
        if "none" in table and min(table.shape) > 1 and len(figures) < MAX_FIGURES:
            plain = table.pop("none").sort_values()
            labels = [f"{label} ({value:.0%})" for label, value in plain.items()]
            changes = table.loc[plain.index].sub(plain, axis="index")
            caption = (
                f"{name}. The change in worst-group accuracy under each projection, in points. In "
                "brackets: the accuracy with none."
            )
            drawing = change_map(labels, list(changes.columns), changes.to_numpy())
            figures.append(Figure(f"changes-{safe_name(name)}", caption, drawing))
    return figures


def _oracle(series: Series) -> str:
    return " oracle" if series["supervision"] == "oracle" else ""
