"""`clipskew store`, and what earlier releases stored."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import runner
from runner import pipeline
from runner.cli import app
from runner.studies import resolve
from tests.conftest import write_model, write_pictures


@pytest.fixture
def data(tmp_path):
    names = [
        f"{s}/{c}/{i}.png" for s in ("train", "val", "test") for c in ("cat", "dog") for i in (0, 1)
    ]
    return write_pictures(tmp_path / "images", names)


def listed(clipskew, *options):
    return [line.split() for line in clipskew("store", "list", *options).stdout.splitlines()[2:-1]]


def test_list_and_remove(clipskew, data, tiny, store, tmp_path, untracked):
    other = write_model(tmp_path / "other", seed=1)
    runner.run("zero_shot", data=data, model=[tiny, other])
    report = next((store / "runs").iterdir()).relative_to(store)
    mine = ["notes.txt", "runs/x/summary.json", f"{report}/mine.txt", "results/a/b/c/d/e.parquet"]
    for name in mine:
        (store / name).parent.mkdir(parents=True, exist_ok=True)
        (store / name).write_text("[1]")
    items = listed(clipskew)
    assert [item[0] for item in items] == [
        *sorted(["features", "results", "runs"] * 2),
        *["other"] * 4,
    ]
    files = [file for file in store.rglob("*") if file.is_file()]
    assert sum(int(item[4]) for item in items) == len(files)
    assert (
        f"10 items, {sum(f.stat().st_size for f in files) / 1000:.1f} kB"
        in clipskew("store", "list").stdout
    )

    for refused in (
        [],
        ["notes.txt", "--yes"],
        ["--kind=other", "--yes"],
        ["--model=RN50", "--yes"],
    ):
        assert clipskew("store", "remove", *refused).exit_code == 2
    chosen = ["store", "remove", "--kind=features", f"--model={other}"]
    for answer in ("n\n", ""):
        assert CliRunner().invoke(app, chosen, input=answer).exit_code == 1
    assert all(file.exists() for file in files)
    assert CliRunner().invoke(app, chosen, input="y\n").exit_code == 0
    (results,) = listed(clipskew, "--kind=results", f"--model={tiny}")
    assert clipskew("store", "remove", results[1], "--yes").exit_code == 0
    again = runner.run("zero_shot", data=data, model=[tiny, other]).attrs
    assert [again[k] for k in ("images_embedded", "cells_computed", "cells_reused")] == [8, 1, 1]
    for kind in ("features", "results", "runs"):
        assert clipskew("store", "remove", f"--kind={kind}", "--yes").exit_code == 0
    left = {str(file.relative_to(store)) for file in store.rglob("*") if file.is_file()}
    assert {name for name in left if not name.startswith("contents/")} == set(mine)


def test_a_run_is_rebuilt_without_its_data_its_cells_or_its_folder(
    clipskew, embed, data, tiny, store, tmp_path
):
    embed(data)
    first = runner.run(
        "attribute_probes", data=data, features=embed.out, seeds=2, out=tmp_path / "out"
    ).attrs
    files = {
        f.relative_to(tmp_path / "out"): f.read_bytes() for f in (tmp_path / "out").rglob("*.*")
    }
    assert f"run {first['mlflow_run_id']}" in clipskew("store", "rebuild", tmp_path / "out").stdout
    (tmp_path / "out/config.yaml").write_text("study: zero_shot")
    assert "has been changed" in clipskew("store", "rebuild", tmp_path / "out").stderr
    (data / "summary.json").write_text("mine")
    assert clipskew("store", "rebuild", first["run"], "--out", data).exit_code == 2
    for folder in (data, tmp_path / "out", store / "results", store / "features"):
        shutil.rmtree(folder)
    embed.out.unlink()

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/new.db")
        done = clipskew("store", "rebuild", first["run"], "--out", tmp_path / "again")
    assert done.exit_code == 0, done.output
    changed = {
        name.name for name, was in files.items() if (tmp_path / "again" / name).read_bytes() != was
    }
    assert changed == {"summary.json", ".clipskew.json"}
    summary = json.loads((tmp_path / "again/summary.json").read_text())
    assert summary["run"] == first["run"] and summary["mlflow_run_id"] not in (
        None,
        first["mlflow_run_id"],
    )
    assert "not a finished run" in clipskew("store", "rebuild", "nothing").stderr


def test_cells_keep_the_keys_and_places_that_release_0_1_gave_them(real_data, store):
    data = real_data / "waterbirds-features"
    requests = [
        resolve("promptcraft_grid", ["words=[cat]"]),
        resolve("zero_shot", [f"data={data}", f"features={data}/RN50.npy", "model=RN50"]),
    ]
    works = [pipeline.dry_run(request)[0][0] for request in requests]
    assert [
        (Path(work.shelf.folder).relative_to(store).parts, work.cells["key"][0]) for work in works
    ] == [
        (
            (
                "results",
                "v1",
                "inversion",
                "b0baca587e5691f01b8cb8f63012a0d9",
                "8b550fc9f4efa0fe8e9a41b0c05c3b14",
            ),
            "73d4449e325d341fb925a5ba465082d4",
        ),
        (
            (
                "results",
                "v1",
                "classification",
                "18ee1456889f11c0cdc3a3a5c9c46275",
                "2ffe33ea6dc2f1f29c631e418eb4e274",
            ),
            "4a7155e26162286d273889b31a742757",
        ),
    ]


def test_a_report_is_made_again_only_if_something_changed(tiny, tmp_path, untracked, monkeypatch):
    settings = {"model": tiny, "words": ["cat", "dog"], "steps": 0, "out": tmp_path / "out"}
    first = runner.run("promptcraft_grid", **settings).attrs
    with monkeypatch.context() as patched:
        patched.setattr("runner.publishing.report_files", None)
        again = runner.run("promptcraft_grid", **settings).attrs
        assert all(again[name] == first[name] for name in ("run", "headline", "configurations"))
        with pytest.raises(TypeError):
            runner.run("promptcraft_grid", **settings | {"words": ["cat", "owl"]})
    (table := tmp_path / "out/tables/pairs.csv").unlink()
    runner.run("promptcraft_grid", **settings)
    assert "dog" in table.read_text()
