import os

import pandas as pd
import pytest
from mlflow import MlflowClient

import runner
from benchmarks.ray_head import free_port
from runner.provenance import commit


def test_a_run_holds_its_record_and_is_logged_once(tiny, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {"model": tiny, "words": {"crème <1>": ["cat", "dog"]}, "steps": [0, 1]}

    with monkeypatch.context() as broken:
        broken.delattr(MlflowClient, "log_table")
        assert runner.run("promptcraft_grid", **settings).attrs["mlflow_run_id"] is None
    results = runner.run("promptcraft_grid", **settings)
    run_id = results.attrs["mlflow_run_id"]
    assert runner.run("promptcraft_grid", **settings).attrs["mlflow_run_id"] == run_id

    client = MlflowClient(f"sqlite:///{store / 'mlflow.db'}")
    parent = client.get_run(run_id)
    runs = client.search_runs([parent.info.experiment_id])
    assert [run.info.status for run in runs] == ["FINISHED"] * 3
    assert parent.data.params["steps"] == "[0, 1]"
    assert parent.data.tags["commit"] == commit()
    assert parent.data.tags["hardware"] == results["hardware"][0]
    assert {"version.torch", "version.ray"} <= parent.data.tags.keys()
    children = {run.info.run_name: run.data for run in runs if run.info.run_id != run_id}
    assert children["steps=0"].params["steps"] == "0"
    assert children["steps=0"].metrics["exact"] == 0.5
    names = {artifact.path for artifact in client.list_artifacts(run_id)}
    assert {"config.yaml", "report.html", "figures", "pairs.json"} <= names
    logged = pd.read_parquet(client.download_artifacts(run_id, "results.parquet"))
    pd.testing.assert_frame_equal(logged, results)
    assert os.listdir() == ["store"]  # noqa: PTH208


@pytest.mark.parametrize("scheme", ["http", "nonsense"])
def test_a_dead_server_costs_no_result_and_leaks_no_password(
    clipskew, tiny, tmp_path, monkeypatch, scheme
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"{scheme}://me:hunter2@127.0.0.1:{free_port()}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    out = tmp_path / "out"
    done = clipskew("run", "promptcraft_grid", f"model={tiny}", "words=[cat]", "--out", out)
    assert done.exit_code == 0 and "MLflow did not take this run" in done.stderr
    written = b"".join(file.read_bytes() for file in out.rglob("*") if file.is_file())
    assert "hunter2" not in done.output and b"hunter2" not in written
