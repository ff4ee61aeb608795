"""Pieces of text with their vectors, and the spaces in which a search compares vectors.

Shape suffixes: V pieces, N texts, E vector size.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.core.linear import FrozenLinear

_SHRINKAGE, _SAMPLE = 0.1, 25_000
# Two rankings take turns. A common word often means something else in a phrase, as "dog" does in
# "prairie dog", so one of them favours common words strongly.
_DISLIKES_OF_RARITY = (0.006, 0.05)


class Whitening:
    """CLIP's text vectors share a large mean and a few loud directions. Without those, a text's
    vector is nearly the sum of its words', and small differences between texts stand out."""

    def __init__(self, vectors_VE: Tensor) -> None:
        unit_VE = F.normalize(vectors_VE.float())
        self.mean_E = unit_VE.mean(0)
        sample_VE = unit_VE[:: len(unit_VE) // _SAMPLE + 1]
        variances_E, axes_EE = torch.linalg.eigh(torch.cov(sample_VE.T).cpu().double())
        scales_E = (variances_E + _SHRINKAGE * variances_E.mean()).rsqrt()
        matrix_EE = (axes_EE * scales_E).T.float().to(unit_VE.device)
        self._whiten = FrozenLinear(matrix_EE, -matrix_EE @ self.mean_E, torch.float32)

    def __call__(self, vectors_NE: Tensor) -> Tensor:
        return F.normalize(self._whiten(F.normalize(vectors_NE.float())))


class Space:
    """Where a search measures closeness, and which pieces lie in a given direction there."""

    def __init__(
        self, whitening: Whitening | None, pieces_VE: Tensor, biases: Tensor, dtype: torch.dtype
    ) -> None:
        """Each row of `biases` makes a ranking."""
        self._whitening, self._biases, self._dtype = whitening, biases, dtype
        self.pieces_VE = pieces_VE.half()
        self._likeness = FrozenLinear(pieces_VE, None, dtype)

    def place(self, vectors_NE: Tensor) -> Tensor:
        return (self._whitening or F.normalize)(vectors_NE)

    def suggest(self, directions_NE: Tensor, count: int) -> list[list[int]]:
        likeness_NV = self._likeness(F.normalize(directions_NE).to(self._dtype))
        ranked = (likeness_NV[:, None] + self._biases).topk(count).indices.mT.flatten(1).tolist()
        return [list(dict.fromkeys(own))[:count] for own in ranked]


@dataclass(frozen=True, eq=False)
class Lexicon:
    pieces: Sequence[str]
    """Words, each with a space after it, and the beginnings of words, without one."""
    rarities: Sequence[float]
    vectors_VE: Tensor
    dtype: torch.dtype

    @cached_property
    def index(self) -> dict[str, int]:
        return {piece: i for i, piece in enumerate(self.pieces)}

    @cached_property
    def whitened(self) -> Space:
        whitening, rarities_V = Whitening(self.vectors_VE), torch.tensor(self.rarities)
        biases = -torch.tensor(_DISLIKES_OF_RARITY)[:, None] * rarities_V
        return Space(whitening, whitening(self.vectors_VE), biases.to(whitening.mean_E), self.dtype)

    @cached_property
    def plain(self) -> Space:
        unit_VE = F.normalize(self.vectors_VE.float())
        pieces_VE = F.normalize(unit_VE - unit_VE.mean(0))
        return Space(None, pieces_VE, unit_VE.new_zeros(1, 1), self.dtype)
