"""The labelled images in which attributes are looked for, and the way from them to all the images.

Shape suffixes: N images, D features, C classes, M values, P measured properties, V terms.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.core.classifier import mean_by, product, sample_by
from runner.examine.attributes import Inputs
from runner.examine.crossfit import CrossFit, one_hot
from runner.examine.evidence import Evidence
from runner.examine.search import RAREST, Split

MOST_IMAGES, MOST_IMAGES_A_CLASS = 5000, 40
"""The larger of the two bounds the search's time. The fix is fitted to all the images."""


class NameLikeness(NamedTuple):
    """Each term's cosine with each class's name."""

    kinship_CV: Tensor
    """With the name as a whole, which "finch" has with "landbird" and with "waterbird"."""
    contrast_CV: Tensor
    """With what sets the name apart from the other classes' names."""


class Sample:
    """An even sample of the classes.

    Args:
        inputs: What may be used.
        rows: The labelled images' rows.
        evidence: Of those images.
        names_CD: The class names' text vectors, if the classes have names.
    """

    def __init__(
        self, inputs: Inputs, rows: Tensor, evidence: Evidence, names_CD: Tensor | None
    ) -> None:
        whole = evidence.crossfit
        chosen = sample_by(whole.y_N, max(MOST_IMAGES // whole.classes, MOST_IMAGES_A_CLASS))
        if len(rows) > MOST_IMAGES and len(chosen) < len(rows):
            part = CrossFit(whole.x_ND[chosen], whole.y_N[chosen], whole.fold_N[chosen])
            rows, evidence = rows[chosen], Evidence(part, names_CD)
        self.inputs, self.rows, self.names_CD = inputs, rows, names_CD
        self.evidence, self.crossfit = evidence, evidence.crossfit

        if inputs.vocabulary:
            self.term_spreads_V = self.crossfit.spread(inputs.vocabulary.directions_VD)
            """The within-class standard deviation of each term's score."""
        self.names = None
        if inputs.vocabulary and names_CD is not None:
            directions_VD = inputs.vocabulary.directions_VD
            self.names = NameLikeness(
                product(F.normalize(names_CD - inputs.vocabulary.mean_D), directions_VD),
                product(F.normalize(names_CD - names_CD.mean(0)), directions_VD),
            )

    def log_odds(self, split: Split, ratios_N1: Tensor) -> Tensor:
        """Every image's log-odds of a split's second cluster, from its detector's ratios.

        The sample keeps its held-out ones. An image's class has a say only if it is not hidden.
        """
        y_N = self.inputs.y_N
        prior_C = mean_by(self.crossfit.y_N, split.probability_N).logit(RAREST)
        log_odds_N = ratios_N1[:, 0] + prior_C[y_N].where(y_N >= 0, 0)
        log_odds_N[self.rows] = split.probability_N.logit(1e-6)
        return log_odds_N

    def members(self, attributes: Sequence[Tensor]) -> Tensor:
        """The sample's one-hot values of these attributes, less each class's shares of them."""
        y_N = self.crossfit.y_N
        return self.crossfit.within_class(
            torch.cat([one_hot(a[self.rows], y_N) for a in attributes], dim=1)
        )

    def explained(self, codes_N: Tensor, others: Sequence[Tensor]) -> float:
        """The share of an attribute's within-class variance that some others explain."""
        if not others:
            return 0.0
        target_NM, others_NM = self.members([codes_N]), self.members(others)
        products_MM = others_NM.T @ target_NM
        inverse_MM = torch.linalg.pinv(others_NM.T @ others_NM, atol=0.1, hermitian=True)
        explained = (products_MM.T @ inverse_MM @ products_MM).trace()
        return float(explained / target_NM.square().sum().clamp(min=1e-6))
