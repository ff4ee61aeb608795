"""Choose one of a method's stored candidates by a rule, and score it on the test images."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F

from runner.core.classifier import Linear
from runner.encoders.image import ImageEncoder
from runner.evaluators.base import WORKER_BYTES, Evaluator, lookup
from runner.evaluators.group_scores import Scored, score_cells
from runner.evaluators.vectors import load
from runner.store.features import VectorSource
from runner.store.shards import Shelf

_FITS_AT_ONCE = 10


def choose(candidates: Sequence[Mapping[str, Any]], rule: str) -> int | None:
    """The first of the best. Without scores of a method's own, `own` goes by the worst class."""
    usable = {i: own for i, own in enumerate(candidates) if "not_applicable" not in own}
    if rule == "own" and not all("own" in own for own in usable.values()):
        rule = "worst_class"
    return max(usable, key=lambda i: usable[i].get(rule, 0), default=None)


@dataclass(frozen=True)
class Selection(Evaluator):
    name = "selection"
    uses_device = False
    version = 1
    inputs = ("fit", "select")

    encoder: ImageEncoder
    test: VectorSource
    labels: Scored
    """Of the validation and test images."""
    fits: Shelf = lookup()

    @property
    def worker_bytes(self) -> int:
        return WORKER_BYTES + 12 * self.encoder.width * len(self.test)

    def estimate(self, cells: pd.DataFrame) -> pd.DataFrame:
        flops = 4.0 * len(self.test) * self.encoder.width * len(self.labels.groups.classes) + 1e9
        return pd.DataFrame({"batch": 0, "flops": flops}, cells.index)

    def compute(self, cells: pd.DataFrame, device: str, precision: str) -> pd.DataFrame:
        groups, fits, rows = self.labels.groups, dict[str, dict[str, Any]](), list[dict[str, Any]]()
        x_ND, is_test = F.normalize(load(self.test, "cpu")), groups.in_splits("test")
        predicted, index = np.zeros((len(cells), len(is_test)), np.int16), self.fits.index()
        for own, key, rule in zip(predicted, cells["fit"], cells["select"], strict=True):
            if key not in fits:  # a fit has every candidate's weights, so only a few are held
                fits = self.fits.rows(
                    cells["fit"].iloc[len(rows) :].unique()[:_FITS_AT_ONCE], index
                )
            row = {
                "settings": "",
                "note": "",
                "not_applicable": "",
                "candidates": "",
                "head_norm": np.nan,
            }
            if fit := fits.get(key):
                candidates = json.loads(fit["candidates"])
                row |= {"candidates": fit["candidates"], "head_norm": 0.0}
                if (best := choose(candidates, rule)) is None:
                    row["not_applicable"] = candidates[0]["not_applicable"]
                else:
                    shape = (len(candidates), len(groups.classes), -1)
                    both = torch.tensor(np.frombuffer(fit["weights"], "<f4").reshape(shape)[best])
                    on_val = np.frombuffer(fit["val_predictions"], "<i2").reshape(shape[0], -1)
                    own[is_test] = Linear(both[:, :-1], both[:, -1])(x_ND).argmax(1)
                    own[~is_test] = on_val[best]
                    row["settings"] = json.dumps(candidates[best]["settings"])
                    row["note"] = candidates[best].get("note", "")
                    row["head_norm"] = float(both.norm())
            rows.append(row | {"one_class": bool(row["settings"]) and np.ptp(own[is_test]) == 0})

        about, scores = pd.DataFrame(rows), score_cells(predicted == groups.y, self.labels)
        scores.loc[about["settings"] == "", scores.select_dtypes("Float64").columns] = pd.NA
        scores.loc[about["settings"] == "", "test_correct"] = b""
        sizes = dict.fromkeys(scores.select_dtypes("integer"), "Int64")
        return about.join(scores.astype(sizes)).copy().assign(precision=self.test.precision)
