"""Train multi-label models, and find the biased pairs. No test image or label comes here."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from runner.encoders.image import ImageEncoder
from runner.evaluators.base import WORKER_BYTES, Evaluator, lookup
from runner.evaluators.multilabel.examples import Examples
from runner.evaluators.multilabel.network import Fit
from runner.evaluators.multilabel.pairs import candidates
from runner.store.shards import Stored


@dataclass(frozen=True)
class Fitting(Evaluator):
    """A row holds a model. A cell's `confounders` is empty if it has none."""

    name = "recogniser"
    unit = "models"
    has_large_rows = True
    version = 1
    inputs = ("fit", "confounders")

    encoder: ImageEncoder
    examples: Examples
    fits: Mapping[str, Fit] = lookup()
    confounders: Mapping[str, Stored] = lookup()

    @property
    def worker_bytes(self) -> int:
        tuned = max(f.recipe.batch_size * bool(f.recipe.backbone_lr) for f in self.fits.values())
        return 2 * WORKER_BYTES + 5 * tuned * self.encoder.parameters

    def estimate(self, cells: pd.DataFrame) -> pd.DataFrame:
        flops = [self.fits[name].flops(self.examples) for name in cells["fit"]]
        # A shard a model, so that each can be read alone.
        return pd.DataFrame({"batch": range(len(cells)), "flops": flops}, cells.index)

    def compute(self, cells: pd.DataFrame, device: str, precision: str) -> pd.DataFrame:
        rows = pd.DataFrame(
            self.fits[fit](
                self.examples, self.confounders[own].row() if own else None, device, precision
            ).as_row()
            for fit, own in zip(cells["fit"], cells["confounders"], strict=True)
        )
        return rows.assign(encoder=json.dumps(self.encoder.identity))


@dataclass(frozen=True)
class Discovery(Evaluator):
    """Its one cell trains the baseline on most of the training images, and sees on the rest how
    far each label leans on each other."""

    name = "discovery"
    unit = "preparations"
    version = 1
    inputs = ("fit",)

    encoder: ImageEncoder
    most: Examples
    held_out: Examples
    fits: Mapping[str, Fit] = lookup()

    @property
    def worker_bytes(self) -> int:
        return 2 * WORKER_BYTES

    def estimate(self, cells: pd.DataFrame) -> pd.DataFrame:
        flops = [self.fits[name].flops(self.most) for name in cells["fit"]]
        return pd.DataFrame({"batch": 0, "flops": flops}, cells.index)

    def compute(self, cells: pd.DataFrame, device: str, precision: str) -> pd.DataFrame:
        rows = []
        for name in cells["fit"]:
            network = self.fits[name](self.most, None, device, precision)
            chances = network.log_odds(self.held_out, device, precision).sigmoid().numpy()
            found = candidates(self.most.truth, self.held_out.truth, chances)
            rows.append({"candidates": found.to_json(orient="split"), "mean": chances.mean()})
        return pd.DataFrame(rows)
