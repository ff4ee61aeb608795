"""`visual_distiller` on composed images, against a script that trains and projects for each row."""

import json
import shutil
from functools import cache, partial

import numpy as np
import open_clip
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import runner
from benchmarks import plain_probes
from runner import InputError, RunError
from runner.config.probes import PROJECTIONS
from runner.reporting.series import correct_by_group
from tests.composed import SPARE_SCENES, compose
from tests.conftest import CLIPSKEW, shell, summary_of, write_pictures

pytestmark = pytest.mark.usefixtures("untracked")

RECIPE = {"epochs": 8, "batch_size": 32}
ORACLES = {
    *("class_text", "opposite_text", "subclass_text", "class_images", "subclass_images"),
    *("bald_same", "bald_opposite", "own_background", "background_removed"),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = compose(tmp_path_factory.mktemp("composed"))
    write_pictures(root / "other", [f"{i}.png" for i in range(4)])
    return root


@pytest.fixture
def run(root, tiny, monkeypatch):
    monkeypatch.setattr("runner.reporting.distiller.MAX_FIGURES", 1)

    def run(**settings):
        given = {"data": root / "data.csv", "model": tiny, "backgrounds": root / "places"}
        given["texts"] = {"irrelevant": "x7q"}  # the paper's is too long for the tiny model
        return runner.run("visual_distiller", **given | RECIPE | {"seeds": 2} | settings)

    return run


class Script:
    """Stock open_clip, `nn.Linear` and the literal Equation 4."""

    def __init__(self, root, model):
        self.root, self.table = root, pd.read_csv(root / "data.csv")
        self.clip, _, self.transform = open_clip.create_model_and_transforms(model)
        self.clip.eval().requires_grad_(False)
        self.tokenize, self.image = open_clip.get_tokenizer(model), cache(self._image)
        self.y = torch.tensor((self.table["label"] == "gull").to_numpy(int))
        self.group = 2 * self.y + torch.tensor((self.table["group"] == "water").to_numpy(int))
        self.splits = [
            torch.tensor((self.table["split"] == s).to_numpy()) for s in ("train", "val", "test")
        ]

    def _image(self, path, erased=False):
        image = Image.open(self.root / path)
        if erased:
            image = Image.composite(
                image, Image.new("RGB", image.size), Image.open(self.root / "masks" / path)
            )
        return self.clip.encode_image(self.transform(image)[None])[0]

    def spans(self, row):
        """Each image's background vectors, from what the row says that it took."""
        name = row["projection"]
        if name == "own_background":
            return [self.image(f"places/{p}")[None] for p in self.table["background_path"]]
        folder = "other/" if name == "irrelevant_image" else "" if "bald" in name else "places/"
        each = [
            self.clip.encode_text(self.tokenize(own))
            if "text" in name
            else torch.stack([self.image(folder + id) for id in own])
            for own in json.loads(row["backgrounds"])
        ]
        codes = pd.Categorical(self.table["subclass" if "subclass" in name else "group"]).codes
        return [each[code if len(each) > 1 else 0] for code in codes]

    def correct(self, row):
        erased = row["projection"] == "background_removed"
        x = seen = torch.stack([self.image(path, erased) for path in self.table["path"]])
        if row["n_vectors"]:
            pairs = zip(x.double(), self.spans(row), strict=True)
            seen = torch.cat(
                [plain_probes.equation_4(v[None], b.double()) for v, b in pairs]
            ).float()
        if row["method"] == "zero_shot":
            prompts = self.tokenize(["a photo of a duck", "a photo of a gull"])
            logits = seen @ F.normalize(self.clip.encode_text(prompts)).T
        else:
            trained = seen if row["refit"] else x
            splits = [(trained[s], self.y[s], self.group[s]) for s in self.splits[:2]]
            recipe = RECIPE | ({"epochs": 1} if row["method"] == "erm_one_epoch" else {})
            probe, _ = plain_probes.train(
                *splits, 2, row["seed"], row["method"] == "reweighted", **recipe
            )
            logits = probe(seen)
        right = (logits.argmax(1) == self.y)[self.splits[2]]
        return [right[self.group[self.splits[2]] == g].tolist() for g in range(4)]


def assert_as_scripted(rows, script):
    for row in rows.to_dict("records"):
        ours = [bits.tolist() for bits in correct_by_group(row).values()]
        assert ours == (theirs := script.correct(row)), (row["method"], row["projection"])
        assert row["worst_group"] == pytest.approx(min(map(np.mean, theirs)))


def test_every_projection_under_every_head(run, root, tiny):
    results = run(masks=root / "masks", irrelevant_images=root / "other", n_vectors=[1, 3])
    assert set(results["projection"]) == set(PROJECTIONS)
    assert set(results["projection"][results["supervision"] == "oracle"]) == ORACLES
    plain = results[results["projection"] == "none"]
    assert dict(zip(plain["method"], plain["supervision"], strict=True)) == {
        "zero_shot": "none",
        "erm_one_epoch": "class",
        "erm": "val_groups",
        "reweighted": "train_groups",
    }
    # Three heads and two seeds, on the images as they are and erased.
    assert results.attrs["probes_computed"] == 12
    assert results["test_correct"].nunique() > 40  # so that the comparison can fail
    assert_as_scripted(
        results.drop_duplicates(["method", "projection"], keep="last"), Script(root, tiny)
    )

    table = pd.read_csv(root / "data.csv").set_index("path")
    held_out = table[table["split"] != "train"]
    drawn = {
        name: [json.loads(text) for text in rows["backgrounds"].unique()]
        for name, rows in results[results["backgrounds"] != ""].groupby("projection")
    }
    taken = {id for draws in drawn.values() for draw in draws for own in draw for id in own}
    assert not taken & {*held_out.index, *held_out["background_path"]}
    for land, water in drawn["class_images"]:
        assert all("forest" in id for id in land) and all(id[0] in "ol" for id in water)
    assert {id[0] for (own,) in drawn["nature"] for id in own} <= set("fbol")
    for same, opposite, (both,) in zip(
        *(drawn[f"bald_{k}"] for k in ("same", "opposite", "both")), strict=True
    ):
        assert opposite == same[::-1] and both == same[0] + same[1]
        assert [set(table["group"][own]) for own in same] == [{"land"}, {"water"}]
        assert set(table["bald"][both]) == {"yes"}
    assert drawn["class_text"] == [[["a photo of land"], ["a photo of waterbody"]]]


def test_refitting_trains_on_the_projected_vectors(run, root, tiny):
    names = ["none", "nature", "class_text", "own_background"]
    results = run(projection=names, method="erm", n_vectors=3, refit=[False, True], seeds=[4])
    assert_as_scripted(results, Script(root, tiny))
    assert results.groupby("projection")["head"].nunique()[names].tolist() == [1, 2, 2, 2]


def test_a_grown_grid_trains_nothing_again(run, clipskew, root, tiny):
    first = run(projection="nature", n_vectors=1, method="erm")
    grown = run(projection=["nature", "places"], n_vectors=[1, 2], method="erm")
    counts = [grown.attrs[k] for k in ("probes_computed", "cells_computed", "cells_reused")]
    assert counts == [0, 6, 2] and set(grown["head"]) == set(first["head"])
    again = clipskew("run", f"{grown.attrs['out']}/config.yaml", "seeds=3", "--dry-run").stdout
    assert "3 probes: 1 to compute, 2 to reuse.\n12 cells: 4 to compute, 8 to reuse." in again
    assert "projection='places', n_vectors=2, seed=2" in again


def stored_probes(store):
    rows = pd.concat(map(pd.read_parquet, store.glob("results/v1/probe/*/*/*.parquet")))
    return {
        row.key: (row.weight.tobytes(), row.bias.tobytes(), row.epoch) for row in rows.itertuples()
    }


def test_shuffled_test_labels_change_no_weight_and_no_epoch(run, root, tmp_path, monkeypatch):
    probes, worst = {}, {}
    for split in ("none", "test", "val"):
        table = pd.read_csv(root / "data.csv")
        rows, labels = table["split"] == split, ["label", "group"]
        table.loc[rows, labels] = table.loc[rows, labels].sample(frac=1, random_state=0).to_numpy()
        table.loc[table.index[rows][:1], "label"] = "auk" if split == "test" else "duck"
        table.to_csv(root / f"{split}.csv", index=False)
        monkeypatch.setenv("CLIPSKEW_STORE", str(tmp_path / split))
        results = run(
            data=root / f"{split}.csv",
            projection=["none", "bald_both"],
            method=["erm", "reweighted"],
        )
        probes[split], worst[split] = (
            stored_probes(tmp_path / split),
            results["worst_group"].tolist(),
        )
    assert len(probes["none"]) == 4 and probes["test"] == probes["none"]
    assert worst["test"] != worst["none"]
    assert sorted(probes["val"].values()) != sorted(probes["none"].values())


@pytest.mark.parametrize("from_file", [False, True])
def test_a_copy_of_a_test_image_is_never_a_background(run, root, embed, tmp_path, from_file):
    if from_file:
        embed(root / "data.csv")
        run = partial(run, features=embed.out)
    scenes = write_pictures(tmp_path / "scenes", ["sea/0.png", "sea/1.png"])
    for number in range(250, 280):
        shutil.copy(root / f"images/{number}.png", scenes / f"sea/copy{number}.png")
    results = run(backgrounds=scenes, projection="nature", n_vectors=2, method="erm")
    assert not results["backgrounds"].str.contains("copy").any()
    with pytest.raises(
        InputError, match="3 background vectors need as many images of nature, and there are 2"
    ):
        run(backgrounds=scenes, projection="nature", n_vectors=3)


def test_a_test_images_background_is_known_below_any_folder(run, root, tmp_path):
    shutil.copytree(root / "places", tmp_path / "above/data_large")
    results = run(backgrounds=tmp_path / "above", projection="places", n_vectors=20, method="erm")
    drawn = {id for text in results["backgrounds"] for id in json.loads(text)[0]}
    held_out = pd.read_csv(root / "data.csv").query("split != 'train'")["background_path"]
    assert len(drawn) > 30 and not drawn & set("data_large/" + held_out)


def test_an_unreadable_background_is_named_or_passed_over(run, tmp_path):
    scenes = write_pictures(tmp_path / "scenes", ["sea/0.png", "sea/1.png"])
    (scenes / "sea/2.png").write_bytes(b"")
    settings = {
        "backgrounds": scenes,
        "projection": "nature",
        "n_vectors": 2,
        "method": "erm",
        "seeds": 5,
    }
    with pytest.raises(InputError, match=r"sea/2\.png"):
        run(**settings)
    results = run(**settings, skip_unreadable=True)
    assert not results["backgrounds"].str.contains("2.png").any()
    assert any("sea/2.png" in note for note in results.attrs["notes"])


def test_rows_without_their_data_are_listed_with_what_they_need(run):
    results = run(backgrounds="", method="erm", bald="hat")
    assert set(results["projection"]) == {"none", *(p for p in PROJECTIONS if "text" in p)}
    notes = " ".join(results.attrs["notes"])
    for advice in ("backgrounds=FOLDER", "masks=FOLDER", "irrelevant_images=DATA", "bald=COLUMN"):
        assert advice in notes
    assert all(name in notes for name in set(PROJECTIONS) - set(results["projection"]))


def test_a_model_without_text_loses_only_the_rows_that_need_it(run, root):
    table = pd.read_csv(root / "data.csv").groupby("split").head(6)
    table.to_csv(root / "few.csv", index=False)
    results = run(
        data=root / "few.csv", model="timm:resnet18.a1_in1k", projection=["none", "class_text"]
    )
    assert set(results["projection"]) == {"none"} and "zero_shot" not in set(results["method"])
    assert any("class_text, zero_shot" in note for note in results.attrs["notes"])


@pytest.mark.parametrize(
    "settings, cause",
    [
        (
            {"projection": "irrelevant_image", "n_vectors": 5},
            "need as many irrelevant images, and there are 4",
        ),
        ({"projection": "nature", "n_vectors": 24}, "would span all 24 dimensions"),
        ({"projection": "natur"}, "Did you mean 'nature'"),
        ({"projection": "background_removed"}, "No row can be run.*masks=FOLDER"),
        ({"n_vectors": 0}, "greater than or equal to 1"),
        ({"seeds": 0}, "seeds: give how many"),
        ({"prompts": {"duck": "a", "goose": "b"}}, "Unknown class in prompts: 'goose'"),
        ({"seeds": 100_000, "lr": [0.1, 0.2]}, "past the limit"),
    ],
)
def test_bad_input_is_refused_before_any_compute(run, root, store, settings, cause):
    with pytest.raises(InputError, match=cause):
        run(irrelevant_images=root / "other", **settings)
    assert not store.exists()


def test_the_papers_sizes_shrink_to_a_small_folder(run, root):
    results = run(projection="places", method="erm", kinds={"places": "desert_sand"})
    assert set(results["n_vectors"]) == {1, 3}
    assert any(
        "places with 10" in n and f"are {SPARE_SCENES}." in n for n in results.attrs["notes"]
    )


def test_a_diverged_probe_fails_its_own_cells_alone(run):
    with pytest.raises(
        RunError, match=r"method='erm', seed=0 \(lr=1e\+38\): the result is not finite"
    ):
        run(projection="none", method="erm", lr=[0.01, 1e38], seeds=1)
    assert run(projection="none", method="erm", seeds=1).attrs["cells_computed"] == 0


def test_ray_gives_the_same_rows(run, tmp_path, monkeypatch):
    inline = run(projection=["none", "class_images", "bald_both"], n_vectors=2, executor="inline")
    config = f"{inline.attrs['out']}/config.yaml"
    shell(CLIPSKEW, "run", config, "executor=ray", "--recompute", "--out", tmp_path / "ray")
    on_ray, summary = (
        pd.read_parquet(tmp_path / "ray/results.parquet"),
        summary_of(tmp_path / "ray"),
    )
    assert (summary["executor"], summary["probes_computed"]) == ("ray", 6) and summary[
        "mlflow_run_id"
    ]
    columns = ["key", "test_correct", "epoch"]
    pd.testing.assert_frame_equal(on_ray[columns], inline[columns])


def test_table_2_on_the_real_features(real_data):
    data = real_data / "waterbirds-features"
    results = runner.run(
        "table2",
        data=data,
        features=data / "RN50.npy",
        model="RN50",
        backgrounds=real_data / "scenes",
        projection=["none", "class_images", "subclass_text"],
        n_vectors=3,
    )
    worst = 100 * results.groupby(["method", "projection"])["worst_group"].mean()
    assert worst["zero_shot", "none"] == pytest.approx(36.14, abs=1.5)
    assert worst["zero_shot", "subclass_text"] == pytest.approx(44.24, abs=3)
    assert worst["erm", "class_images"] == pytest.approx(78.82, abs=3)
    assert worst["reweighted", "none"] > 80.37
    paper = (
        pd.read_csv(f"{results.attrs['out']}/tables/paper.csv")
        .set_index(["method", "projection"])
        .sort_index()
    )
    verdicts = [
        paper["verdict"].to_dict()[row]
        for row in (("zero_shot", "none"), ("erm_one_epoch", "none"), ("erm", "own_background"))
    ]
    assert verdicts == ["agrees", "differs", "not run"]
