import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageFilter

from runner.core.calibration import calibrate
from runner.core.duplicates import near_duplicates
from runner.datasets import properties
from runner.intervals import clustered_rate, resampled_change, wilson


def test_intervals_cover_the_truth_when_a_patients_images_go_together():
    rng, units, covered = np.random.default_rng(0), np.repeat(np.arange(40), 10), []
    for _ in range(300):
        right = rng.random(400) < rng.beta(0.8, 0.2, 40)[units]
        rates = clustered_rate(right, units), wilson(right.mean(), 400)
        covered.append([rate.low <= 0.8 <= rate.high for rate in rates])
    clustered, naive = np.mean(covered, axis=0)
    assert 0.9 < clustered < 0.99 and naive < 0.7


def test_copies_of_an_image_do_not_narrow_a_change():
    before, after = np.random.default_rng(0).random((2, 100)) < [[0.6], [0.8]]
    once = resampled_change(before, after, np.zeros(100, int), np.arange(100))
    copies = [np.repeat(own, 9) for own in (before, after, np.zeros(100, int), np.arange(100))]
    assert resampled_change(*copies) == pytest.approx(once, abs=1e-5)
    assert once.value == pytest.approx(after.mean() - before.mean())
    assert once.high - once.low == pytest.approx(3.92 * (1.0 * after - before).std() / 10, rel=0.15)


@settings(max_examples=6)
@given(st.sampled_from([300, 20_000]), st.integers(0, 99))
def test_near_duplicates_are_found_at_any_size(count, seed):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(count, 64, generator=generator) + 2
    x[-100:] = x[:100] + 0.15 * torch.randn(100, 64, generator=generator)
    pairs = near_duplicates(F.normalize(x), *torch.zeros(2, count, dtype=torch.long))
    assert len(pairs) >= 97 and set(pairs.diff()[:, 0].tolist()) == {count - 100}


@pytest.mark.parametrize("share", [0.5, 0.02])
def test_probabilities_come_true_even_for_a_rare_class(share):
    generator = torch.Generator().manual_seed(0)
    y = (torch.rand(40_000, generator=generator) < share).long()
    score = 2 * y - 1 + torch.randn(40_000, generator=generator)
    logits = torch.stack([-score, score], 1) * 37
    truth = (2 * score + np.log(share / (1 - share))).sigmoid()
    calibration = calibrate(logits, y)
    assert (calibration(logits)[:, 1] - truth).abs().mean() < 0.005
    assert bool(calibration.offset.any()) == (share < 0.5)


def test_a_split_without_errors_does_not_make_it_certain():
    y = torch.arange(20) % 2
    assert 0.9 < calibrate(logits := F.one_hot(y) * 5.0, y)(logits).max() < 0.97


@pytest.mark.parametrize(
    "clue, change, named",
    [
        ("blur", lambda own: own.filter(ImageFilter.GaussianBlur(3)), ("blur", "blurred")),
        ("size", lambda own: own.resize((400, 400)), ("size", "larger")),
        ("aspect ratio", lambda own: own.resize((300, 200)), ("aspect ratio", "wider")),
        ("colour", lambda own: ImageEnhance.Brightness(own).enhance(0.5), ("brightness", "darker")),
        (
            "colour",
            lambda own: Image.blend(own, Image.new("RGB", own.size, "blue"), 0.2),
            ("tint", "more blue"),
        ),
    ],
)
def test_plain_properties_are_named(tmp_path, clue, change, named):
    pixels = np.random.default_rng(0).integers(0, 256, (50, 50, 3), np.uint8)
    (image := Image.fromarray(pixels).resize((200, 200), Image.NEAREST)).save(tmp_path / "a.png")
    change(image).save(tmp_path / "b.png")
    measured = properties.measure([str(tmp_path / f"{name}.png") for name in "abc"], 1)
    typical = measured[:2, properties.PROPERTIES[clue]]
    name, values = properties.describe(clue, typical, typical - typical.mean(0))
    assert (name, values[1]) == named and np.isnan(measured[2]).all()
