import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import expit
from scipy.stats import binomtest

from runner.intervals import grid_rate, wilson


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
