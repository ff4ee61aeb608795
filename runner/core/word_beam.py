"""Choose a few words for each class, whose zero-shot classifier gives some images certain scores.

A class's vector is the normalised mean of its words' unit vectors, and there is no bias. Closeness
is the correlation of scores over the images, since most directions of the embedding hardly vary
among them. It is not centred, so a wrong threshold counts against a choice. That makes good choices
rare and far apart, so a beam of them is improved together, one slot at a time.

Shape suffixes: N images, C classes, K candidates a class, S slots a class, B beam, E vector size.
"""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

_BEAM, _SWEEPS = 256, 3


def class_vectors(words_CKE: Tensor, chosen_BCS: Tensor) -> Tensor:
    classes_C1 = torch.arange(len(words_CKE))[:, None]
    return F.normalize(words_CKE[classes_C1, chosen_BCS].sum(-2), dim=-1)


def beams(
    x_NE: Tensor, weights_N: Tensor, scores_NC: Tensor, words_CKE: Tensor, most: int
) -> Iterator[Tensor]:
    """For one word a class, then two, and so on: the best choices, B × C × S, best first.

    The search starts from each class's first candidate. One of zeros stands for no word, as does
    the last.
    """
    beam = _Beam(x_NE.double(), weights_N.double(), scores_NC.double(), words_CKE.double())
    for slots in range(1, most + 1):
        if slots > 1:
            beam.grow()
        for _ in range(_SWEEPS):
            for slot in reversed(range(slots)):
                for own in range(len(words_CKE)):
                    beam.refill(own, slot)
        yield beam.chosen_BCS


class _Beam:
    def __init__(
        self, x_NE: Tensor, weights_N: Tensor, scores_NC: Tensor, words_CKE: Tensor
    ) -> None:
        weighted_NE, (C, K, _) = x_NE * weights_N[:, None], words_CKE.shape
        moments_EE = weighted_NE.T @ x_NE
        wanted_CE = (scores_NC - scores_NC.mean(1, keepdim=True)).T @ weighted_NE
        self._words_CKE, self._is_word_CK = words_CKE, words_CKE.any(2)
        self._seen_CKE = self._words_CKE @ moments_EE
        self._gains_CK = (self._words_CKE @ wanted_CE[..., None])[..., 0]
        chance = torch.Generator().manual_seed(0)
        self._hashes_CK = torch.randint(2**40, (C, K), generator=chance) * self._is_word_CK
        self.chosen_BCS = torch.zeros(1, C, 1, dtype=torch.long)
        parts = [self._class(own, self.chosen_BCS[:, own]) for own in range(C)]
        # Over the classes: the sum of their vectors, of their gains, and of their mean squares.
        self._totals = [torch.stack(own).sum(0) for own in zip(*parts, strict=True)]

    def grow(self) -> None:
        self.chosen_BCS = F.pad(self.chosen_BCS, (0, 1), value=self._words_CKE.shape[1] - 1)

    def refill(self, own: int, slot: int) -> None:
        """Keep the best of all the ways to fill this slot, in all the beam's choices."""
        chosen_BS = self.chosen_BCS[:, own]
        rest = [a - b for a, b in zip(self._totals, self._class(own, chosen_BS), strict=True)]
        rest_BE, rest_seen_BE, rest_gain_B, rest_square_B = rest
        kept_BS = torch.cat([chosen_BS[:, :slot], chosen_BS[:, slot + 1 :]], 1)
        kept_BE, kept_seen_BE, kept_gain_B = self._sums(own, kept_BS)
        words_KE, seen_KE = self._words_CKE[own], self._seen_CKE[own]

        def product(left_BE: Tensor, right_BE: Tensor, right_KE: Tensor) -> Tensor:
            """(left + word) · (right + its counterpart)"""
            own_B1 = (left_BE * right_BE).sum(1, keepdim=True)
            return own_B1 + 2 * left_BE @ right_KE.T + (words_KE * right_KE).sum(1)

        length_BK = product(kept_BE, kept_BE, words_KE).sqrt()
        square_BK = product(kept_BE, kept_seen_BE, seen_KE) / length_BK**2
        cross_BK = (
            (kept_BE * rest_seen_BE).sum(1, keepdim=True) + rest_seen_BE @ words_KE.T
        ) / length_BK
        common_BK = (rest_BE * rest_seen_BE).sum(1, keepdim=True) + 2 * cross_BK + square_BK
        spread_BK = rest_square_B[:, None] + square_BK - common_BK / len(self._words_CKE)
        gain_BK = rest_gain_B[:, None] + (kept_gain_B[:, None] + self._gains_CK[own]) / length_BK
        merit_BK = gain_BK / spread_BK.clamp(min=1e-12).sqrt()
        is_repeat_BK = (kept_BS[..., None] == torch.arange(len(words_KE))).any(1)
        is_void_BK = (is_repeat_BK & self._is_word_CK[own]) | (length_BK == 0)

        hashes_BC = self._hashes_CK[
            torch.arange(len(self._words_CKE))[:, None], self.chosen_BCS
        ].sum(2)
        others_B = hashes_BC.sum(1) - self._hashes_CK[own, chosen_BS[:, slot]]
        best = _best_distinct(
            merit_BK.masked_fill(is_void_BK, -torch.inf), others_B[:, None] + self._hashes_CK[own]
        )
        parents, words = best // len(words_KE), best % len(words_KE)
        self.chosen_BCS = self.chosen_BCS[parents]
        self.chosen_BCS[:, own, slot] = words
        new = self._class(own, self.chosen_BCS[:, own])
        self._totals = [a[parents] + b for a, b in zip(rest, new, strict=True)]

    def _sums(self, own: int, chosen_BS: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        words, seen, gains = self._words_CKE[own], self._seen_CKE[own], self._gains_CK[own]
        return words[chosen_BS].sum(1), seen[chosen_BS].sum(1), gains[chosen_BS].sum(1)

    def _class(self, own: int, chosen_BS: Tensor) -> tuple[Tensor, ...]:
        sum_BE, seen_BE, gain_B = self._sums(own, chosen_BS)
        length_B1 = sum_BE.norm(dim=1, keepdim=True)
        vector_BE, seen_BE = sum_BE / length_B1, seen_BE / length_B1
        return vector_BE, seen_BE, gain_B / length_B1[:, 0], (vector_BE * seen_BE).sum(1)


def _best_distinct(merit_BK: Tensor, hashes_BK: Tensor) -> Tensor:
    merits, order = merit_BK.flatten().sort(descending=True, stable=True)
    order = order[merits > -torch.inf]
    kinds, kind = hashes_BK.flatten()[order].unique(return_inverse=True)
    places = torch.arange(len(order))
    firsts = places.new_zeros(len(kinds)).scatter_reduce(
        0, kind, places, "amin", include_self=False
    )
    return order[firsts.sort().values[:_BEAM]]
