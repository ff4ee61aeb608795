"""The page that an audit's user reads."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from runner import locations
from runner.audit.findings import Findings
from runner.audit.fixes import PLAIN
from runner.audit.labels import MODEL_LABELLED
from runner.audit.measures import FEWEST_RANKED, Group, Measures, Outputs
from runner.audit.verdict import FIXES, in_short, percent
from runner.datasets.decoding import Unreadable, decode_image
from runner.intervals import Rate
from runner.output import AUDITED
from runner.reporting.plots import group_plot
from runner.reporting.report import Figure, Gallery, Report, Section, Table

GROUPS_SHOWN, GALLERIES, PICTURES, SIDE = 12, 3, 7, 200
YOURS = "your model"


def audit_report(
    found: Findings, words: Mapping[str, list[list[str]]], classes: list[int]
) -> Report:
    test = found.test
    shown = {name: (test, found.outputs[name]) for name in (PLAIN, found.chosen.name)}
    if found.against_theirs:
        shown[YOURS] = found.against_theirs[:2]
    failing = Section("Which groups fail", [*_groups(test, shown), *_mistakes(found, shown)])
    sections = [Section("In short", [*in_short(found)]), failing, *_what_differs(found)]
    if words:
        caption = (
            "Among images of one true class, those that look like these words are pushed towards "
            "the class on the left. Words for the class itself are a good sign. Words for "
            "surroundings, people or marks are not."
        )
        columns = {f"{name} classifier": map(", ".join, own) for name, own in words.items()}
        rows = pd.DataFrame(
            {
                "class": [found.labels.classes[own] for own in classes],
                **{k: list(v) for k, v in columns.items()},
            }
        )
        sections.append(
            Section("What the classifier leans on", [Table("words", "Words", caption, rows)])
        )
    sections.append(Section("What to do next", [*_next_steps(found)]))
    tables = [_details(shown), _every_fix(found)]
    if len(found.leaks):
        caption = "The test figures are too kind by about the share of test images listed here."
        tables.append(
            Table("duplicates", "Near-duplicates across splits", caption, found.leaks, True)
        )
    has_pictures = any(isinstance(part, Gallery) for own in sections for part in own.parts)
    counts = found.labels.images["split"].value_counts()
    introduction = (
        f"{len(found.labels.y):,} images in {len(found.labels.classes):,} classes: "
        f"{counts['train']:,} to train on, {counts['val']:,} to choose by (validation) and "
        f"{counts['test']:,} to test on. A group is one class in one circumstance. Figures in "
        "brackets are 95% intervals."
    ) + " This page holds thumbnails of your images, so share it as you would them." * has_pictures
    return Report(f"Audit of {found.name}", introduction, tables, [], found.remarks.notes, sections)


def _about(group: Group) -> dict[str, str]:
    guessed = f" ({MODEL_LABELLED})" if group.factor and group.factor.is_guessed.any() else ""
    return {"group": group.name, "by": group.factor.name + guessed if group.factor else "class"}


def _groups(test: Measures, shown: Mapping[str, tuple[Measures, Outputs]]) -> list[Table | Figure]:
    places = {id(group): place for place, group in enumerate(test.groups)}
    ranked = test.worst_first(shown[PLAIN][1])[:GROUPS_SHOWN]
    groups = [*ranked, *[group for group in test.groups if not group.is_ranked][:GROUPS_SHOWN]]
    rates = {
        name: [own.rate(outputs, own.groups[places[id(group)]].rows) for group in groups]
        for name, (own, outputs) in shown.items()
    }
    rows = pd.DataFrame(
        {"rank": str(place + 1) if group.is_ranked else "not ranked"}
        | _about(group)
        | {"training images": group.trained_on, "test images": len(group.rows)}
        | {name: percent(own[place]) for name, own in rates.items()}
        for place, group in enumerate(groups)
    )
    caption = (
        "The share of each group's test images that is classified rightly, from the plain "
        f"classifier's worst. A group of under {FEWEST_RANKED} is too small to rank, and a rough "
        "guess isn't ranked either."
    ) + " The rest are under “Every group”." * (len(groups) < len(test.groups))
    parts: list[Table | Figure] = [Table("groups", "Groups", caption, rows)]
    if ranked:
        drawing = group_plot(
            [g.name for g in ranked], {k: v[: len(ranked)] for k, v in rates.items()}
        )
        parts.append(Figure("groups", "The ranked groups, with their intervals.", drawing))
    return parts


def _gallery(caption: str, images: pd.DataFrame, lines: list[str]) -> list[Gallery]:
    def picture(path: str) -> bytes | None:
        try:
            image = decode_image(locations.read_bytes(path), at_least=SIDE)
        except (Unreadable, OSError):
            return None
        image.thumbnail((SIDE, SIDE))
        image.info.clear()
        image.save(file := io.BytesIO(), "JPEG", quality=80)
        return file.getvalue()

    pictures = locations.in_parallel(picture, images["path"].tolist())
    named = zip(pictures, lines, images["id"], strict=True)
    kept = [(own, f"{line}\n{locations.name(id)}".strip()) for own, line, id in named if own]
    return [Gallery(caption, kept)] if kept else []


def _mistakes(found: Findings, shown: Mapping[str, tuple[Measures, Outputs]]) -> list[Gallery]:
    name = YOURS if YOURS in shown else PLAIN
    (test, outputs), galleries = shown[name], []
    right, classes = test.right(outputs), found.labels.classes
    for group in (test.worst_first(outputs) or test.groups)[:GALLERIES]:
        wrong = np.random.default_rng(0).permutation(group.rows[~right[group.rows]])[:PICTURES]
        caption = f"Images of “{group.name}” that {FIXES.get(name, name)} gets wrong."
        lines = [f"called “{classes[own]}”" for own in outputs.predicted[wrong]]
        galleries += _gallery(caption, test.labels.images.iloc[wrong], lines)
    return galleries


def _what_differs(found: Findings) -> list[Section]:
    galleries, labels = [], found.labels
    for factor in [own for own in labels.factors if own.source != "given"][:GALLERIES]:
        for code, value in enumerate(factor.values):
            rows = np.random.default_rng(0).permutation(np.flatnonzero(factor.codes == code))
            turns = pd.Series(rows).groupby(labels.y[rows]).cumcount()  # each class in turn
            rows = rows[np.argsort(turns, kind="stable")][:PICTURES]
            lines = [labels.classes[own] for own in labels.y[rows]]
            galleries += _gallery(f"{factor.name}: “{value}”", labels.images.iloc[rows], lines)
    lead = "A model sorted the images and named the groups. Look for what really sets them apart."
    return [Section("The guessed groups", [lead, *galleries])] if galleries else []


def _next_steps(found: Findings) -> list[str]:
    return [
        f"The folder model/ holds {FIXES[found.chosen.name]}. To apply it to new images, run: "
        "clipskew predict THIS_FOLDER IMAGES --out predictions.csv",
        f"{AUDITED} has each image's split, groups and scores. Correct it, and audit it with "
        "--group for each column that you trust, and a new --out.",
        *["The surest cure is more training images in the groups that have few."]
        * bool(found.shortcuts),
        f"The audit looked at: {', '.join(found.remarks.looked_for) or 'nothing but the classes'}. "
        "It can miss what has no exceptions, such as a background that every image of a class has. "
        "Name other things with --suspect or --group.",
    ]


def _details(shown: Mapping[str, tuple[Measures, Outputs]]) -> Table:
    def cell(value: Any) -> Any:
        return percent(value) if isinstance(value, Rate) else value

    rows = pd.DataFrame(
        {"classifier": name, **_about(group), "test images": len(group.rows)}
        | {measure: cell(own) for measure, own in test.details(outputs, group).items()}
        for name, (test, outputs) in shown.items()
        for group in test.groups
    )
    caption = (
        "Recall is the share of the group that is found. The others set its class against the rest "
        "in the same circumstance. Precision is how often that answer is right. AUROC is 1 if the "
        "scores rank perfectly and 0.5 by chance. Calibration error is how far the probabilities "
        "are from what comes true."
    )
    return Table("measures", "Every group", caption, rows, folded=True)


def _every_fix(found: Findings) -> Table:
    rows = pd.DataFrame(
        {
            "classifier": fix.name + " (recommended)" * (fix is found.chosen),
            "what it is": FIXES[fix.name],
            "worst group, validation": f"{fix.val_worst:.0%}",
            "worst group, test": percent(found.test.worst(found.outputs[fix.name])),
            "average, test": percent(found.test.rate(found.outputs[fix.name])),
        }
        for fix in found.fixes
    )
    caption = (
        "The favourite is “blind” if there is a shortcut, and otherwise the plain or balanced one. "
        "It gives way only to one that is clearly better on validation. No test figure has a say."
    )
    return Table("fixes", "Every classifier tried", caption, rows, folded=True)
