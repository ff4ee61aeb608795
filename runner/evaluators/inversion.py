"""Recover a target prompt from its vector, starting from another prompt."""

from dataclasses import dataclass
from functools import cache, lru_cache

import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from runner.core.promptcraft import BATCH_TOKENS, Vocabulary, batches, optimise_embeddings
from runner.core.text_tower import TextTower
from runner.encoders.text import TextEncoder
from runner.evaluators.base import TextEvaluator

_TARGETS_KEPT = 10_000


@dataclass(frozen=True)
class Inversion(TextEvaluator):
    name = "inversion"
    version = 1
    inputs = ("initial", "target")

    method: str
    template: str
    steps: int
    lr: float
    cosine_weight: float

    @property
    def worker_bytes(self) -> int:
        shape = self.encoder.shape
        activations = 48 * shape.layers * shape.width * BATCH_TOKENS["cpu"]
        return super().worker_bytes + self.encoder.bytes + activations

    def estimate(self, cells: pd.DataFrame) -> pd.DataFrame:
        words = dict.fromkeys([*cells["initial"].unique(), *cells["target"].unique()])
        lengths = cells["initial"].map({word: len(self.tokens(word)) for word in words})
        passes = 2.0 * self.steps + 4  # the last few are the float32 encodings and the lookup
        flops = {n: passes * self.encoder.shape.forward_flops(int(n)) for n in lengths.unique()}
        return pd.DataFrame({"batch": lengths, "flops": lengths.map(flops)})

    def compute(self, cells: pd.DataFrame, device: str, precision: str) -> pd.DataFrame:
        model = _load_model(self.encoder, device, precision)
        length = len(self.tokens(cells["initial"].iloc[0]))
        parts = (cells.iloc[part] for part in batches(len(cells), length, BATCH_TOKENS[device]))
        return pd.concat([self._invert(part, model) for part in parts], ignore_index=True)

    def _invert(self, cells: pd.DataFrame, model: "_Model") -> pd.DataFrame:
        tokenizer = self.encoder.tokenizer
        # A grid repeats its words, and tokenising every pair's would leave a GPU idle.
        tokens_of, spelling = cache(self.tokens), cache(tokenizer.spelling)
        target_prompts = [tokens_of(word) for word in cells["target"]]
        targets = model.targets(target_prompts)
        embeddings = optimise_embeddings(
            model.fast,
            model.fast.embed([tokens_of(word) for word in cells["initial"]]),
            targets,
            steps=self.steps,
            lr=self.lr,
            cosine_weight=self.cosine_weight,
        )
        tokens = model.vocabulary.closest_tokens(embeddings).tolist()
        recovered = [tokenizer.decode(row) for row in tokens]
        vectors = model.exact.encode([tokenizer.encode_again(row) for row in tokens])
        cosines = F.cosine_similarity(vectors, targets, dim=-1).clamp(-1, 1)
        return pd.DataFrame(
            {
                "recovered": recovered,
                "contains": [
                    spelling(word) in text
                    for word, text in zip(cells["target"], recovered, strict=True)
                ],
                "exact": [
                    tokenizer.decode(prompt) == text
                    for prompt, text in zip(target_prompts, recovered, strict=True)
                ],
                "cosine": cosines.where(_is_finite(embeddings), torch.nan).tolist(),
            }
        )

    def tokens(self, word: str) -> list[int]:
        return self.encoder.tokenizer.encode(self.template.replace("{}", word))


def _is_finite(embeddings: Tensor) -> Tensor:
    """A diverged pair still decodes to some text. Its norm overflows before its elements do."""
    return torch.isfinite(embeddings.flatten(1).norm(dim=1))


class _Model:
    """What a worker keeps from shard to shard."""

    def __init__(self, encoder: TextEncoder, device: str, precision: str) -> None:
        tensors = encoder.load(device)
        self.exact = self.fast = TextTower(encoder.shape, tensors, torch.float32)
        if precision != "float32":
            self.fast = TextTower(encoder.shape, tensors, getattr(torch, precision))
        self.vocabulary = Vocabulary(self.exact.token_embedding)
        self._targets: dict[tuple[int, ...], Tensor] = {}

    def targets(self, prompts: list[list[int]]) -> Tensor:
        """Float32 vectors. A grid asks for the same few in every batch."""
        if len(self._targets) > _TARGETS_KEPT:
            self._targets.clear()
        if new := [prompt for prompt in map(tuple, prompts) if prompt not in self._targets]:
            self._targets.update(zip(new, self.exact.encode(new), strict=True))
        return torch.stack([self._targets[tuple(prompt)] for prompt in prompts])


_load_model = lru_cache(maxsize=1)(_Model)
