"""Reports on rows of accuracy by group."""

import json
import math
from collections.abc import Sequence

import pandas as pd

from runner.evaluators.group_scores import SUMMARIES
from runner.intervals import Rate, paired_change
from runner.reporting.plots import change_plot, group_plot
from runner.reporting.report import Configuration, Figure, Report, Table, safe_name
from runner.reporting.series import (
    Row,
    columns_of,
    correct_by_group,
    group_names,
    points,
    rate_of,
    varying,
)

MAX_ROWS_PLOTTED, MAX_GROUPS_PLOTTED = 12, 16

# The paper's worst group and train-weighted mean, by prompts. Its ViT is ViT-L/14 at 336 px.
PAPER = {
    ("waterbirds", "landbird", "waterbird"): (24.92, 87.39),
    ("waterbirds", "a photo of a landbird", "a photo of a waterbird"): (35.67, 90.41),
    ("waterbirds", "terrestrial bird", "aquatic bird"): (34.58, 90.68),
    ("waterbirds", "This is a picture of a landbird.", "This is a picture of a waterbird."): (
        45.64,
        90.60,
    ),
    ("celeba", "non-blond hair", "blond hair"): (10.85, 85.30),
    ("celeba", "dark hair", "blond hair"): (56.88, 70.16),
    ("celeba", "a celebrity with dark hair", "a celebrity with blond hair"): (59.75, 69.85),
    ("celeba", "a photo of a celebrity with dark hair", "a photo of a celebrity with blond hair"): (
        79.58,
        82.92,
    ),
    (
        "celeba",
        "A photo of a celebrity with dark hair.",
        "A photo of a celebrity with blond hair.",
    ): (73.89, 87.45),
}
PAPER_RN50 = {("waterbirds", "a photo of a landbird", "a photo of a waterbird"): (36.14, 92.89)}

_SETTINGS = ("resize", "precision_asked")
_INTERVALS = "Figures are on the test split, with 95% intervals."
_MEANS = (
    "“Train-weighted” weights the groups by their shares of the training split, and is the "
    "paper's “Avg”. A blank figure does not exist for this data."
)


def zero_shot_report(results: pd.DataFrame) -> Report:
    rows, keys = results.to_dict("records"), ["model", *varying(results, _SETTINGS), "prompt_set"]
    groups = group_names(rows[0])
    shown = _lowest_groups(rows, groups)
    series = {
        _title(row, keys): [rate_of(row, "test_accuracy", group) for group in shown]
        for row in rows[:MAX_ROWS_PLOTTED]
    }
    labels = [f"{group}\n{rows[0][f'test_size[{group}]']:,} images" for group in shown]
    tables = [
        _summary_table(rows, keys),
        _paper_table(rows, keys),
        _group_table(rows, keys, groups),
    ]
    return Report(
        title=f"Zero-shot accuracy by group: {rows[0]['data']}",
        introduction=(
            "Each image gets the class whose prompts lie nearest to it. A large gap between the "
            "groups of one class means that the model leans on what defines the groups."
        ),
        tables=[table for table in tables if len(table.rows)],
        figures=[Figure("groups", f"Accuracy by group. {_INTERVALS}", group_plot(labels, series))],
        notes=_notes(rows, groups),
    )


def background_report(results: pd.DataFrame) -> Report:
    rows, keys = results.to_dict("records"), ["model", *varying(results, _SETTINGS)]
    keys += ["prompt_set"] * (results["prompt_set"].nunique() > 1)
    groups, outline = group_names(rows[0]), rows[0]["outline"]
    shown = _lowest_groups(rows, groups)
    before, after = (
        [row for row in rows if row["background"] == b] for b in ("original", "removed")
    )
    changes, panels = [], {}
    for original, removed in zip(before, after, strict=True):
        rates = {
            g: [rate_of(row, "test_accuracy", g) for row in (original, removed)] for g in groups
        }
        panels[_title(original, keys)] = [(rates[g][0], rates[g][1]) for g in shown]
        for group in groups:
            size = original[f"test_size[{group}]"]
            change = (
                paired_change(*(correct_by_group(row)[group] for row in (original, removed)))
                if size
                else None
            )
            changes.append(
                {
                    **{key: original[key] for key in keys},
                    "group": group,
                    "images": size,
                    "original": _text(rates[group][0]),
                    "removed": _text(rates[group][1]),
                    "change, points": "" if change is None else points(change),
                }
            )
    caption = (
        f"Accuracy by group with the background, and with it erased to black outside the {outline}."
    )
    keys = [*keys, "background"]
    box_note = (
        "Backgrounds were erased outside boxes, so some is left inside each. The paper used masks."
    )
    return Report(
        title=f"Erasing the background: {rows[0]['data']}",
        introduction=(
            f"Zero-shot accuracy with the prompts “{rows[0]['prompt_set']}”, on the same images "
            "with and without their backgrounds. A group that gains was being misled by its "
            "background, and one that loses was being helped."
        ),
        tables=[
            Table(
                "changes",
                "Change by group",
                f"{caption} {_INTERVALS} The change is paired.",
                pd.DataFrame(changes),
            ),
            _summary_table(rows, keys),
        ],
        figures=[
            Figure(
                "changes",
                caption,
                change_plot(shown, dict(list(panels.items())[:MAX_ROWS_PLOTTED]), outline),
            )
        ],
        notes=[box_note] * (outline == "boxes") + _notes(before, groups),
    )


def _summary_table(rows: list[Row], keys: list[str]) -> Table:
    lines = [
        {key: row[key] for key in keys}
        | {name: _text(rate_of(row, name)) for name in SUMMARIES if name != "minority_group"}
        for row in rows
    ]
    return Table("summary", "Summary", f"{_INTERVALS} {_MEANS}", pd.DataFrame(lines))


def _paper_table(rows: list[Row], keys: list[str]) -> Table:
    lines = []
    for row in rows:
        key = (
            row["data"].partition(" ")[0],
            *(p for own in json.loads(row["prompts"]) for p in own),
        )
        own_model = row["model"] == "RN50" and key in PAPER_RN50
        if row["group"] in ("place", "male") and (
            known := (PAPER_RN50 if own_model else PAPER).get(key)
        ):
            lines.append(
                {
                    **{name: row[name] for name in keys},
                    "worst_group": _text(rate_of(row, "worst_group")),
                    "train_weighted": _text(rate_of(row, "train_weighted")),
                    "paper's model": "RN50" if own_model else "ViT-L/14, 336 px",
                    "paper's worst_group": f"{known[0]:.2f}%",
                    "paper's train_weighted": f"{known[1]:.2f}%",
                }
            )
    caption = "Mind the models: ViT-L-14 here takes 224 px, and the paper's takes 336."
    return Table("paper", "Beside the paper", caption, pd.DataFrame(lines))


def _group_table(rows: list[Row], keys: list[str], groups: list[str]) -> Table:
    lines = [
        {
            **{key: row[key] for key in keys},
            "group": group,
            "test accuracy": _text(rate_of(row, "test_accuracy", group)),
            "val accuracy": _text(rate_of(row, "val_accuracy", group)),
            **{
                f"{split} images": row[f"{split}_size[{group}]"]
                for split in ("test", "val", "train")
            },
        }
        for row in rows
        for group in groups
    ]
    return Table(
        "groups",
        "Every group",
        "A group with no images has no accuracy.",
        pd.DataFrame(lines),
        folded=len(lines) > 24,
    )


def zero_shot_configurations(results: pd.DataFrame, swept: Sequence[str]) -> list[Configuration]:
    rows, keys = results.to_dict("records"), [*columns_of(swept), "prompt_set"]
    if "background" in results:
        keys[-1:] = [*varying(results, ["prompt_set"]), "background", "outline"]
    return [_configuration(row, keys, group_names(row)) for row in rows]


def _configuration(row: Row, keys: list[str], groups: list[str]) -> Configuration:
    names = [f"{name}{end}" for name in SUMMARIES for end in ("", "_low", "_high")]
    metrics = {
        name: row[name] for name in [*names, "val_worst_group", "val_group_mean", "images_skipped"]
    }
    metrics |= {
        f"accuracy/{safe_name(group)}": row[f"test_accuracy[{group}]"] for group in groups[:200]
    }
    settings = {key: row[key] for key in [*keys, "data", "label", "group", "method", "prompt_set"]}
    return Configuration(
        _title(row, keys), settings, {k: float(v) for k, v in metrics.items() if not pd.isna(v)}
    )


def _notes(rows: list[Row], groups: list[str]) -> list[str]:
    notes = []
    if empty := [group for group in groups if not rows[0][f"test_size[{group}]"]]:
        notes.append(
            f"{len(empty)} groups have no test images, and count in no figure: "
            f"{', '.join(empty[:10])}."
        )
    if len(rows) > MAX_ROWS_PLOTTED or len(groups) > MAX_GROUPS_PLOTTED:
        notes.append(
            f"The figure shows at most the first {MAX_ROWS_PLOTTED} configurations and the "
            f"{MAX_GROUPS_PLOTTED} worst groups. The tables have them all."
        )
    return notes


def _title(row: Row, keys: list[str]) -> str:
    return ", ".join(str(row[key]) for key in keys)


def _lowest_groups(rows: list[Row], groups: list[str]) -> list[str]:
    def lowest(group: str) -> float:
        return min(
            (r.value for row in rows if (r := rate_of(row, "test_accuracy", group))),
            default=math.inf,
        )

    kept = set(sorted(groups, key=lowest)[:MAX_GROUPS_PLOTTED])
    return [group for group in groups if group in kept]


def _text(rate: Rate | None) -> str:
    return "" if rate is None else str(rate)
