import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import expit, ndtri
from scipy.stats import binomtest

from runner.intervals import (
    effect_size,
    grid_rate,
    mean_over_seeds,
    paired_change,
    weighted_rate,
    wilson,
    worst_change,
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


def simulated_runs(rng, accuracies, sizes, seeds, wobble):
    """For each side, arrays of seeds by images. Hard images are mostly hard for every run."""
    difficulty = [rng.standard_normal(size) for size in sizes]
    return [
        [
            0.9 * own + 0.19**0.5 * rng.standard_normal((seeds, len(own))) < ndtri(rate)[:, None]
            for own, rate in zip(difficulty, true_rates(rng, side, seeds, wobble).T, strict=True)
        ]
        for side in accuracies
    ]


def true_rates(rng, accuracies, seeds, wobble):
    return np.clip(accuracies + wobble * rng.standard_normal((seeds, len(accuracies))), 0.01, 0.99)


SITUATIONS = {
    "one clear worst group": ([0.5, 0.9, 0.95], [0.6, 0.9, 0.95], [300, 300, 300], 0.02),
    "all tied, before": ([0.8] * 6, [0.8, *[0.97] * 5], [100] * 6, 0.0),
    "all tied, after": ([0.8, *[0.97] * 5], [0.8] * 6, [100] * 6, 0.0),
    "the worst group changes with the draw": ([0.7, 0.7], [0.75, 0.75], [600, 600], 0.1),
    "a tiny group": ([0.4, 0.9], [0.85, 0.85], [8, 500], 0.03),
}


@pytest.mark.parametrize("name", SITUATIONS)
def test_intervals_over_seeds_cover(name):
    *sides, sizes, wobble = SITUATIONS[name]
    rng, trials, covered, widths = np.random.default_rng(0), 150, np.zeros(3), []
    old, new = (true_rates(rng, side, 100_000, wobble).min(1) for side in sides)
    for trial in range(trials):
        before, after = simulated_runs(rng, sides, sizes, 5, wobble)
        rates = [worst_rate([own[s].sum() for own in after], sizes) for s in range(5)]
        checks = [
            (change := worst_change(before, after), new.mean() - old.mean()),
            (mean_over_seeds(rates), new.mean()),
            (mean_over_seeds(rates, one_more=True), new[trial]),
        ]
        covered += [interval.low <= truth <= interval.high for interval, truth in checks]
        widths.append(change.high - change.low)
    assert (covered / trials >= 0.92).all(), covered / trials
    assert np.mean(widths) < (0.8 if name == "a tiny group" else 0.4)


def test_the_naive_bootstrap_would_not_cover_there():
    *sides, sizes, wobble = SITUATIONS["all tied, after"]
    rng, covered = np.random.default_rng(0), 0
    for _ in range(150):
        runs, picks = (
            simulated_runs(rng, sides, sizes, 1, wobble),
            rng.integers(100, size=(200, 100)),
        )
        old, new = (np.min([own[0][picks].mean(1) for own in side], axis=0) for side in runs)
        covered += np.quantile(new - old, 0.025) <= 0 <= np.quantile(new - old, 0.975)
    assert covered / 150 < 0.88


def test_pairing_finds_a_change_that_separate_intervals_would_miss():
    before = np.random.default_rng(0).random((1, 500)) < 0.6
    after = before | (np.arange(500) < 40)
    assert worst_change([before], [after]).low > 0
    assert wilson(before.mean(), 500).high > wilson(after.mean(), 500).low
