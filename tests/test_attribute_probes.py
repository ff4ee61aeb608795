"""`attribute_probes` on generated features, and runs side by side."""

import numpy as np
import pandas as pd
import pytest

import runner
from runner import InputError
from runner.datasets import celeba
from runner.reporting.files import to_latex
from runner.reporting.report import Table

pytestmark = pytest.mark.usefixtures("untracked")


@pytest.fixture
def table():
    rng, count = np.random.default_rng(0), 900
    x = rng.standard_normal((count, 24)).astype(np.float32)
    x[:, 20:] += 3
    rows = pd.DataFrame(
        {
            "path": [f"{i}.png" for i in range(count)],
            "split": np.repeat(["train", "val", "test"], [500, 150, 250]),
            "site": rng.choice(["A", "B", "C"], count),
            "easy": (x[:, 0] > 0).astype(int),
            "hard": (x[:, 1] + 2 * rng.standard_normal(count) > 0).astype(int),
            "shape": np.array(["dot", "ring", "star"])[x[:, 2:5].argmax(1)],
            "rare": (np.arange(count) % 100 == 0).astype(int),
            "note": [f"photo {i}" for i in range(count)],
            "camera": ["Canon", "canon", "Sony"] * (count // 3),
            "holed": ["", "x", "y"] * (count // 3),
        }
    )
    rows.attrs["x"] = x
    return rows


@pytest.fixture
def run(table, tiny, tmp_path):
    np.save(tmp_path / "x.npy", table.attrs["x"])

    def run(study="attribute_probes", **settings):
        table.to_csv(tmp_path / "data.csv", index=False)
        given = {"data": tmp_path / "data.csv", "features": tmp_path / "x.npy", "model": tiny}
        defaults = {"group": "site", "seeds": 2, "lr": 0.1, "batch_size": 100}
        return runner.run(study, **given | defaults | settings)

    return run


def read_table(results, name):
    return pd.read_csv(f"{results.attrs['out']}/tables/{name}.csv", dtype=str)


def test_every_column_is_probed_and_sorted(run):
    results = run()
    assert list(read_table(results, "summary")["label"])[-3] == "hard"
    worst = results.groupby("label")["worst_group"].mean()
    assert worst["easy"] > 0.85 and worst["shape"] > 0.75 > worst["hard"]
    for reason in ("note (900 different", "camera (one camera spelt", "holed (it has empty"):
        assert reason in results.attrs["notes"][0]
    alone = run(label="shape", seeds=[1], recompute=True)
    together = results[(results["label"] == "shape") & (results["seed"] == 1)]
    assert alone["test_correct"].item() == together["test_correct"].item()


def test_empty_groups_and_one_class_probes_are_shown_and_stop_nothing(run, table):
    table.loc[
        (table["split"] == "test") & (table["easy"] == 1) & (table["site"] == "C"), "site"
    ] = "A"
    table.loc[table["split"] == "train", "rare"] = 0
    results = run(label=["easy", "rare"], method="erm")
    easy, rare = (results[results["label"] == label] for label in ("easy", "rare"))
    assert easy["test_accuracy[1 / C]"].isna().all() and (easy["test_size[1 / C]"] == 0).all()
    assert (easy["worst_group"] > 0.8).all() and not easy["one_class"].any()
    assert rare["one_class"].all() and (rare["worst_group"] == 0).all()
    groups = read_table(results, "groups").set_index(["label", "group"])
    assert groups["test accuracy"]["easy", "1 / C"] == "empty"
    notes = " ".join(results.attrs["notes"])
    assert "no test images" in notes and "easy: 1 / C" in notes and "rare, erm" in notes


def test_missing_splits_are_refused_with_the_way_out(run, table):
    table["split"] = table["split"].replace("val", "train")
    with pytest.raises(InputError, match=r"no validation images.*erm_one_epoch"):
        run()
    assert set(run(label="easy", method="erm_one_epoch")["supervision"]) == {"class"}
    table["split"] = "test"
    with pytest.raises(InputError, match="no training images"):
        run()


def test_without_groups_no_row_claims_them(run):
    assert set(run(label="easy", group="none", method=["erm", "reweighted"])["supervision"]) == {
        "class"
    }


def test_table_3_is_consistent_with_celebas_published_counts():
    counts = celeba.table_3()
    assert len(counts) == 34 and set(counts.sum(axis="columns")) == {162_770}
    assert tuple(counts.loc["blond_hair"]) == celeba.PUBLISHED.counts["train"]


def test_report_pools_seeds_counts_shared_cells_once_and_keeps_settings_apart(
    run, clipskew, tmp_path, tiny
):
    runs = {
        "a": run(label="hard", seeds=[0, 1], out=tmp_path / "a"),
        "b": run(
            "visual_distiller",
            label="hard",
            seeds=[1, 2],
            method="reweighted",
            projection="none",
            out=tmp_path / "b",
        ),
        "c": run(label="hard", seeds=[0, 1], lr=0.5, out=tmp_path / "c"),
        "d": runner.run(
            "promptcraft_grid", model=tiny, words=["cat", "dog"], steps=0, out=tmp_path / "d"
        ),
    }
    done = clipskew("report", *(tmp_path / name for name in runs), "--out", tmp_path / "merged")
    assert done.exit_code == 0, done.output
    merged = pd.read_csv(tmp_path / "merged/tables/accuracy.csv").set_index("lr")[
        f"data.csv: {tiny}"
    ]
    pooled = 100 * pd.concat([runs["a"], runs["b"][1:]])["worst_group"]
    assert merged[0.1] == f"{pooled.mean():.1f} ± {pooled.std():.1f}" != merged[0.5]
    assert "50.0%" in (tmp_path / "merged/tables/recovery.csv").read_text()
    assert "$\\pm$" in (tmp_path / "merged/tables/accuracy.tex").read_text()

    assert "not a finished run" in clipskew("report", tmp_path).output
    assert clipskew("report", tmp_path / "a", "--out", tmp_path / "a").exit_code == 2
    assert (tmp_path / "a/figures/attributes.pdf").read_bytes().startswith(b"%PDF")


def test_report_never_pools_other_data_of_the_same_name(run, table, clipskew, tmp_path):
    run(label="hard", out=tmp_path / "before")
    train = table["split"] == "train"  # the groups keep their sizes
    table.loc[train, ["hard", "site"]] = table.loc[train, ["hard", "site"]].to_numpy()[::-1]
    run(label="hard", seeds=[2, 3], out=tmp_path / "after")
    clipskew("report", tmp_path / "before", tmp_path / "after", "--out", tmp_path / "merged")
    assert list(pd.read_csv(tmp_path / "merged/tables/accuracy.csv")["run"]) == ["before", "after"]


def test_report_lines_up_data_sets_whose_labels_have_other_names(run, table, clipskew, tmp_path):
    run(label="easy", out=tmp_path / "a")
    table.to_csv(tmp_path / "other.csv", index=False)
    run(data=tmp_path / "other.csv", label="hard", out=tmp_path / "b")
    clipskew("report", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "merged")
    merged = pd.read_csv(tmp_path / "merged/tables/accuracy.csv")
    assert merged.shape == (1, 6) and merged.notna().all(axis=None)


def test_users_text_stays_text_in_latex():
    rows = pd.DataFrame({"a_b": ["[x] \\input{y} & 5% #1\n$~^"], "n": [3]})
    lines = to_latex(Table("t", "Title\n\\evil", "", rows)).splitlines()
    assert (
        lines[0].startswith("% Title \\textbackslash{}evil") and lines[2] == r"\begin{tabular}{lr}"
    )
    assert lines[4:7] == [
        r"a\_b & n \\",
        r"\midrule",
        r"{[}x] \textbackslash{}input\{y\} \& 5\% \#1 \$\textasciitilde{}\textasciicircum{} & 3 \\",
    ]
