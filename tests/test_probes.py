"""The batched trainer and Equation 4 against plain scripts. Needs no Ray, MLflow or pydantic."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import plain_probes
from runner.core import hardware, products
from runner.core.probes import Training, Validation, balancing_weights, train_probes
from runner.core.projection import basis_of, project_out, project_out_own

RECIPE = {"epochs": 14, "lr": 0.05, "batch_size": 64}
DEVICES = sorted({"cpu", hardware.best_device()})


def problem(classes, tasks, width=20, rows=(333, 150)):
    """Skewed groups: a class goes with the attribute of its own parity nine times in ten."""
    torch.manual_seed(classes)
    x = [torch.randn(n, width) + 0.5 for n in rows]
    rules = torch.randn(tasks, classes, width)
    y = [(rules @ own.T + 3 * torch.randn(tasks, classes, len(own))).argmax(1) for own in x]
    groups = [2 * own + (own + (torch.rand(own.shape) < 0.1)) % 2 for own in y]
    return list(zip(x, y, groups, strict=True))


def ours(data, classes, tasks, seeds, device="cpu", **recipe):
    """Odd tasks are reweighted."""
    (x, y, groups), (val_x, val_y, val_groups) = ([t.to(device) for t in part] for part in data)
    weights = [balancing_weights(groups[t]) ** (t % 2) for t in tasks]
    return train_probes(
        Training(x, y[tasks], torch.stack(weights)),
        Validation(val_x, val_y[tasks], val_groups[tasks]),
        classes,
        seeds,
        **RECIPE | recipe,
    )


def plain(data, classes, task, seed, **recipe):
    splits = [(x, y[task], groups[task]) for x, y, groups in data]
    return plain_probes.train(*splits, classes, seed, task % 2 == 1, **RECIPE | recipe)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("classes, tasks", [(2, 2), (2, 9), (3, 2), (5, 3)])
def test_each_probe_is_what_a_plain_loop_gives_it_alone(classes, tasks, device):
    data, seeds = problem(classes, tasks), [7, 0]
    probes = ours(data, classes, list(range(tasks)), seeds, device)
    for s, seed in enumerate(seeds):
        for task in range(tasks):
            alone, epoch = plain(data, classes, task, seed)
            assert probes.epoch_ST[s, task] == epoch
            close = {"atol": 2e-4, "rtol": 1e-3, "check_device": False}
            torch.testing.assert_close(probes.weight_STCD[s, task], alone.weight, **close)
            torch.testing.assert_close(probes.bias_STC[s, task], alone.bias, **close)
    assert len(probes.epoch_ST.unique()) > 1


def test_the_schedule_matters_in_that_comparison(monkeypatch):
    data = problem(2, 9)
    scheduled = ours(data, 2, list(range(9)), [7, 0]).weight_STCD
    monkeypatch.setattr("runner.core.probes._FACTOR", 1.0)
    moved = (ours(data, 2, list(range(9)), [7, 0]).weight_STCD - scheduled).abs().amax(
        (2, 3)
    ) > 0.01
    assert moved.any() and not moved.all()


@given(st.permutations(range(9)), st.integers(1, 9), st.booleans())
def test_company_changes_nothing(order, count, with_other_seeds):
    data, tasks = problem(2, 9), order[:count]
    together = ours(data, 2, tasks, [5, 3, 1] if with_other_seeds else [5], epochs=2)
    alone = ours(data, 2, tasks[-1:], [5], epochs=2)
    torch.testing.assert_close(
        together.weight_STCD[0, -1], alone.weight_STCD[0, 0], atol=1e-5, rtol=1e-4
    )


def test_the_portable_product_agrees(monkeypatch):
    a, b = torch.randn(2, 12, 30), torch.randn(2, 30, 17).mT
    fast = products.row_products(a, b)
    monkeypatch.setattr(products, "uses_onednn", lambda a: False)
    torch.testing.assert_close(fast, products.row_products(a, b), atol=1e-4, rtol=1e-4)


def test_groups_absent_from_a_split_take_no_part():
    train, val = problem(3, 2)
    train, val = (
        (x[keep], y[:, keep], groups[:, keep])
        for (x, y, groups), absent in ((train, 2), (val, 1))
        for keep in [groups[1] != absent]
    )
    probes, (alone, epoch) = ours([train, val], 3, [1], [0]), plain([train, val], 3, 1, 0)
    assert probes.epoch_ST.item() == epoch > 1
    torch.testing.assert_close(probes.weight_STCD[0, 0], alone.weight, atol=2e-4, rtol=1e-3)


def test_a_diverged_probe_does_not_touch_its_neighbour():
    (x, y, _), val = problem(2, 2)
    weights = torch.ones(2, len(x))
    clean = train_probes(Training(x, y, weights), Validation(*val), 2, [0], **RECIPE)
    weights[1, 0] = torch.nan
    mixed = train_probes(Training(x, y, weights), Validation(*val), 2, [0], **RECIPE)
    assert mixed.weight_STCD[0, 1].isnan().all()
    assert torch.equal(mixed.weight_STCD[0, 0], clean.weight_STCD[0, 0])


def vectors(seed, count, width=32):
    """Like CLIP's, they lie in a narrow cone, and have no one length."""
    generator = torch.Generator().manual_seed(seed)
    lengths = 10 ** (2 * torch.rand(count, 1, generator=generator) - 1)
    return (torch.randn(count, width, generator=generator) + 2) * lengths


@given(st.integers(0, 1000), st.integers(1, 31))
def test_equation_4_by_its_formula_and_its_properties(seed, count):
    x, backgrounds = vectors(seed + 1, 6), vectors(seed, count)
    basis, close = basis_of(backgrounds), {"atol": 2e-4, "rtol": 0}
    projected = project_out(x, basis)
    literal = plain_probes.equation_4(x.double(), backgrounds.double()).float()
    torch.testing.assert_close(projected, literal, **close)
    torch.testing.assert_close(project_out(projected, basis), projected, **close)
    torch.testing.assert_close(project_out(backgrounds, basis), 0 * backgrounds, **close)
    assert (projected.norm(dim=1) < x.norm(dim=1)).all()
    head = torch.randn(2, 32)
    torch.testing.assert_close(
        x @ project_out(head, basis).T, projected @ head.T, atol=2e-3, rtol=0
    )


@pytest.mark.parametrize("gap, rank", [(0, 3), (1e-8, 3), (1e-7, 3), (1e-3, 6), (1e-2, 6)])
def test_repeated_and_nearly_equal_backgrounds(gap, rank):
    """A copy within rounding adds no direction, which would be noise. Any other adds its own."""
    x, distinct = vectors(0, 6), vectors(1, 3)
    near = 3 * distinct * (1 + gap * torch.randn(3, 32, generator=torch.Generator().manual_seed(2)))
    backgrounds = torch.cat([distinct, near, distinct, torch.zeros(1, 32)])
    basis = basis_of(backgrounds)
    assert len(basis) == rank
    literal = plain_probes.equation_4(x.double(), backgrounds[:rank].double()).float()
    torch.testing.assert_close(project_out(x, basis), literal, atol=1e-3, rtol=0)


def test_each_images_own_background():
    x, backgrounds = vectors(0, 5), vectors(1, 5)
    literal = [plain_probes.equation_4(x[[i]], backgrounds[[i]]) for i in range(5)]
    torch.testing.assert_close(
        project_out_own(x, backgrounds), torch.cat(literal), atol=1e-4, rtol=0
    )
