"""What labelled vectors say about a proposed context: how real it is, and how it goes with class.

Shape suffixes: N images, D features, C classes, M contexts, F folds.
"""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.core.classifier import combined, covariance, mean_by, principal_axes, product
from runner.core.discriminant import context_effects
from runner.core.probes import balancing_weights

_FOLDS, _SHRINKAGE, _MOST_IMAGES = 5, 3.0, 20_000


class Evidence:
    """All the vectors, and a sample of the labelled ones that decides. A class of -1 is none."""

    def __init__(self, x_ND: Tensor, y_N: Tensor) -> None:
        known = (y_N >= 0).nonzero()[:, 0]
        most = max(100, _MOST_IMAGES // (int(y_N.max()) + 1))
        chances = torch.rand(len(known), generator=torch.Generator().manual_seed(0)).to(x_ND)
        self.rows = known[chances < most / torch.bincount(y_N[known])[y_N[known]]]
        self.y, self._x_ND, self._mean_D = y_N[self.rows], x_ND, x_ND[self.rows].mean(0)
        centred = x_ND[self.rows] - self._mean_D
        self._whitening_DD = whitening(self.within(centred), self.y, _SHRINKAGE)
        self._white = product(centred, self._whitening_DD)
        self._within = self.within(self._white)

    def within(self, values: Tensor) -> Tensor:
        return values - mean_by(self.y, values)[self.y]

    def effects(self, values_NK: Tensor, context_N: Tensor) -> Tensor:
        """M × K: what each context adds to these values, within a class."""
        members = F.one_hot(context_N[self.rows]).to(values_NK)
        return context_effects(self.within(values_NK[self.rows]), self.y, members)

    def scores(self, context_N: Tensor) -> Tensor:
        """N × M, along what tells the contexts apart within a class. No row has seen its own."""
        members = F.one_hot(context_N[self.rows]).to(self._white)
        fold = combined(self.y, context_N[self.rows]).argsort(stable=True).argsort() % _FOLDS
        effects_FMD = torch.stack(
            [
                context_effects(self._within * (fold != f)[:, None], self.y, members)
                for f in range(_FOLDS)
            ]
        )
        directions_MD = effects_FMD.mean(0) @ self._whitening_DD
        scores_NM = self._x_ND @ directions_MD.T - directions_MD @ self._mean_D
        by_fold = product(self._white, effects_FMD.flatten(0, 1)).view(len(fold), _FOLDS, -1)
        scores_NM[self.rows] = by_fold[torch.arange(len(fold)), fold]
        return scores_NM

    def nearest(self, scores_NM: Tensor, context_N: Tensor) -> Tensor:
        centres_MM = mean_by(context_N[self.rows], scores_NM[self.rows])
        return torch.cdist(scores_NM, centres_MM).argmin(1)

    def likeliest(self, scores_NM: Tensor, context_N: Tensor) -> Tensor:
        """Like `nearest`, but a labelled row needs more evidence for a context that its class
        seldom has. Otherwise the guess's own errors would make up most of the small groups."""
        own, scores = context_N[self.rows], scores_NM[self.rows]
        centres_MM = mean_by(own, scores)
        variance = (scores - centres_MM[own]).square().mean().clamp(min=1e-9)
        costs_NM = torch.cdist(scores_NM, centres_MM).square() / (2 * variance)
        costs_NM[self.rows] -= (self.sizes(context_N, len(centres_MM)) + 0.5).log()[self.y]
        return costs_NM.argmin(1)

    def sizes(self, context_N: Tensor, count: int) -> Tensor:
        members = F.one_hot(context_N[self.rows], count).float()
        return (mean_by(self.y, members) * torch.bincount(self.y)[:, None]).round()

    def gap(self, context_N: Tensor) -> float:
        """How far apart the nearest two contexts lie within a class."""
        members = F.one_hot(context_N[self.rows]).to(self._white)
        scores = self.within(self.scores(context_N)[self.rows])
        seen_MM = context_effects(scores, self.y, members)
        noise, gaps = scores - self.within(members) @ seen_MM, []
        for a, b in itertools.combinations(range(len(seen_MM)), 2):
            apart = seen_MM[a, a] - seen_MM[a, b] - seen_MM[b, a] + seen_MM[b, b]
            gaps.append(float(apart / (noise[:, a] - noise[:, b]).std().clamp(min=1e-9)))
        return min(gaps)

    def shared(self, first_N: Tensor, second_N: Tensor) -> float:
        """The share of what one guess adds to the class that the other also knows."""

        def entropy(*parts_N: Tensor) -> float:
            sizes = torch.bincount(combined(self.y, *(own[self.rows] for own in parts_N)))
            return float(torch.special.entr(sizes / len(self.y)).sum())

        first, second = entropy(first_N) - entropy(), entropy(second_N) - entropy()
        common = first + second - (entropy(first_N, second_N) - entropy())
        return common / min(first, second) if min(first, second) > 1e-6 else 1.0


def skew_of(sizes_CM: Tensor) -> float:
    """The largest difference between two classes' shares of a context, less what chance gives."""
    sizes_C1 = sizes_CM.sum(1, keepdim=True)
    shares_CM, overall_M = sizes_CM / sizes_C1, sizes_CM.sum(0) / sizes_CM.sum()
    chance_CM = (overall_M * (1 - overall_M) / sizes_C1).sqrt() * (1.5 + len(sizes_CM) ** 0.2 / 2)
    return float(((shares_CM - chance_CM).amax(0) - (shares_CM + chance_CM).amin(0)).max())


def whitening(within_NK: Tensor, y_N: Tensor, shrinkage: float) -> Tensor:
    variances_K, axes_KK = principal_axes(covariance(within_NK, balancing_weights(y_N)))
    return (axes_KK * (variances_K + shrinkage * variances_K.mean() + 1e-8).rsqrt()).T.contiguous()
