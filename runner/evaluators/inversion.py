"""Recover a target prompt from its vector, starting from another prompt."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import pandas as pd
import torch
from torch import Tensor

from runner.core.promptcraft import BATCH_TOKENS, batches
from runner.core.search import Budget
from runner.datasets import english
from runner.evaluators.base import TextEvaluator
from runner.evaluators.recovery import Recoverer, recoverer
from runner.evaluators.vocabulary import StoredVocabulary

Prompts = Sequence[Sequence[int]]

_TARGETS_A_BATCH, _TOKENS_A_SEARCH = 12, 300


@dataclass(frozen=True)
class _Recovery(TextEvaluator):
    """A method is given each target's vector, and never its text."""

    name = "inversion"
    version = 1
    inputs = ("initial", "target")

    method: str
    template: str

    @property
    def worker_bytes(self) -> int:
        shape = self.encoder.shape
        activations = 48 * shape.layers * shape.width * BATCH_TOKENS["cpu"]
        return super().worker_bytes + self.encoder.bytes + activations

    @abstractmethod
    def recover(self, model: Recoverer, initials: Prompts, targets: Tensor) -> pd.DataFrame:
        """For each pair, its `tokens`, whether it `is_finite`, and anything else to record."""

    def compute(self, cells: pd.DataFrame, device: str, precision: str) -> pd.DataFrame:
        model = recoverer(self.encoder, device, precision)
        length = len(self.tokens(cells["initial"].iloc[0]))
        parts = (cells.iloc[part] for part in batches(len(cells), length, BATCH_TOKENS[device]))
        return pd.concat([self._invert(part, model) for part in parts], ignore_index=True)

    def _invert(self, cells: pd.DataFrame, model: Recoverer) -> pd.DataFrame:
        tokenizer = self.encoder.tokenizer
        # A grid repeats its words, and tokenising every pair's would leave a GPU idle.
        tokens_of, spelling = cache(self.tokens), cache(tokenizer.spelling)
        wanted = [tokens_of(word) for word in cells["target"]]
        targets = torch.stack([model.vector(prompt) for prompt in wanted])
        rows = self.recover(model, [tokens_of(word) for word in cells["initial"]], targets)
        tokens, is_finite = rows.pop("tokens").tolist(), rows.pop("is_finite")
        recovered = [tokenizer.decode(row) for row in tokens]
        found = {
            "recovered": recovered,
            "contains": [
                spelling(word) in text
                for word, text in zip(cells["target"], recovered, strict=True)
            ],
            "exact": [
                tokenizer.decode(prompt) == text
                for prompt, text in zip(wanted, recovered, strict=True)
            ],
            "cosine": pd.Series(model.cosines(tokens, targets).tolist()).where(is_finite),
        }
        return pd.DataFrame(found).join(rows)

    def tokens(self, word: str) -> tuple[int, ...]:
        return tuple(self.encoder.tokenizer.encode(self.template.replace("{}", word)))

    def _lengths(self, cells: pd.DataFrame) -> pd.Series:
        """Of the initial prompts. Tokenising also refuses any prompt that is too long."""
        words = dict.fromkeys([*cells["initial"].unique(), *cells["target"].unique()])
        return cells["initial"].map({word: len(self.tokens(word)) for word in words})


@dataclass(frozen=True)
class _Descent(_Recovery):
    steps: int

    def estimate(self, cells: pd.DataFrame) -> pd.DataFrame:
        lengths = self._lengths(cells)
        passes = 2.0 * self.steps + 4  # the last few are the float32 encodings and the lookup
        flops = {n: passes * self.encoder.shape.forward_flops(int(n)) for n in lengths.unique()}
        return pd.DataFrame({"batch": lengths, "flops": lengths.map(flops)})


@dataclass(frozen=True)
class Inversion(_Descent):
    """The paper's Algorithm 1."""

    lr: float
    cosine_weight: float

    def recover(self, model: Recoverer, initials: Prompts, targets: Tensor) -> pd.DataFrame:
        settings = (self.steps, self.lr, self.cosine_weight)
        tokens, is_finite = model.paper(initials, targets, model.every_token, *settings)
        return pd.DataFrame({"tokens": tokens, "is_finite": is_finite.tolist()})


@dataclass(frozen=True)
class Pez(_Descent):
    english_version: str = english.version()

    def recover(self, model: Recoverer, initials: Prompts, targets: Tensor) -> pd.DataFrame:
        tokens = model.pez(initials, targets, self.steps, math.inf)
        return pd.DataFrame({"tokens": tokens, "is_finite": True})


@dataclass(frozen=True)
class Search(_Recovery):
    budget: int
    vocabulary: StoredVocabulary

    def estimate(self, cells: pd.DataFrame) -> pd.DataFrame:
        """Most searches end early. Those for one target often meet, so they stay together."""
        flops = _TOKENS_A_SEARCH * self.encoder.shape.forward_flops(1)
        batch = pd.factorize(cells["target"])[0] // _TARGETS_A_BATCH
        return pd.DataFrame({"batch": batch, "flops": float(flops)}, self._lengths(cells).index)

    def recover(self, model: Recoverer, initials: Prompts, targets: Tensor) -> pd.DataFrame:
        found = [
            model.search(self.vocabulary, target, model.tokenizer.decode(own), Budget(self.budget))
            for own, target in zip(initials, targets, strict=True)
        ]
        rows = pd.DataFrame(found, columns=["tokens", "evaluations"])
        return rows.astype({"evaluations": "Int64"}).assign(is_finite=True)
