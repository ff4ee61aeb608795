"""VisualDistiller: project backgrounds out of image vectors, classify, and score by group.

The projection is applied to a head's few rows rather than to every image, which gives the same
logits. All the heads then cross the images in one product.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from runner.core.products import row_products
from runner.core.projection import project_out
from runner.encoders.image import ImageEncoder
from runner.evaluators.base import WORKER_BYTES, Evaluator, lookup
from runner.evaluators.group_scores import Scored, score_cells
from runner.evaluators.heads import Head, Linear, PromptHead, load_heads
from runner.evaluators.spans import Context, Span, parts
from runner.evaluators.vectors import load
from runner.store.features import VectorSource

_MOST_LOGITS, _MOST_IMAGES = 2048, 2048  # in one product


@dataclass(frozen=True)
class Distillation(Evaluator):
    """A cell's `span` is empty where nothing is projected."""

    name = "distillation"
    version = 1
    inputs = ("head", "span")

    encoder: ImageEncoder
    features: VectorSource
    labels: Scored
    positions: NDArray[np.intp]
    """Where in the data these images are."""
    heads: Mapping[str, Head] = lookup()
    spans: Mapping[str, Span] = lookup()

    @property
    def worker_bytes(self) -> int:
        texts = [head.encoder.bytes for head in self.heads.values() if isinstance(head, PromptHead)]
        each = 8 * self.encoder.width + 4 * _MOST_LOGITS
        return WORKER_BYTES + 3 * max(texts, default=0) + each * len(self.features)

    def estimate(self, cells: pd.DataFrame) -> pd.DataFrame:
        logits = len(self.features) * len(self.labels.groups.classes)
        flops = logits * (3.0 * self.encoder.width + 1000) + 1e7 * len(self.labels.groups.names)
        return pd.DataFrame({"batch": 0, "flops": flops}, cells.index)

    def compute(self, cells: pd.DataFrame, device: str, precision: str) -> pd.DataFrame:
        names, classes = cells["head"].unique(), len(self.labels.groups.classes)
        loaded = dict(
            zip(names, load_heads([self.heads[name] for name in names], classes), strict=True)
        )
        bases = {name: self.spans[name].bases() for name in cells["span"].unique() if name}
        absent = Linear(torch.zeros(classes, self.encoder.width), torch.zeros(classes))
        y, is_test = self.labels.groups.y, self.labels.groups.in_splits("test")

        rows, at_once = [], max(1, _MOST_LOGITS // classes)
        for start in range(0, len(cells), at_once):
            some = cells.iloc[start : start + at_once]
            heads = [loaded[name] or absent for name in some["head"]]
            predicted = self._predict(heads, some["span"].tolist(), bases, device)
            on_test = predicted[:, is_test]
            rows.append(
                score_cells(predicted == y.astype(predicted.dtype), self.labels).assign(
                    one_class=on_test.min(1) == on_test.max(1),
                    epoch=pd.array([head.epoch for head in heads], "Int64"),
                    head_norm=[np.nan if h is absent else float(h.weight.norm()) for h in heads],
                )
            )
        scores = pd.concat(rows, ignore_index=True)
        # Other labels' rows have other groups, and a size that is absent there must stay whole.
        sizes = dict.fromkeys(scores.select_dtypes("integer"), "Int64")
        return scores.astype(sizes).copy().assign(precision=self.features.precision)

    def _predict(
        self, heads: list[Linear], spans: list[str], bases: Mapping[str, list[Tensor]], device: str
    ) -> NDArray[np.int16]:
        """Cells by images."""
        x = load(self.features, device)
        predicted = np.empty((len(heads), len(x)), np.int16)
        by_context: dict[Context | None, list[int]] = {}
        for i, span in enumerate(spans):
            by_context.setdefault(self.spans[span].context if span else None, []).append(i)
        for context, own in by_context.items():
            bias = torch.stack([heads[i].bias for i in own]).to(device)
            for k, images in parts(context, self.positions):
                weights = [
                    project_out(heads[i].weight, bases[spans[i]][k])
                    if spans[i]
                    else heads[i].weight
                    for i in own
                ]
                weight = torch.cat(weights).to(device)
                for some in images.split(_MOST_IMAGES):
                    logits = row_products(weight[None], x[some][None]).view(*bias.shape, -1)
                    best = logits.add_(bias[..., None]).max(1).indices
                    predicted[np.ix_(own, some.numpy())] = best.to("cpu", torch.int16).numpy()
        return predicted
