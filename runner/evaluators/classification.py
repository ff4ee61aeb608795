"""Classify cached image vectors, and score the predictions by group."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from runner.datasets.manifest import SPLITS, Groups
from runner.evaluators.base import Evaluator
from runner.evaluators.group_scores import score_groups
from runner.store.features import Features


@dataclass(frozen=True, eq=False)
class Scored:
    """The validation and test images' labels, and the training split's group sizes."""

    groups: Groups
    train_sizes: list[int]

    @property
    def identity(self) -> Any:
        arrays = np.stack([self.groups.y, self.groups.group, self.groups.split]).astype("<i8")
        return [hashlib.sha256(arrays.tobytes()).hexdigest(), self.groups.names, self.train_sizes]


@dataclass(frozen=True)
class Classification(Evaluator):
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
        groups = self.labels.groups
        heads = torch.stack([self._head(json.loads(cell), device) for cell in cells["prompts"]])
        correct = np.empty((len(heads), len(self.features)), dtype=bool)
        for rows, vectors in self.features.batches():
            # Scaling an image's vector does not change which class is nearest.
            predictions = (torch.tensor(vectors) @ heads.mT).argmax(-1).numpy()
            correct[:, rows] = predictions == groups.y[rows]
        scores = pd.DataFrame(score_groups(own, groups, self.labels.train_sizes) for own in correct)
        test = np.flatnonzero(groups.split == SPLITS.index("test"))
        test = test[np.argsort(groups.group[test], kind="stable")]
        nullable = dict.fromkeys(scores.select_dtypes("floating"), "Float64")
        return (
            scores.astype(nullable)
            .copy()
            .assign(
                test_correct=[np.packbits(own[test]).tobytes() for own in correct],
                precision=self.features.precision,
            )
        )

    def _head(self, prompts: list[list[str]], device: str) -> Tensor:
        """A unit vector a class: the mean of its prompts' unit vectors, as CLIP's authors take."""
        vectors = F.normalize(self.encoder.encode([p for own in prompts for p in own], device))
        means = [own.mean(0) for own in vectors.split([len(own) for own in prompts])]
        head = F.normalize(torch.stack(means))
        if not head.isfinite().all():
            raise ValueError("a prompt's vector is not finite")
        return head
