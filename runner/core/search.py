"""Find the text of a vector, by editing real text and encoding it again.

What a text's vector lacks of the target points at the words that it lacks, so the lexicon's
vectors say which few edits are worth encoding. The best text so far is edited first. One that no
edit improves gets wider edits, but waits longer for each round of them, so others have their turn.

Shape suffixes: N texts, E vector size.
"""

import heapq
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.core import edits
from runner.core.edits import Edit, Text, edited
from runner.core.lexicon import Lexicon

Tokens = tuple[int, ...]

EXACT = 1 - 5e-6
"""Above this cosine, two vectors differ only by rounding."""
TOKENS_FOR_NO_TEXT = 16
OPENING = 100
"""The most evaluations that an opening takes."""

WORTH_VERIFYING = 1 - 3e-4  # bfloat16's error stays well within this
_NO_TEXT_BELOW, _JUDGED_AFTER = 0.6, 150  # a cosine, and a number of evaluations
_UNKNOWN_RARITY = 20.0
_OPENING_WORDS, _SEEDS = 4, 20
_MOST_REMEMBERED = 100_000
_PAIRS_AFTER, _MOST_PAIRED = 25, 1024
_TOKENS_AT_ONCE = {"cpu": 2048, "mps": 16384, "cuda": 131072}  # between two looks at the clock
_SUGGESTIONS = (0, 4, 16, 48, 128)  # where each round's share of the ranking begins


class Temper(NamedTuple):
    """In units of log(1 − cosine)."""

    rarity: float
    """What a rare word costs. Without it, odd fillers would make up for a wrong word."""
    patience: float
    """What a text's place in the queue loses with each round of edits."""


_FOR_TEXT, _FOR_NO_TEXT = Temper(0.012, 0.12), Temper(0.0, 0.002)


@dataclass(frozen=True)
class Model:
    lexicon: Lexicon
    tokens_of: Callable[[str], Tokens | None]
    """From start-of-text to end-of-text. None for text that must not be proposed."""
    encode: Callable[[Sequence[Tokens]], Tensor]
    encode_exactly: Callable[[Sequence[Tokens]], Tensor]


@dataclass(frozen=True)
class Budget:
    evaluations: float = math.inf
    deadline: float = math.inf
    """By `time.monotonic`."""
    tokens: int | None = None


class Found(NamedTuple):
    text: Text
    evaluations: int
    exact: bool


class _Seen(NamedTuple):
    cost: float
    place_E: Tensor


def opening(model: Model, target_E: Tensor, initial: Text, budget: Budget) -> Found:
    """The best of a starting text and a few dozen of its edits."""
    search = _Search(model, target_E, budget)
    search.evaluate([initial])
    (words,) = search.suggest(search.lacking(initial)[None], 0, _OPENING_WORDS)
    endings = [Edit(i, len(initial), (word,)) for i in range(len(initial) + 1) for word in words]
    swaps = [
        edit
        for length in (1, 2)
        for edit in edits.replacements(range(len(initial) - length + 1), words[:2], length)
    ]
    search.evaluate(edited(initial, edit) for edit in swaps + endings)
    return search.found()


def search(model: Model, target_E: Tensor, start: Text, budget: Budget) -> Found:
    """A vector that stays far from all text, such as an image's, has no exact text to find. The
    search then begins again, and raises the plain cosine with any words at all."""
    first = _Search(model, target_E, budget)
    first.run(start, until=_JUDGED_AFTER)
    if first.is_over or first.cosine > _NO_TEXT_BELOW:
        first.run(start)
        return first.found()
    second = _Search(model, target_E, budget, is_text=False)
    second.evaluations, short = first.evaluations, second.fits(first.best)
    second.best, second.cosine = (first.best, first.cosine) if short else ((), -math.inf)
    second.run(second.best)
    return second.found()


class _Search:
    def __init__(
        self, model: Model, target_E: Tensor, budget: Budget, is_text: bool = True
    ) -> None:
        self._model, self._budget, self._is_text = model, budget, is_text
        self._space = model.lexicon.whitened if is_text else model.lexicon.plain
        self._temper = _FOR_TEXT if is_text else _FOR_NO_TEXT
        self._most_tokens = budget.tokens or (math.inf if is_text else TOKENS_FOR_NO_TEXT)
        self._target_E = F.normalize(target_E, dim=0)
        self.goal_E = self._space.place(target_E[None])[0]
        self._seen: dict[Tokens, _Seen] = {}
        self._queue: list[tuple[float, int, Text]] = []
        self._edited: dict[frozenset[str], list[float]] = defaultdict(list)
        self._pairs_tried = 16
        self.best: Text = ()
        self.cosine, self.exact, self.evaluations = -math.inf, False, 0

    def found(self) -> Found:
        return Found(self.best, self.evaluations, self.exact)

    @property
    def is_over(self) -> bool:
        spent = self.evaluations >= self._budget.evaluations
        return self.exact or spent or time.monotonic() > self._budget.deadline

    def fits(self, text: Text) -> Tokens | None:
        tokens = self._model.tokens_of("".join(text))
        return tokens if tokens and len(tokens) - 2 <= self._most_tokens else None

    def lacking(self, text: Text) -> Tensor:
        """The part of the goal that this text's vector does not explain."""
        place_E = seen.place_E.float() if (seen := self._lookup(text)) else 0 * self.goal_E
        return self.goal_E - (place_E @ self.goal_E) * place_E

    def run(self, start: Text, until: float = math.inf) -> None:
        (words,) = self.suggest(self.goal_E[None], 0, _SEEDS)
        self.evaluate([start, (), *((word,) for word in words)])
        while self._queue and not self.is_over and self.evaluations < until:
            if len(self._seen) > _MOST_REMEMBERED:
                self._forget_the_worst()
            pairs_are_due = self.evaluations > _PAIRS_AFTER * self._pairs_tried
            if self._is_text and pairs_are_due and self._pairs_tried < 4 * _MOST_PAIRED:
                self._try_pairs(start)
            priority, round, text = heapq.heappop(self._queue)
            if round == 0 and (fair := self._fair_priority(text)) > priority:
                heapq.heappush(self._queue, (fair, 0, text))
                continue
            if round == 0:
                self._edited[edits.gist(text)].append(self._known(text).cost)
            if round + 1 < 2 * (len(_SUGGESTIONS) - 1):
                heapq.heappush(self._queue, (priority + self._temper.patience, round + 1, text))
            propose = self._links if round % 2 else self._words
            self._try(text, propose(text, round // 2))

    def _forget_the_worst(self) -> None:
        self._queue = heapq.nsmallest(_MOST_REMEMBERED // 10, self._queue)
        kept = filter(None, (self.fits(text) for _, _, text in self._queue))
        self._seen = {t: _Seen(self._seen[t].cost, self._seen[t].place_E.clone()) for t in kept}

    def _fair_priority(self, text: Text) -> float:
        """A text waits for each better one with the same words that has been edited already."""
        cost = self._known(text).cost
        return cost + self._temper.patience * sum(c <= cost for c in self._edited[edits.gist(text)])

    def _try_pairs(self, start: Text) -> None:
        """Neither word of a name such as "sea lion" need help without the other.

        Pairs take the place of the start's most telling word. They are tried in the order of their
        ranks' product, and more of them each time.
        """
        self._pairs_tried *= 4
        (words,) = self.suggest(self.goal_E[None], 0, min(self._pairs_tried, _MOST_PAIRED))
        rank = {word: i for i, word in enumerate(words)}
        place = min(
            reversed(range(len(start))), key=lambda i: rank.get(start[i], len(rank)), default=0
        )
        self.evaluate(
            edited(start, Edit(place, place + 1, (first, second)))
            for i, first in enumerate(words, 1)
            for second in words[: self._pairs_tried // i]
        )

    def suggest(self, directions_NE: Tensor, start: int, end: int) -> list[list[str]]:
        ranked = self._space.suggest(directions_NE, end)
        return [[self._model.lexicon.pieces[i] for i in own[start:]] for own in ranked]

    def evaluate(self, texts: Iterable[Text]) -> None:
        """The first few are encoded even if time is out, so that there is always an answer."""
        new: dict[Tokens, Text] = {}
        for text in texts:
            if (tokens := self.fits(text)) and tokens not in self._seen:
                new.setdefault(tokens, text)
        waiting = list(new)
        size = _TOKENS_AT_ONCE[self._target_E.device.type] // max(map(len, waiting), default=1)
        waiting = sorted(waiting[: int(min(len(new), self._budget.evaluations - self.evaluations))])
        for start in range(0, len(waiting), size):
            if self.evaluations and self.is_over:
                return
            some = waiting[start : start + size]
            self._record(some, [new[tokens] for tokens in some], self._model.encode(some))

    def _record(self, tokens: list[Tokens], texts: list[Text], vectors_NE: Tensor) -> None:
        self.evaluations += len(texts)
        places_NE, lexicon = self._space.place(vectors_NE), self._model.lexicon
        distances = (1 - places_NE @ self.goal_E).clamp(min=1e-6).log().tolist()
        for own, text, distance, place_E in zip(
            tokens, texts, distances, places_NE.half(), strict=True
        ):
            known = (lexicon.index.get(piece) for piece in text)
            rarity = sum(_UNKNOWN_RARITY if i is None else lexicon.rarities[i] for i in known)
            self._seen[own] = _Seen(distance + self._temper.rarity * rarity, place_E)
            heapq.heappush(self._queue, (self._seen[own].cost, 0, text))
        cosines_N = F.normalize(vectors_NE) @ self._target_E
        if close := (cosines_N > WORTH_VERIFYING).nonzero()[:, 0].tolist():
            exactly_NE = self._model.encode_exactly([tokens[i] for i in close])
            cosines_N[close] = F.normalize(exactly_NE) @ self._target_E
        if (cosine := float(cosines_N.max())) > self.cosine:
            self.best, self.cosine, self.exact = texts[cosines_N.argmax()], cosine, cosine > EXACT

    def _known(self, text: Text) -> _Seen:
        return self._seen[self.fits(text) or ()]

    def _lookup(self, text: Text) -> _Seen | None:
        return self._seen.get(self.fits(text) or ())

    def _try(self, text: Text, proposed: list[Edit]) -> None:
        """Each edit alone, and then the most promising ones together."""
        self.evaluate(edited(text, edit) for edit in proposed)
        seen = {edit: own.cost for edit in proposed if (own := self._lookup(edited(text, edit)))}
        bar = self._known(text).cost + self._temper.patience / 4
        good = sorted((edit for edit in seen if seen[edit] < bar), key=seen.__getitem__)
        several = [*edits.together(good[:10], 2), *edits.together(good[:6], 3)]
        self.evaluate(edited(text, *own) for own in several)

    def _words(self, text: Text, round: int) -> list[Edit]:
        """Insert what the text lacks, and replace each word by what the text lacks without it."""
        start, end = _SUGGESTIONS[round : round + 2]
        shorter = [edited(text, edit) for edit in edits.deletions(text)]
        self.evaluate(shorter)
        fallback = self._known(text)
        places_NE = torch.stack(
            [(self._lookup(own) or fallback).place_E for own in [text, *shorter]]
        )
        places_NE = places_NE.float()
        lacking_NE = F.normalize(self.goal_E - (places_NE @ self.goal_E)[:, None] * places_NE)
        for i, piece in enumerate(text, 1):
            if self._is_text and (known := self._model.lexicon.index.get(piece)) is not None:
                lacking_NE[i] += self._space.pieces_VE[known] / 2  # a near miss is likeliest
        missing, *instead = self.suggest(lacking_NE, 0, 2 * end)
        proposed = edits.insertions(text, missing[start:end])
        for i, own in enumerate(instead):
            proposed += edits.replacements([i], own[2 * start :])
        if round == 0:
            proposed += edits.deletions(text) + edits.exchanges(text, 3)
            proposed += edits.insertions(text, edits.ARTICLES)
        return proposed

    def _links(self, text: Text, round: int) -> list[Edit]:
        common = (*edits.ARTICLES, *edits.COMMON_LINKS)
        if round == 0:
            places = [i for i, piece in enumerate(text) if piece in edits.LINKS]
            proposed = edits.replacements(places, common) + edits.exchanges(text, 8)
            proposed += edits.openers(text)
            return proposed + edits.insertions(text, common)
        if round == 1:
            proposed = edits.replacements(range(len(text)), edits.OTHER_LINKS)
            return proposed + edits.insertions(text, edits.OTHER_LINKS)
        if round > 2:
            return []
        return edits.linked_articles(text) + edits.replacements(range(len(text) - 1), common, 2)
