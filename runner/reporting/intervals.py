"""95% intervals."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit


class Rate(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1%} ({self.low:.1%}–{self.high:.1%})"


def wilson(rate: float, trials: float, z: float = 1.959964) -> Rate:
    shrink = 1 + z**2 / trials
    centre = (rate + z**2 / (2 * trials)) / shrink
    half = z * math.sqrt(rate * (1 - rate) / trials + (z / (2 * trials)) ** 2) / shrink
    return Rate(rate, max(0.0, min(rate, centre - half)), min(1.0, max(rate, centre + half)))


def grid_rate(successes: NDArray[np.bool_], counted: NDArray[np.bool_]) -> Rate:
    """The success rate over the `counted` cells of an items-by-items grid, for other such items.

    Cells that share an item succeed and fail together, so a grid holds far fewer independent
    trials than cells. Leaving out each item's row and column in turn (a jackknife) measures the
    variance, and Wilson's interval is then taken at the number of trials that it implies.
    """
    hits, cells, items = successes & counted, int(counted.sum()), len(counted)
    rate = float(hits.sum() / cells)
    cells_without = _sum_without_each_item(counted)
    if not cells_without.all():
        return Rate(rate, 0.0, 1.0)
    variance = (items - 1) * float(np.var(_sum_without_each_item(hits) / cells_without))
    trials = min(cells, rate * (1 - rate) / variance) if variance > 1e-12 else items
    return wilson(rate, trials, float(stdtrit(items - 1, 0.975)))


def _sum_without_each_item(grid: NDArray[np.bool_]) -> NDArray[np.int64]:
    sums: NDArray[np.int64] = grid.sum() - grid.sum(0) - grid.sum(1) + grid.diagonal()
    return sums
