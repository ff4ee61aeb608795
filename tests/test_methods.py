"""Each method against its recipe, written out plainly or taken from another library."""

import dataclasses
import itertools
import zlib

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression

from runner.core.classifier import folds_of, mean_by
from runner.core.logistic import Logistic
from runner.methods import Data, NotApplicable
from runner.methods.data import Split
from runner.methods.leace import eraser
from runner.methods.registry import METHODS
from runner.studies.method_prompts import prompts_for
from tests.shortcut import vectors, worst_group

PROMPTS = prompts_for(("", "", ""), [["a cat"], ["a dog"]], ["snow", "sand", "grass"])
PROMPTS.helpful.extend([("whiskers", "a snout"), ("purring", "barking")])


def encode(texts):
    seeds = (torch.Generator().manual_seed(zlib.crc32(text.encode())) for text in texts)
    return F.normalize(torch.stack([torch.randn(24, generator=own) + 1 for own in seeds]))


@pytest.fixture
def data():
    train, val = Split(*vectors(900, 0.9)), Split(*vectors(400, 0.5, seed=1))
    return Data(["cat", "dog"], 24, 0, PROMPTS, train, val, encode, vectors(9, 0.5, seed=3)[0])


def fit(name, data, **settings):
    grid = {key: [value] for key, value in (METHODS[name].settings[0] | settings).items()}
    (found,) = dataclasses.replace(METHODS[name], grid=grid).candidates(data)
    return found if isinstance(found, NotApplicable) else found.classifier


def reference(x, y, l2, weights=None):
    """scikit-learn's fit, under our scale for the penalty."""
    weights = np.ones(len(y)) if weights is None else np.asarray(weights, float)
    c = 1 / (l2 * float(x.var(0, correction=0).sum()) * weights.sum())
    return LogisticRegression(C=c, tol=1e-9, max_iter=5000).fit(x.double(), y, weights)


def assert_same(head, other, x):
    assert head(x).softmax(1).numpy() == pytest.approx(other.predict_proba(x.double()), abs=0.01)


def projector(rows):
    return torch.eye(rows.shape[1]) - torch.linalg.pinv(rows) @ rows


@settings(max_examples=12)
@given(st.integers(2, 5), st.sampled_from([1e-4, 1e-2, 1.0]), st.integers(0, 99))
def test_logistic_regression_is_scikit_learns(classes, l2, seed):
    x, y, _ = vectors(300, 0.5, classes, seed=seed, signal=1.5)
    weights = [torch.ones(300), torch.rand(300, generator=torch.Generator().manual_seed(seed)) ** 3]
    for head, own in zip(Logistic(x, y, classes).fit(weights, [l2] * 2), weights, strict=True):
        assert_same(head, reference(x, y, l2, own), x)


def test_erm_reweighting_and_jtt_are_weighted_fits(data):
    x, y, group = data.train.x, data.train.y, data.train.group
    assert_same(fit("erm", data, l2=0.01), first := reference(x, y, 0.01), x)
    assert_same(
        fit("reweighted", data, l2=0.01), reference(x, y, 0.01, 1 / group.bincount()[group]), x
    )
    wrong = first.predict(x.double()) != y.numpy()
    assert wrong.sum() > 10
    twice = reference(x, y, 1e-3, 1 + 20 * wrong)
    assert_same(fit("jtt", data, first_l2=0.01, copies=20, l2=1e-3), twice, x)


def test_afr_minimises_its_loss_on_the_last_fifth(data):
    x, y = data.train.x, data.train.y
    last = folds_of(y, 5, torch.Generator().manual_seed(0)) == 0
    first = reference(x, y, 1e-3, ~last)
    start = np.append(first.coef_[0], first.intercept_)
    x, y = x[last].double().numpy(), y[last].numpy()
    weights = np.exp(-4 * first.predict_proba(x)[np.arange(len(y)), y]) / np.bincount(y)[y]

    def loss(w):
        losses = np.logaddexp(0, (1 - 2 * y) * (x @ w[:-1] + w[-1]))
        return (
            weights @ losses / weights.sum()
            + 0.005 * x.var(0).sum() * ((w - start)[:-1] ** 2).sum()
        )

    best = minimize(loss, start, tol=1e-10).x
    ours = fit("afr", data, first_l2=1e-3, gamma=4.0, pull=0.01)(torch.tensor(x).float()).diff()[
        :, 0
    ]
    assert ours.numpy() == pytest.approx(x @ best[:-1] + best[-1], abs=0.1)
    assert np.abs(x @ (best - start)[:-1]).max() > 1


def test_group_dro_reaches_the_least_worst_loss(data):
    x, y, group = data.train.x.double().numpy(), data.train.y.numpy(), data.train.group.numpy()

    def losses(w):
        each = np.logaddexp(0, (1 - 2 * y) * (x @ w[:24] + w[24]))
        return (
            np.bincount(group, each) / np.bincount(group) + 0.005 * x.var(0).sum() * w[:24] @ w[:24]
        )

    def ours(name):
        head = fit(name, data, l2=0.01)
        return losses(torch.column_stack(head).diff(dim=0)[0].double().numpy()).max()

    bound = {"type": "ineq", "fun": lambda w: w[25] - losses(w)}
    least = minimize(lambda w: w[25], np.zeros(26), constraints=bound, options={"maxiter": 500}).fun
    assert ours("group_dro") == pytest.approx(least, abs=0.003)
    assert ours("reweighted") > least + 0.01


def test_ppa_is_training_with_adjusted_logits(data):
    x, y = data.train.x, data.train.y
    projected = x @ projector(encode(["a cat", "a dog"]))
    logits = reference(projected, y, 0.01).predict_log_proba(projected.double())
    group = 2 * y + torch.tensor((logits - np.log(y.bincount().numpy())).argmax(1) != y.numpy())
    layer, shares = torch.nn.Linear(24, 4).double(), group.bincount() / len(y)
    optimiser = torch.optim.LBFGS(layer.parameters(), max_iter=2000, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        value = F.cross_entropy(layer((x - x.mean(0)).double()) + 0.5 * shares.log(), group)
        (value := value + 0.005 * x.var(0).sum() * layer.weight.square().sum()).backward()
        return value

    optimiser.step(loss)
    summed = layer((x - x.mean(0)).double()).view(-1, 2, 2).sum(2).diff()
    ours = fit("ppa", data, first_l2=0.01, l2=0.01, tau=0.5)(x).diff()
    assert ours.numpy() == pytest.approx(summed.detach().numpy(), abs=0.1)


def test_leace_is_the_whitened_projection_and_leaves_no_trace(data):
    x, context, weights = data.train.x, data.train.context, data.train.weights("group")
    erased = x @ eraser(x, context, weights, 0).T

    def gap(vectors):
        return (
            (mean_by(context, vectors * weights[:, None]) / mean_by(context, weights)[:, None])
            .diff(dim=0)
            .norm()
        )

    assert gap(x) > 0.1 and gap(erased) < 1e-4
    both = torch.cov(torch.column_stack([x, context]).T.double(), aweights=weights.double())
    values, axes = torch.linalg.eigh(both[:24, :24])
    white = axes / values.sqrt() @ axes.T
    u = F.normalize(white @ both[:24, 24:], dim=0)
    assert torch.allclose(
        erased.double(), x - x.double() @ (white.inverse() @ u @ u.T @ white).T, atol=1e-3
    )


def test_orth_cali_is_the_closed_form_over_every_pair(data):
    pairs = [a - b for own in PROMPTS.in_context for a, b in itertools.combinations(encode(own), 2)]
    mean = sum(torch.outer(own, own) for own in pairs) / len(pairs)
    project, classes = projector(encode(PROMPTS.contexts)), encode(PROMPTS.stems)
    calibrated = classes @ (project @ (torch.eye(24) + 1000 * mean).inverse()).T
    assert torch.allclose(fit("orth_cali", data).weight, F.normalize(calibrated), atol=1e-3)
    assert torch.allclose(fit("orth_proj", data).weight, F.normalize(classes @ project), atol=1e-5)


def test_roboshot_and_prism_mini_predict_as_if_each_image_were_changed(data):
    x, classes = torch.randn(500, 24, generator=data.generator), encode(["a cat", "a dog"])
    mini = x @ projector(encode(PROMPTS.context_words)) @ classes.T
    assert torch.equal(fit("prism_mini", data)(x).argmax(1), mini.argmax(1))
    changed = x
    for pairs, sign in ((PROMPTS.harmful, -1), (PROMPTS.helpful, 1)):
        differences = torch.cat([encode(pair).diff(dim=0) for pair in pairs])
        for axis in torch.linalg.qr(differences.T).Q.T:
            changed = F.normalize(changed + sign * (changed @ axis)[:, None] * axis)
    assert torch.equal(fit("roboshot", data)(x).argmax(1), (changed @ classes.T).argmax(1))
    assert not torch.equal((x @ classes.T).argmax(1), (changed @ classes.T).argmax(1))


def test_prism_learns_to_ignore_what_its_sentences_vary(data):
    def composed(texts):
        return F.normalize(torch.stack([encode(text.split(", ")).sum(0) for text in texts]))

    head = fit("prism", dataclasses.replace(data, _encode=composed), lr=0.01, samples=5000)
    spread, apart = encode(["snow", "sand"]).diff(dim=0), encode(["a cat", "a dog"]).diff(dim=0)
    assert head(apart).diff() > 10 * head(spread).diff().abs()


def test_visual_distiller_ignores_the_backgrounds(data):
    for refit in (False, True):
        head = fit("visual_distiller", data, n_vectors=20, refit=refit)
        assert (data.backgrounds @ head.weight.T).abs().max() < 1e-3 < head.weight.norm()


def test_dfr_fits_on_validation_and_is_scored_on_the_other_half(data):
    (found,) = dataclasses.replace(METHODS["dfr"], grid={"c": [1.0]}).candidates(data)
    x, y, context = vectors(2000, 0.5, seed=5)
    assert worst_group(found.classifier(x).argmax(1), y, context) > 0.85
    noise = Split(
        torch.randn(60, 24, generator=data.generator), data.val.y[:60], data.val.context[:60]
    )
    (found,) = dataclasses.replace(METHODS["dfr"], grid={"c": [1e5]}).candidates(
        dataclasses.replace(data, _val=noise)
    )
    seen, unseen = (
        (z.argmax(1) == noise.y).float().mean() for z in (found.classifier(noise.x), found.held_out)
    )
    assert seen > 0.7 > 0.6 > unseen


def test_methods_with_nothing_to_work_with_say_so(data):
    easy = dataclasses.replace(data, _train=Split(*vectors(200, 0.5, signal=40)))
    assert "no errors" in str(fit("jtt", easy)) and "is empty" in str(fit("ppa", easy))
