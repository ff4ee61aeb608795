"""The study causal_multilabel and `clipskew predict`, from end to end on planted pictures."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from PIL import Image
from sklearn.metrics import average_precision_score

import runner
from runner.config.multilabel import VARIANTS
from runner.encoders.image import ImageEncoder
from runner.store.shards import Shelf
from tests.planted import LABELS, plant

pytestmark = pytest.mark.usefixtures("untracked")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return plant(tmp_path_factory.mktemp("planted"))


@pytest.fixture
def run(tiny, data, tmp_path):
    small = {"width": 16, "layers": 1, "clusters": 4, "epochs": 2, "linear_epochs": 10, "seeds": 1}
    defaults = {"model": tiny, "data": data, "executor": "inline", "out": tmp_path / "out"}
    defaults |= {"variant": "causal", "lr": 0.01, "linear_lr": 0.03, "precision": "float32"}
    return lambda **settings: runner.run("causal_multilabel", **small | defaults | settings)


def edited(data, name, edit):
    table = pd.read_csv(data, keep_default_na=False)
    edit(table).to_csv(data.with_name(name), index=False)
    return data.with_name(name)


def details(row, column):
    return pd.read_json(io.StringIO(row[column]), orient="split")


def stored(store, kind):
    (folder,) = (store / "results/v1" / kind).glob("*/*")
    return Shelf(str(folder)).read()


def test_the_planted_pair_is_found_and_harms_the_baseline(run, tmp_path):
    results = run(variant=["linear", "causal"], seeds=2, epochs=12).set_index("variant")
    assert details(results.iloc[0], "pairs").iloc[0][["biased", "context"]].tolist() == [
        "dot",
        "bar",
    ]
    linear = results.loc["linear"].iloc[0]
    dot, chance = details(linear, "pairs").iloc[0], details(linear, "labels").iloc[2]
    assert dot["exclusive_images"] > dot["cooccur_images"]  # so the gap is not one of prevalence
    assert dot["exclusive_ap_high"] < dot["cooccur_ap_low"]
    assert dot["exclusive_images"] + dot["cooccur_images"] == chance["positives"]
    assert results.loc["interacting", "map"].min() > 0.8

    changes = pd.read_csv(tmp_path / "out/tables/changes.csv").iloc[0]
    gain = 100 * np.diff(results.groupby(level=0, sort=False)["map"].mean())[0]
    assert changes["all labels"].lstrip("'").startswith(f"{gain:+.1f} (")
    again = run(variant="linear", pairs=tmp_path / "out/tables/pairs.csv", out=tmp_path / "again")
    assert again["exclusive_map"][0] == linear["exclusive_map"]
    assert again.attrs["models_computed"] == 0


def test_every_variant_trains_its_own_model_on_ray_and_the_confounders_are_as_defined(
    run, store, data, tiny
):
    results = run(variant=list(VARIANTS), executor="ray", device="cpu").set_index("variant")
    assert results.attrs["executor"] == "ray"
    assert results["map"].nunique() == len(results) == len(VARIANTS) - 1  # `causal` is an alias
    sizes = results["parameters"]
    assert sizes["linear"] == 3 * 65 < sizes["decoder"] < sizes["causal_only"] < sizes["zero"]

    table = pd.read_csv(data, keep_default_na=False)[:600]
    encoder = ImageEncoder.find(tiny, "squash", spatial=True)
    pixels = np.stack([Image.open(data.with_name(path)) for path in table["path"]])
    pixels = encoder.preprocess.normalise(torch.tensor(pixels).permute(0, 3, 1, 2))
    features = encoder.load("cpu", "float32")(pixels)
    rows = stored(store, "confounders").sort_values("priors", key=lambda own: own.map(np.std))
    random, *others = (row for _, row in rows.iterrows())
    labels, kmeans = sorted(others, key=lambda row: len(row["priors"]))
    assert random["priors"].tolist() == [0.25] * 4
    lengths = (np.linalg.norm(row["centres"].reshape(4, 64), axis=1) for row in (random, kmeans))
    np.testing.assert_allclose(*lengths, rtol=1e-5)
    nearest = torch.cdist(
        features.flatten(0, 1), torch.tensor(kmeans["centres"]).view(4, 64)
    ).argmin(1)
    np.testing.assert_allclose(kmeans["priors"], nearest.bincount() / 2400, atol=0.005)
    has = [table["labels"].str.contains(name).to_numpy() for name in LABELS]
    np.testing.assert_allclose(labels["priors"], np.sum(has, 1) / np.sum(has), rtol=1e-5)
    means = [features.numpy()[own].mean((0, 1)) for own in has]
    np.testing.assert_allclose(labels["centres"], np.ravel(means), atol=0.01)


def test_test_labels_decide_no_model_and_no_pair(run, data):
    def reverse_test_labels(table):
        return table.assign(labels=[*table["labels"][:600], *table["labels"][:599:-1]])

    first, second = run(), run(data=edited(data, "shuffled.csv", reverse_test_labels))
    counts = [second.attrs[f"{unit}_computed"] for unit in ("preparations", "models", "cells")]
    assert counts == [0, 0, 1]
    assert first["map"][0] > second["map"][0]
    held_out = run(data=edited(data, "train.csv", lambda table: table[:600]), test_on="held_out")
    assert held_out.loc[0, ["train_images", "test_images"]].tolist() == [480, 120]


@pytest.mark.parametrize("backbone_lr", [0, 0.003])
def test_the_saved_model_gives_the_studys_scores_without_a_store(
    run, clipskew, data, store, tiny, tmp_path, backbone_lr
):
    result = run(backbone_lr=backbone_lr).iloc[0]
    shutil.rmtree(store)
    tests = edited(data, "tests.csv", lambda table: table[600:])
    assert clipskew("predict", tmp_path / "out", tests, "--out", tmp_path / "p.csv").exit_code == 0
    assert not store.exists()
    truth, predicted = (pd.read_csv(f, keep_default_na=False) for f in (tests, tmp_path / "p.csv"))
    assert predicted["id"].tolist() == truth["path"].tolist()
    by_label = [
        average_precision_score(truth["labels"].str.contains(name), predicted[f"p[{name}]"])
        for name in LABELS
    ]
    assert np.mean(by_label) == pytest.approx(result["map"], abs=1e-3)
    assert (
        predicted["prediction"].str.contains("bar").tolist()
        == (predicted["p[bar]"] >= 0.5).tolist()
    )

    saved = safetensors.torch.load_file(tmp_path / "out/model/model.safetensors")
    original = safetensors.torch.load_file(
        Path(tiny.partition(":")[2], "open_clip_model.safetensors")
    )
    tuned = saved.get("backbone.tower.conv1.weight", original["visual.conv1.weight"])
    assert tuned.equal(original["visual.conv1.weight"]) == (backbone_lr == 0)


def test_predict_refuses_what_it_cannot_trust(run, clipskew, data, tmp_path):
    run(variant="linear")
    broken = edited(data, "broken.csv", lambda t: t[:2].assign(path=["0.png", "data.csv"]))

    def predict(*options):
        done = clipskew(
            "predict", tmp_path / "out/model", broken, "--out", tmp_path / "p.csv", *options
        )
        return done.exit_code, done.output

    about = json.loads((file := tmp_path / "out/model/model.json").read_text())
    for change, message in (
        ({"format": 2}, "newer clipskew"),
        ({"encoder": {}}, "is not the one"),
        ({"design": {}}, "is damaged"),
        ({}, "data.csv: "),
    ):
        file.write_text(json.dumps(about | change))
        status, said = predict()
        assert (status, message in said) == (2, True), said
    assert predict("--skip-unreadable")[0] == 0
    assert "exists" in predict("--skip-unreadable")[1]


def test_another_data_set_is_scored_on_shared_labels_and_an_empty_one_is_left_out(run, data):
    def other(table):
        labels = table["labels"].str.replace("block", "sofa").str.replace("dot", "Dot")
        return table.assign(
            labels=labels.where(table["split"] == "train", labels.str.replace("bar", ""))
        )

    own, crossed = run(), run(target=edited(data, "other.csv", other))
    assert crossed.attrs["models_computed"] == 0
    assert crossed["map"][0] == pytest.approx(details(own.iloc[0], "labels")["ap"][2])
    assert "left out of every mean: bar." in " ".join(crossed.attrs["notes"])


def test_runs_merge_and_a_rebuild_never_removes_the_last_copy_of_a_model(
    run, clipskew, store, tmp_path
):
    both = [run(seeds=[seed], out=tmp_path / str(seed))["exclusive_map"][0] for seed in (0, 1)]
    merged = clipskew("report", tmp_path / "0", tmp_path / "1").output
    assert f"{100 * np.mean(both):.1f} ± " in merged
    rebuild = ("store", "rebuild", tmp_path / "0", "--out", tmp_path / "0")
    assert clipskew(*rebuild).exit_code == 0
    shutil.rmtree(store / "results")
    assert "can't give back" in clipskew(*rebuild).output
    assert (tmp_path / "0/model/model.safetensors").exists()


def test_damaged_features_are_made_again(run, store):
    first = run(variant="linear")
    shard = next((store / "features/v1/spatial").glob("*/*.parquet"))
    content = bytearray(shard.read_bytes())
    content[len(content) // 2] ^= 1
    shard.write_bytes(content)
    assert run(variant="linear", recompute=True)["map"][0] == pytest.approx(
        first["map"][0], abs=1e-3
    )
    assert shard.with_suffix(".damaged").exists()


@pytest.mark.parametrize(
    "edit, settings, message",
    [
        (lambda t: t.replace("3.png", "gone.png"), {}, r"bad.csv lists are missing: .*gone.png"),
        (lambda t: t[:600], {}, "0 test images.*test_on=held_out"),
        (lambda t: t.drop(columns="split"), {}, "0 training images"),
        (lambda t: t, {"pairs": [["dot", "barr"]]}, "pairs: Unknown label 'barr'"),
        (lambda t: t, {"clusters": 2401}, "more than the 2400 positions"),
        (lambda t: t, {"test_on": "target"}, "goes with target="),
        (lambda t: t, {"save": "q2l"}, "does not train"),
    ],
)
def test_bad_input_is_refused_before_any_training(run, data, store, edit, settings, message):
    with pytest.raises(runner.InputError, match=message):
        run(data=edited(data, "bad.csv", edit), **settings)
    assert not (store / "results").exists()
