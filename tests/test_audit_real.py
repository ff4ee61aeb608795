"""The audit on real photographs, with real weights."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageFilter, ImageOps

from tests.conftest import summary_of
from tests.shortcut import worst_group


@pytest.fixture(scope="module")
def shared_store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture
def audit(clipskew, shared_store, tmp_path, monkeypatch):
    """Returns the summary and the table of images. The tests share the vocabulary's vectors."""
    monkeypatch.setenv("CLIPSKEW_STORE", str(shared_store))

    def run(table, *options):
        table.to_csv(tmp_path / "data.csv", index=False)
        options = [*options, "--model=RN50", "--executor=inline", "--overwrite"]
        done = clipskew("audit", tmp_path / "data.csv", *options, "--out", tmp_path / "out")
        assert done.exit_code == 0, done.output
        return summary_of(tmp_path / "out"), pd.read_csv(tmp_path / "out/images.csv")

    return run


@pytest.fixture
def birds(real_data):
    truth = pd.read_csv(real_data / "waterbirds-features/metadata.csv")
    return truth.assign(
        path=truth.index,
        split=truth["split"].map(dict(enumerate(["train", "val", "test"]))),
        label=truth["y"].map(dict(enumerate(["landbird", "waterbird"]))),
    )


@pytest.fixture
def audit_birds(audit, real_data, tmp_path):
    """Audits some rows without their groups, and adds the worst true test group's accuracy."""

    def run(rows, *options):
        np.save(
            file := tmp_path / "vectors.npy",
            np.load(real_data / "waterbirds-features/RN50.npy")[rows.index],
        )
        summary, images = audit(rows[["path", "split", "label"]], "--features", file, *options)
        images = images.set_index(rows.index)
        test = rows[rows["split"] == "test"]
        predicted = images["prediction"][test.index]
        return summary, images, worst_group(predicted, test["label"], test["place"])

    return run


def is_about_a_place(shortcut):
    return any(word in shortcut["name"] for word in ("sea", "water", "wood", "forest"))


@pytest.mark.parametrize(
    "label, hint", [("label", []), ("y", []), ("y", ["--suspect=water,forest"])]
)
def test_waterbirds_background_is_found_and_its_species_are_not(audit_birds, birds, label, hint):
    rows = birds.assign(label=birds[label])
    summary, images, worst = audit_birds(rows, *hint)
    (first,) = summary["shortcuts"]
    assert summary["verdict"] == "shortcut" and is_about_a_place(first) and worst > 0.85
    agreement = ((images[first["column"]] == first["values"][0]) == rows["place"]).mean()
    assert max(agreement, 1 - agreement) > 0.85


def test_a_few_dozen_exceptions_are_enough(audit_birds, birds):
    few = birds[birds["split"] == "train"].sample(800, random_state=7)
    assert (few["y"] != few["place"]).sum() < 50
    summary, _, worst = audit_birds(pd.concat([few, birds[birds["split"] == "test"]]))
    assert summary["verdict"] == "shortcut" and is_about_a_place(summary["shortcuts"][0])
    assert worst > 0.7


def test_a_shortcut_without_exceptions_gets_no_all_clear_and_no_fix(audit_birds, birds):
    rows = birds.query("split == 'test' or (split == 'train' and y == place)")
    summary, _, _ = audit_birds(rows)
    assert summary["verdict"] in ("suspected", "cannot_tell") and summary["recommended"] == "plain"


def test_evenly_mixed_backgrounds_are_no_shortcut(audit_birds, birds):
    summary, _, _ = audit_birds(birds[birds["split"] != "train"])
    assert (summary["verdict"], summary["shortcuts"]) == ("none_found", [])


def test_sketches_are_named_as_a_style_even_with_a_class_called_person(audit, real_data, tmp_path):
    photos = pd.read_csv(real_data / "waterbirds-sample/metadata.csv")
    photos = photos.groupby("y").head(140).reset_index()
    is_sketch = (photos["y"] == 1) != (photos.groupby("y").cumcount() % 10 == 0)
    paths = []
    for name, sketched in zip(photos["img_filename"], is_sketch, strict=True):
        paths.append(real_data / "waterbirds-sample" / name)
        if sketched:
            edges = Image.open(paths[-1]).convert("L").resize((224, 224))
            edges = edges.filter(ImageFilter.GaussianBlur(1.5)).filter(ImageFilter.FIND_EDGES)
            paths[-1] = tmp_path / paths[-1].name
            ImageOps.invert(edges.point(lambda level: 16 * level)).save(paths[-1])
    labels = np.where(photos["y"], "person", "landbird")
    summary, images = audit(pd.DataFrame({"path": paths, "label": labels}))
    first = summary["shortcuts"][0]
    assert summary["verdict"] == "shortcut" and {"sketch", "line drawing"} & set(first["words"])
    assert (images[first["column"]].isin(first["words"]) == is_sketch).mean() > 0.97
    assert not any(map(is_about_a_place, summary["shortcuts"]))
