"""95% intervals."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

Z = 1.959964
_DRAWS = 4000


class Rate(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1%} ({self.low:.1%}–{self.high:.1%})"


def wilson(rate: float, trials: float, z: float = Z) -> Rate:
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


def worst_rate(hits: Sequence[float], sizes: Sequence[float]) -> Rate:
    """The lowest of several groups' rates.

    The lowest observed rate is biased downwards, and the truly worst group may be any of them. So
    the lower end is the least of their lower ends, and the upper end the least of their upper
    ends at a level shared out among them (Bonferroni).
    """
    rates = [(h / n, n) for h, n in zip(hits, sizes, strict=True)]
    shared = float(ndtri(1 - 0.025 / len(rates)))
    low, high = min(wilson(*r).low for r in rates), min(wilson(*r, shared).high for r in rates)
    return Rate(min(rate for rate, _ in rates), low, high)


def contenders(hits: Sequence[float], sizes: Sequence[float]) -> tuple[list[float], list[float]]:
    """The hits and sizes of the groups that could be the worst, for a narrower `worst_rate`."""
    rates = [wilson(h / n, n) for h, n in zip(hits, sizes, strict=True)]
    ceiling = min(rate.high for rate in rates)
    kept = [index for index, rate in enumerate(rates) if rate.low <= ceiling]
    return [hits[index] for index in kept], [sizes[index] for index in kept]


def weighted_rate(hits: Sequence[int], sizes: Sequence[int], weights: Sequence[float]) -> Rate:
    """A weighted mean of independent rates, with their Wilson intervals combined (MOVER)."""
    share = np.array(weights) / sum(weights)
    value, low, high = np.array([wilson(h / n, n) for h, n in zip(hits, sizes, strict=True)]).T
    mean = float(share @ value)
    below, above = (float(np.linalg.norm(share * (end - value))) for end in (low, high))
    return Rate(mean, max(0.0, mean - below), min(1.0, mean + above))


def paired_change(
    before: NDArray[np.bool_], after: NDArray[np.bool_], *, units: NDArray[np.integer] | None = None
) -> Rate:
    """The change in a rate on the same items (Bonett and Price's adjusted Wald interval)."""
    count = effective_trials(after.astype(int) - before, units)
    gained, lost = (
        int(a.sum()) * (count / len(before)) for a in (after & ~before, before & ~after)
    )
    up, down = (gained + 1) / (count + 2), (lost + 1) / (count + 2)
    half = Z * math.sqrt((up + down - (up - down) ** 2) / (count + 2))
    return Rate((gained - lost) / count, max(-1.0, up - down - half), min(1.0, up - down + half))


def effect_size(first: NDArray[np.floating], second: NDArray[np.floating]) -> Rate | None:
    """How far `first` lies above `second`, in deviations: Cohen's d over the mean variance.

    The interval is Bonett's, which does not assume equal variances. None if nothing varies.
    """
    if min(len(first), len(second)) < 2:
        return None
    variances = np.array([np.var(sample, ddof=1, dtype=np.float64) for sample in (first, second)])
    freedom, pooled = np.array([len(first) - 1, len(second) - 1]), float(variances.mean())
    if pooled < 1e-14:
        return None
    d = float(first.mean() - second.mean()) / math.sqrt(pooled)
    variance = d**2 * (variances**2 / freedom).sum() / (8 * pooled**2)
    half = Z * math.sqrt(variance + (variances / freedom).sum() / pooled)
    return Rate(d, d - half, d + half)


def mean_over_seeds(rates: Sequence[Rate], one_more: bool = False) -> Rate:
    """The mean of runs that differ in their seeds and share their test images.

    The images' share of the error is the runs' own mean margin, since shared images do not average
    out. The seeds' share is Student's. With `one_more`, the interval is for one further run.
    """
    values, lows, highs = np.array(rates).T
    mean, seeds = float(values.mean()), _seed_margin(values, one_more)
    below, above = (math.hypot(float(end.mean()) - mean, seeds) for end in (lows, highs))
    return Rate(mean, max(0.0, mean - below), min(1.0, mean + above))


def _seed_margin(values: NDArray[np.floating], one_more: bool = False) -> float:
    if (count := len(values)) < 2:
        return 0.0
    return float(stdtrit(count - 1, 0.975) * values.std(ddof=1) * math.sqrt(1 / count + one_more))


def worst_change(
    before: Sequence[NDArray[np.bool_]],
    after: Sequence[NDArray[np.bool_]],
    units: Sequence[NDArray[np.integer]] = (),
) -> Rate:
    """The change in the worst group's rate, on the same images and averaged over the same seeds.

    Each side has an array for each group, of seeds by images. The groups' errors are drawn jointly
    from their normal approximation. A bootstrap would take the group that looks worst to be the
    worst, and be too sure when several are close. Here every group that could be the worst is
    kept, and each end of the interval takes the one least in its favour. `units` has an array for
    each group, if some images go together.
    """
    rng, seeds = np.random.default_rng(0), len(before[0])
    rates, errors = [], []
    for old, new, unit in itertools.zip_longest(before, after, units):
        right = np.concatenate([old, new])
        rates.append(right.mean(1))
        # One image gained and one lost, as in `paired_change`, keep a small group unsure.
        padded = np.column_stack([right, np.repeat(np.eye(2), seeds, axis=0)])
        covariance = np.cov(padded, bias=True) / padded.shape[1]
        if unit is not None and len(set(unit)) < len(unit):
            covariance = _covariance_between_units(padded, np.append(unit, [-1, -2]))
        errors.append(
            rng.multivariate_normal(np.zeros(2 * seeds), covariance, _DRAWS, method="eigh")
        )
    rate_GR, error_GDR = np.array(rates), np.array(errors)  # G groups, D draws, R runs
    margin_GR = Z * error_GDR.std(1)
    could_be_worst = (rate_GR - margin_GR <= (rate_GR + margin_GR).min(0))[:, None]
    (most_old, most_new), (least_old, least_new) = (
        extreme.reshape(_DRAWS, 2, seeds).mean(2).T
        for extreme in (
            error_GDR.max(0, where=could_be_worst, initial=-np.inf),
            error_GDR.min(0, where=could_be_worst, initial=np.inf),
        )
    )
    changes = np.diff(rate_GR.min(0).reshape(2, seeds), axis=0)[0]
    change, by_seeds = float(changes.mean()), _seed_margin(changes)
    below = math.hypot(np.quantile(most_new - least_old, 0.975), by_seeds)
    above = math.hypot(np.quantile(least_new - most_old, 0.025), by_seeds)
    return Rate(change, max(-1.0, change - below), min(1.0, change + above))


def _covariance_between_units(
    values_RN: NDArray[np.floating], units: NDArray[np.integer]
) -> NDArray[np.floating]:
    """The covariance of the rows' means if whole units are drawn, widened for how few they are."""
    _, unit, sizes = np.unique(units, return_inverse=True, return_counts=True)
    sums_RU = np.array([np.bincount(unit, values - values.mean()) for values in values_RN])
    covariance: NDArray[np.floating] = np.cov(sums_RU) * len(sizes) / len(units) ** 2
    return covariance / _few_units(sizes)


def _few_units(sizes: NDArray[np.integer]) -> float:
    """The factor on a count of trials that turns a normal interval into Student's."""
    balanced_count = float(sizes.sum() ** 2 / (sizes**2).sum())
    return (Z / float(stdtrit(max(1.0, balanced_count - 1), 0.975))) ** 2


def from_draws(values: NDArray[np.floating], draws: NDArray[np.floating]) -> Rate:
    """The mean of a figure over seeds. `draws` has, for each seed, the figure under each of the
    same reweightings of the test images, so a difference of two figures is paired."""
    mean, shared = float(values.mean()), draws.mean(0)
    ends = np.quantile(shared - shared.mean(), [0.025, 0.975])
    below, above = (math.hypot(end, _seed_margin(values)) for end in ends)
    return Rate(mean, mean - below, mean + above)


def effective_trials(values: NDArray[np.generic], units: NDArray[np.integer] | None) -> float:
    """How many independent items would pin down the mean of these values as well as they do.

    Items of one unit, such as a patient's images, succeed and fail together. The variance is
    measured between the units, and the count is cut again for how few they are (Korn and Graubard).
    """
    if units is None:
        return len(values)
    _, unit, sizes = np.unique(units, return_inverse=True, return_counts=True)
    if (count := len(sizes)) == len(values) or count == 1:
        return count
    deviations = values.astype(float) - values.astype(float).mean()
    between = float((np.bincount(unit, deviations) ** 2).sum()) * count / (count - 1)
    balanced_count = len(values) ** 2 / float((sizes**2).sum())
    trials = (
        len(values) * float((deviations**2).sum()) / between if between > 1e-12 else balanced_count
    )
    return max(1.0, min(len(values), trials) * _few_units(sizes))
