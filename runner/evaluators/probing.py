"""Train linear probes on cached vectors. A row holds a probe. No test image or label comes here."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from runner.core.probes import Training, Validation, balancing_weights, train_probes
from runner.datasets.manifest import Groups
from runner.encoders.image import ImageEncoder
from runner.evaluators.base import WORKER_BYTES, Evaluator, lookup
from runner.evaluators.vectors import load
from runner.store.features import VectorSource
from runner.store.keys import digest, digest_integers

# Past these in one pass, a step's tensors outgrow the cache, or a GPU is full.
_MOST_SEEDS = {"cpu": 4, "mps": 16, "cuda": 64}
_MOST_LOGITS = 256


@dataclass(frozen=True, eq=False)
class Task:
    """Classes and groups, two rows of small integers, for the training and validation images."""

    train: NDArray[np.int16]
    val: NDArray[np.int16]
    classes: tuple[int, ...]
    """The data's number for each. One that only test images have is not among them."""

    @classmethod
    def of(cls, groups: Groups) -> "Task":
        seen = groups.take(~groups.in_splits("test"))
        classes, y = np.unique(seen.y, return_inverse=True)
        both = np.stack([y, np.unique(seen.group, return_inverse=True)[1]]).astype(np.int16)
        train, val = (both[:, seen.in_splits(split)] for split in ("train", "val"))
        return cls(train, val, tuple(classes.tolist()))

    @property
    def outputs(self) -> int:
        return max(2, len(self.classes))

    @cached_property
    def digest(self) -> str:
        return digest([self.outputs, digest_integers(self.train), digest_integers(self.val)])


@dataclass(frozen=True)
class Probing(Evaluator):
    name = "probe"
    unit = "probes"
    version = 1
    inputs = ("task", "reweighted", "epochs", "seed")

    encoder: ImageEncoder
    train: VectorSource
    val: VectorSource
    lr: float
    batch_size: int
    tasks: Mapping[str, Task] = lookup()

    @property
    def worker_bytes(self) -> int:
        images = len(self.train) + len(self.val)
        return WORKER_BYTES + images * (9 * self.encoder.width + 40 * len(self.tasks))

    def estimate(self, cells: pd.DataFrame) -> pd.DataFrame:
        classes = cells["task"].map({name: task.outputs for name, task in self.tasks.items()})
        batch = cells.groupby([classes, "epochs"]).ngroup()
        sharing = cells.groupby([batch, "seed"])["seed"].transform("size")
        # Fetching a batch costs as much as a dozen logits, however many probes share it.
        logits = classes.where(classes > 2, 1) + 12 / sharing
        passes = 6.0 * len(self.train) * self.encoder.width * cells["epochs"]
        return pd.DataFrame({"batch": batch, "flops": passes * logits})

    def compute(self, cells: pd.DataFrame, device: str, precision: str) -> pd.DataFrame:
        wanted: dict[int, list[tuple[str, bool]]] = {}
        for task, reweighted, _, seed in cells[list(self.inputs)].itertuples(index=False):
            wanted.setdefault(seed, []).append((task, reweighted))
        alike: dict[tuple[tuple[str, bool], ...], list[int]] = {}
        for seed, own in wanted.items():
            alike.setdefault(tuple(own), []).append(seed)

        epochs, rows = int(cells["epochs"].iloc[0]), dict[tuple[str, bool, int], dict[str, Any]]()
        at_once = max(1, _MOST_LOGITS // self.tasks[cells["task"].iloc[0]].outputs)
        for tasks, seeds in alike.items():
            for i in range(0, len(tasks), at_once):
                for j in range(0, len(seeds), _MOST_SEEDS[device]):
                    some = seeds[j : j + _MOST_SEEDS[device]]
                    rows |= self._train(tasks[i : i + at_once], some, epochs, device)
        order = zip(cells["task"], cells["reweighted"], cells["seed"], strict=True)
        return pd.DataFrame([rows[cell] for cell in order]).assign(precision=self.train.precision)

    def _train(
        self, wanted: tuple[tuple[str, bool], ...], seeds: list[int], epochs: int, device: str
    ) -> dict[tuple[str, bool, int], dict[str, Any]]:
        tasks = [self.tasks[name] for name, _ in wanted]
        y, groups = torch.tensor(np.stack([task.train for task in tasks], axis=1), device=device)
        weights = [
            balancing_weights(group.long()) if reweighted else torch.ones(len(group), device=device)
            for group, (_, reweighted) in zip(groups, wanted, strict=True)
        ]
        val_y, val_groups = torch.tensor(np.stack([t.val for t in tasks], axis=1), device=device)
        x = load(self.train, device)
        probes = train_probes(
            Training(x, y, torch.stack(weights)),
            Validation(load(self.val, device) if len(self.val) else x[:0], val_y, val_groups),
            tasks[0].outputs,
            seeds,
            epochs=epochs,
            lr=self.lr,
            batch_size=self.batch_size,
        )
        weight, bias, epoch = (tensor.cpu().numpy() for tensor in probes)
        return {
            (*task, seed): {
                "weight": weight[s, t].ravel(),
                "bias": bias[s, t],
                "epoch": int(epoch[s, t]),
                "norm": float(np.linalg.norm(weight[s, t])),  # not finite if training diverged
            }
            for s, seed in enumerate(seeds)
            for t, task in enumerate(wanted)
        }
