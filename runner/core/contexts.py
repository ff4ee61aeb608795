"""Guess each image's context from class labels alone, and tell real contexts from imagined ones.

A clue scores every image in a few ways, such as by its likeness to eighty places. Each class has a
typical score, and an image takes the context of the class whose typical score is nearest.

Any clue gives such a guess, since the class itself leaks into every score. A real context also
leaves a gap: within one class, the images in an unusual context stand well apart from the rest.

Shape suffixes: N images, D features, C classes, K scores of a clue, M contexts.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.core.classifier import combined, covariance, mean_by, principal_axes, product
from runner.core.discriminant import Context, context_effects
from runner.core.probes import balancing_weights

# Gaps, in deviations. Cutting one bell curve in two gives about 2.5.
_GAP, _GAP_IF_NEVER_THE_CLASS, _MEASURED_GAP = 4.0, 3.7, 5.5
_SURE_GAP, _MOST_SKEW = 6.0, 0.94
_LEAST_SKEW, _FEWEST_UNUSUAL = 0.15, 4
_MOST_CONTEXTS, _FOLDS, _SHRINKAGE, _MOST_IMAGES = 8, 5, 3.0, 20_000
_SAME_ABOVE = 0.4


@dataclass(frozen=True)
class Clue:
    name: str
    scores_NK: Tensor
    is_measured: bool = False
    """From the pixels, in units of its own. Otherwise the scores are likenesses to phrases."""
    is_never_the_class: bool = False


@dataclass(frozen=True)
class Guess:
    clue: Clue
    context_N: Tensor
    typical_MK: Tensor
    """Each context's mean scores."""
    skew: float
    """From 0, if every class has the same mixture of contexts, to 1, if some two share none."""
    gap: float
    """In the vectors."""
    own_gap: float
    """In the clue's scores."""

    @property
    def context(self) -> Context:
        return Context(self.context_N, max(self.gap, self.own_gap) > _SURE_GAP)


def guess_contexts(x_ND: Tensor, y_N: Tensor, clues: Sequence[Clue]) -> list[Guess]:
    """The real contexts that go with the class, the likeliest shortcut first.

    A row whose class is -1 gets a guess, and has no say.
    """
    images = _Images(x_ND, y_N)
    found = [guess for clue in clues if (guess := _best_guess(clue, images))]

    # One shortcut shows in several clues, and is named after the one that shows it best.
    kept: list[Guess] = []
    for guess in sorted(found, key=lambda own: -own.own_gap * (1 + own.clue.is_measured)):
        if all(images.shared(guess.context_N, own.context_N) < _SAME_ABOVE for own in kept):
            kept.append(guess)
    return sorted(kept, key=lambda guess: -guess.skew)


class _Images:
    """All the vectors, and a sample of the labelled ones that decides."""

    def __init__(self, x_ND: Tensor, y_N: Tensor) -> None:
        known = (y_N >= 0).nonzero()[:, 0]
        most = max(100, _MOST_IMAGES // (int(y_N.max()) + 1))
        chances = torch.rand(len(known), generator=torch.Generator().manual_seed(0)).to(x_ND)
        self.rows = known[chances < most / torch.bincount(y_N[known])[y_N[known]]]
        self.y, self._x_ND, self._mean_D = y_N[self.rows], x_ND, x_ND[self.rows].mean(0)
        centred = x_ND[self.rows] - self._mean_D
        self._whitening_DD = _whitening(self.within(centred), self.y, _SHRINKAGE)
        self._white = product(centred, self._whitening_DD)
        self._within = self.within(self._white)

    def within(self, values: Tensor) -> Tensor:
        return values - mean_by(self.y, values)[self.y]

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


def _best_guess(clue: Clue, images: _Images) -> Guess | None:
    """Of those that are real, the one with the most contexts, and then the widest gap."""
    z_NK = clue.scores_NK - clue.scores_NK[images.rows].mean(0)
    if clue.is_measured:
        z_NK = z_NK / z_NK[images.rows].std(0).clamp(min=1e-6)
        z_NK = z_NK @ _whitening(images.within(z_NK[images.rows]), images.y, 0.01).T
    ways = _typical_scores(mean_by(images.y, z_NK[images.rows]))
    real = [guess for centres_MK in ways if (guess := _guess(clue, z_NK, centres_MK, images))]
    return max(real, key=lambda guess: (len(guess.typical_MK), guess.gap), default=None)


def _guess(clue: Clue, z_NK: Tensor, centres_MK: Tensor, images: _Images) -> Guess | None:
    basis_KM = torch.linalg.qr((centres_MK[1:] - centres_MK[0]).T.cpu()).Q.to(z_NK)
    z_NM, count = z_NK @ basis_KM, len(centres_MK)
    context_N = torch.cdist(z_NM, centres_MK @ basis_KM).argmin(1)

    def is_usable(least_unusual: int = _FEWEST_UNUSUAL) -> bool:
        sizes_CM = images.sizes(context_N, count)
        unusual = sizes_CM.sum() - sizes_CM.amax(1).sum()
        is_large = sizes_CM.sum(0).min() >= _FEWEST_UNUSUAL and unusual >= least_unusual
        return bool(is_large) and _skew(sizes_CM) >= _LEAST_SKEW

    if clue.is_measured:
        for _ in range(3):
            context_N = images.nearest(z_NM, context_N)
    if not is_usable(0):
        return None
    own_gap = _own_gap(z_NM[images.rows], context_N[images.rows])
    gap = images.gap(context_N) if is_usable() else 0.0
    # Refining leads to some gap from any start, even to one between two kinds of a class. So a
    # clue that might be about the class must show its gap before.
    if not (
        clue.is_never_the_class or gap > _GAP or (clue.is_measured and own_gap > _MEASURED_GAP)
    ):
        return None
    if not clue.is_measured:
        if not is_usable():
            return None
        context_N = images.nearest(images.scores(context_N), context_N)
        if not is_usable() or (gap := images.gap(context_N)) < _GAP_IF_NEVER_THE_CLASS:
            return None
    skew = _skew(images.sizes(context_N, count))
    if skew > _MOST_SKEW and not (clue.is_measured or clue.is_never_the_class):
        return None  # It is the class, and the few exceptions are wrong labels.
    typical_MK = mean_by(context_N[images.rows], clue.scores_NK[images.rows])
    return Guess(clue, context_N, typical_MK, skew, gap, own_gap)


def _typical_scores(means_CK: Tensor) -> Iterator[Tensor]:
    """Ways to sort the classes into kinds that share a context: one against the rest, and in
    more and more kinds. Each is given by its kinds' mean scores."""
    classes, scores = means_CK.shape
    outlying = (means_CK - means_CK.mean(0)).norm(dim=1).argsort(descending=True)
    ways = [torch.arange(classes, device=outlying.device) == c for c in outlying[:_MOST_CONTEXTS]]
    seeds = [int(outlying[0])]
    for _ in range(1, min(classes, _MOST_CONTEXTS, scores + 1)):
        seeds.append(int(torch.cdist(means_CK, means_CK[seeds]).amin(1).argmax()))
        ways.append(torch.cdist(means_CK, means_CK[seeds]).argmin(1))
    seen = set()
    for kind_C in ways:
        numbers: dict[int, int] = {}
        way = tuple(numbers.setdefault(kind, len(numbers)) for kind in kind_C.tolist())
        if way not in seen and len(numbers) > 1:
            seen.add(way)
            yield mean_by(torch.tensor(way, device=means_CK.device), means_CK)


def _skew(sizes_CM: Tensor) -> float:
    """The largest difference between two classes' shares of a context, less what chance gives."""
    sizes_C1 = sizes_CM.sum(1, keepdim=True)
    shares_CM, overall_M = sizes_CM / sizes_C1, sizes_CM.sum(0) / sizes_CM.sum()
    chance_CM = (overall_M * (1 - overall_M) / sizes_C1).sqrt() * (1.5 + len(sizes_CM) ** 0.2 / 2)
    return float(((shares_CM - chance_CM).amax(0) - (shares_CM + chance_CM).amin(0)).max())


def _own_gap(z_NM: Tensor, context_N: Tensor) -> float:
    centres_MM = mean_by(context_N, z_NM)
    noise_NM = z_NM - centres_MM[context_N]
    return min(
        float((apart := a - b).square().sum() / (noise_NM @ apart).std().clamp(min=1e-9))
        for a, b in itertools.combinations(centres_MM, 2)
    )


def _whitening(within_NK: Tensor, y_N: Tensor, shrinkage: float) -> Tensor:
    variances_K, axes_KK = principal_axes(covariance(within_NK, balancing_weights(y_N)))
    return (axes_KK * (variances_K + shrinkage * variances_K.mean() + 1e-8).rsqrt()).T.contiguous()
