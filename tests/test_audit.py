"""`clipskew audit` and `predict`, as their user runs them."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from PIL import Image, ImageFilter
from sklearn.metrics import precision_score, recall_score, roc_auc_score

from tests import shortcut
from tests.conftest import example, shell, summary_of, write_model


@pytest.fixture
def table(tmp_path):
    return shortcut.write(tmp_path)


@pytest.fixture
def audit(clipskew, tiny, tmp_path, monkeypatch):
    """On `table` and its vectors, which no words describe. Returns what the command said."""
    monkeypatch.setattr("runner.audit.flow._text_encoder", lambda config: (None, []))

    def run(table, *options, status=0, out="out"):
        table.to_csv(tmp_path / "data.csv", index=False)
        given = [tmp_path / "data.csv", "--features", tmp_path / "vectors.npy", "--model", tiny]
        done = clipskew("audit", *given, "--out", tmp_path / out, *options)
        assert done.exit_code == status, done.output
        run.out = tmp_path / out
        run.read = lambda name="images.csv": pd.read_csv(run.out / name, keep_default_na=False)
        return done.output

    return run


def test_a_given_shortcut_is_named_measured_and_fixed(audit, table, clipskew, tmp_path):
    said = audit(table, "--group", "Site")
    assert "Top shortcut: site" in said and "model-labelled" not in said
    images, test = audit.read(), table[table["split"] == "test"]
    plain, fixed = (
        shortcut.worst_group(images[name][test.index], test["label"], test["site"])
        for name in ("plain_prediction", "prediction")
    )
    assert fixed > max(0.9, plain + 0.05) and f"rises by {100 * (fixed - plain):.1f} points" in said
    assert f"{plain:.0%}" in audit.read("tables/groups.csv")["plain"][0]

    options = [
        "--features",
        tmp_path / "vectors.npy",
        "--probabilities",
        "--out",
        tmp_path / "p.csv",
    ]
    assert clipskew("predict", audit.out, tmp_path / "data.csv", *options).exit_code == 0
    predicted = pd.read_csv(tmp_path / "p.csv")
    assert list(predicted) == ["id", "prediction", "confidence", "p[cat]", "p[dog]"]
    assert predicted["prediction"].equals(images["prediction"])
    assert list(predicted["confidence"]) == pytest.approx(list(predicted.iloc[:, 3:].max(axis=1)))

    rows = test.index[test["site"] == "snow"]
    is_dog, called = table["label"][rows] == "dog", predicted["prediction"][rows] == "dog"
    measures = audit.read("tables/measures.csv").query("group == 'dog / snow'").iloc[-1]
    assert measures["recall"].startswith(f"{recall_score(is_dog, called):.0%}")
    assert measures["precision"].startswith(f"{precision_score(is_dog, called):.0%}")
    assert measures["AUROC"] == pytest.approx(roc_auc_score(is_dog, predicted["p[dog]"][rows]))


def test_a_group_that_the_vectors_do_not_show_is_no_shortcut(audit, tmp_path):
    table = shortcut.write(tmp_path, skew=0.5)
    chances = np.random.default_rng(0).random(len(table))
    table["desk"] = np.where((chances < 0.9) == (table["label"] == "cat"), "left", "right")
    table.loc[::150, "desk"] = "corridor"
    assert "No shortcut was found" in audit(table, "--group", "site", "--group", "desk")
    assert summary_of(audit.out)["recommended"] == "plain"
    groups = audit.read("tables/groups.csv")
    assert set(groups[groups["group"].str.endswith("corridor")]["rank"]) == {"not ranked"}


def test_a_partly_filled_group_is_guessed_and_can_be_fed_back(
    audit, table, clipskew, tiny, tmp_path
):
    names = {"cat": "=1+1", "dog": "<script>dog</script>"}
    some = table.assign(
        site=table["site"].where(table.index % 2 == 0, "n/a"), label=table["label"].map(names)
    )
    assert "model-labelled" in audit(some, "--group", "site")
    images, page = audit.read(), (audit.out / "report.html").read_text()
    assert list(images["site_source"][:2]) == ["given", "model-labelled"]
    assert (images["site"] == table["site"]).mean() > 0.98
    assert "'=1+1" in set(images["label"]) and "<script>" not in page and "&lt;script&gt;" in page

    options = ["--features", tmp_path / "vectors.npy", "--model", tiny, "--group", "site"]
    again = clipskew("audit", audit.out / "images.csv", *options, "--out", tmp_path / "again")
    assert again.exit_code == 0 and "“=1+1" in again.output
    fed = pd.read_csv(tmp_path / "again/images.csv")
    kept = ["path", "split", "label", "site", "site_source", "clipskew_id"]
    assert fed[kept].equals(images[kept])


def test_their_model_is_audited_and_a_better_one_is_called_so(audit, table):
    said = audit(
        table.assign(mine=table["label"].str.upper()), "--group=site", "--predictions=mine"
    )
    assert "Your model gets 100%" in said and "Ours is worse" in said
    weights, train = audit.read("sample_weights.csv"), table[table["split"] == "train"]
    assert list(weights["id"]) == list(train["path"])
    totals = weights["weight"].groupby([train["label"], train["site"]]).sum()
    assert list(totals) == pytest.approx([len(train) / 4] * 4, rel=1e-4)
    lazy = table["site"].map({"snow": "cat", "sand": "dog"})
    said = audit(table.assign(mine=lazy), "--group=site", "--predictions=mine", out="second")
    assert "and 0% (0–" in said and "Ours is better" in said


def test_splits_are_made_without_leaks(audit, table, tmp_path):
    x = np.load(tmp_path / "vectors.npy")
    x[1400:1420], table.loc[1400:1419, "label"] = x[:20] + 1e-3, table["label"][:20].to_numpy()
    np.save(tmp_path / "vectors.npy", x)
    assert "divides 20 pairs of near-duplicates" in audit(table)
    assert audit.read()["split"].equals(table["split"])

    table["patient"] = table.index // 5
    assert "near-duplicates" not in audit(
        table.drop(columns="split"), "--split-by=patient", out="a"
    )
    first = audit.read()
    assert first.groupby("patient")["split"].nunique().max() == 1
    shares = pd.crosstab(first["label"], first["split"], normalize="index")
    assert shares.to_numpy() == pytest.approx(np.array([[0.2, 0.6, 0.2]] * 2), abs=0.05)
    for seed, is_same in ((0, True), (1, False)):
        audit(table.drop(columns="split"), "--split-by=patient", "--seed", seed, out=f"b{seed}")
        assert audit.read()["split"].equals(first["split"]) == is_same

    audit(table.replace({"split": {"test": "train"}}), out="c")
    assert summary_of(audit.out)["splits_made"] == ["test"]
    assert (audit.read()["split"] == "val").equals(table["split"] == "val")


def test_test_rows_decide_nothing(audit, table, tmp_path):
    audit(table, "--group=site")
    first = (audit.out / "model/model.safetensors").read_bytes()
    is_test = table["split"] == "test"
    for name in ("label", "site"):
        table.loc[is_test, name] = np.random.default_rng(0).permutation(table[name][is_test])
    audit(table, "--group=site", out="second")
    assert (audit.out / "model/model.safetensors").read_bytes() == first


@pytest.mark.parametrize(
    "change, options, message",
    [
        ({}, ["--label", "lable"], "has: label, site"),
        ({}, ["--group", "stie"], "has: label, site"),
        ({"label": "cat"}, [], "only one class"),
        ({"label": lambda t: t["label"].where(t.index > 2, "fox")}, [], "too few: 'fox' (3)"),
        ({"label": lambda t: t["label"].where(t.index > 50, "Cat")}, [], "spelt in several ways"),
        ({"age": lambda t: t.index / 7}, ["--group", "age"], "continuous numbers"),
        ({"note": lambda t: "seen " + t["path"]}, ["--group", "note"], "free text"),
        ({"mine": 0.93}, ["--predictions", "mine"], "not the name of a class"),
        ({"who": lambda t: t.index % 9}, ["--split-by", "who"], "on several sides"),
        ({}, ["--suspect", "ruler"], "ruler,no ruler"),
    ],
)
def test_bad_input_names_its_cause(audit, table, change, options, message):
    assert message in audit(table.assign(**change), *options, status=2)
    assert not (audit.out / "report.html").exists()


def test_a_classifier_is_replaced_and_a_report_uploaded_only_if_asked(
    audit, table, clipskew, store
):
    audit(table)
    saved = (file := audit.out / "model/model.safetensors").read_bytes()
    assert "--overwrite" in audit(table, "--group=site", status=2)
    assert "audit's classifier" in clipskew("run", "demo", "--out", audit.out).output
    assert file.read_bytes() == saved and not (store / "mlflow.db").exists()
    audit(table, "--group=site", "--overwrite", "--track")
    client, run = (
        MlflowClient(f"sqlite:///{store}/mlflow.db"),
        summary_of(audit.out)["mlflow_run_id"],
    )
    assert file.read_bytes() != saved and "report.html" in {
        f.path for f in client.list_artifacts(run)
    }


def test_blur_in_a_folder_is_found_and_the_classifier_stands_alone(clipskew, tiny, tmp_path, store):
    rng = np.random.default_rng(0)
    for number in range(300):
        pixels = rng.integers(0, 200, (160, 160, 3), np.uint8)
        pixels[:80] += np.uint8(rng.integers(30) + 20 * (number % 2))
        image = (
            Image.fromarray(pixels)
            .resize((40, 40), Image.NEAREST)
            .resize((160, 160), Image.NEAREST)
        )
        if number % 2 and rng.random() < 0.85:
            image = image.filter(ImageFilter.GaussianBlur(8))
        (folder := tmp_path / "photos" / ["cat", "dog"][number % 2]).mkdir(
            parents=True, exist_ok=True
        )
        image.save(folder / f"{number}.png", compress_level=1)
    out, photos = tmp_path / "audit", tmp_path / "photos"
    first = clipskew("audit", photos, "--model", tiny, "--sample", 100, "--out", tmp_path / "look")
    assert "first look, at 100 of the 300" in first.output
    said = clipskew("audit", photos, "--model", tiny, "--out", out).output
    assert "Top shortcut: blur" in said and "find: “dog / sharp” " in said
    assert (summary_of(out)["images_embedded"], summary_of(out)["images_reused"]) == (200, 100)
    page, images = (out / "report.html").read_text(), pd.read_csv(out / "images.csv")
    assert "holds thumbnails" in page and "data:image/jpeg" in page and "guessed groups" in page
    assert set(images["blur"][images["label"] == "cat"]) == {"sharp"}

    store.rename(tmp_path / "gone")
    (tmp_path / "photo.jpg").write_bytes((photos / "dog/7.png").read_bytes())
    script = example("docs/audit.md", "open_clip") + (
        "from runner.predict import predict; import sys\n"
        "predict('audit', 'photo.jpg', 'one.csv'); assert not {'ray', 'mlflow'} & set(sys.modules)"
    )
    name, chance = shell(sys.executable, "-c", script, cwd=tmp_path).stdout.split()
    (row,) = pd.read_csv(tmp_path / "one.csv").itertuples()
    assert (row.prediction, row.confidence) == (name, pytest.approx(float(chance), abs=0.02))
    assert name == images.set_index("clipskew_id")["prediction"]["dog/7.png"] and not store.exists()

    other, features = write_model(tmp_path / "other", seed=1), tmp_path / "f.parquet"
    clipskew("embed", photos / "dog/7.png", "--model", other, "--out", features)
    refused = clipskew("predict", out, photos, "--features", features, "--out", tmp_path / "p.csv")
    assert refused.exit_code == 2 and "not those of this classifier" in refused.output
    about = json.loads((file := out / "model/model.json").read_text())
    for edit, message in (({"format": 2}, "newer clipskew"), ({"classes": ["cat"]}, "damaged")):
        file.write_text(json.dumps(about | edit))
        assert message in clipskew("predict", out, photos, "--out", tmp_path / "p.csv").output


def test_groups_known_only_in_the_test_split_guess_nothing(audit, table):
    said = audit(table.assign(site=table["site"].where(table["split"] == "test")), "--group=site")
    assert "too few outside the test split" in said
    assert set(audit.read()["site_source"]) == {"", "given"}


def test_a_patients_images_count_as_fewer_in_an_interval(audit, table):
    def width(**columns):
        audit(table.assign(**columns), "--predictions=mine", "--split-by=who", "--overwrite")
        rows = audit.read("tables/measures.csv").query("classifier == 'your model'")
        low, high = rows["recall"].iloc[0].partition("(")[2].rstrip(")").split("–")
        return int(high) - int(low)

    mine = table["label"].where(table.index // 50 % 2 == 0, "dog")
    assert width(mine=mine, who=table.index // 50) > 3 * width(mine=mine, who=table.index)


def test_a_group_without_exceptions_and_a_rare_class_lead_the_verdict(audit, table):
    rare = table["label"].where(table.index % 40 > 0, "fox")
    said = audit(table.assign(label=rare, desk=rare.eq("cat")), "--group=desk")
    assert "Possible shortcut: desk" in said and "No shortcut" not in said
    assert "too few images to rank" in said and ": “fox” " in said


def test_a_group_column_is_used_and_other_columns_are_checked(audit, table):
    day = np.where(table["site"] == "snow", 0, 150) + table.index % 140
    dates = (pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D")).strftime("%Y-%m-%d")
    table = table.rename(columns={"site": "group"}).assign(taken=dates, shelf=table.index % 3)
    assert "add --group taken" in audit(table)
    found = [(s["column"], s["source"], s["status"]) for s in summary_of(audit.out)["shortcuts"]]
    assert found == [("group", "given", "shortcut"), ("taken", "column", "not_fixed")]
    audit(table, "--group=none", out="second")
    assert "given" not in {s["source"] for s in summary_of(audit.out)["shortcuts"]}


def test_a_patient_column_is_noticed_and_keeps_the_figures_honest(audit, tmp_path):
    """Each patient has a look of their own and a class by chance, so nothing can be learnt."""
    rng, patient = np.random.default_rng(0), np.arange(160) // 8
    np.save(
        tmp_path / "vectors.npy", rng.normal(4, 2, (20, 24))[patient] + rng.normal(0, 1, (160, 24))
    )
    table = pd.DataFrame({"path": range(160), "label": patient % 2, "patient": patient})
    assert "same patient look alike" in audit(table)
    assert summary_of(audit.out)["split_by"] == "patient"
    honest = pd.read_parquet(audit.out / "results.parquet")["test_mean"].max()
    audit(table, "--split-by=none", out="leaky")
    assert honest < 0.7 < 0.9 < pd.read_parquet(audit.out / "results.parquet")["test_mean"].min()


def test_labels_that_are_noise_are_called_so(audit, table):
    said = audit(table.assign(label=np.random.default_rng(0).permutation(table["label"])))
    assert "Cannot tell" in said and "The labels may be noise" in said
    assert summary_of(audit.out)["obstacle"] == "at_chance"


def test_a_fix_that_leaves_a_group_near_chance_says_so(audit, table, tmp_path):
    x = np.load(tmp_path / "vectors.npy")
    is_hard = table.eval("split == 'test' and label == 'dog' and site == 'snow'")
    x[is_hard] = x[table.eval("label == 'cat' and site == 'snow'")][: is_hard.sum()] + 0.02
    np.save(tmp_path / "vectors.npy", x)
    assert "near chance, or under it, in “dog / snow”" in audit(table, "--group=site")


def test_copies_of_the_class_are_no_shortcut_but_a_site_that_equals_it_is(audit, tmp_path):
    table = shortcut.write(tmp_path, skew=0.5)
    is_dog = table["label"] == "dog"
    table = table.assign(
        label_id=1 * is_dog, old_model=table["label"].mask(table.index % 9 == 0, "dog")
    )
    assert "No shortcut was found" in audit(table)
    audit.read().drop(columns="split_source").to_csv(tmp_path / "theirs.csv", index=False)
    assert "No shortcut was found" in audit(pd.read_csv(tmp_path / "theirs.csv"), out="again")
    assert "Shortcut suspected: clinic" in audit(table.assign(clinic=1 * is_dog), out="clinic")


def test_failing_on_the_test_split_is_no_all_clear(audit, tmp_path):
    table = shortcut.write(tmp_path, skew=1).drop(columns="site")
    is_wrong = (table["split"] != "test") & (table.index % 25 == 0)
    audit(
        table.assign(
            label=table["label"].mask(is_wrong, table["label"].map({"cat": "dog", "dog": "cat"}))
        )
    )
    assert summary_of(audit.out)["obstacle"] == "unlike_test"


def test_a_class_with_one_patient_gets_no_figure(audit, table):
    is_fox = table.index < 30
    table = table.assign(
        label=table["label"].mask(is_fox, "fox"), who=(table.index // 5).where(~is_fox, 0)
    )
    said = audit(table.drop(columns="split"), "--split-by=who", "--group=site")
    assert "none can be held out: fox" in said and "worst group, “fox" not in said
