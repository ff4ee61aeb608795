"""zero_shot, background_removal and text_contamination, against stock open_clip."""

import json
import shutil
from functools import partial

import numpy as np
import open_clip
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import runner
from runner import InputError
from runner.encoders.text import TextEncoder
from runner.evaluators.heads import prompt_weights
from tests.conftest import picture, summary_of, write_model, write_pictures

pytestmark = pytest.mark.usefixtures("untracked")

PROMPTS = {"cat": ["a cat", "kitten"], "dog": ["a dog"], "owl": ["an owl", "bird", "hoot"]}


@pytest.fixture
def rows(tmp_path):
    """A table of 72 images with uneven groups, of which owl / out has no test images."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "path": [f"{i:03}.png" for i in range(72)],
            "label": random.choice(list(PROMPTS), 72),
            "group": random.choice(["in", "out"], 72, p=[0.65, 0.35]),
            "split": random.choice(["train", "val", "test"], 72, p=[0.3, 0.2, 0.5]),
        }
    )
    rows.loc[(rows["label"] == "owl") & (rows["group"] == "out"), "split"] = "val"
    write_pictures(tmp_path, rows["path"])
    rows.to_csv(tmp_path / "t.csv", index=False)
    return rows


@pytest.fixture
def run(tiny, tmp_path, rows):
    defaults = {
        "model": tiny,
        "data": tmp_path / "t.csv",
        "executor": "inline",
        "out": tmp_path / "out",
    }
    return lambda study="zero_shot", **settings: runner.run(study, **defaults | settings)


@pytest.fixture(scope="module")
def stock(tiny):
    model, _, transform = open_clip.create_model_and_transforms(tiny)
    model.eval().requires_grad_(False)

    class Stock:
        def images(images):
            return model.encode_image(torch.stack([transform(image) for image in images]))

        def text(prompts):
            return model.encode_text(open_clip.tokenize(prompts, 20), normalize=True)

        def head(prompts):
            return F.normalize(torch.stack([Stock.text(own).mean(0) for own in prompts.values()]))

    return Stock


def planted(rows, stock, tmp_path):
    """Features at the right class's prompts for most rows, and at a wrong one's for some."""
    head = stock.head(PROMPTS).numpy()
    right = np.random.default_rng(1).random(len(rows)) < 0.7
    predicted = (rows["label"].map(list(PROMPTS).index) + ~right) % 3
    np.save(tmp_path / "f.npy", 7 * head[predicted])
    for file in tmp_path.glob("*.png"):
        file.unlink()
    return rows.assign(right=right, name=rows["label"] + " / " + rows["group"])


def test_every_figure_equals_a_plain_calculation(run, rows, stock, tmp_path):
    rows = planted(rows, stock, tmp_path)
    shuffled = {"Owl": PROMPTS["owl"], "cat": PROMPTS["cat"], "dog": "a dog"}
    (row,) = run(features=tmp_path / "f.npy", prompts=shuffled).to_dict("records")
    test, val, train = (rows[rows["split"] == split] for split in ("test", "val", "train"))
    accuracy, shares = (
        test.groupby("name")["right"].mean(),
        train["name"].value_counts(normalize=True),
    )
    assert accuracy.nunique() > 2
    for name, value in accuracy.items():
        assert row[f"test_accuracy[{name}]"] == pytest.approx(value)
        assert row[f"test_size[{name}]"] == (test["name"] == name).sum()
    assert row["worst_group"] == accuracy.min()
    assert row["group_mean"] == pytest.approx(accuracy.mean())
    assert row["test_mean"] == pytest.approx(test["right"].mean())
    assert row["train_weighted"] == pytest.approx((accuracy * shares).sum())
    assert row["minority_group"] == accuracy[shares.sort_index().idxmin()]
    assert row["val_worst_group"] == val.groupby("name")["right"].mean().min()
    assert row["test_size[owl / out]"] == 0 and pd.isna(row["test_accuracy[owl / out]"])
    assert "1 groups have no test images" in summary_of(tmp_path / "out")["notes"][0]


def test_images_and_embeds_file_give_one_result_and_edits_are_never_cached(
    run, embed, rows, tmp_path
):
    first = run(prompts=PROMPTS)
    assert first.attrs["images_embedded"] == (rows["split"] != "train").sum()
    assert run(prompts=PROMPTS).attrs["cells_reused"] == 1
    embed(tmp_path / "t.csv")
    (tmp_path / "p.json").write_text(json.dumps(PROMPTS))
    given = runner.run(
        "zero_shot", data=tmp_path / "t.csv", features=embed.out, prompts=tmp_path / "p.json"
    )
    assert (
        given["test_correct"][0] == first["test_correct"][0]
        and given["model"][0] == first["model"][0]
    )
    again = runner.run(tmp_path / "out/config.yaml")
    assert again.attrs["cells_reused"] == 1

    assert run(prompts=[PROMPTS, PROMPTS | {"dog": "puppy"}]).attrs["cells_computed"] == 1
    test_row = rows.index[rows["split"] == "test"][0]
    picture(999).save(tmp_path / rows["path"][test_row])
    assert run(prompts=PROMPTS).attrs["cells_computed"] == 1
    for column, swap in (
        ("label", ["cat", "dog"]),
        ("group", ["in", "out"]),
        ("split", ["val", "test"]),
    ):
        rows.assign(**{column: rows[column].replace(swap, swap[::-1])}).to_csv(
            tmp_path / "t.csv", index=False
        )
        assert run(prompts=PROMPTS).attrs["cells_computed"] == 1, column


def test_skipped_images_are_counted_and_labels_do_not_slip(run, rows, tmp_path):
    broken = rows.index[rows["split"] == "test"][[0, 5]]
    rows.drop(broken).to_csv(tmp_path / "without.csv", index=False)
    expected = run(data=tmp_path / "without.csv")
    (tmp_path / rows["path"][broken[0]]).write_text("not a picture")
    (tmp_path / rows["path"][broken[1]]).unlink()
    with pytest.raises(InputError, match=r"2 of \d+ images can't be read"):
        run()
    skipped = run(skip_unreadable=True, recompute=True)
    figures = expected.columns[expected.columns.str.contains("accuracy|size|correct")]
    pd.testing.assert_frame_equal(skipped[figures], expected[figures])
    assert skipped["images_skipped"][0] == 2
    assert "2 unreadable images were left out" in (tmp_path / "out/report.html").read_text()


def test_features_that_do_not_fit_are_refused(run, embed, rows, tmp_path):
    good = torch.stack(list(embed(tmp_path / "t.csv").values())).numpy()
    holed = good.copy()
    holed[7, 3] = np.nan
    for vectors, message in [
        (good[:-1], "the data has 72 rows"),
        (good[:, :-1], "width 23, but the model's are 24"),
        (holed, "'007.png' has NaN"),
        (good[::-1], "does not fit these images"),
        (np.array([{"pickled": 1}]), "Can't read"),
    ]:
        np.save(tmp_path / "f.npy", vectors)
        with pytest.raises(InputError, match=message):
            run(features=tmp_path / "f.npy")
    with pytest.raises(InputError, match="Add model="):
        runner.run("zero_shot", data=tmp_path / "t.csv", features=tmp_path / "f.npy")
    for other in ({"model": write_model(tmp_path / "other", seed=1)}, {"resize": "pad"}):
        with pytest.raises(InputError, match="weights or preprocessing are not those"):
            run(features=embed.out, **other)
    pd.DataFrame({"id": ["000.png"], "embedding": [good[0]]}).to_parquet(tmp_path / "few.parquet")
    with pytest.raises(InputError, match="no vector for 71 of the 72"):
        run(features=tmp_path / "few.parquet")
    pd.read_parquet(embed.out)[:40].to_parquet(tmp_path / "some.parquet")
    some = run(features=tmp_path / "some.parquet", skip_unreadable=True)
    assert some["images_skipped"][0] == (rows["split"][40:] != "train").sum()
    with pytest.raises(InputError, match="one file"):
        run(features=[embed.out, embed.out])


def test_our_own_figures_never_become_data(run, tmp_path):
    folder = write_pictures(tmp_path / "pets", ["cat/a.png", "dog/a.png"])
    run(data=folder, out=folder / "results")
    assert run(data=folder, out=folder / "results").attrs["cells_reused"] == 1


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"prompts": PROMPTS | {"cta": "x"}}, "Did you mean 'cat'"),
        ({"prompts": {"cat": "x", "dog": "y"}}, "'owl' has none"),
        ({"prompts": PROMPTS | {"dog": []}}, "'dog' needs a prompt"),
        ({"prompts": PROMPTS | {"dog": "very " * 30}}, "context length"),
        ({"prompts": PROMPTS | {"dog": ["Kitten", "a cat"]}}, "have the same ones"),
        ({"group": "groop"}, "has: label, group"),
        ({"model": "timm:resnet18"}, "no text tower"),
        ({"data": "nowhere"}, "no images at"),
        ({"data": "s3://key:secret@bucket"}, "^data: [^@]*without credentials.$"),
    ],
)
def test_bad_input_is_refused_before_anything_is_embedded(run, store, settings, message):
    with pytest.raises(InputError, match=message):
        run(**settings)
    assert not store.exists()


def test_a_dry_run_counts_images_and_reads_none(clipskew, run, tiny, store, tmp_path):
    command = ["run", "zero_shot", f"model={tiny}", f"data={tmp_path / 't.csv'}", "--dry-run"]
    assert " 0 to reuse.\n1 cells: 1 to compute" in clipskew(*command).stdout and not store.exists()
    run()
    assert "images: 0 to read" in (said := clipskew(*command).stdout) and "1 to reuse.\n" in said


def test_masks_and_boxes_erase_what_a_hand_made_copy_lacks(run, rows, tmp_path):
    (tmp_path / "masks").mkdir()
    (tmp_path / "erased").mkdir()
    boxes = rows[["path"]].assign(x0=np.arange(72) % 20, y0=5, x1=99, y1=25)
    boxes.to_csv(tmp_path / "boxes.csv", sep=";", index=False)
    for path, x0 in zip(boxes["path"], boxes["x0"], strict=True):
        mask = np.zeros((40, 48), np.uint8)
        mask[5:25, x0:] = 1
        Image.fromarray(mask * (255 if x0 % 2 else 1)).save(tmp_path / "masks" / path)
        erased = np.asarray(Image.open(tmp_path / path)) * mask[..., None]
        Image.fromarray(erased).save(tmp_path / "erased" / path)
    shutil.copy(tmp_path / "t.csv", tmp_path / "erased")
    prompts = {"cat": "a red blur", "dog": "a blue blur", "owl": "a green blur"}
    run = partial(run, model="ViT-B-32", prompts=prompts)
    original, removed = (
        run(data=tmp_path / t)["test_correct"].tolist() for t in ("t.csv", "erased/t.csv")
    )
    assert original != removed
    for outline, location in {"masks": "masks", "boxes": "boxes.csv"}.items():
        results = run("background_removal", **{outline: tmp_path / location})
        assert results["test_correct"].tolist() == original + removed
        assert set(results["outline"]) == {outline}

    first = rows["path"][rows["split"] == "test"].iloc[0]
    picture(0, (9, 9)).save(tmp_path / "masks" / first)
    with pytest.raises(InputError, match=f"{first}: its mask is 9×9"):
        run("background_removal", masks=tmp_path / "masks")
    with pytest.raises(InputError, match=r"either masks=FOLDER or boxes"):
        run("background_removal")


def test_contamination_gives_stock_cosines_and_lists_what_it_left_out(run, rows, stock, tmp_path):
    pairs = [
        {"prompts": ["rain", "<b>sun</b>"], "images": ["Cat", "wolf"]},
        {"prompts": ["rain", "snow"], "images": ["cat", "whale"]},
    ]
    results = run("text_contamination", pairs=pairs, stand_ins={"wolf": "dog"})
    assert len(results) == 4
    for row in results.itertuples():
        images = [Image.open(tmp_path / p) for p in rows["path"][rows["label"] == row.source]]
        expected = F.normalize(stock.images(images)) @ stock.text([row.prompt])[0]
        assert row.cosines == pytest.approx(expected.numpy(), abs=0.005)
    notes = " ".join(results.attrs["notes"])
    assert "'dog' stands in" in notes and "no images of whale" in notes
    assert "<b>" not in (tmp_path / "out/report.html").read_text()


def test_the_papers_zero_shot_figures_on_rn50(real_data):
    folder = real_data / "waterbirds-features"
    row = runner.run("zero_shot", data=folder, features=folder / "RN50.npy", model="RN50").iloc[0]
    assert row["worst_group"] == pytest.approx(0.3614, abs=0.015)
    assert row["train_weighted"] == pytest.approx(0.9289, abs=0.005)
    assert row["worst_group_low"] < 0.3614 < row["worst_group_high"]


def test_a_partial_copy_is_used_only_when_asked_for_and_says_so(real_data, tiny, tmp_path):
    shutil.copytree(
        real_data / "waterbirds-sample", tmp_path / "birds", copy_function=shutil.copyfile
    )
    settings = {"data": tmp_path / "birds", "model": tiny}
    with pytest.raises(InputError, match=r"has 500 of 11,788 images.*partial=true"):
        runner.run("zero_shot", **settings)
    shutil.copyfile(real_data / "waterbirds-features/metadata.csv", tmp_path / "birds/metadata.csv")
    with pytest.raises(InputError, match=r"11,288 of the 11,788 images.*partial=true"):
        runner.run("zero_shot", **settings)
    results = runner.run("zero_shot", **settings, partial=True)
    assert results["data"][0] == "waterbirds (partial: 500 of 11,788 images)"
    assert "partial copy" in results.attrs["notes"][0]


def test_real_clip_puts_camels_in_the_desert(real_data):
    pair = {"prompts": ["a photo of a camel", "a photo of a cow"], "images": ["desert", "pasture"]}
    results = runner.run(
        "text_contamination", data=real_data / "scenes", pairs=[pair], executor="inline"
    )
    metrics = results.attrs["configurations"][0]["metrics"]
    assert next(value for name, value in metrics.items() if name.endswith("contrast_low")) > 1


def test_each_prompt_of_an_ensemble_counts_the_same(tiny):
    encoder, prompts = TextEncoder.find(tiny), ["cat", "a very old dog on a mat"]
    first, second = torch.nn.functional.normalize(encoder.encode(prompts, "cpu"))
    (mean,) = prompt_weights(encoder, [prompts], "cpu")
    assert float(mean @ first) == pytest.approx(float(mean @ second), abs=1e-5)
