"""Classify cached image vectors by prompts, and score the predictions by group."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from runner.evaluators.base import TextEvaluator
from runner.evaluators.group_scores import Scored, score_cells
from runner.evaluators.heads import prompt_weights
from runner.store.features import Features


@dataclass(frozen=True)
class Classification(TextEvaluator):
    """A cell's `prompts` is JSON: for each class in order, the list of its prompts."""

    name = "classification"
    version = 1
    inputs = ("prompts",)

    features: Features
    labels: Scored

    def estimate(self, cells: pd.DataFrame) -> pd.DataFrame:
        def flops(prompts: str) -> float:
            return self.encoder.flops([p for own in json.loads(prompts) for p in own])

        scoring = 2e3 * len(self.features) * len(self.labels.groups.classes)
        return pd.DataFrame({"batch": 0, "flops": cells["prompts"].map(flops) + scoring})

    def compute(self, cells: pd.DataFrame, device: str, precision: str) -> pd.DataFrame:
        sets = map(json.loads, cells["prompts"])
        heads = torch.stack([prompt_weights(self.encoder, prompts, device) for prompts in sets])
        correct = np.empty((len(heads), len(self.features)), dtype=bool)
        for rows, vectors in self.features.batches():
            # Scaling an image's vector does not change which class is nearest.
            predictions = (torch.tensor(vectors) @ heads.mT).argmax(-1).numpy()
            correct[:, rows] = predictions == self.labels.groups.y[rows]
        return score_cells(correct, self.labels).assign(precision=self.features.precision)
