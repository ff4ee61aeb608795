"""The page that an audit's user reads."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from runner import locations
from runner.audit.findings import PLAIN, Findings
from runner.audit.labels import MODEL_LABELLED
from runner.audit.measures import FEWEST_RANKED, Group, Measures, Outputs
from runner.audit.verdict import CLASSIFIERS, in_short, percent
from runner.datasets import properties
from runner.datasets.decoding import Unreadable, decode_image
from runner.examine.crossfit import FOLDS
from runner.intervals import Rate
from runner.output import AUDITED
from runner.reporting.plots import group_plot
from runner.reporting.report import Figure, Gallery, Report, Section, Table

GROUPS_SHOWN, GALLERIES, PICTURES, SIDE = 12, 3, 7, 200
YOURS = "your model"

Shown = Mapping[str, tuple[Measures, Outputs]]
"""Each classifier's outputs, with the images on which it is scored."""


def audit_report(found: Findings) -> Report:
    shown = {name: (found.measures, outputs) for name, outputs in found.outputs.items()}
    if found.their_measures and found.labels.theirs is not None:
        shown[YOURS] = found.their_measures, Outputs(found.labels.theirs)
    sections = [
        Section("In short", [*in_short(found)]),
        *_guessed_groups(found),
        Section("Which groups fail", [*_groups(found, shown), *_mistakes(found, shown)]),
        Section("What to do next", [*_next_steps(found)]),
    ]
    tables = [_details(found, shown), _classifiers(found)]
    if len(found.leaks):
        caption = "The test figures are too kind by about the share of test images listed here."
        tables.append(
            Table("duplicates", "Near-duplicates across splits", caption, found.leaks, True)
        )
    has_pictures = any(isinstance(part, Gallery) for section in sections for part in section.parts)
    return Report(
        f"Audit of {found.name}",
        _introduction(found, has_pictures),
        tables,
        [],
        found.notes,
        sections,
    )


def _introduction(found: Findings, has_pictures: bool) -> str:
    labels = found.labels
    scoring = (
        f"Figures are from {FOLDS}-fold cross-validation of the whole audit, its search included."
    )
    if found.has_test_split:
        scoring = (
            f"Figures are on your {found.is_scored.sum():,} test images, which decided nothing."
        )
    sentences = [
        f"{len(labels.y):,} images in {len(labels.classes):,} classes. {scoring} Brackets hold 95% "
        "intervals. A group is a class with one value of an attribute, such as a background."
    ]
    if has_pictures:
        sentences.append(
            "This page holds thumbnails of your images, so share it as you would them."
        )
    return " ".join(sentences)


def _about(found: Findings, group: Group) -> dict[str, str]:
    by = group.attribute.name if group.attribute else "class"
    if group.attribute and found.is_guessed(group.attribute).any():
        by += f" ({MODEL_LABELLED})"
    return {"group": group.name, "by": by}


def _groups(found: Findings, shown: Shown) -> list[Table | Figure]:
    measures = found.measures
    ranked = measures.worst_first(found.outputs[PLAIN])[:GROUPS_SHOWN]
    groups = [*ranked, *[group for group in measures.groups if not group.is_ranked][:GROUPS_SHOWN]]
    # The user's model may be scored on fewer images, so its groups are looked up by their names.
    rates = {}
    for name, (scored, outputs) in shown.items():
        its_groups = {(id(g.attribute), g.name): g for g in [*scored.classes, *scored.groups]}
        rates[name] = [
            scored.rate(outputs, its_groups[id(g.attribute), g.name].rows) for g in groups
        ]
    rows = pd.DataFrame(
        {"rank": str(place + 1) if group.is_ranked else "not ranked"}
        | _about(found, group)
        | {"training images": group.trained_on, "test images": len(group.rows)}
        | {name: percent(its_rates[place]) for name, its_rates in rates.items()}
        for place, group in enumerate(groups)
    )
    caption = (
        "The share of each group's held-out images that is classified rightly, from the plain "
        f"classifier's worst. A group of under {FEWEST_RANKED} is too small to rank. Nor is a "
        "rough guess ranked, or a column that you did not give, or any other if you gave some."
    )
    if len(groups) < len(measures.groups):
        caption += " The rest are under “Every group”."
    parts: list[Table | Figure] = [Table("groups", "Groups", caption, rows)]
    if ranked:
        series = {name: its_rates[: len(ranked)] for name, its_rates in rates.items()}
        drawing = group_plot([group.name for group in ranked], series)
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
    kept = [(jpeg, f"{line}\n{locations.name(id)}".strip()) for jpeg, line, id in named if jpeg]
    return [Gallery(caption, kept)] if kept else []


def _mistakes(found: Findings, shown: Shown) -> list[Gallery]:
    name = YOURS if YOURS in shown else PLAIN
    (measures, outputs), galleries = shown[name], []
    for group in (measures.worst_first(outputs) or measures.groups)[:GALLERIES]:
        wrong = group.rows[~measures.right(outputs, group.rows)]
        rows = np.random.default_rng(0).permutation(wrong)[:PICTURES]
        caption = (
            f"{len(rows)} of the {len(wrong):,} images of “{group.name}” that "
            f"{CLASSIFIERS.get(name, name)} gets wrong."
        )
        lines = [f"called “{found.labels.classes[y]}”" for y in outputs.predicted[rows]]
        galleries += _gallery(caption, found.labels.images.iloc[rows], lines)
    return galleries


def _guessed_groups(found: Findings) -> list[Section]:
    galleries, labels = [], found.labels
    for attribute in [a for a in found.shown if a.source in ("proposed", "suspected")][:GALLERIES]:
        for code, value in enumerate(attribute.values):
            members = np.random.default_rng(0).permutation(
                np.flatnonzero(attribute.codes_N == code)
            )
            turns = pd.Series(members).groupby(labels.y[members]).cumcount()  # each class in turn
            rows = members[np.argsort(turns, kind="stable")][:PICTURES]
            caption = f"{attribute.name}: {len(rows)} of the {len(members):,} images in “{value}”."
            galleries += _gallery(
                caption, labels.images.iloc[rows], [labels.classes[y] for y in labels.y[rows]]
            )
    lead = "A model sorted these images. Look for what each row has in common, across the classes."
    return [Section("The guessed groups", [lead, *galleries])] if galleries else []


def _next_steps(found: Findings) -> list[str]:
    looked_at = ["the vectors themselves"]
    if found.has_words:
        looked_at.append("the model's whole vocabulary")
    if found.has_pixels:
        looked_at += properties.NAMES
    looked_at += [a.name for a in found.examination.attributes if a.source != "proposed"]
    steps = [
        f"The folder model/ holds {CLASSIFIERS[found.recommended]}. To apply it to new images, "
        "run: clipskew predict THIS_FOLDER IMAGES --out predictions.csv",
        f"{AUDITED} has each image's groups and scores. Correct it, and audit it with "
        "--group for each column that you trust, and a new --out.",
    ]
    if found.shortcuts:
        steps.append("The surest cure is more training images in the groups that have few.")
    if found.examination.obstacle != "at_chance":
        steps.append(
            f"The audit looked at: {', '.join(looked_at)}. "
            "Name other things with --suspect or --group."
        )
    return steps


def _details(found: Findings, shown: Shown) -> Table:
    def cell(value: Any) -> Any:
        return percent(value) if isinstance(value, Rate) else value

    rows = pd.DataFrame(
        {"classifier": name, **_about(found, group), "test images": len(group.rows)}
        | {measure: cell(value) for measure, value in measures.details(outputs, group).items()}
        for name, (measures, outputs) in shown.items()
        for group in measures.groups
    )
    caption = (
        "Recall is the share of the group that is found. The others set its class against the rest "
        "that share its value. Precision is how often that answer is right. AUROC is 1 if the "
        "scores rank perfectly and 0.5 by chance. Calibration error is how far the probabilities "
        "are from what comes true."
    )
    return Table("measures", "Every group", caption, rows, folded=True)


def _classifiers(found: Findings) -> Table:
    rows = pd.DataFrame(
        {
            "classifier": f"{name} (saved)" if name == found.recommended else name,
            "what it is": CLASSIFIERS[name],
            "worst group": percent(found.measures.worst(outputs)),
            "average": percent(found.measures.rate(outputs)),
        }
        for name, outputs in found.outputs.items()
    )
    caption = (
        "Each is one linear layer, fitted to all the images that are not in your own test split."
    )
    return Table("fixes", "The classifiers", caption, rows, folded=True)
