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
from torch import Tensor

from runner.core.classifier import mean_by
from runner.core.discriminant import Context
from runner.core.evidence import Evidence, skew_of, whitening

# Gaps, in deviations. Cutting one bell curve in two gives about 2.5.
_GAP, _REFINED_GAP, _OWN_GAP = 4.0, 3.7, 3.9
_WIDE, _SURE_GAP, _MOST_SKEW = 5.0, 6.0, 0.94
SEEN, _NARROW_SEEN = 1.0, 2.5  # in the vectors, for a context that is known in another way
LEAST_SKEW, _FEWEST_UNUSUAL, _MOST_CONTEXTS = 0.15, 4, 8
_SAME_ABOVE = 0.4


@dataclass(frozen=True)
class Clue:
    name: str
    scores_NK: Tensor
    is_measured: bool = False
    """From the pixels, in units of its own. Otherwise the scores are likenesses to phrases."""
    is_never_the_class: bool = False
    is_added: bool = False
    """To a picture, as a mark is, and no part of what it shows."""


@dataclass(frozen=True)
class Guess:
    clue: Clue
    context_N: Tensor
    typical_MK: Tensor
    """Each context's mean scores."""
    skew: float
    """From 0, if every class has the same mixture of contexts, to 1, if some two share none."""
    gap: float
    """In the vectors, or 0 if too few images are exceptions to measure it."""
    own_gap: float
    """In the clue's scores."""

    @property
    def context(self) -> Context:
        return Context(self.context_N, max(self.gap, self.own_gap) > _SURE_GAP)


def guess_contexts(
    images: Evidence, clues: Sequence[Clue], known: Sequence[Tensor] = ()
) -> list[Guess]:
    """The real contexts that go with the class and are not `known`, the most skewed first."""
    found = [guess for clue in clues if (guess := _best_guess(clue, images))]
    # One shortcut shows in several clues, and is named after the one that shows it best.
    kept: list[Guess] = []
    for guess in sorted(found, key=lambda g: (not g.gap, -g.own_gap * (1 + g.clue.is_measured))):
        others = [*known, *(own.context_N for own in kept)]
        if all(images.shared(guess.context_N, own) < _SAME_ABOVE for own in others):
            kept.append(guess)
    return sorted(kept, key=lambda guess: -guess.skew)


def guess_suspected(images: Evidence, clue: Clue) -> Guess:
    """A context for each of the clue's scores. Its gap is 0 unless they are real ones."""
    z_NK = clue.scores_NK - clue.scores_NK[images.rows].mean(0)
    context_N, count = z_NK.argmax(1), z_NK.shape[1]
    for _ in range(8):
        context_N = images.nearest(z_NK, context_N)
    gap = 0.0
    if _has_unusual(images.sizes(context_N, count)):
        refined_N = images.nearest(images.scores(context_N), context_N)
        seen = images.gap(refined_N) if _has_unusual(images.sizes(refined_N, count)) else 0.0
        if seen > _REFINED_GAP:
            context_N, gap = refined_N, seen
    typical_MK = mean_by(context_N[images.rows], clue.scores_NK[images.rows], count)
    return Guess(clue, context_N, typical_MK, skew_of(images.sizes(context_N, count)), gap, 0.0)


def _has_unusual(sizes_CM: Tensor, fewest: int = _FEWEST_UNUSUAL) -> bool:
    unusual = sizes_CM.sum() - sizes_CM.amax(1).sum()
    return bool(sizes_CM.sum(0).min() >= _FEWEST_UNUSUAL and unusual >= fewest)


def _best_guess(clue: Clue, images: Evidence) -> Guess | None:
    """Of those that are real, the one with the most contexts, and then the widest gap."""
    z_NK = clue.scores_NK - clue.scores_NK[images.rows].mean(0)
    if clue.is_measured:
        z_NK = z_NK / z_NK[images.rows].std(0).clamp(min=1e-6)
        z_NK = z_NK @ whitening(images.within(z_NK[images.rows]), images.y, 0.01).T
    ways = _typical_scores(mean_by(images.y, z_NK[images.rows]))
    real = [guess for centres_MK in ways if (guess := _guess(clue, z_NK, centres_MK, images))]
    return max(real, key=lambda guess: (len(guess.typical_MK), guess.gap), default=None)


def _guess(clue: Clue, z_NK: Tensor, centres_MK: Tensor, images: Evidence) -> Guess | None:
    basis_KM = torch.linalg.qr((centres_MK[1:] - centres_MK[0]).T.cpu()).Q.to(z_NK)
    z_NM, count = z_NK @ basis_KM, len(centres_MK)
    context_N = torch.cdist(z_NM, centres_MK @ basis_KM).argmin(1)

    def is_usable(fewest: int = _FEWEST_UNUSUAL) -> bool:
        sizes_CM = images.sizes(context_N, count)
        return _has_unusual(sizes_CM, fewest) and skew_of(sizes_CM) >= LEAST_SKEW

    def measured_gap() -> float:
        return (
            images.gap(context_N) if is_usable(2 if own_gap > _WIDE else _FEWEST_UNUSUAL) else 0.0
        )

    if clue.is_measured:
        for _ in range(3):
            context_N = images.nearest(z_NM, context_N)
    if not is_usable(0):
        return None
    own_gap = _own_gap(z_NM[images.rows], context_N[images.rows])
    # Refining leads to some gap from any start, even to one between two kinds of a class. So a
    # clue that might be about the class must show a gap before.
    is_plain = count == 2 and own_gap > _OWN_GAP + 8 * z_NK.shape[1] / len(images.y)
    if not clue.is_never_the_class:
        if not (is_plain or measured_gap() > _GAP):
            return None
        for _ in range(3 * is_plain):
            context_N = images.likeliest(z_NM, context_N)
    if not clue.is_measured and is_usable():
        context_N = images.nearest(images.scores(context_N), context_N)
    gap = measured_gap()
    least = _REFINED_GAP if not clue.is_measured else SEEN if own_gap > _WIDE else _NARROW_SEEN
    has_no_exceptions = not gap and own_gap > _WIDE and (clue.is_measured or clue.is_added)
    if not is_usable(0) or not (gap > least or has_no_exceptions):
        return None
    skew = skew_of(images.sizes(context_N, count))
    if skew > _MOST_SKEW and not (clue.is_measured or clue.is_added or clue.is_never_the_class):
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


def _own_gap(z_NM: Tensor, context_N: Tensor) -> float:
    centres_MM = mean_by(context_N, z_NM)
    noise_NM = z_NM - centres_MM[context_N]
    return min(
        float((apart := a - b).square().sum() / (noise_NM @ apart).std().clamp(min=1e-9))
        for a, b in itertools.combinations(centres_MM, 2)
    )
