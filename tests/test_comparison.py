"""`compare_methods`, from a table and its vectors to the report."""

import json

import numpy as np
import pandas as pd
import pytest

import runner
from runner import InputError, RunError
from runner.evaluators.fitting import skewed_like
from runner.methods.registry import METHODS
from tests import shortcut
from tests.conftest import example, write_pictures

pytestmark = pytest.mark.usefixtures("untracked")

SMALL = {
    "jtt": {"copies": 20},
    "afr": {"gamma": 4},
    "ppa": {"l2": 1e-4, "tau": [1, 0.5]},
    "dfr": {"c": [1, 0.1]},
}
PLUGIN = example("docs/methods.md", "@method")


@pytest.fixture
def table(tmp_path):
    return shortcut.write(tmp_path)


@pytest.fixture
def run(table, tmp_path, tiny):
    def run(**settings):
        given = {
            "data": tmp_path / "data.csv",
            "features": tmp_path / "vectors.npy",
            "group": "site",
        }
        given |= {"model": tiny, "seeds": 2, "grid": SMALL, "executor": "inline"}
        return runner.run("compare_methods", **given | settings)

    return run


def test_every_method_runs_on_three_classes_under_its_real_supervision(run, tmp_path, clipskew):
    shortcut.write(tmp_path, classes=3)
    scenes = write_pictures(tmp_path / "scenes", [f"{i}.png" for i in range(4)])
    results = run(backgrounds=scenes, out=tmp_path / "out")
    assert set(results["method"]) == set(METHODS)
    used = results.groupby(["method", "select"])["supervision"].first()
    assert used["orth_cali"].to_dict() == {"default": "none", "worst_group": "val_groups"}
    assert used["jtt"].to_dict() == {"worst_class": "class", "worst_group": "val_groups"}
    assert (used["blind", "own"], used["dfr", "worst_group"]) == ("class", "val_groups")
    assert used["leace", "worst_group"] == used["blind_groups", "own"] == "train_groups"
    worst = results.groupby(["method", "supervision"])["worst_group"].mean()
    assert worst["blind_groups", "train_groups"] > worst["erm", "class"] + 0.1

    summary = pd.read_csv(tmp_path / "out/tables/summary.csv").set_index(["method", "supervision"])
    change = float(summary["from ERM"]["blind_groups", "train_groups"].split()[0].lstrip("'"))
    assert change == pytest.approx(
        100 * (worst["blind_groups"].item() - worst["erm", "class"]), abs=0.06
    )
    assert (
        clipskew("store", "rebuild", results.attrs["run"], "--out", tmp_path / "again").exit_code
        == 0
    )
    assert (
        "blind_groups" in clipskew("report", tmp_path / "out", "--out", tmp_path / "merged").output
    )


def test_shuffled_groups_change_nothing_for_a_method_marked_class(run, table, tmp_path):
    def outcomes(table):
        table.to_csv(tmp_path / "data.csv", index=False)
        test = table[table["split"] == "test"]
        places = np.argsort((test["label"] + test["site"]).to_numpy(), kind="stable").argsort()
        results = run(method=["erm", "jtt", "afr", "ppa", "blind", "orth_cali"], seeds=1)
        return {
            (row.method, row.supervision): (
                row.settings,
                np.unpackbits(np.frombuffer(row.test_correct, np.uint8))[places].tolist(),
            )
            for row in results.itertuples()
        }

    before = outcomes(table)
    after = outcomes(table.assign(site=np.random.default_rng(0).permutation(table["site"])))
    changed = {key for key in before if before[key] != after[key]}
    assert {supervision for _, supervision in changed} == {"val_groups"}
    assert sum(supervision == "class" for _, supervision in before) == 5


def test_test_labels_have_no_say(run, table, tmp_path):
    before = run(method=["erm", "blind_groups", "dfr"], seeds=1)
    is_test = table["split"] == "test"
    table.loc[is_test, "label"] = table["label"][is_test].map({"cat": "dog", "dog": "cat"})
    table.to_csv(tmp_path / "data.csv", index=False)
    after = run(method=["erm", "blind_groups", "dfr"], seeds=1)
    assert after.attrs["fits_computed"] == 0 and after["settings"].equals(before["settings"])
    assert list(after["test_mean"]) == pytest.approx(list(1 - before["test_mean"]))


def test_another_rule_needs_no_training_and_picks_its_best(run):
    run(method="erm")
    results = run(method="erm", select=["accuracy", "group_mean", "default"])
    assert (results.attrs["fits_computed"], results.attrs["cells_computed"]) == (0, 6)
    for row in results.itertuples():
        candidates = json.loads(row.candidates)
        best = max(candidates, key=lambda own: own.get(row.select, 0))
        assert len(candidates) == 12 and json.loads(row.settings) == best["settings"]
        assert (row.val_mean, row.val_worst_group) == pytest.approx(
            (best["accuracy"], best["worst_group"])
        )
    assert list(results["supervision"][:3]) == ["class", "val_groups", "class"]


def test_editing_a_plugin_refits_it_alone(run, tmp_path):
    (plugin := tmp_path / "mine.py").write_text(PLUGIN)
    settings = {"plugins": [plugin], "method": ["erm", "centroids"]}
    first = run(**settings)
    assert first.query("method == 'centroids'")["val_mean"].min() > 0.85
    plugin.write_text(PLUGIN.replace("Linear(weight, ", "Linear(-weight, -1 * "))
    second = run(**settings)
    assert (second.attrs["fits_computed"], second.attrs["fits_reused"]) == (2, 2)
    assert second.query("method == 'centroids'")["val_mean"].max() < 0.15


HEAD = "import torch\nfrom runner.methods import *\n@method('class')\ndef mine(data):\n    "


@pytest.mark.parametrize(
    "body, message",
    [
        ("return data.train.group", "must declare the supervision"),
        ("return data.val.context", "must declare the supervision"),
        ("return torch.zeros(2, 24)", "must return Linear"),
        ("return Linear(torch.full([2, 24], torch.nan), torch.zeros(2))", "not finite"),
    ],
)
def test_a_broken_plugin_fails_alone(run, tmp_path, body, message):
    (tmp_path / "mine.py").write_text(HEAD + body)
    with pytest.raises(RunError, match=message):
        run(plugins=tmp_path / "mine.py", method=["mine", "erm"])
    assert run(method="erm").attrs["cells_computed"] == 0


def test_a_method_that_does_not_apply_says_so_in_its_row(run, tmp_path):
    (tmp_path / "mine.py").write_text(HEAD + "data.train.x.zero_(); raise NotApplicable('<b>why')")
    results = run(plugins=tmp_path / "mine.py", method=["mine", "erm"], out=tmp_path / "out")
    mine, erm = (results[results["method"] == name] for name in ("mine", "erm"))
    assert set(mine["not_applicable"]) == {"<b>why"} and mine["worst_group"].isna().all()
    assert erm["test_mean"].min() > 0.6
    assert "does not apply: &lt;b&gt;why" in (tmp_path / "out/report.html").read_text()
    assert len(run(plugins=tmp_path / "mine.py", method="mine")) == 2


def test_what_cannot_run_is_left_out_by_name(run, tmp_path):
    np.save(tmp_path / "vectors.npy", np.pad(np.load(tmp_path / "vectors.npy"), [(0, 0), (0, 488)]))
    results = run(model="timm:resnet18.a1_in1k", group="none", seeds=1)
    assert set(results["method"]) == {"erm", "jtt", "afr", "blind"}
    assert set(results["supervision"]) == {"class"}
    text, groups, scenes = (note for note in results.attrs["notes"] if note.startswith("Left out"))
    assert "roboshot" in text and "no text tower" in text
    assert "visual_distiller" in scenes and "group_dro" in groups


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"method": "jjt"}, "Did you mean 'jtt'"),
        ({"grid": {"erm": {"l3": 1}}}, "Unknown setting of erm"),
        ({"grid": {"erm": {"l2": "much"}}}, "grid.erm.l2"),
        (
            {"label": ["label", "site"], "group": "none", "prompts": {"Cta": "a cat"}},
            "Unknown class",
        ),
        ({"plugins": "absent.py"}, "Can't read the plugin"),
        ({"method": "dfr", "group": "none"}, "No method can be run"),
    ],
)
def test_bad_settings_are_named(run, settings, message):
    with pytest.raises(InputError, match=message):
        run(**settings)


@pytest.mark.parametrize(
    "source, message",
    [
        ("x = 1", "defines no method"),
        ("\n1 / 0", "line 2: ZeroDiv"),
        (PLUGIN.replace("centroids", "erm"), "already"),
    ],
)
def test_a_plugin_that_cannot_load_is_refused(run, tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=message):
        run(plugins=tmp_path / "mine.py")


def test_validation_is_resampled_to_the_training_skew(run):
    train = np.repeat([[0, 0, 1, 1], [0, 1, 0, 1]], [900, 100, 50, 200], axis=1)
    val = np.repeat([[0, 0, 1, 1], [0, 1, 0, 1]], 90, axis=1)
    first, second = (skewed_like(train, val, seed).numpy() for seed in (0, 1))
    assert np.bincount((2 * val[0] + val[1])[first]).tolist() == [90, 10, 22, 90]
    assert (first != second).any()


def test_waterbirds_without_group_labels(real_data):
    folder = real_data / "waterbirds-features"
    settings = {"data": folder, "features": folder / "RN50.npy", "model": "RN50", "seeds": 1}
    methods = ["blind", "blind_groups", "erm", "orth_proj", "orth_cali"]
    results = runner.run("compare_methods", **settings, method=methods, executor="inline")
    worst = results.set_index(["method", "supervision"])["worst_group"]
    assert worst["blind", "class"] > 0.85 and worst["blind_groups", "train_groups"] > 0.86
    assert worst["erm", "class"] < 0.65 and results["skewed_validation"].all()
    assert worst["orth_cali", "none"] == pytest.approx(0.735, abs=0.02)
    erm = results[results["method"] == "erm"].iloc[0]
    chosen = next(
        c for c in json.loads(erm["candidates"]) if c["settings"] == json.loads(erm["settings"])
    )
    assert chosen["accuracy"] > erm["val_mean"] + 0.05  # the skewed split is the easier one


def test_an_edit_refits_only_the_methods_that_read_it(run):
    settings = {"method": ["erm", "zero_shot", "orth_proj"], "seeds": 1}
    run(**settings)
    for edit, refitted in (
        ({"grid": {"erm": {"l2": [0.5, 0.05]}}}, 1),
        ({"contexts": ["ice", "beach"]}, 1),
        ({"prompts": {"cat": "a kitten", "dog": "a puppy"}}, 2),
    ):
        assert run(**settings, **edit).attrs["fits_computed"] == refitted


def test_a_vectors_length_does_not_matter(run, tmp_path):
    before, x = run(method="erm", seeds=1), np.load(tmp_path / "vectors.npy")
    np.save(
        tmp_path / "vectors.npy", x * 2.0 ** np.random.default_rng(0).integers(-3, 4, (len(x), 1))
    )
    assert run(method="erm", seeds=1)["test_correct"].equals(before["test_correct"])


def test_a_method_that_fits_on_validation_is_scored_by_what_it_held_out(run, tmp_path):
    body = "return Candidate(Linear.of(torch.ones(2, 24)), held_out=torch.eye(2)[data.val.y])"
    (tmp_path / "mine.py").write_text(HEAD + body)
    (row,) = run(plugins=tmp_path / "mine.py", method="mine", seeds=1).itertuples()
    assert (row.val_mean, json.loads(row.candidates)[0]["accuracy"], row.one_class) == (1, 1, True)
