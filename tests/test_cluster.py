"""Studies on the whole stack: two Ray nodes, S3, and an MLflow server on PostgreSQL."""

import json
import os
import re
import shutil
import subprocess
from functools import partial
from urllib.parse import quote

import pytest
import torch
from playwright.sync_api import expect

import runner
from infra.stack import throwaway
from runner import locations
from runner.provenance import commit
from tests import shortcut
from tests.composed import compose
from tests.conftest import CLIPSKEW, ROOT, example
from tests.planted import plant

pytestmark = pytest.mark.stack
pytest_plugins = ["tests.stack_fixtures"]


def as_arguments(settings):
    return [f"{key}={value}" for key, value in settings.items()]


def test_the_grid_matches_a_local_run_with_and_without_a_working_directory(
    submit, untracked, request
):
    """The tolerance: the same text, and cosines within 1e-4, on one kind of CPU and one thread."""
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    rates = [0.01 + 0.001 * i for i in range(8)]
    settings = {"words": ["zebra", "dolphin"], "steps": 15, "precision": "float32", "lr": rates}
    local = runner.run("promptcraft_grid", **settings, device="cpu", executor="inline")
    for upload in (False, True):
        job = submit("promptcraft_grid", *as_arguments(settings), upload=upload).end()
        results, summary = job.results(), job.summary()
        assert (summary["executor"], summary["nodes_used"]) == ("ray", 2)
        assert summary["provenance"]["commit"] == commit()
        assert results[["key", "recovered"]].equals(local[["key", "recovered"]])
        assert list(results["cosine"]) == pytest.approx(list(local["cosine"]), abs=1e-4)
    assert local["recovered"].nunique() > 2


def test_the_distiller_from_images_on_s3_and_its_review_in_mlflow(
    stack, submit, mlflow, page, tiny, tmp_path, untracked
):
    """The tolerance: no group's accuracy differs by more than one image."""
    root = compose(tmp_path / "composed")
    for name in locations.walk(str(root)):
        stack.s3.put_object(Bucket="clipskew", Key=f"birds/{name}", Body=(root / name).read_bytes())
    settings = {"model": tiny, "projection": ["none", "class_images"], "n_vectors": 3, "seeds": 3}
    local = runner.run(
        "visual_distiller", data=root / "data.csv", backgrounds=root / "places", **settings
    )
    settings |= {
        "data": "s3://clipskew/birds/data.csv",
        "backgrounds": "s3://clipskew/birds/places",
    }
    for upload in (False, True):
        job = submit(
            "visual_distiller", *as_arguments(settings), "shard_seconds=0.002", upload=upload
        ).end()
        results, summary = job.results(), job.summary()
        assert summary["nodes_used"] == 2 and summary["images_embedded"] > 288
        assert results["key"].equals(local["key"])
        for group in local["groups"][0]:
            gap = results[f"test_accuracy[{group}]"] - local[f"test_accuracy[{group}]"]
            assert (gap.abs() * local[f"test_size[{group}]"]).max() < 1.01

    parent = mlflow.get_run(summary["mlflow_run_id"])
    experiment, server = parent.info.experiment_id, stack.variables["MLFLOW_TRACKING_URI"]
    assert parent.info.artifact_uri.startswith("mlflow-artifacts:")
    condition = "tags.study = 'visual_distiller' AND tags.method = 'erm'"
    condition += f" AND tags.`mlflow.parentRunId` = '{parent.info.run_id}'"
    found = mlflow.search_runs([experiment], condition, order_by=["metrics.worst_group DESC"])
    best = results[results["method"] == "erm"].groupby("projection")["worst_group"].mean()
    assert [run.data.params["projection"] for run in found] == list(best.sort_values().index[::-1])

    expect.set_options(timeout=60_000)
    view = f"searchFilter={quote(condition)}&orderByAsc=false"
    view += f"&orderByKey={quote('metrics.`worst_group`')}"
    page.goto(f"{server}/#/experiments/{experiment}/runs?workflowType=machine_learning&{view}")
    names = page.get_by_role("link", name=re.compile(", (erm|reweighted|zero_shot), "))
    expect(names).to_have_text([run.info.run_name for run in found])
    ids, within = (quote(json.dumps(v)) for v in ([run.info.run_id for run in found], [experiment]))
    page.goto(f"{server}/#/compare-runs?runs={ids}&experiments={within}")
    expect(page.get_by_text("Comparing 2 Runs").first).to_be_visible()
    run = f"{server}/#/experiments/{experiment}/runs/{parent.info.run_id}"
    page.goto(f"{run}/artifacts/measures.json")
    expect(page.get_by_text("class_images").first).to_be_visible()
    page.goto(f"{run}/artifacts/figures/projections.png")
    page.reload()
    expect(page.locator("img[alt='figures/projections.png']").first).to_be_visible()


@pytest.fixture
def refused(stack, tiny):
    """`clipskew run` from this shell, on the stack's cluster. Returns what it said."""

    def run(*arguments, status=1, **variables):
        command = [CLIPSKEW, "run", "promptcraft_grid", f"model={tiny}", "words=[cat]", *arguments]
        done = subprocess.run(
            command,
            env=stack.environment | variables,
            capture_output=True,
            text=True,
            timeout=200,
            cwd="/",
        )
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        assert "1/1 cells" not in done.stderr
        return done.stderr

    return run


def test_a_store_that_the_nodes_cannot_see_is_refused(refused, tmp_path):
    with throwaway(tmp_path / "other", ["s3"]) as other:
        assert "can't see the store s3://clipskew/store" in refused(**other.variables)


def test_workers_refuse_other_code(refused, tmp_path):
    for folder in ("runner", "configs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    with (tmp_path / "runner/errors.py").open("a") as file:
        file.write("# edited\n")
    assert "other clipskew code than the driver" in refused(PYTHONPATH=os.fspath(tmp_path))


def test_gpus_that_cannot_come_are_refused(refused):
    assert "no GPU, and no autoscaler. Add a GPU node" in refused("device=cuda")


def test_a_run_that_gets_no_worker_ends_and_says_what_it_waits_for(stack, refused):
    hold = (
        "import ray, sys; ray.init(); cpus = int(ray.cluster_resources()['CPU']);"
        "ray.util.placement_group([{'CPU': 1}] * cpus).wait(); print(flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["python", "-c", hold], env=stack.environment, **pipes) as holder:
        holder.stdout.readline()
        said = refused("stall_minutes=0.1")
    assert "waits for a worker to start on 1 CPU" in said and "of which 0 are free" in said


def test_an_out_folder_that_ray_would_delete_is_refused(stack):
    command = [*stack.submit, "--working-dir", ".", "--", "python", "jobs/promptcraft_grid.py"]
    done = subprocess.run(
        [*command, "--out", "out"], capture_output=True, text=True, env=stack.environment, cwd=ROOT
    )
    assert done.returncode != 0 and "Ray deletes" in done.stdout


def test_a_multi_label_model_from_images_on_s3_is_the_local_one(
    stack, submit, mlflow, tiny, tmp_path, untracked
):
    (root := tmp_path / "planted").mkdir()
    plant(root, train=120, test=60)
    for name in locations.walk(str(root)):
        stack.s3.put_object(Bucket="clipskew", Key=f"dots/{name}", Body=(root / name).read_bytes())
    settings = {"model": tiny, "variant": "causal", "width": 16, "clusters": 4, "seeds": 2}
    settings |= {"epochs": 3, "linear_epochs": 3, "precision": "float32"}
    job = submit("causal_multilabel", "data=s3://clipskew/dots/data.csv", *as_arguments(settings))
    local = runner.run("causal_multilabel", data=root / "data.csv", executor="inline", **settings)
    results = job.end().results()
    assert results["key"].equals(local["key"])
    assert list(results["map"]) == pytest.approx(list(local["map"]), abs=0.01)
    saved = mlflow.list_artifacts(job.summary()["mlflow_run_id"], "model")
    assert {file.path for file in saved} == {"model/model.json", "model/model.safetensors"}


def test_a_plugin_reaches_workers_that_cannot_see_its_file(stack, submit, tiny, tmp_path):
    shortcut.write(tmp_path)
    for name in ("data.csv", "vectors.npy"):
        stack.s3.put_object(
            Bucket="clipskew", Key=f"pets/{name}", Body=(tmp_path / name).read_bytes()
        )
    # The driver reads the file once, and loading it removes it.
    removal = (
        f"import pathlib; pathlib.Path({str(tmp_path / 'mine.py')!r}).unlink(missing_ok=True)\n"
    )
    (tmp_path / "mine.py").write_text(example("docs/methods.md", "@method") + removal)
    settings = {"data": "s3://clipskew/pets/data.csv", "features": "s3://clipskew/pets/vectors.npy"}
    settings |= {"model": tiny, "group": "site", "plugins": tmp_path / "mine.py"}
    job = submit("compare_methods", *as_arguments(settings), "method=[erm,centroids]").end()
    assert job.summary()["executor"] == "ray" and not (tmp_path / "mine.py").exists()
    assert job.results().query("method == 'centroids'")["val_mean"].min() > 0.85
