"""Average precision, for many weightings of the same images at once."""

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

Floats = NDArray[np.floating]


class Ranking:
    """One label's scores. An image that is neither positive nor negative is left out.

    Precision matters only where recall rises, so each image is filed under the first positive's
    score that it reaches. Ties then count together, and a weighting costs one pass with no sort.
    """

    def __init__(
        self, scores: Floats, positive: NDArray[np.bool_], negative: NDArray[np.bool_]
    ) -> None:
        thresholds = np.unique(-scores[positive])
        level = np.searchsorted(thresholds, -scores)

        def filed(images: NDArray[np.bool_]) -> scipy.sparse.csr_array:
            own = np.flatnonzero(images & (level < len(thresholds)))
            entries = np.ones(len(own), np.float32), (level[own], own)
            return scipy.sparse.csr_array(entries, (len(thresholds), len(scores)))

        self._positives, self._counted = filed(positive), filed(positive | negative)

    def all_point(self, weights: Floats | None = None) -> Floats:
        """scikit-learn's measure, for each column of `weights`. NaN if nothing is positive."""
        gains, precision = self._curve(weights)
        if not len(gains):
            return np.full(gains.shape[1], np.nan)
        values: Floats = (gains * precision).sum(0) / gains.sum(0)
        return values

    def eleven_point(self) -> float:
        """VOC2007's: the mean of the best precision at each tenth of recall."""
        gains, precision = (own[:, 0] for own in self._curve(None))
        if not len(gains):
            return np.nan
        reached = 10 * gains.cumsum() >= np.arange(11)[:, None] * gains.sum()
        return float((precision * reached).max(1).mean())

    def _curve(self, weights: Floats | None) -> tuple[Floats, Floats]:
        weights = np.ones((self._counted.shape[1], 1)) if weights is None else weights
        gains = self._positives @ weights
        return gains, gains.cumsum(0) / (self._counted @ weights).cumsum(0)
