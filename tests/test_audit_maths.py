import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageFilter

from runner.audit.labels import Labels
from runner.audit.measures import Measures, Outputs
from runner.core.calibration import calibrate
from runner.core.duplicates import near_duplicates
from runner.datasets import properties
from runner.examine.attributes import Attribute
from runner.intervals import paired_change


def measures_of(y, site, unit):
    images, scored = pd.DataFrame({"split": [""] * len(y)}), np.ones(len(y), bool)
    labels = Labels(images, "label", ["cat", "dog"], y, [], images, None, unit, "")
    return Measures(labels, [Attribute("site", ["snow", "sand"], torch.tensor(site))], scored)


@pytest.mark.parametrize("images_a_patient", [1, 6])
def test_an_audits_intervals_cover_the_truth(images_a_patient):
    """Two classifiers, on four groups of which two are small. A patient's images go together."""
    rng, covered, shares = np.random.default_rng(0), [], np.array([0.5, 0.08, 0.07, 0.35])
    unit = np.repeat(np.arange(600), images_a_patient)
    truths = np.array([[0.97, 0.7, 0.4, 0.95], [0.92, 0.9, 0.65, 0.9]])
    averages, worst = truths @ shares, truths.min(1)
    for _ in range(2000):
        group, patients_luck = rng.choice(4, 600, p=shares)[unit], rng.random(600)[unit]
        measures = measures_of(y := group // 2, group % 2, unit)
        luck = np.where(rng.random((2, len(y))) < 0.7, patients_luck, rng.random((2, len(y))))
        before, after = (Outputs(np.where(right, y, 1 - y)) for right in luck < truths[:, group])
        figures = [
            (measures.rate(after), averages[1]),
            (measures.rate(after, np.flatnonzero(group == 2)), truths[1, 2]),
            (measures.worst(before), worst[0]),
            (measures.change(before, after), averages[1] - averages[0]),
            (measures.worst_change(before, after), worst[1] - worst[0]),
        ]
        covered.append([rate.low <= truth <= rate.high for rate, truth in figures])
    *others, worst_change = np.mean(covered, axis=0)
    assert others == pytest.approx([0.95] * 4, abs=0.02)
    assert 0.93 < worst_change < 0.975  # It allows for any group that could be the worst.


def test_copies_of_an_image_do_not_narrow_a_change():
    before, after = np.random.default_rng(0).random((2, 100)) < [[0.6], [0.8]]
    once = paired_change(before, after)
    copies = [np.repeat(values, 9) for values in (before, after, np.arange(100))]
    assert paired_change(*copies[:2], units=copies[2]) == pytest.approx(once, abs=0.005)


def test_pictures_of_a_kind_that_all_look_alike_are_not_duplicates():
    x = torch.randn(900, 64, generator=torch.Generator().manual_seed(0))
    x[:300] = x[0] + 0.2 * x[:300]
    x[1] = x[2]
    pairs = near_duplicates(F.normalize(x + 2), *torch.zeros(2, 900, dtype=torch.long))
    assert pairs.tolist() == [[1, 2]]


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
