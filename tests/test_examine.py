"""`examine` on vectors with planted shortcuts, and its parts against independent references."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats.contingency import association
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression

from runner.examine.attributes import Attribute, Inputs
from runner.examine.crossfit import FOLDS, CrossFit, assign_folds
from runner.examine.evidence import skew_of
from runner.examine.examination import cross_validate, examine
from runner.examine.fix import fit_fix
from tests.shortcut import vectors, worst_group


def inputs(x, y, *groups, **more):
    known = [Attribute(f"given {number}", [], codes) for number, codes in enumerate(groups)]
    return Inputs(x, y, [f"c{label}" for label in range(int(y.max()) + 1)], known, **more)


def crossfit_of(x, y):
    return CrossFit(x, y, assign_folds(y, torch.arange(len(y)), seed=0))


def worst_on_even_images(classifier, classes=2, **settings):
    x, y, context = vectors(6000, 1 / classes, classes, seed=1, **settings)
    return worst_group(classifier(x).argmax(1), y, context)


def with_wrong_labels(y, share, seed=0):
    return y.where(torch.rand(len(y), generator=torch.Generator().manual_seed(seed)) > share, 1 - y)


def test_each_folds_discriminant_is_scikit_learns_on_the_other_folds():
    x, y, _ = vectors(150, 1 / 3, 3)
    crossfit = crossfit_of(x, y)
    for fold, weights in enumerate(crossfit.discriminant(0)):
        rows = crossfit.fold_N != fold
        theirs = LinearDiscriminantAnalysis(solver="lsqr").fit(x[rows].double(), y[rows]).coef_
        assert weights.numpy() == pytest.approx(theirs - theirs.mean(0), abs=0.05)
    assert weights.abs().max() > 20


def test_an_attributes_effect_is_its_coefficient_beside_the_class():
    x, y, context = vectors(900, 0.9)
    effects, _ = crossfit_of(x, y).effects(F.one_hot(context).float())
    theirs = LinearRegression().fit(np.column_stack([context, y]), x).coef_[:, 0]
    assert effects[-1].diff(dim=0)[0].numpy() == pytest.approx(theirs, abs=1e-4)


def test_skew_is_cramers_v():
    _, y, context = vectors(20_000, 0.8, 3)
    assert skew_of(y, context) == pytest.approx(association(pd.crosstab(y, context)), abs=0.005)
    assert skew_of(y, context.flip(0)) == 0


@given(st.integers(0, 999), st.integers(1, 8))
def test_folds_keep_units_whole_and_deal_each_class_evenly(seed, size):
    unit = torch.arange(100 * size) // size
    y = (torch.rand(100, generator=torch.Generator().manual_seed(seed)) < 0.2).long()[unit]
    fold = assign_folds(y, unit, seed)
    assert pd.Series(fold).groupby(unit.numpy()).nunique().max() == 1
    assert np.ptp(pd.crosstab(y, fold).to_numpy(), axis=1).max() <= size


@pytest.mark.parametrize("classes", [2, 3])
def test_a_shortcut_is_found_from_the_vectors_alone_and_ignored(classes):
    x, y, context = vectors(2400, 0.95, classes)
    examination = examine(inputs(x, y))
    found = examination.attributes[0]
    assert (examination.verdict, found.words) == ("shortcut", [])
    assert association(pd.crosstab(found.codes_N, context)) > 0.95
    plain, fixed = (
        worst_on_even_images(model.classifier, classes)
        for model in (examination.plain, examination.model)
    )
    assert fixed > max(0.8, plain + 0.1)


def test_two_shortcuts_are_both_found_unless_they_share_a_name(monkeypatch):
    x, y, first = vectors(4000, 0.9)
    second = with_wrong_labels(y, 0.1)
    direction = F.normalize(torch.randn(1, 24, generator=torch.Generator().manual_seed(1)))
    x = F.normalize(x + 0.45 * (second[:, None] - 0.5) * direction)
    found = [a.codes_N for a in examine(inputs(x, y)).attributes if a.status == "shortcut"]
    for truth in (first, second):
        assert max(association(pd.crosstab(codes, truth)) for codes in found) > 0.9
    monkeypatch.setattr(Attribute, "shares_a_name", lambda self, other: True)
    assert len(examine(inputs(x, y)).attributes) == 1


def test_a_mark_that_only_one_class_ever_has_is_ignored():
    x, y, marked = vectors(3000, 0.95)
    seen = (y == 1) | (marked == 0)
    for groups in ([marked[seen]], []):
        examination = examine(inputs(x[seen], y[seen], *groups))
        assert worst_on_even_images(examination.model.classifier) > 0.75
    assert worst_on_even_images(examination.plain.classifier) < 0.6


@settings(max_examples=15)
@given(st.integers(0, 999), st.floats(1, 6), st.sampled_from([0, 7]), st.floats(0, 0.15))
def test_even_groups_and_wrong_labels_are_no_shortcut(seed, signal, shortcut, wrong):
    x, y, _ = vectors(800, 0.5, seed=seed, signal=signal, shortcut=shortcut)
    examination = examine(inputs(x, with_wrong_labels(y, wrong, seed)))
    assert examination.verdict != "shortcut" and examination.model is examination.plain


def test_a_group_that_is_the_class_but_for_wrong_labels_is_not_removed():
    x, truth, _ = vectors(2000, 0.5, shortcut=0)
    examination = examine(inputs(x, with_wrong_labels(truth, 0.05), truth))
    assert (examination.verdict, examination.attributes[0].status) == ("suspected", "wrong_labels")
    assert worst_on_even_images(examination.model.classifier, shortcut=0) > 0.9


def test_wrong_labels_among_the_exceptions_do_not_turn_the_fix_around():
    x, y, context = vectors(3000, 0.95)
    examination = examine(inputs(x, with_wrong_labels(y, 0.05), context))
    assert worst_on_even_images(examination.model.classifier) > 0.8


def test_a_site_that_lacks_a_class_does_not_cost_the_other_sites():
    x, y, site = vectors(3000, 0.85)
    site = site.where((y == 1) | (torch.arange(3000) % 3 > 0), 2)
    examination = examine(inputs(x, y, site))
    assert worst_on_even_images(examination.model.classifier) > 0.85


def test_a_given_group_is_a_shortcut_among_a_thousand_classes():
    generator, y = torch.Generator().manual_seed(0), torch.arange(10_000) % 1000
    site = with_wrong_labels(y % 2, 0.1)
    x = torch.randn(10_000, 48, generator=generator) + 2
    x += torch.randn(1000, 48, generator=generator)[y] * 0.7 + (site[:, None] - 0.5) * x[0].sub(2)
    examination = examine(inputs(F.normalize(x), y, site))
    assert (examination.verdict, examination.attributes[0].name) == ("shortcut", "given 0")


@pytest.mark.parametrize(
    "count, signal, obstacle",
    [(900, 0, "at_chance"), (100, 3, "few_images"), (900, 30, "no_errors")],
)
def test_what_cannot_be_told_is_not_an_all_clear(count, signal, obstacle):
    x, y, _ = vectors(count, 0.5, signal=signal, shortcut=0)
    examination = examine(inputs(x, y))
    assert (examination.verdict, examination.obstacle) == ("cannot_tell", obstacle)


def test_the_fix_is_scored_on_images_that_it_was_not_fitted_to():
    _, y, context = vectors(200, 0.5)
    noise = torch.randn(200, 400, generator=torch.Generator().manual_seed(0))
    fit = fit_fix(crossfit_of(noise, y), [context], None)
    assert (fit.held_out_NC.argmax(1) == y).float().mean() < 0.6


def test_cross_validation_hides_each_folds_labels_and_foretells_new_images():
    x, y, context = vectors(2400, 0.9)
    examination = examine(given := inputs(x, y))
    predicted, probabilities, folds = cross_validate(given, examination)
    assert folds == FOLDS
    assert worst_group(predicted, y, context) == pytest.approx(
        worst_on_even_images(examination.model.classifier), abs=0.05
    )
    first = examination.fold_N == 0
    flipped = dataclasses.replace(given, y_N=y.where(~first, 1 - y))
    assert torch.equal(cross_validate(flipped, examination)[1][first], probabilities[first])


@pytest.mark.parametrize("width, signal, shortcut", [(64, 6, 7), (512, 6, 14)])
def test_thirty_classes_with_a_site_each_break_neither_classifier(width, signal, shortcut):
    settings = {"classes": 30, "width": width, "signal": signal, "shortcut": shortcut}
    x, y, site = vectors(900, 0.9, **settings)
    examination = examine(inputs(x, y, site))

    def accuracies(skew):
        x, y, _ = vectors(2000, skew, seed=1, **settings)
        models = examination.plain, examination.model
        return [float((model.classifier(x).argmax(1) == y).float().mean()) for model in models]

    usual, even = accuracies(0.9), accuracies(1 / 30)
    assert min(usual) > 0.85 and even[1] > even[0] - 0.05


def test_a_given_group_that_is_not_fixed_is_not_found_again():
    x, truth, _ = vectors(2000, 0.5, shortcut=0, signal=6)
    is_kept = (truth == 0) | (torch.arange(2000) % 8 == 0)
    y = with_wrong_labels(truth, 0.03)[is_kept]
    examination = examine(inputs(x[is_kept], y, truth[is_kept]))
    assert [a.source for a in examination.attributes] == ["given"] and not examination.fixed


def test_a_few_patients_are_no_reason_to_skip_a_given_group():
    x, y, site = vectors(600, 0.9)
    patients = {"unit_N": torch.arange(600) % 8}
    assert examine(inputs(x, y, site, **patients)).verdict == "shortcut"
    x, y, _ = vectors(600, 0.5, shortcut=0)
    assert examine(inputs(x, y, **patients)).obstacle == "few_units"
