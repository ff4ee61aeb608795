"""A model's three ways from a vector to text: search, PEZ, and the paper's Algorithm 1."""

import dataclasses
import time
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import islice

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.core.pez import pez
from runner.core.promptcraft import Vocabulary, optimise_embeddings
from runner.core.search import (
    OPENING,
    WORTH_VERIFYING,
    Budget,
    Found,
    Model,
    Tokens,
    opening,
    search,
)
from runner.datasets.english import is_offensive
from runner.encoders.text import TextEncoder, text_tower
from runner.encoders.tokenizer import all_pieces
from runner.evaluators.vocabulary import StoredVocabulary

PAPERS_SETTINGS = (100, 0.01, 1.0)
"""Our reading of Algorithm 1's steps, learning rate and λ."""

_is_offensive = lru_cache(200_000)(is_offensive)


class Recoverer:
    """What a worker keeps from shard to shard."""

    def __init__(self, encoder: TextEncoder, device: str, precision: str) -> None:
        self.tokenizer, self._device, self._precision = encoder.tokenizer, device, precision
        self.exact, self.fast = (text_tower(encoder, device, p) for p in ("float32", precision))
        # A grid asks for the same few targets, and reaches the same texts from many starts.
        self.vector = lru_cache(10_000)(self._vector)
        self._search_from = lru_cache(10_000)(self._search)
        self.searcher = lru_cache(1)(self._searcher)

    @cached_property
    def every_token(self) -> Vocabulary:
        return Vocabulary(self.exact.token_embedding)

    @cached_property
    def decent_ids(self) -> Tensor:
        """The tokens that can be written down and read again, and that offend no one."""
        return torch.tensor([id for piece, id in all_pieces().items() if not is_offensive(piece)])

    @cached_property
    def decent_tokens(self) -> Vocabulary:
        return Vocabulary(
            self.exact.token_embedding, self.decent_ids, getattr(torch, self._precision)
        )

    def cosines(self, prompts: Sequence[Sequence[int]], targets: Tensor) -> Tensor:
        """Of the texts that these tokens decode to, encoded again in float32."""
        vectors = self.exact.encode([self.tokenizer.encode_again(own) for own in prompts])
        return F.cosine_similarity(vectors, targets, dim=-1).clamp(-1, 1)

    def decently(self, tokens: Sequence[int]) -> list[int]:
        """The tokens of their text, less any offensive word that fragments happen to spell."""
        words = self.tokenizer.decode(tokens).split()
        kept = self.tokenizer.by_words(" ".join(word for word in words if not is_offensive(word)))
        return [*kept[:-1][: self.tokenizer.context_length - 1], kept[-1]]

    def search(
        self, vocabulary: StoredVocabulary, target: Tensor, initial: str, budget: Budget
    ) -> tuple[Tokens, int]:
        """The best text's tokens, and the number of texts that were encoded."""
        found = Found((), 0, False)
        if start := tuple(f"{word} " for word in self.tokenizer.spelling(initial).split()):
            first = dataclasses.replace(budget, evaluations=min(budget.evaluations, OPENING))
            found = opening(self.searcher(vocabulary), target, start, first)
            # However short it was, so that searches which reach one text can share the rest.
            budget = dataclasses.replace(budget, evaluations=budget.evaluations - first.evaluations)
        if not found.exact and budget.evaluations:
            rest = self._search_from(vocabulary, target.cpu().numpy().tobytes(), found.text, budget)
            found = rest._replace(evaluations=found.evaluations + rest.evaluations)
        return self.tokenizer.by_words("".join(found.text)), found.evaluations

    def pez(
        self, prompts: Sequence[Sequence[int]], targets: Tensor, steps: int | None, deadline: float
    ) -> list[list[int]]:
        best = torch.tensor(prompts, device=self._device)
        for step in islice(pez(self.fast, self.decent_tokens, best, targets), steps):
            best, cosines = step
            if time.monotonic() > deadline or cosines.min() > WORTH_VERIFYING:
                break
        return [self.decently(own) for own in best.tolist()]

    def paper(
        self,
        prompts: Sequence[Sequence[int]],
        targets: Tensor,
        vocabulary: Vocabulary,
        steps: int,
        lr: float,
        cosine_weight: float,
    ) -> tuple[list[list[int]], Tensor]:
        """The decoded tokens, and which of them did not diverge."""
        embeddings = optimise_embeddings(
            self.fast,
            self.fast.embed(prompts),
            targets,
            steps=steps,
            lr=lr,
            cosine_weight=cosine_weight,
        )
        # A diverged pair still decodes to some text. Its norm overflows before its elements do.
        is_finite = torch.isfinite(embeddings.flatten(1).norm(dim=1))
        return vocabulary.closest_tokens(embeddings).tolist(), is_finite

    def _vector(self, prompt: Tokens) -> Tensor:
        return self.exact.encode([prompt])[0]

    def _search(
        self, vocabulary: StoredVocabulary, target: bytes, start: tuple[str, ...], budget: Budget
    ) -> Found:
        vector = torch.frombuffer(bytearray(target), dtype=torch.float32).to(self._device)
        return search(self.searcher(vocabulary), vector, start, budget)

    def _searcher(self, vocabulary: StoredVocabulary) -> Model:
        def tokens_of(text: str) -> Tokens | None:
            tokens = self.tokenizer.by_words(text)
            is_fit = self.tokenizer.is_plain(tokens) and not any(map(_is_offensive, text.split()))
            return tokens if is_fit else None

        lexicon = vocabulary.lexicon(self._device, self._precision)
        return Model(
            lexicon, lru_cache(20_000)(tokens_of), self.fast.encode_sharing, self.exact.encode
        )


recoverer = lru_cache(maxsize=1)(Recoverer)
