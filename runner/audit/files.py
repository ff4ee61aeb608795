"""What an audit hands over beside its report: tables of images, and a summary."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from runner.audit.findings import Findings
from runner.audit.labels import MODEL_LABELLED, Codes
from runner.core.classifier import combined
from runner.core.probes import balancing_weights
from runner.datasets.own import OWN_ID
from runner.datasets.tables import column_name

WEIGHTS = "sample_weights.csv"
_MOST_WEIGHT = 50.0


def _named(names: list[str], codes: Codes) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, names).astype("str")


def image_table(found: Findings, kept: pd.DataFrame) -> pd.DataFrame:
    """A table that `audit` reads. `kept` has the user's other columns that this audit read."""
    labels, logits = found.labels, found.chosen.classifier(found.x)
    predicted, chances = logits.argmax(1), found.chosen.calibration(logits)
    columns: dict[str, Any] = {name: labels.images[name].tolist() for name in ("path", "split")}
    columns[labels.column] = _named(labels.classes, labels.y)
    for factor in labels.factors:
        source = np.where(
            factor.codes < 0, "", np.where(factor.is_guessed, MODEL_LABELLED, "given")
        )
        name = column_name(factor.name)
        columns |= {name: _named(factor.values, factor.codes), f"{name}_source": source}
    columns |= {
        name: own.astype("str").tolist() for name, own in kept.loc[labels.images.index].items()
    }
    rows = torch.arange(len(logits))
    scores = {
        "prediction": _named(labels.classes, predicted.numpy()),
        "confidence": chances[rows, predicted].numpy(),
        "chance_of_label": chances[rows, torch.tensor(labels.y)].numpy(),
        "plain_prediction": _named(
            labels.classes, found.plain.classifier(found.x).argmax(1).numpy()
        ),
    }
    columns |= {"clipskew_" * (name in columns) + name: own for name, own in scores.items()}
    return pd.DataFrame(columns | {OWN_ID: labels.images["id"].tolist()})


def sample_weights(found: Findings) -> pd.DataFrame:
    """Under which each class counts the same, and within it each group of the shortcuts."""
    train = found.labels.take(found.labels.in_split("train"))
    heeded = [own for own in train.factors if own.is_shortcut] or [
        own for own in train.factors if own.source == "given"
    ]
    y = torch.tensor(train.y)
    weights = balancing_weights(combined(y, *(torch.tensor(own.codes) for own in heeded)))
    weights = weights.minimum(_MOST_WEIGHT * balancing_weights(y))
    weights = weights / torch.bincount(y, weights)[y]
    return pd.DataFrame(
        {"id": train.images["id"].tolist(), "weight": (weights / weights.mean()).numpy()}
    )


def results(found: Findings) -> pd.DataFrame:
    """A row for each classifier that was fitted."""
    rows = []
    for fix in found.fixes:
        outputs, row = found.outputs[fix.name], dict[str, Any]()
        for name, rate in (
            ("worst_group", found.test.worst(outputs)),
            ("test_mean", found.test.rate(outputs)),
        ):
            row |= dict(
                zip((name, f"{name}_low", f"{name}_high"), rate or [np.nan] * 3, strict=True)
            )
        rows.append(
            {"data": found.name, "label": found.labels.column, "method": fix.name}
            | {"recommended": fix is found.chosen, "val_worst_group": fix.val_worst}
            | row
            | {"class_mean": found.test.class_mean(outputs)}
        )
    return pd.DataFrame(rows)


def summary(found: Findings) -> dict[str, Any]:
    return {
        "shortcuts": [
            {
                "name": own.name,
                "values": own.values,
                "source": own.source,
                "skew": round(own.skew, 3),
            }
            for own in found.shortcuts
        ],
        "recommended": found.chosen.name,
        "images": len(found.labels.y),
        "splits_made": found.made,
        "near_duplicates_across_splits": len(found.leaks),
        "confounds": found.remarks.confounds,
        "notes": found.remarks.notes,
    }
