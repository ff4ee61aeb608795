import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import expit
from scipy.stats import binomtest

from runner.intervals import (
    effect_size,
    grid_rate,
    paired_change,
    weighted_rate,
    wilson,
    worst_rate,
)


@pytest.mark.parametrize("hits, trials", [(0, 9), (3, 10), (82, 100), (7, 7)])
def test_wilson_equals_scipy(hits, trials):
    expected = binomtest(hits, trials).proportion_ci(method="wilson")
    assert wilson(hits / trials, trials)[1:] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("words", [12, 44])
def test_grid_intervals_cover_where_a_naive_one_does_not(words):
    random = np.random.default_rng(0)

    def chance(as_initial, as_target):
        return expit(2 + 0.7 * as_initial + 1.5 * as_target)

    truth = chance(*random.normal(size=(2, 1_000_000))).mean()
    distinct, ours, naive = ~np.eye(words, dtype=bool), [], []
    for _ in range(600):
        grid = random.random((words, words)) < chance(*np.ix_(*random.normal(size=(2, words))))
        rate = grid_rate(grid, distinct)
        ours.append(rate.low <= truth <= rate.high)
        _, low, high = wilson(rate.value, distinct.sum())
        naive.append(low <= truth <= high)
    assert 0.93 <= np.mean(ours) <= 0.995
    assert np.mean(naive) < 0.75


@given(st.integers(1, 6).flatmap(lambda n: arrays(bool, (n, n))))
def test_an_interval_holds_its_rate_and_is_never_a_point(grid):
    rate = grid_rate(grid, np.ones_like(grid))
    assert 0 <= rate.low <= rate.value == grid.mean() <= rate.high <= 1
    assert rate.high - rate.low > 0.01


def coverage(draw, truth, trials=1500):
    random = np.random.default_rng(0)
    return np.mean([(rate := draw(random)).low <= truth <= rate.high for _ in range(trials)])


@pytest.mark.parametrize("rates", [[0.8] * 4, [0.97, 0.85, 0.4, 0.6], [0.99, 0.99, 0.9, 0.88]])
def test_intervals_over_groups_cover(rates):
    sizes, weights = [2255, 2255, 642, 44], [3498, 184, 56, 1057]
    assert coverage(lambda r: worst_rate(r.binomial(sizes, rates), sizes), min(rates)) > 0.94
    mean = np.average(rates, weights=weights)
    assert (
        0.93
        < coverage(lambda r: weighted_rate(r.binomial(sizes, rates), sizes, weights), mean)
        < 0.98
    )


def test_the_paired_change_covers():
    def draw(random):
        kind = random.choice(4, 150, p=[0.6, 0.15, 0.05, 0.2])  # both, after, before, neither
        return paired_change(np.isin(kind, [0, 2]), kind < 2)

    assert 0.93 < coverage(draw, 0.1) < 0.975


def test_the_effect_size_covers_with_unequal_spreads():
    def draw(random):
        return effect_size(random.normal(3, 2, 40), random.normal(0, 1, 120))

    assert 0.93 < coverage(draw, 3 / np.sqrt(2.5)) < 0.97
    assert effect_size(np.ones(5), np.ones(5)) is None
