"""Search the vectors for attributes that go with the class, and have exceptions.

Along the direction of such an attribute the images fall into two clusters. Each class lies mostly
in one, and its exceptions lie in the other. The search tries many directions, and sharpens each by
turns: a two-cluster mixture sorts the images, and a cross-fitted discriminant of the clusters gives
a better direction. Whether a result is a shortcut is for `evidence.py` to say.

Shape suffixes: N images, D features, C classes, F fits, K candidates, V terms, P principal axes.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.core.classifier import Linear, mean_by, principal_axes, product
from runner.examine.crossfit import CrossFit
from runner.examine.vocabulary import Vocabulary

# These were set on the development tasks (docs/audit-method.md).
_ROUNDS = 4
"""Of sharpening. Many more let a faint attribute drift into a stronger one nearby."""
_SHRINKAGE = 0.3
"""Of the discriminant's covariance. More makes the direction drift towards the class's own."""
RAREST = 0.02
"""The least prior probability of an exception, so that a class with none yet can gain some."""

_STARTS = 8
"""How many directions each kind of start contributes. This only bounds the time."""


class Split(NamedTuple):
    """The images sorted into two clusters along one direction."""

    scores_N: Tensor
    """Held-out positions along the direction. The second cluster lies higher."""
    probability_N: Tensor
    """Of being in the second cluster, given the score and the class."""
    gap: float
    """The distance between the clusters, in standard deviations."""
    detector: Linear
    """For new images: the log-likelihood ratio of the second cluster to the first."""

    @property
    def values_N(self) -> Tensor:
        return (self.probability_N > 0.5).long()


def sharpen(crossfit: CrossFit, directions_KD: Tensor, rounds: int = _ROUNDS) -> list[Split]:
    """A split for each starting direction, with its clusters in the same order."""
    y_N, scores_NK = crossfit.y_N, product(crossfit.x_ND, directions_KD)
    class_means_CK = mean_by(y_N, scores_NK)
    middle_K = (class_means_CK.amax(0) + class_means_CK.amin(0)) / 2
    spread_K = crossfit.within_class(scores_NK).std(0).clamp(min=1e-9)
    probability_NK = (3 * (scores_NK - middle_K) / spread_K).sigmoid()
    probability_NK, slope_K, middle_K, gap_K = _mixture(y_N, scores_NK, probability_NK)
    scorer = Linear.of(directions_KD)

    for _ in range(rounds):
        weights_FKD = _discriminant(crossfit, probability_NK)
        variances_FK1 = (weights_FKD @ crossfit.covariance_FDD * weights_FKD).sum(2, keepdim=True)
        weights_FKD = weights_FKD / variances_FK1.clamp(min=1e-20).sqrt()
        scores_NK, scorer = crossfit.held_out(weights_FKD), crossfit.on_all(weights_FKD)
        probability_NK, slope_K, middle_K, gap_K = _mixture(y_N, scores_NK, probability_NK)

    weight_KD, bias_K = slope_K[:, None] * scorer.weight, slope_K * (scorer.bias - middle_K)
    return [
        Split(
            scores_NK[:, k], probability_NK[:, k], gap, Linear(weight_KD[k, None], bias_K[k, None])
        )
        for k, gap in enumerate(gap_K.tolist())
    ]


def _discriminant(crossfit: CrossFit, probability_NK: Tensor) -> Tensor:
    """F × K × D: the directions that best tell each candidate's clusters apart within a class.

    Differences between the classes that the clusters do not account for count as noise, so that
    every class finds the clusters in the same place. The Sherman-Morrison formula takes the part
    that they do account for out of the total covariance.
    """
    precision_FDD = crossfit.precision(_SHRINKAGE, between_classes=True)
    weights_FKD: Tensor = crossfit.cross_products(probability_NK) @ precision_FDD
    shares_CK = mean_by(crossfit.y_N, probability_NK)
    contrasts_KC = F.normalize(shares_CK - shares_CK.mean(0), dim=0).T / crossfit.classes**0.5
    accounted_FKD = contrasts_KC @ crossfit.means_FCD
    solved_FKD = accounted_FKD @ precision_FDD
    left_FK1: Tensor = 1 - (accounted_FKD * solved_FKD).sum(2, keepdim=True)
    overlap_FK1: Tensor = (accounted_FKD * weights_FKD).sum(2, keepdim=True)
    return weights_FKD.addcmul(solved_FKD, overlap_FK1 / left_FK1.clamp(min=1e-4))


def _mixture(
    y_N: Tensor, scores_NK: Tensor, probability_NK: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A few EM steps for two Gaussians of equal variance, with each class's own shares of them.

    All classes share the two centres, so an exception must lie where the other classes do.

    Returns:
        The probabilities; the log-likelihood ratio's slope, and the score at which it is zero;
        and the gap between the centres, in standard deviations.
    """
    for _ in range(4):
        high_K = (probability_NK * scores_NK).sum(0) / (probability_NK.sum(0) + 1e-6)
        low_K = ((1 - probability_NK) * scores_NK).sum(0) / ((1 - probability_NK).sum(0) + 1e-6)
        errors_NK = torch.lerp((scores_NK - low_K) ** 2, (scores_NK - high_K) ** 2, probability_NK)
        variance_K = errors_NK.mean(0) + 1e-12
        slope_K, middle_K = (high_K - low_K) / variance_K, (high_K + low_K) / 2
        prior_CK = mean_by(y_N, probability_NK).logit(RAREST)
        probability_NK = (prior_CK[y_N] + slope_K * (scores_NK - middle_K)).sigmoid()
    return probability_NK, slope_K, middle_K, (high_K - low_K) / variance_K.sqrt()


def vector_starts(crossfit: CrossFit, names_CD: Tensor | None) -> Tensor:
    """What the classes differ in, what varies most within them, and their mirrored tails."""
    means_CD, weights_CD = crossfit.means_FCD[-1], crossfit.discriminant(3.0)[-1]
    classes = (
        means_CD.norm(dim=1).topk(1 if len(means_CD) == 2 else min(_STARTS, len(means_CD))).indices
    )
    starts = [means_CD[classes], weights_CD[classes]]
    if names_CD is not None:  # the part of the probe that the class names do not explain
        names_CD = names_CD - names_CD.mean(0)
        covariances_CD = names_CD @ crossfit.covariance_FDD[-1]
        inverse_CC = torch.linalg.pinv(covariances_CD @ names_CD.T, rtol=1e-5, hermitian=True)
        starts.append(starts[1] - starts[1] @ covariances_CD.T @ inverse_CC @ names_CD)

    variances_D, axes_DD = principal_axes(crossfit.covariance_FDD[-1])
    whitening_PD = (axes_DD * (variances_D + 1e-12).rsqrt()).T[-4 * _STARTS :].contiguous()
    return torch.cat([*starts, whitening_PD[-_STARTS:], _mirrored_tails(crossfit, whitening_PD)])


def _mirrored_tails(crossfit: CrossFit, whitening_PD: Tensor) -> Tensor:
    """Directions along which each class has a long tail towards the others.

    A fixed-point iteration, as in FastICA, maximises minus the mean of a residual's cube times its
    class's mean.
    """
    residuals_NP = crossfit.within_class(product(crossfit.x_ND, whitening_PD))
    means_NP = (crossfit.means_FCD[-1] @ whitening_PD.T)[crossfit.y_N]
    random_PK = torch.randn(len(whitening_PD), _STARTS, generator=torch.Generator().manual_seed(0))
    directions_PK = F.normalize(random_PK.to(means_NP), dim=0)
    for _ in range(15):
        residual_NK, mean_NK = residuals_NP @ directions_PK, means_NP @ directions_PK
        descent_PK = (
            3 * residuals_NP.T @ ((residual_NK**2 - 1) * mean_NK) + means_NP.T @ residual_NK**3
        )
        directions_PK = F.normalize(directions_PK / 2 - F.normalize(descent_PK, dim=0), dim=0)
    return directions_PK.T @ whitening_PD


def word_starts(crossfit: CrossFit, vocabulary: Vocabulary, spreads_V: Tensor) -> Tensor:
    """The terms that the classes differ in most, and those along which they have mirrored tails."""
    directions_VD = vocabulary.directions_VD / spreads_V[:, None]
    means_CV = product(crossfit.means_FCD[-1], directions_VD)
    gap_V = means_CV.amax(0) - means_CV.amin(0)
    widest = gap_V.argsort(descending=True)

    tested = widest[vocabulary.is_plain_V[widest] | (torch.arange(len(widest)) < len(widest) // 5)]
    cubes_CV = mean_by(
        crossfit.y_N, crossfit.within_class(product(crossfit.x_ND, directions_VD[tested])) ** 3
    )
    tails_V = -(cubes_CV * means_CV[:, tested]).mean(0) / gap_V[tested].clamp(min=2)
    rankings = [
        (widest, 2 * _STARTS),
        (widest[vocabulary.is_plain_V[widest]], _STARTS),
        (tested[tails_V.argsort(descending=True)], _STARTS),
    ]
    return torch.cat(
        [_unlike(crossfit, directions_VD[order[:300]], count) for order, count in rankings]
    )


def _unlike(crossfit: CrossFit, directions_KD: Tensor, count: int) -> Tensor:
    """The first few directions of unit spread that correlate under 0.5 with earlier ones."""
    correlations_KK = product(product(directions_KD, crossfit.covariance_FDD[-1]), directions_KD)
    is_left_K, chosen = torch.ones_like(correlations_KK[0], dtype=torch.bool), list[int]()
    while len(chosen) < count and is_left_K.any():
        chosen.append(first := int(is_left_K.long().argmax()))
        is_left_K &= correlations_KK[first].abs() < 0.5
        is_left_K[first] = False
    return directions_KD[chosen]
