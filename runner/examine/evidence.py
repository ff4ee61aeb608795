"""Weigh whether an attribute is a shortcut, from held-out scores alone.

An exception is an image whose value of the attribute is rarer in its class than in the others.
Three things produce exceptions, and only the first is a shortcut:

- Something beside the class. The probe loses its margin on them, but they still show their class.
- Wrong labels. They look like the other class in every way.
- A part of the class itself. The class names follow it as closely as the probe does.

Shape suffixes: N images, D features, C classes, M values.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy.special import chdtrc
from torch import Tensor

from runner.core.classifier import mean_by
from runner.examine.attributes import Status
from runner.examine.crossfit import CrossFit
from runner.examine.fix import blind_to
from runner.examine.search import Split
from runner.intervals import wilson

FEWEST_EXCEPTIONS = 4
ENOUGH_EXCEPTIONS = 20
"""With fewer, finding no harm does not show that there is none."""
LEAST_SKEW, LEAST_FOUND_SKEW = 0.15, 0.3
"""For an attribute that is known, and for one that the search found. Nearly every data set has some
unlabelled attribute with a skew between the two."""
_SIGNIFICANT = 3.0
"""In standard errors, which is a one-sided error rate of 1 in 740."""
_PROBE_SHRINKAGE = 3.0


class Signs(NamedTuple):
    """What a split that the search found has in common with real shortcuts."""

    clustering: float
    """The log of how much better two clusters fit the scores than one, in nats an image."""
    exception_share: float
    harm: float
    mirroring: float
    """The cosine between the attribute's effects, as measured on each side's exceptions."""
    recognised: float
    """The share of the exceptions that a probe which is blind to the attribute gets right."""
    naming: float
    """How well the best term fits the attribute's effect."""
    names_follow: float
    """The squared correlation, within a class, of the attribute's score with the class names'."""


# A logistic regression on the development tasks gave these weights, and each threshold is a
# quantile of the best score in their draws that have no shortcut (docs/audit-method.md).
_WEIGHTS = Signs(3.2, -17.9, 8.6, 4.5, 24.8, 25.4, -39.7)
_THRESHOLDS = {"names": (24.5, 22.5), "words": (26.8, 20.0), "vectors": (19.6, 13.5)}
"""For a shortcut and for weak evidence, by the most that there is to look with."""
_RECOGNISED, _MOST_HARM = 0.7, 0.87
MIRRORED = 0.7
"""With this much mirroring, a split is one and the same thing in the classes on both sides."""


class Evidence:
    """A probe's and the class names' held-out scores, against which attributes are weighed.

    Args:
        crossfit: The labelled images.
        names_CD: The class names' text vectors, if the classes have names.
    """

    def __init__(self, crossfit: CrossFit, names_CD: Tensor | None) -> None:
        self.crossfit, self._y_N = crossfit, crossfit.y_N
        self._probe_NC = self._standardised(crossfit.discriminant(_PROBE_SHRINKAGE))
        self.separation = float(self._class_gaps(self._probe_NC).mean())
        """How far the probe sets a class from the rest, in standard deviations."""
        self.names_FCD, self._names_NC = None, None
        """A discriminant from the class names alone, if they tell the classes apart."""
        if names_CD is not None:
            names_FCD = (names_CD - names_CD.mean(0)) @ crossfit.precision(_PROBE_SHRINKAGE)
            names_NC = self._standardised(names_FCD)
            # A random direction has under a tenth of the probe's separation.
            if self._class_gaps(names_NC).mean() > max(0.5, 0.15 * self.separation):
                self.names_FCD, self._names_NC = names_FCD, names_NC

    @property
    def errors(self) -> int:
        return int((self._probe_NC.argmax(1) != self._y_N).sum())

    def beats_chance(self, units: int) -> bool:
        """Whether the probe's mean recall does, if the images are worth this many trials."""
        sizes_C, classes = torch.bincount(self._y_N), self.crossfit.classes
        recall = mean_by(self._y_N, (self._probe_NC.argmax(1) == self._y_N).float()).mean()
        trials = classes**2 / float((1 / sizes_C).sum()) * units / len(self._y_N)
        return wilson(float(recall), trials, _SIGNIFICANT).low > 1 / classes

    def test(self, codes_N: Tensor) -> tuple[Status, float, float]:
        """The status, skew and harm of an attribute whose values are known to be real."""
        is_known_N = codes_N >= 0
        y_N, codes_N = self._y_N[is_known_N], codes_N[is_known_N]
        skew = skew_of(y_N, codes_N)
        if skew < LEAST_SKEW:
            return "harmless", skew, 0.0
        is_exception_N = exceptions(y_N, codes_N)
        count = int(is_exception_N.sum())
        if count < FEWEST_EXCEPTIONS:
            return "no_exceptions", skew, 0.0
        kept_E, lost_E = _kept_and_lost(self._probe_NC[is_known_N], y_N, codes_N)
        harm = float(lost_E.mean() / (kept_E + lost_E).mean().clamp(min=1))
        if not _is_positive(lost_E):
            return (
                ("no_exceptions" if count < ENOUGH_EXCEPTIONS and skew > 0.5 else "harmless"),
                skew,
                0.0,
            )
        if not _is_positive(kept_E):
            return ("no_exceptions" if count < ENOUGH_EXCEPTIONS else "wrong_labels"), skew, harm
        return "shortcut", skew, harm

    def signs(self, split: Split, naming: float) -> Signs:
        """`naming` is how well the best term fits the split's effect, or 0 without a text tower."""
        crossfit, y_N, codes_N = self.crossfit, self._y_N, split.values_N
        is_exception_N = exceptions(y_N, codes_N)
        kept_E, lost_E = _kept_and_lost(self._probe_NC, y_N, codes_N)

        shares_C = mean_by(y_N, codes_N.float())
        side_N = (shares_C > shares_C.mean())[y_N]
        sides_ND = torch.stack([codes_N * side_N, codes_N * ~side_N], dim=1).float()
        effects_2D = crossfit.cross_products(sides_ND)[-1]

        effects_F1D, _ = crossfit.effects(codes_N[:, None].float())
        precision_FDD = crossfit.precision(_PROBE_SHRINKAGE)
        blind_EC = crossfit.held_out(blind_to(effects_F1D, crossfit.means_FCD, precision_FDD))[
            is_exception_N
        ]
        # Among hundreds of classes even usual images are seldom right, so the top tenth counts.
        rank_E = (blind_EC > blind_EC.gather(1, y_N[is_exception_N, None])).sum(1)
        recognised = float((rank_E < max(1, crossfit.classes // 10)).float().mean())

        names_follow = 0.0
        if self._names_NC is not None:
            names_N = self._names_NC @ (shares_C - shares_C.mean())
            both_N2 = crossfit.within_class(torch.stack([names_N, split.scores_N], dim=1))
            names_follow = (
                max(0.0, float(F.cosine_similarity(both_N2[:, 0], both_N2[:, 1], dim=0))) ** 2
            )
        # Past each bound, more of a sign made a shortcut no likelier. But a mirrored split whose
        # exceptions are nearly all recognised is cheap to ignore, and gets a little more credit.
        mirroring = float(F.cosine_similarity(effects_2D[0], effects_2D[1], dim=0))
        credit = 0.4 * max(0.0, recognised - 0.75) if mirroring > MIRRORED else 0.0
        return Signs(
            clustering=math.log(min(max(clustering_gain(y_N, split), 0.02), 1.0)),
            exception_share=float(mean_by(y_N, is_exception_N.float()).mean()),
            harm=float((lost_E.mean() / (kept_E + lost_E).mean().clamp(min=1)).clamp(-0.3, 1.2)),
            mirroring=mirroring,
            recognised=min(recognised, 0.75) + credit,
            naming=min(naming, 0.42),
            names_follow=names_follow,
        )

    def judge(self, split: Split, signs: Signs, has_words: bool) -> tuple[Status, float]:
        """The status of a found split, and how far its score is above a shortcut's threshold."""
        means = "names" if self._names_NC is not None else "words" if has_words else "vectors"
        strong, weak = _THRESHOLDS[means]
        score = sum(weight * sign for weight, sign in zip(_WEIGHTS, signs, strict=True))
        # What the vectors alone would prove does not need a word to fit it.
        wordless_score = score - _WEIGHTS.naming * signs.naming
        strength = max(score - strong, wordless_score - _THRESHOLDS["vectors"][0])
        if strength < weak - strong or not self._exceptions_show_their_class(split, signs):
            return "harmless", strength
        return "shortcut" if strength > 0 else "weak", strength

    def _exceptions_show_their_class(self, split: Split, signs: Signs) -> bool:
        """If they do not, they are wrong labels or borderline images, and the split is the class.

        A probe that is blind to the split may recognise them. But where half of them have wrong
        labels it can't, and then it is enough that the plain probe keeps some margin on them.
        """
        kept_E, _ = _kept_and_lost(self._probe_NC, self._y_N, split.values_N)
        keeps_a_margin = _is_positive(kept_E) and signs.harm < _MOST_HARM
        return signs.recognised >= _RECOGNISED or (keeps_a_margin and signs.mirroring > MIRRORED)

    def _standardised(self, weights_FCD: Tensor) -> Tensor:
        scores_NC = self.crossfit.held_out(weights_FCD)
        return scores_NC / self.crossfit.within_class(scores_NC).std(0).clamp(min=1e-9)

    def _class_gaps(self, scores_NC: Tensor) -> Tensor:
        means_CC, classes = mean_by(self._y_N, scores_NC), self.crossfit.classes
        return (means_CC.diagonal() - means_CC.mean(0)) * classes / (classes - 1)


def skew_of(y_N: Tensor, codes_N: Tensor) -> float:
    """Cramér's V between class and attribute, with each class counting the same.

    What sampling alone would give is subtracted, and it is 0 unless a chi-squared test rejects
    independence. So it holds for a thousand small classes as for two large ones.
    """
    if not len(y_N):
        return 0.0
    y_N, codes_N = y_N.unique(return_inverse=True)[1], codes_N.unique(return_inverse=True)[1]
    sizes_C, shares_CM = torch.bincount(y_N), mean_by(y_N, F.one_hot(codes_N).float())
    classes, values = shares_CM.shape
    if min(classes, values) < 2:
        return 0.0

    def divergences(overall_M: Tensor) -> Tensor:
        return ((shares_CM - overall_M) ** 2 / overall_M).sum(1)

    chi_squared = float(sizes_C.float() @ divergences(torch.bincount(codes_N) / len(codes_N)))
    if chdtrc((classes - 1) * (values - 1), chi_squared) > 1e-3:
        return 0.0
    sampling = (values - 1) * (1 - 1 / classes) * float((1 / sizes_C).mean())
    excess = max(0.0, float(divergences(shares_CM.mean(0)).mean()) - sampling)
    return math.sqrt(excess / (min(classes, values) - 1))


def exceptions(y_N: Tensor, codes_N: Tensor) -> Tensor:
    """Whether each image's value is rarer in its class than in the average class."""
    y_N = y_N.unique(return_inverse=True)[1]
    shares_CM = mean_by(y_N, F.one_hot(codes_N).float())
    return (shares_CM < shares_CM.mean(0))[y_N, codes_N]


def is_one_sided(y_N: Tensor, codes_N: Tensor) -> bool:
    """Whether nearly all of a two-valued attribute's exceptions have the same value."""
    share = float(codes_N[exceptions(y_N, codes_N)].float().mean())
    return not 0.03 < share < 0.97


def _kept_and_lost(scores_NC: Tensor, y_N: Tensor, codes_N: Tensor) -> tuple[Tensor, Tensor]:
    """For each exception, how much of its class's usual margin it keeps, and how much it loses.

    Its score for its own class is set against that of the other classes' images with the same
    value. That margin owes nothing to the attribute, and is zero on average for a wrong label.
    """
    is_other_NC = 1 - F.one_hot(y_N, scores_NC.shape[1]).float()
    others_NC, own_N = scores_NC * is_other_NC, scores_NC.gather(1, y_N[:, None])[:, 0]
    alike_MC = mean_by(codes_N, others_NC) / mean_by(codes_N, is_other_NC).clamp(min=1e-9)
    rest_C = others_NC.sum(0) / is_other_NC.sum(0).clamp(min=1)
    usual_N = mean_by(y_N, own_N)[y_N] - rest_C[y_N]
    kept_N, is_exception_N = own_N - alike_MC[codes_N, y_N], exceptions(y_N, codes_N)
    return kept_N[is_exception_N], (usual_N - kept_N)[is_exception_N]


def _is_positive(values_E: Tensor) -> bool:
    """The scores have a standard deviation of 1, which a few exceptions could understate."""
    return bool(values_E.mean() * len(values_E) ** 0.5 > _SIGNIFICANT * values_E.std().clamp(min=1))


def clustering_gain(y_N: Tensor, split: Split) -> float:
    """The mean log-likelihood of the split's mixture, less that of one Gaussian for each class."""
    scores_N, probability_N = split.scores_N, split.probability_N
    high = probability_N @ scores_N / probability_N.sum()
    low = (1 - probability_N) @ scores_N / (1 - probability_N).sum()
    variance = ((high - low) / split.gap) ** 2
    prior_N = mean_by(y_N, probability_N).clamp(0.005, 0.995)[y_N]
    mixture_N = torch.logaddexp(
        prior_N.log() - (scores_N - high) ** 2 / (2 * variance),
        (1 - prior_N).log() - (scores_N - low) ** 2 / (2 * variance),
    )
    single_variance = (scores_N - mean_by(y_N, scores_N)[y_N]).var()
    return float(mixture_N.mean() + (1 + (single_variance / variance).log()) / 2)
