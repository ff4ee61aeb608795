"""The vectors of a whole vocabulary, computed once for a model and kept in the store."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from runner.core.concepts import Concepts
from runner.core.lexicon import Lexicon
from runner.datasets import english
from runner.encoders.text import TextEncoder, text_tower
from runner.encoders.tokenizer import all_pieces, word_tokens
from runner.errors import RunError
from runner.evaluators.base import TextEvaluator
from runner.store.shards import Shelf

PARTS = 16
_SEARCH_TEMPLATE = "a photo of a {}"  # in which a word's vector is more like its share of a text's
_COMMONEST_TOKEN, _NOT_A_WORD = 600, 4.0


@dataclass(frozen=True)
class VocabularyVectors(TextEvaluator):
    """Of the `concepts`, or of all the `pieces` from which a search makes text."""

    name = "vocabulary"
    unit = "vocabulary_parts"
    version = 1
    inputs = ("part",)

    kind: str = "pieces"
    template: str = _SEARCH_TEMPLATE
    english_version: str = english.version()

    @property
    def cells(self) -> pd.DataFrame:
        return pd.DataFrame({"part": range(PARTS)})

    def estimate(self, cells: pd.DataFrame) -> pd.DataFrame:
        self.encoder.tokenizer.encode(self.template.replace("{}", "x " * 8))  # is there room?
        entries = {"pieces": 93_000, "concepts": 8_500}[self.kind] / PARTS
        flops = entries * self.encoder.shape.forward_flops(2) * 1.5
        return pd.DataFrame({"batch": 0, "flops": flops}, cells.index)

    def compute(self, cells: pd.DataFrame, device: str, precision: str) -> pd.DataFrame:
        tower, tokenizer = text_tower(self.encoder, device, precision), self.encoder.tokenizer
        entries, rows = _pieces() if self.kind == "pieces" else list(english.concepts()), []
        size = math.ceil(len(entries) / PARTS)
        *before, end = tokenizer.encode(self.template.partition("{}")[0])
        for part in cells["part"]:
            some = entries[part * size : (part + 1) * size]
            if self.kind == "pieces":
                prompts = [(*before, *_tokens(piece), end) for piece in some]
            else:
                prompts = [tokenizer.by_words(self.template.replace("{}", word)) for word in some]
            vectors = torch.nn.functional.normalize(tower.encode_sharing(prompts)).half().cpu()
            pieces = some if self.kind == "pieces" else [f"{word} " for word in some]
            rarities = np.array(list(map(_rarity, pieces)), np.float16)
            arrays = {"vectors": vectors.numpy().tobytes(), "rarities": rarities.tobytes()}
            rows.append(arrays | {"sum": float(vectors.float().sum())})  # not finite if it failed
        return pd.DataFrame(rows)

    def stored(self, store: str) -> "StoredVocabulary":
        return StoredVocabulary(self.encoder, self.shelf(store), tuple(self.keys(self.cells)))


@dataclass(frozen=True)
class StoredVocabulary:
    encoder: TextEncoder
    shelf: Shelf
    keys: Sequence[str]

    @property
    def identity(self) -> object:
        return self.keys[0]

    def read(self) -> tuple[Tensor, Tensor]:
        """Each entry's unit vector and rarity, in float16."""
        rows = (
            self.shelf.read().set_index("key").reindex(self.keys, columns=["vectors", "rarities"])
        )
        if rows["vectors"].isna().any():
            raise RunError("the vocabulary's vectors have failed, or are no longer in the store")
        vectors, rarities = (
            torch.frombuffer(bytearray().join(column), dtype=torch.float16)
            for _, column in rows.items()
        )
        return vectors.view(len(rarities), -1), rarities

    def concepts(self) -> Concepts:
        kinds = english.concepts().values()
        table = [[kind in own for own in kinds] for kind in sorted(set().union(*kinds))]
        return Concepts(*self.read(), torch.tensor(table))

    def fit_for_people(self) -> Tensor:
        """Which concepts may be said of any picture."""
        return torch.tensor(["sensitive" not in kinds for kinds in english.concepts().values()])

    def lexicon(self, device: str, precision: str) -> Lexicon:
        vectors, rarities = self.read()
        return Lexicon(_pieces(), rarities.tolist(), vectors.to(device), getattr(torch, precision))


@cache
def _pieces() -> list[str]:
    """The tokenizer's own, and the English words that take it several tokens."""
    own = [piece for piece in all_pieces() if not _is_blocked(piece)]
    return list(dict.fromkeys([*own, *(f"{word} " for word in english.words())]))


def _rarity(piece: str) -> float:
    """Byte-pair tokens are numbered from the commonest."""
    ranks = (max(token, _COMMONEST_TOKEN) for token in _tokens(piece))
    return sum(math.log(rank / 100) for rank in ranks) + _NOT_A_WORD * (piece not in _real_words())


@cache
def _real_words() -> frozenset[str]:
    return frozenset(f"{word} " for word in english.words())


def _is_blocked(piece: str) -> bool:
    """The beginning of a word is not, since it may begin a harmless one."""
    return piece.endswith(" ") and english.is_offensive(piece)


def _tokens(piece: str) -> tuple[int, ...]:
    known = all_pieces().get(piece)
    return word_tokens(piece.strip()) if known is None else (known,)
