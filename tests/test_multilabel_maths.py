"""The causal branch, the losses, AP and biased pairs, against independent references."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from benchmarks.plain_causal import looped
from runner.core.causal import CausalBranch
from runner.core.recognition import loss
from runner.evaluators.multilabel.average_precision import Ranking
from runner.evaluators.multilabel.pairs import candidates, choose, sets_of
from runner.intervals import from_draws


def branch_and_inputs(form, labels, confounders, scale=1.0):
    torch.manual_seed(0)
    branch = CausalBranch(labels, 32, 4, form).double()
    branch.fc2.bias.data.normal_()
    x, c = (scale * torch.randn(*n, 32).double() for n in ((3, labels), (confounders,)))
    return branch, [x.requires_grad_(), c.requires_grad_(), torch.randn(len(c)).double().softmax(0)]


@pytest.mark.parametrize("labels, confounders, scale", [(171, 80, 1), (1, 1, 1), (5, 3, 12)])
@pytest.mark.parametrize("form", ["literal", "interacting", "zero"])
def test_each_form_and_its_gradients_equal_the_loop(form, labels, confounders, scale):
    branch, inputs = branch_and_inputs(form, labels, confounders, scale)
    ours, loop = branch(*inputs), looped(branch, *inputs)
    torch.testing.assert_close(ours, loop, atol=1e-10, rtol=0)
    wanted = [*inputs[:2], *branch.parameters()]
    ours, loop = (
        torch.autograd.grad(z.sin().sum(), wanted, materialize_grads=True) for z in (ours, loop)
    )
    torch.testing.assert_close(ours, loop, atol=1e-10, rtol=1e-10)


def test_the_literal_confounders_are_only_a_bias():
    def effect(form):
        branch, inputs = branch_and_inputs(form, 6, 5)
        return branch(*inputs) - branch_and_inputs("zero", 6, 5)[0](*inputs)

    assert effect("literal").abs().min() > 1e-4
    assert effect("literal").std(0).max() < 1e-10
    assert min(effect("interacting").std(0).min(), effect("dictionary").std(0).min()) > 1e-5


def test_the_losses_are_as_defined_and_pass_over_ignored_labels():
    torch.manual_seed(0)
    logits, truth = 3 * torch.randn(50, 4, 2).double(), torch.randint(-1, 2, (50, 4)).double()
    p, y = logits.sigmoid().mean(-1)[truth >= 0], truth[truth >= 0]
    assert loss(logits, truth) == pytest.approx(F.binary_cross_entropy(p, y))
    u = (p - 0.05).clamp(min=0)
    expected = -(y * p.log() + (1 - y) * u**2 * (1 - u).log()).mean()
    assert loss(logits, truth, asymmetric=True) == pytest.approx(expected)
    assert loss(torch.full((1, 1, 2), -500.0), torch.ones(1, 1)) == pytest.approx(500)


@given(st.lists(st.tuples(st.integers(-3, 3), st.integers(-1, 1), st.floats(0.1, 5)), min_size=1))
def test_average_precision_is_scikit_learns_ties_and_weights_included(images):
    scores, truth, weights = np.array(images).T
    ranking, counted = Ranking(scores, truth == 1, truth == 0), truth >= 0
    if not (truth == 1).any():
        assert np.isnan([*ranking.all_point(), ranking.eleven_point()]).all()
        return
    y, s = truth[counted], scores[counted]
    assert ranking.all_point()[0] == pytest.approx(average_precision_score(y, s), abs=1e-12)
    weighted = average_precision_score(y, s, sample_weight=weights[counted])
    assert ranking.all_point(weights[:, None])[0] == pytest.approx(weighted)
    curve = [(y[s >= t].mean(), y[s >= t].sum() / y.sum()) for t in set(s)]
    best = [max(p for p, recall in curve if recall >= t / 10 - 1e-12) for t in range(11)]
    assert ranking.eleven_point() == pytest.approx(np.mean(best))


def test_the_bootstraps_interval_holds_the_true_average_precision():
    rng = np.random.default_rng(0)

    def ranking(images):
        positive = rng.random(images) < 0.1
        return Ranking(rng.normal(size=images) + 1.5 * positive, positive, ~positive)

    truth, held = ranking(400_000).all_point()[0], []
    for own in map(ranking, [800] * 200):
        rate = from_draws(own.all_point(), own.all_point(rng.exponential(size=(800, 300)))[None])
        held.append(rate.low < truth < rate.high)
    assert 0.89 < np.mean(held) < 0.99


def test_bias_and_the_choice_of_pairs_follow_their_definitions():
    rng = np.random.default_rng(0)
    trained, held = (rng.choice([-1, 0, 1], (n, 6), p=[0.1, 0.68, 0.22]) for n in (200, 150))
    chances, expected = rng.random(held.shape), {}
    for b in range(6):
        for c in set(range(6)) - {b}:
            if (trained[trained[:, b] == 1, c] == 1).mean() >= 0.2:
                both, alone = (chances[(held[:, b] == 1) & (held[:, c] == v), b] for v in (1, 0))
                expected[b, c] = (both.mean() / alone.mean(), min(len(both), len(alone)))
    found = candidates(trained, held, chances)
    assert 5 < len(expected) < 30
    assert {(r.biased, r.context): r.bias for r in found.itertuples()} == pytest.approx(
        {pair: bias for pair, (bias, _) in expected.items()}
    )
    strongest = {}
    for (b, c), (bias, images) in sorted(expected.items(), key=lambda item: -item[1][0]):
        if bias > 1 and images >= 7:
            strongest.setdefault(b, c)
    assert len(strongest) > 2
    assert choose(found, 2, 7) == list(strongest.items())[:2]
    assert choose(found, 10, 1000) == []


def test_a_pairs_sets_drop_what_is_ignored():
    truth = np.array([[1, 0], [1, 1], [1, -1], [0, 0], [0, 1], [0, -1], [-1, 0], [-1, 1]])
    assert [np.flatnonzero(own).tolist() for own in sets_of(truth, 0, 1)] == [[0], [1], [3, 4, 5]]
