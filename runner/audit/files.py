"""What an audit hands over beside its report: tables of images, and a summary."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from runner.audit import splits
from runner.audit.findings import PLAIN, Findings
from runner.audit.labels import MADE, MODEL_LABELLED, SCORES, SPLIT_SOURCE, Codes
from runner.core.classifier import combined
from runner.core.probes import balancing_weights
from runner.datasets.own import OWN_ID
from runner.datasets.tables import column_name
from runner.examine.attributes import Attribute

WEIGHTS = "sample_weights.csv"
_MOST_WEIGHT = 50.0


def columns_of(found: Findings) -> list[tuple[Attribute, str]]:
    """Each attribute that is shown, with its column in the table of images."""
    labels = found.labels
    taken = {"path", "split", labels.column, labels.unit_column, *SCORES, *labels.others}
    taken |= {column.name for column in labels.groups}
    named = []
    for attribute in found.shown:
        name = attribute.name
        if attribute.source in ("proposed", "suspected"):
            name = column_name(attribute.name) if attribute.words else "unnamed"
            while name in taken:
                name = f"guessed_{name}"
        taken.add(name)
        named.append((attribute, name))
    return named


def image_table(found: Findings, their_columns: pd.DataFrame, predictions: str) -> pd.DataFrame:
    """A table that `audit` reads. It keeps the user's columns of units and of `predictions`."""
    labels, outputs = found.labels, found.outputs[found.recommended]
    split = splits.completed(labels, found.examination.fold_N.numpy())
    table: dict[str, Any] = {
        "path": labels.images["path"].tolist(),
        "split": split,
        labels.column: _named(labels.classes, labels.y),
    }
    for attribute, name in columns_of(found):
        codes = attribute.codes_N.numpy()
        source = np.where(found.is_guessed(attribute), MODEL_LABELLED, "given")
        table |= {
            name: _named(attribute.values, codes),
            f"{name}_source": np.where(codes < 0, "", source),
        }
    for name in filter(None, (column_name(predictions), labels.unit_column)):
        table[name] = their_columns.loc[labels.images.index, name].astype("str").tolist()

    assert outputs.probabilities is not None
    rows = np.arange(len(labels.y))
    scores = (
        _named(labels.classes, outputs.predicted),
        outputs.probabilities[rows, outputs.predicted],
        outputs.probabilities[rows, labels.y],
        _named(labels.classes, found.outputs[PLAIN].predicted),
    )
    for name, cells in zip(SCORES, scores, strict=True):
        table[f"clipskew_{name}" if name in table else name] = cells
    table[SPLIT_SOURCE] = np.where(split == labels.images["split"], "given", MADE)
    return pd.DataFrame(table | {OWN_ID: labels.images["id"].tolist()})


def sample_weights(found: Findings) -> pd.DataFrame:
    """Under which each class counts the same, and within it each group of the shortcuts."""
    labels = found.labels
    split = splits.completed(labels, found.examination.fold_N.numpy())
    rows = split == "train"
    evened = [a for a in found.shown if a.status == "shortcut"] or [
        a for a in found.shown if a.source == "given"
    ]
    y_N = torch.tensor(labels.y[rows])
    weights_N = balancing_weights(
        combined(y_N, *(attribute.codes_N[torch.tensor(rows)] for attribute in evened))
    )
    weights_N = weights_N.minimum(_MOST_WEIGHT * balancing_weights(y_N))
    weights_N = weights_N / torch.bincount(y_N, weights_N)[y_N]
    ids = labels.images["id"][rows].tolist()
    return pd.DataFrame({"id": ids, "weight": (weights_N / weights_N.mean()).numpy()})


def results(found: Findings) -> pd.DataFrame:
    """A row for the plain classifier, and one for the fix if there is one."""
    rows, measures = [], found.measures
    for method, outputs in found.outputs.items():
        row: dict[str, Any] = {"data": found.name, "label": found.labels.column, "method": method}
        row["recommended"] = method == found.recommended
        for name, rate in (
            ("worst_group", measures.worst(outputs)),
            ("test_mean", measures.rate(outputs)),
        ):
            row |= dict(
                zip((name, f"{name}_low", f"{name}_high"), rate or [np.nan] * 3, strict=True)
            )
        rows.append(row | {"class_mean": measures.class_mean(outputs)})
    return pd.DataFrame(rows)


def summary(found: Findings) -> dict[str, Any]:
    shortcuts = [
        {
            "name": attribute.name,
            "words": attribute.words,
            "column": column,
            "values": attribute.values,
            "status": attribute.status,
            "source": attribute.source,
            "skew": round(attribute.skew, 3),
            "harm": round(attribute.harm, 3),
        }
        for attribute, column in columns_of(found)
        if attribute.is_finding
    ]
    split = splits.completed(found.labels, found.examination.fold_N.numpy())
    is_made = split != found.labels.images["split"]
    return {
        "verdict": found.examination.verdict,
        "obstacle": found.examination.obstacle,
        "shortcuts": shortcuts,
        "recommended": found.recommended,
        "images": len(found.labels.y),
        "scored_on": "test split" if found.has_test_split else "cross-validation",
        "split_by": found.labels.unit_column or None,
        "splits_made": [name for name in ("train", "val", "test") if name in split[is_made]],
        "near_duplicates_across_splits": len(found.leaks),
        "confounds": [
            a.name for a in found.shortcuts if a.status in ("no_exceptions", "wrong_labels")
        ],
        "notes": found.notes,
    }


def _named(names: list[str], codes: Codes) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, names).astype("str")
