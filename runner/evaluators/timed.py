"""One vector at a time to its text, against the clock."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from runner.core import pez
from runner.core.hardware import resolve_precision
from runner.core.search import EXACT, Budget
from runner.datasets.english import is_offensive
from runner.encoders.text import TextEncoder
from runner.errors import InputError
from runner.evaluators.recovery import PAPERS_SETTINGS, recoverer
from runner.evaluators.vocabulary import StoredVocabulary
from runner.store.features import Vectors

Method = Callable[[Tensor, float], Sequence[int]]
"""From a target and a deadline to tokens. Making one does what counts against no vector's time."""

_PAPERS_START = "a photo of a thing"
_KEPT_BACK = 0.25  # seconds, for the batch in hand and the last encoding


class TimedInversion:
    def __init__(
        self, encoder: TextEncoder, device: str, precision: str, initial: str, tokens: int | None
    ) -> None:
        self._initial, self._tokens, self._device = initial.strip(), tokens, device
        if is_offensive(initial):
            raise InputError("--initial has a word that clipskew never writes, as it may offend.")
        least, most = len(encoder.tokenizer.encode(initial)) - 2, encoder.context_length - 2
        if tokens and not least <= tokens <= most:
            limit = f"the {least} of --initial" if tokens < least else f"the model's {most}"
            raise InputError(
                f"--tokens {tokens} is {'under' if tokens < least else 'past'} {limit}."
            )
        self._model = recoverer(encoder, device, resolve_precision(precision, device))
        self.width = len(self._model.vector(encoder.tokenizer.by_words("")))

    def run(self, method: Method, vector: Vectors, seconds: float) -> dict[str, Any]:
        started, target = time.monotonic(), torch.tensor(vector).float().to(self._device)
        tokens = method(target, started + max(seconds / 2, seconds - _KEPT_BACK))
        cosine = float(self._model.cosines([tokens], target[None]))
        return {
            "text": self._model.tokenizer.decode(tokens),
            "cosine": cosine,
            "exact": cosine > EXACT,
            "seconds": round(time.monotonic() - started, 2),
        }

    def search(self, vocabulary: StoredVocabulary) -> Method:
        model, lexicon = self._model, self._model.searcher(vocabulary).lexicon
        _ = lexicon.whitened, lexicon.plain, lexicon.index
        return lambda target, deadline: model.search(
            vocabulary, target, self._initial, Budget(deadline=deadline, tokens=self._tokens)
        )[0]

    def pez(self) -> Method:
        """It starts from the initial text, filled up with random tokens."""
        model, _ = self._model, self._model.decent_tokens
        start, *given, end = model.tokenizer.encode(self._initial)
        length = self._tokens or len(given) or min(pez.TOKENS, model.tokenizer.context_length - 2)
        chance = torch.Generator().manual_seed(0)
        drawn = torch.randint(len(model.decent_ids), [length - len(given)], generator=chance)
        prompt = [start, *given, *model.decent_ids[drawn].tolist(), end]
        return lambda target, deadline: model.pez([prompt], target[None], None, deadline)[0]

    def paper(self) -> Method:
        model, tokens = self._model, self._model.decent_tokens
        prompt = model.tokenizer.encode(self._initial or _PAPERS_START)
        if self._tokens:
            prompt = [*[*prompt[:-1], *[0] * self._tokens][: self._tokens + 1], prompt[-1]]

        def descend(target: Tensor, steps: int) -> Sequence[int]:
            found, _ = model.paper([prompt], target[None], tokens, steps, *PAPERS_SETTINGS[1:])
            return model.decently(found[0])

        def within(target: Tensor, deadline: float) -> Sequence[int]:
            started = time.monotonic()
            descend(target, 1)
            now = time.monotonic()
            return descend(target, min(PAPERS_SETTINGS[0], int((deadline - now) / (now - started))))

        descend(torch.ones(self.width, device=self._device), 1)  # the first step packs the weights
        return within
