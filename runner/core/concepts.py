"""Words set against labelled images: which describe a class, and which a probe leans on.

Shape suffixes: N images, C classes, G groups, V words, K kinds of word, E vector size.
"""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.core.lexicon import Whitening
from runner.core.probes import balancing_weights

MOST_CANDIDATES = 64
_ANCHORS, _LEAST_LIKENESS = 5, 0.05
_LEAST_SHARE = 0.3  # of the anchors' aptness, and of their contrast
_SYNONYMS_ABOVE, _DISLIKE_OF_RARITY = 0.45, 0.025


class Balanced:
    """Unit image vectors, weighted so that each group counts the same. Every class has some."""

    def __init__(self, x_NE: Tensor, y_N: Tensor, group_N: Tensor) -> None:
        self.x_NE, self.y_N = F.normalize(x_NE), y_N
        self.group_N = group_N.unique(return_inverse=True)[1]
        self.weights_N = balancing_weights(self.group_N) / len(x_NE)
        self.class_means_CE = self.mean_by(y_N, self.x_NE)

    def mean_by(self, part_N: Tensor, values_NE: Tensor) -> Tensor:
        sums = values_NE.new_zeros(int(part_N.max()) + 1, values_NE.shape[1])
        sums.index_add_(0, part_N, values_NE * self.weights_N[:, None])
        return sums / torch.bincount(part_N, self.weights_N)[:, None]

    def within_class(self, values_NE: Tensor) -> Tensor:
        """Less each class's mean, and scaled so that products of columns are covariances."""
        centred_NE = values_NE - self.mean_by(self.y_N, values_NE)[self.y_N]
        return centred_NE * self.weights_N.sqrt()[:, None]

    def spread(self, directions_VE: Tensor) -> Tensor:
        """The deviation of each direction's scores within a class."""
        return (
            ((directions_VE @ self._covariance_EE) * directions_VE).sum(1).clamp(min=1e-12).sqrt()
        )

    @cached_property
    def _covariance_EE(self) -> Tensor:
        within_NE = self.within_class(self.x_NE)
        return within_NE.T @ within_NE


class Concepts:
    def __init__(self, vectors_VE: Tensor, rarities_V: Tensor, kinds_KV: Tensor) -> None:
        self._plainness_V = (-_DISLIKE_OF_RARITY * rarities_V.float()).exp()
        self.vectors_VE, self._kinds_KV = F.normalize(vectors_VE.float()), kinds_KV
        self._whitening = Whitening(vectors_VE)
        self._meanings_VE = self._whitening(vectors_VE)

    def describing(self, images: Balanced, names_CE: Tensor) -> list[Tensor]:
        """For each class, the words that a person might call it by, the aptest first.

        An apt word is like the class's name, matches its images, and tells them from the others'.
        The few aptest then say what is meant: the rest must be of their kind, and like them.
        """
        match_CV = images.class_means_CE @ self.vectors_VE.T
        contrast_CV = (match_CV - match_CV.mean(0)) / images.spread(self.vectors_VE)
        likeness_CV = self._whitening(names_CE) @ self._meanings_VE.T
        aptness_CV = sum(
            F.layer_norm(own * 1e3, own.shape[1:]) for own in (likeness_CV, match_CV, contrast_CV)
        )
        aptness_CV = torch.where(contrast_CV > 0, aptness_CV, -1e3)
        return [self._like_the_best(*own) for own in zip(aptness_CV, contrast_CV, strict=True)]

    def _like_the_best(self, aptness_V: Tensor, contrast_V: Tensor) -> Tensor:
        best = aptness_V.topk(_ANCHORS)
        kind_V = self._kinds_KV[(self._kinds_KV[:, best.indices] * best.values).sum(1).argmax()]
        aptness_V, order_V = aptness_V.where(kind_V, -1e3).sort(descending=True, stable=True)
        anchors, shares = order_V[:_ANCHORS], aptness_V[:_ANCHORS].clamp(min=1e-6)
        meant_E = F.normalize(shares @ self._meanings_VE[anchors], dim=0)
        is_like_V = self._meanings_VE[order_V] @ meant_E > _LEAST_LIKENESS
        is_telling_V = contrast_V[order_V] > _LEAST_SHARE * contrast_V[anchors].mean()
        is_kept_V = is_like_V & is_telling_V & (aptness_V > _LEAST_SHARE * shares.mean())
        is_kept_V[0] = True
        return order_V[is_kept_V][:MOST_CANDIDATES]

    def leanings(self, images: Balanced, logits_NC: Tensor) -> Tensor:
        """C × V. Among images of one true class, the correlation between looking like a word and
        being pushed towards each class. What the classes really are is held fixed."""
        pushes_NC = F.normalize(
            images.within_class(logits_NC - logits_NC.mean(1, keepdim=True)), dim=0
        )
        distinctive_VE = self.vectors_VE - self.vectors_VE.mean(0)
        covariances_CV = pushes_NC.T @ images.within_class(images.x_NE) @ distinctive_VE.T
        return covariances_CV / images.spread(distinctive_VE)

    def strongest(self, strengths_V: Tensor, count: int) -> list[int]:
        """Without near synonyms. A common word goes before a rare one that is little stronger."""
        chosen, strengths_V = list[int](), strengths_V * self._plainness_V
        while len(chosen) < count and strengths_V.max() > 0:
            chosen.append(best := int(strengths_V.argmax()))
            is_new_V = self._meanings_VE @ self._meanings_VE[best] < _SYNONYMS_ABOVE
            strengths_V = strengths_V.where(is_new_V, 0)
        return chosen
