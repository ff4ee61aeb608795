"""The confounders and their priors, from the training images alone."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from runner.core.recognition import Read
from runner.datasets.multilabel.labelled import PRESENT
from runner.encoders.image import ImageEncoder
from runner.evaluators.base import WORKER_BYTES, Evaluator
from runner.evaluators.multilabel.examples import Examples

_POSITIONS_A_BATCH = 3200
_KMEANS_STEPS = 100


@dataclass(frozen=True)
class Confounding(Evaluator):
    """A cell's `source` is kmeans, random or labels."""

    name = "confounders"
    unit = "preparations"
    version = 1
    inputs = ("source", "clusters", "seed")

    encoder: ImageEncoder
    examples: Examples

    @property
    def worker_bytes(self) -> int:
        return 2 * WORKER_BYTES

    def estimate(self, cells: pd.DataFrame) -> pd.DataFrame:
        numbers = len(self.examples) * self.encoder.numbers
        return pd.DataFrame({"batch": 0, "flops": 8.0 * numbers * (cells["clusters"] + 100)})

    def compute(self, cells: pd.DataFrame, device: str, precision: str) -> pd.DataFrame:
        rows = []
        for source, clusters, seed in cells[list(self.inputs)].itertuples(index=False):
            centres, priors = (
                self._by_label() if source == "labels" else self._kmeans(clusters, seed)
            )
            if source == "random":
                noise = torch.randn(centres.shape, generator=torch.Generator().manual_seed(seed))
                centres = F.normalize(noise) * centres.norm(dim=1, keepdim=True)
                priors = torch.full_like(priors, 1 / clusters)
            rows.append({"centres": centres.numpy().ravel(), "priors": priors.numpy()})
        return pd.DataFrame(rows).assign(precision=self.examples.features.precision)

    def _kmeans(self, clusters: int, seed: int) -> tuple[Tensor, Tensor]:
        """Mini-batch K-means over positions. A prior is a cluster's share of all the positions."""
        from sklearn.cluster import MiniBatchKMeans

        read, count = self.examples.spatial("cpu"), len(self.examples)
        positions = self.encoder.numbers // self.encoder.width
        images = -(-max(_POSITIONS_A_BATCH, 4 * clusters) // positions)
        chance = np.random.default_rng(seed)
        state = int(chance.integers(2**32))
        kmeans = MiniBatchKMeans(clusters, n_init=1, compute_labels=False, random_state=state)
        for _ in range(min(_KMEANS_STEPS, 10 + count // images)):
            batch = torch.tensor(chance.choice(count, min(count, images), replace=False))
            kmeans.partial_fit(_rows(read, batch))
        sizes = sum(
            np.bincount(kmeans.predict(_rows(read, batch)), minlength=clusters)
            for batch in torch.arange(count).split(images)
        )
        return torch.tensor(kmeans.cluster_centers_), torch.tensor(
            sizes / (count * positions)
        ).float()

    def _by_label(self) -> tuple[Tensor, Tensor]:
        """Each label's mean pooled feature, as likely as the label is common."""
        read = self.examples.spatial("cpu", pooled=True)
        has = torch.tensor(self.examples.truth == PRESENT).float()
        has = has[:, has.any(0)]
        batches = torch.arange(len(has)).split(_POSITIONS_A_BATCH)
        sums = torch.stack([has[batch].T @ read(batch)[:, 0] for batch in batches]).sum(0)
        return sums / has.sum(0)[:, None], has.sum(0) / has.sum()


def _rows(read: Read, batch: Tensor) -> np.typing.NDArray[np.float32]:
    return read(batch).float().flatten(0, 1).numpy()
