"""The cosines between prompts and a set of images."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F

from runner.evaluators.base import TextEvaluator
from runner.store.features import Features


@dataclass(frozen=True)
class Similarity(TextEvaluator):
    name = "similarity"
    version = 1
    inputs = ("prompt",)

    features: Features

    def estimate(self, cells: pd.DataFrame) -> pd.DataFrame:
        flops = cells["prompt"].map(lambda prompt: self.encoder.flops([prompt]))
        return pd.DataFrame({"batch": 0, "flops": flops + 2e3 * len(self.features)})

    def compute(self, cells: pd.DataFrame, device: str, precision: str) -> pd.DataFrame:
        prompts = F.normalize(self.encoder.encode(cells["prompt"].tolist(), device))
        cosines = np.empty((len(prompts), len(self.features)), dtype=np.float32)
        for rows, vectors in self.features.batches():
            cosines[:, rows] = (prompts @ F.normalize(torch.tensor(vectors)).T).numpy()
        return pd.DataFrame(
            {
                "size": len(self.features),
                "mean": cosines.mean(1, dtype=np.float64),
                "median": np.median(cosines, axis=1).astype(np.float64),
                "cosines": list(cosines),
                "precision": self.features.precision,
            }
        )
