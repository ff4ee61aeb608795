"""The report on multi-label models: mAP with and without context, and who leans on whom."""

import json
from collections.abc import Iterator

import numpy as np
import pandas as pd

from runner.datasets.tables import name_some
from runner.reporting.multilabel_lines import MEASURES, Line, lines_of
from runner.reporting.multilabel_plots import change_panels, leaning_plot
from runner.reporting.plots import group_plot
from runner.reporting.report import Figure, Report, Table
from runner.reporting.series import points

FEW_POSITIVES = 20
_MOST_LINES_DRAWN, _MOST_LEANINGS_DRAWN = 40, 30

ALL_POINT = "All-point AP, as scikit-learn computes it, in per cent."
_INTERVALS = "A 95% interval allows for both the test images and the seeds."


def multilabel_report(results: pd.DataFrame, form: str, discovered: bool) -> Report:
    lines, first = lines_of(results), results.iloc[0]
    changes = list(_comparisons(lines, form))
    # Each backbone discovers its own pairs.
    families = _by_pairs(lines)
    tables = [
        _headline(lines),
        _changes(changes),
        _pairs(families),
        _each_pair(lines),
        _intervals(lines),
        _each_label(lines),
        _leanings(families),
    ]
    return Report(
        title="Causal label correlations",
        introduction=(
            f"Trained on {first['train_images']:,} images of {first['data']}, and scored on "
            f"{first['test_images']:,} of {first['tested_on']}. A biased label is one that the "
            "baseline finds more readily beside some context label. “Exclusive” scores it on the "
            "images that have it without that context, and “co-occurring” on those that have both, "
            "each against every image without it. The two sets differ in size, so compare down a "
            "column, and never along a row."
        ),
        tables=[table for table in tables if len(table.rows)],
        figures=_figures(families, changes),
        notes=_notes(families, discovered),
    )


def _by_pairs(lines: list[Line]) -> list[list[Line]]:
    families: dict[str, list[Line]] = {}
    for line in lines:
        families.setdefault(line.first["leanings"], []).append(line)
    return list(families.values())


def _comparisons(lines: list[Line], form: str) -> Iterator[tuple[Line, Line]]:
    """Everything against the two baselines, and the chosen form against its controls."""
    for line in lines:
        variant = line.first["variant"]
        against = {"linear": [], "decoder": ["linear"]}.get(variant, ["linear", "decoder"])
        against += ["zero", "random_confounders", "label_confounders"] * (variant == form)
        for other in lines:
            if (
                other.first["variant"] in against
                and other.first["configuration"] == line.first["configuration"]
                and (
                    other.first["variant"] != "random_confounders"
                    or other.first["clusters"] == line.first["clusters"]
                )
            ):
                yield line, other


def _headline(lines: list[Line]) -> Table:
    rows = [
        {"variant": line.name}
        | {title: line.spread(measure) for measure, title in MEASURES.items()}
        | {"seeds": len(line.rows), "trained parameters": f"{line.first['parameters']:,}"}
        for line in lines
    ]
    caption = (
        f"{ALL_POINT} The mean ± the deviation over seeds. “Other objects” are the labels that are "
        "not biased in any pair."
    )
    return Table("map", "Mean average precision", caption, pd.DataFrame(rows))


def _changes(changes: list[tuple[Line, Line]]) -> Table:
    rows = [
        {"variant": line.name, "against": other.name}
        | {
            MEASURES[measure]: points(change) if (change := line.change(other, measure)) else ""
            for measure in ("exclusive_map", "cooccur_map", "map")
        }
        for line, other in changes
    ]
    caption = f"Points of all-point mAP, paired by test image and by seed. {_INTERVALS}"
    return Table("changes", "What each part adds", caption, pd.DataFrame(rows))


def _pairs(families: list[list[Line]]) -> Table:
    tables = []
    for line, *_ in families:
        counts = ["exclusive_images", "cooccur_images", "negative_images"]
        pairs = line.details("pairs")[0][["biased", "context", *counts]]
        if len(pairs):
            found = _found(line)[["biased", "context", "bias"]]
            tables.append(_of(line, families, pairs.merge(found, "left", ["biased", "context"])))
    caption = (
        "The test images in each set. “Bias” is the linear baseline's mean probability for the "
        "label with the context over that without it, on training images that it was not fitted "
        "to. To score these pairs again, give pairs=tables/pairs.csv."
    )
    return Table("pairs", "Biased pairs", caption, pd.concat(tables or [pd.DataFrame()]))


def _each_pair(lines: list[Line]) -> Table:
    rows = []
    for line in lines:
        seeds = line.details("pairs")
        bias = np.mean([own["bias"].to_numpy(float) for own in seeds], axis=0)
        rates = {n: line.each("pairs", f"{n}_ap") for n in ("exclusive", "cooccur")}
        for i, pair in enumerate(seeds[0].to_dict("records")):
            row = {"variant": line.name, "biased": pair["biased"], "context": pair["context"]}
            for name, own in rates.items():
                row |= {name: str(own[i] or ""), f"{name} images": pair[f"{name}_images"]}
            rows.append(row | {"bias": bias[i]})
    caption = f"{ALL_POINT} {_INTERVALS} “Bias” is this variant's, on the test images."
    return Table("each-pair", "Every pair", caption, pd.DataFrame(rows), folded=True)


def _intervals(lines: list[Line]) -> Table:
    rows = [
        {
            "variant": line.name,
            "over": title,
            "all-point mAP": str(rate),
            "11-point mAP": line.spread(f"{measure}_11_point"),
        }
        for line in lines
        for measure, title in MEASURES.items()
        if (rate := line.mean(measure))
    ]
    caption = f"{_INTERVALS} The 11-point measure is that of VOC2007's development kit."
    return Table("measures", "Intervals, and 11-point AP", caption, pd.DataFrame(rows), folded=True)


def _each_label(lines: list[Line]) -> Table:
    rows = lines[0].details("labels")[0][["label", "positives", "negatives"]]
    rates = {line.name: [str(r or "") for r in line.each("labels", "ap")] for line in lines}
    rows = pd.concat([rows, pd.DataFrame(rates)], axis="columns")
    scored = rows[rows["positives"] + rows["negatives"] > 0]
    return Table("labels", "Every label", f"{ALL_POINT} {_INTERVALS}", scored, folded=True)


def _found(line: Line) -> pd.DataFrame:
    found = pd.DataFrame(json.loads(line.first["leanings"]))
    found = found.astype({"biased": "str", "context": "str"})
    return found.sort_values("bias", ascending=False, kind="stable")


def _leanings(families: list[list[Line]]) -> Table:
    rows = pd.concat(_of(line, families, _found(line)) for line, *_ in families)
    caption = (
        "Each label with each context that is in at least a fifth of its training images "
        "(“share”), and the held-out images on which the baseline's bias was measured."
    )
    return Table("leanings", "Which labels lean on which", caption, rows, folded=True)


def _of(line: Line, families: list[list[Line]], rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(configuration=line.first["configuration"]) if len(families) > 1 else rows


def _figures(families: list[list[Line]], changes: list[tuple[Line, Line]]) -> list[Figure]:
    figures, lines = [], families[0]
    if shown := changes[:_MOST_LINES_DRAWN]:
        panels = {
            f"{MEASURES[measure]} mAP": rates
            for measure in ("exclusive_map", "cooccur_map", "map")
            if any(rates := [line.change(other, measure) for line, other in shown])
        }
        names = [f"{line.name} − {other.name}" for line, other in shown]
        caption = "Paired differences in all-point mAP, with 95% intervals."
        figures.append(Figure("changes", caption, change_panels(names, panels)))
    pairs = lines[0].details("pairs")[0]
    scored = set(zip(pairs["biased"], pairs["context"], strict=True))
    if len(found := _found(lines[0]).query("bias > 0").head(_MOST_LEANINGS_DRAWN)):
        own = list(zip(found["biased"], found["context"], strict=True))
        caption = (
            "Which labels lean on which: how many times higher the linear baseline's probability "
            "for a label is when the context is there, on held-out training images."
        )
        drawing = leaning_plot(own, found["bias"].tolist(), [pair in scored for pair in own])
        figures.append(Figure("leanings", caption, drawing))
    if len(pairs := pairs.head(_MOST_LEANINGS_DRAWN)):
        names = [
            f"{p.biased} without {p.context} ({p.exclusive_images})" for p in pairs.itertuples()
        ]
        series = {own.name: own.each("pairs", "exclusive_ap")[: len(pairs)] for own in lines[:12]}
        caption = (
            "Each pair's exclusive all-point AP with its 95% interval, and its test positives."
        )
        figures.append(Figure("exclusive", caption, group_plot(names, series, "average precision")))
    return figures


def _notes(families: list[list[Line]], discovered: bool) -> list[str]:
    notes, labels = [], families[0][0].details("labels")[0]
    if empty := labels["label"][(labels["positives"] == 0) & (labels["negatives"] > 0)].tolist():
        notes.append(
            "These labels have no test positives, and are left out of every mean: "
            f"{', '.join(empty)}."
        )
    if len(families) > 1 and discovered:
        notes.append(
            "Each backbone found its own pairs, so their exclusive and co-occurring figures can't "
            "be compared. To share one set, give pairs=. The figures of pairs show the first."
        )
    for line, *_ in families:
        if not len(pairs := line.details("pairs")[0]):
            notes.append(
                "No pair of labels qualifies as biased, so there is no exclusive or co-occurring "
                "mAP."
            )
        for name, title in (("exclusive", "exclusive"), ("cooccur", "co-occurring")):
            sizes = [
                (f"{own['biased']} / {own['context']}", own[f"{name}_images"])
                for own in pairs.to_dict("records")
            ]
            if none := [pair for pair, size in sizes if not size]:
                notes.append(
                    f"These pairs have no {title} test images, and are left out of that mean: "
                    f"{'; '.join(none)}."
                )
            if few := [f"{pair} ({size})" for pair, size in sizes if 0 < size < FEW_POSITIVES]:
                notes.append(
                    f"These pairs have under {FEW_POSITIVES} {title} test images, so their "
                    f"intervals may be too narrow: {name_some(few, '; ')}."
                )
    return notes
