"""Fit every candidate of a method, and score each on validation. No test image comes here."""

import copy
import dataclasses
import json
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from runner.core.classifier import combined, mean_by
from runner.datasets import english
from runner.encoders.image import ImageEncoder
from runner.encoders.text import TextEncoder
from runner.evaluators.base import WORKER_BYTES, Evaluator, lookup
from runner.evaluators.vectors import load
from runner.evaluators.vocabulary import StoredVocabulary
from runner.examine.vocabulary import Encode, Vocabulary
from runner.methods import Candidate, Data, Method, NotApplicable
from runner.methods.data import SUPERVISIONS, Prompts, Split
from runner.methods.registry import METHODS, load_plugin
from runner.store.features import VectorSource
from runner.store.keys import digest


@dataclass(frozen=True)
class Recipe:
    """A method, with just what it needs. So changing one input refits only those that read it."""

    name: str
    grid: Mapping[str, Sequence[Any]]
    plugin: tuple[str, str] | None = None
    """The source of a user's file, and its name."""
    text_encoder: TextEncoder | None = None
    prompts: Prompts = field(default_factory=Prompts)
    backgrounds: VectorSource | None = None
    words: StoredVocabulary | None = None

    @property
    def method(self) -> Method:
        found = load_plugin(*self.plugin) if self.plugin else METHODS
        return dataclasses.replace(found[self.name], grid=self.grid)

    @property
    def digest(self) -> str:
        code = self.plugin[0] if self.plugin else self.method.version
        inputs = [own and own.identity for own in (self.text_encoder, self.backgrounds)]
        if self.words:
            inputs += [self.words.identity, english.attribute_terms()]
        return digest([self.name, code, self.method.settings, inputs, vars(self.prompts)])


@dataclass(frozen=True)
class Fitting(Evaluator):
    name = "fitting"
    unit = "fits"
    has_large_rows = True
    uses_device = False
    version = 1
    inputs = ("recipe", "seed")

    encoder: ImageEncoder
    classes: list[str]
    train: VectorSource
    val: VectorSource
    train_labels: NDArray[np.int64]
    """Two rows: each image's class and its context."""
    val_labels: NDArray[np.int64]
    skew_validation: bool
    recipes: Mapping[str, Recipe] = lookup()

    @property
    def worker_bytes(self) -> int:
        texts = [own.text_encoder.bytes for own in self.recipes.values() if own.text_encoder]
        vectors = 40 * self.encoder.width * (len(self.train) + len(self.val))
        return 2 * WORKER_BYTES + 3 * max(texts, default=0) + vectors

    def estimate(self, cells: pd.DataFrame) -> pd.DataFrame:
        def flops(recipe: Recipe) -> float:
            own, width = recipe.method, self.encoder.width
            each = width + 200 * len(self.classes) * len(own.settings)
            total = 4.0 * len(self.train) * width * each * (own.supervision != "none") + 1e10
            return total / cells["seed"].nunique() if own.deterministic else total

        costs = {name: flops(own) for name, own in self.recipes.items()}
        batch = cells.groupby("recipe").ngroup()  # so that one method's failure is its own
        return pd.DataFrame({"batch": batch, "flops": cells["recipe"].map(costs)})

    def compute(self, cells: pd.DataFrame, device: str, precision: str) -> pd.DataFrame:
        recipe, rows = self.recipes[cells["recipe"].iloc[0]], []
        method, candidates = recipe.method, list[Candidate | NotApplicable]()
        for seed in cells["seed"].tolist():
            natural = torch.ones(len(self.val), dtype=torch.bool)
            if self.skew_validation:
                natural = skewed_like(self.train_labels, self.val_labels, seed)
            seen = natural | (SUPERVISIONS.index(method.supervision) > 1)
            if not (candidates and method.deterministic):
                own = 0 if method.deterministic else seed
                _seed_everything(own)
                candidates = method.candidates(self._data(recipe, seen, own))
            rows.append(self._row(method, candidates, seen, natural))
        return pd.DataFrame(rows).assign(precision=self.train.precision)

    def _data(self, recipe: Recipe, seen: Tensor, seed: int) -> Data:
        """Copies, which a method may write to."""
        level, splits = SUPERVISIONS.index(recipe.method.supervision), list[Split | None]()
        for source, labels, rows, needed in (
            (self.train, self.train_labels, slice(None), 3),
            (self.val, self.val_labels, seen, 2),
        ):
            y_N, context_N = (torch.tensor(own)[rows] for own in labels)
            split = Split(_unit(source)[rows], y_N, context_N if level >= needed else None)
            splits.append(split if level else None)
        return Data(
            list(self.classes),
            self.encoder.width,
            seed,
            copy.deepcopy(recipe.prompts),
            splits[0],
            None if recipe.method.deterministic else splits[1],
            encoding(recipe.text_encoder) if recipe.text_encoder else None,
            _unit(recipe.backgrounds) if recipe.backgrounds else None,
            vocabulary_of(recipe.words) if recipe.words else None,
        )

    def _row(
        self,
        method: Method,
        candidates: Sequence[Candidate | NotApplicable],
        seen: Tensor,
        natural: Tensor,
    ) -> dict[str, Any]:
        x_ND, (y_N, context_N) = _unit(self.val), torch.tensor(self.val_labels)
        group_N, described = combined(y_N, context_N), list[dict[str, Any]]()
        weights = np.zeros((len(candidates), len(self.classes), self.encoder.width + 1), "<f4")
        predictions = np.zeros((len(candidates), len(y_N)), "<i2")
        for i, (settings, own) in enumerate(zip(method.settings, candidates, strict=True)):
            if isinstance(own, NotApplicable):
                described.append(
                    {"settings": settings, "not_applicable": str(own) or "no cause given"}
                )
                continue
            logits_NC = own.classifier(x_ND)
            if own.held_out is not None:
                logits_NC[seen] = own.held_out.detach().float()
            weights[i], predictions[i] = torch.column_stack(own.classifier), logits_NC.argmax(1)
            right_N = (logits_NC.argmax(1) == y_N).double()
            by_class, by_group = (
                mean_by(combined(y_N[natural]), right_N[natural]),
                mean_by(group_N, right_N),
            )
            scores = {
                "accuracy": right_N[natural].mean(),
                "class_mean": by_class.mean(),
                "worst_class": by_class.min(),
                "group_mean": by_group.mean(),
                "worst_group": by_group.min(),
            } | ({} if own.score is None else {"own": own.score})
            about = {"settings": settings} | ({"note": own.note} if own.note else {})
            described.append(about | {k: float(v) for k, v in scores.items()})
        return {
            "candidates": json.dumps(described),
            "weights": weights.tobytes(),
            "val_predictions": predictions.tobytes(),
        }


def skewed_like(train: NDArray[np.int64], val: NDArray[np.int64], seed: int) -> Tensor:
    """The most validation rows that give each class its training mixture of contexts."""
    rng, kept = np.random.default_rng(seed), np.zeros(val.shape[1], bool)
    for y in np.unique(val[0]):
        contexts, sizes = np.unique(train[1, train[0] == y], return_counts=True)
        rows = [np.flatnonzero((val[0] == y) & (val[1] == context)) for context in contexts]
        scale = min((len(r) / n for r, n in zip(rows, sizes, strict=True) if len(r)), default=0)
        kept[val[0] == y] = not scale  # a class that has only groups which training lacks
        for own, size in zip(rows, sizes, strict=True):
            kept[rng.permutation(own)[: round(scale * size)]] = True
    return torch.tensor(kept)


def encoding(encoder: TextEncoder) -> Encode:
    return lambda texts: _encoded(encoder, tuple(texts)).clone()


def vocabulary_of(words: StoredVocabulary) -> Vocabulary:
    return Vocabulary(encoding(words.encoder), words.read()[0])


@lru_cache(maxsize=1024)
def _encoded(encoder: TextEncoder, texts: tuple[str, ...]) -> Tensor:
    return F.normalize(encoder.encode(texts, "cpu"))


def _unit(source: VectorSource) -> Tensor:
    return F.normalize(load(source, "cpu"))


def _seed_everything(seed: int) -> None:
    """For a user's method that draws from a library's own generator."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)
