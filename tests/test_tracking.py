import os
import time
from unittest import mock

import pandas as pd
import pytest
from mlflow import MlflowClient

import runner
from infra.stack import free_port
from runner.evaluators.inversion import Inversion
from runner.provenance import commit
from runner.tracking import server
from runner.tracking.runs import StudyRun
from tests.conftest import wait_until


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


def test_a_sweep_is_logged_as_it_goes_and_an_interrupted_one_is_taken_up(tiny, store, monkeypatch):
    settings = {"model": tiny, "words": ["cat", "dog"], "steps": [0, 1, 2, 3]}
    computed, compute = [], Inversion.compute

    def runs():
        client = MlflowClient(f"sqlite:///{store / 'mlflow.db'}")
        return {run.info.run_id: run.info.status for run in client.search_runs(["1"])}

    def interrupted(self, *arguments):
        if len(computed) == 2:
            wait_until(lambda: logged.call_count == 2)
            raise KeyboardInterrupt
        computed.append(self)
        return compute(self, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Inversion, "compute", interrupted)
        logged = mock.create_autospec(StudyRun._add_child, side_effect=StudyRun._add_child)
        patch.setattr(StudyRun, "_add_child", logged)
        runner.run("promptcraft_grid", **settings)
    before = runs()
    assert sorted(before.values()) == ["FINISHED", "FINISHED", "KILLED"]
    runner.run("promptcraft_grid", **settings)
    assert before.keys() < runs().keys() and list(runs().values()) == ["FINISHED"] * 5

    # A driver that was killed outright is found out by any later run of the study.
    client = MlflowClient(f"sqlite:///{store / 'mlflow.db'}")
    dead, alive = (
        client.create_run("1", tags={"study": "promptcraft_grid", "alive": time.time() - age})
        for age in (3600, 0)
    )
    runner.run("promptcraft_grid", **settings)
    assert [runs()[run.info.run_id] for run in (dead, alive)] == ["KILLED", "RUNNING"]


def test_a_job_that_gives_up_leaves_its_twins_run_finished(tiny, store, monkeypatch):
    settings, ids = {"model": tiny, "words": ["cat"], "steps": 1}, []

    def twin_first(self, *arguments):
        monkeypatch.undo()
        monkeypatch.setenv("CLIPSKEW_STORE", str(store))
        wait_until(lambda: opened.call_count)
        ids.append(runner.run("promptcraft_grid", **settings).attrs["mlflow_run_id"])
        raise KeyboardInterrupt

    monkeypatch.setattr(Inversion, "compute", twin_first)
    monkeypatch.setattr(StudyRun, "beat", opened := mock.Mock())
    with pytest.raises(KeyboardInterrupt):
        runner.run("promptcraft_grid", **settings)
    again = runner.run("promptcraft_grid", **settings, recompute=True)
    (run,) = MlflowClient(f"sqlite:///{store / 'mlflow.db'}").search_runs(["1"])
    assert run.info.status == "FINISHED" and [run.info.run_id] == ids == [
        again.attrs["mlflow_run_id"]
    ]


def test_a_database_whose_creation_was_cut_short_is_made_again(store, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("alembic.command.upgrade", mock.Mock(side_effect=KeyboardInterrupt))
        server.open_experiment("study", str(store))
    assert not (store / "mlflow.db").exists()
    assert server.open_experiment("study", str(store))[1] == "1"
    assert {file.name for file in store.iterdir()} <= {"mlflow.db", "mlflow.lock"}


@pytest.mark.parametrize("scheme", ["http", "nonsense"])
def test_a_dead_server_stops_new_compute_costs_no_result_and_leaks_no_password(
    clipskew, tiny, tmp_path, monkeypatch, scheme
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"{scheme}://me:hunter2@127.0.0.1:{free_port()}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    out = tmp_path / "out"
    done = clipskew("run", "promptcraft_grid", f"model={tiny}", "words=[cat]", "--out", out)
    assert done.exit_code == 1 and "unset that" in done.stderr and "cells," not in done.stderr
    assert "hunter2" not in done.output

    with monkeypatch.context() as elsewhere:
        elsewhere.setattr("runner.tracking.Tracker.check", lambda self, study: None)
        clipskew("run", "promptcraft_grid", f"model={tiny}", "words=[cat]")
    done = clipskew("run", "promptcraft_grid", f"model={tiny}", "words=[cat]", "--out", out)
    assert done.exit_code == 0 and "MLflow did not take this run" in done.stderr
    written = b"".join(file.read_bytes() for file in out.rglob("*") if file.is_file())
    assert "hunter2" not in done.output and b"hunter2" not in written
