"""Parts of the stack fail in the middle of a job."""

import itertools
import time
from contextlib import suppress

import psutil
import pytest

from tests.conftest import picture, write_pictures

pytestmark = pytest.mark.stack
pytest_plugins = ["tests.stack_fixtures"]

SHARDS, CELLS_A_SHARD, WORKERS = 20, 4, 2
_steps = itertools.count(400)


@pytest.fixture
def grid(submit, tiny):
    """A shard for each rate. Each test has its own number of steps, and so its own MLflow runs."""
    steps = next(_steps)

    def start(rates=range(1, SHARDS + 1), **options):
        settings = [f"steps={steps}", f"lr={[rate / 1000 for rate in rates]}", "words=[cat, dog]"]
        return submit("promptcraft_grid", f"model={tiny}", *settings, **options)

    start.steps = steps
    return start


def assert_whole(job, shards=SHARDS, spare=WORKERS):
    results = job.results()
    assert len(results) == results["key"].nunique() == shards * CELLS_A_SHARD
    stored = job.stored_keys()
    assert stored.duplicated().sum() <= spare * CELLS_A_SHARD


def assert_logged_once(mlflow, grid, job):
    experiment = mlflow.get_experiment_by_name("promptcraft_grid").experiment_id
    runs = mlflow.search_runs([experiment], f"params.steps = '{grid.steps}'")
    assert [run.info.status for run in runs] == ["FINISHED"] * (SHARDS + 1)
    parents = {run.data.tags.get("mlflow.parentRunId", run.info.run_id) for run in runs}
    assert parents == {job.summary()["mlflow_run_id"]}


def kill_one(stack, part, title):
    for process in stack.processes(part):
        with suppress(psutil.Error):
            if any(title in word for word in process.cmdline()):
                return process.kill()
    pytest.fail(f"{part} has no process {title}")


def test_a_lost_worker_and_a_lost_node_heal_within_the_run(stack, grid, mlflow):
    job = grid()
    job.wait_for_shards(4)
    kill_one(stack, "head", "Trainable")
    job.wait_for_shards(8)
    stack.kill("node")
    assert_whole(job.end())
    assert "A worker was lost" in job.log.read_text()
    assert_logged_once(mlflow, grid, job)


def test_embedding_heals_too(stack, submit, tiny, tmp_path):
    data = write_pictures(tmp_path / "images", ["cat/0.png", "dog/0.png"])
    for number in range(1, 600):
        picture(number, (1200, 1200)).save(data / f"cat/{number}.jpg")
    job = submit("zero_shot", f"data={data}", f"model={tiny}", "shard_seconds=0.2")
    job.wait_for_shards(3, "features")
    kill_one(stack, "head", "MapWorker")
    stack.kill("node")
    assert job.stored_keys("features").nunique() < 500
    stored = job.end().stored_keys("features")
    assert stored.nunique() == 601 and len(stored) < 660


def test_thirty_seconds_without_s3_heal_within_the_run(stack, grid):
    job = grid()
    job.wait_for_shards(4)
    stack.kill("s3")
    time.sleep(30)
    assert job.process.poll() is None, job.log.read_text()
    stack.start("s3")
    assert_whole(job.end())


def test_a_killed_driver_resumes_and_leaves_no_run_behind(stack, grid, mlflow):
    job = grid()
    job.wait_for_shards(6)
    for process in stack.processes("head", "node"):
        with suppress(psutil.Error):
            if "jobs/promptcraft_grid.py" in process.cmdline():
                process.kill()
    job.end(succeeds=False)
    assert_whole(job.start().end())
    assert job.summary()["cells_reused"] >= 6 * CELLS_A_SHARD
    assert_logged_once(mlflow, grid, job)


def test_the_compute_outlives_mlflow_and_the_rerun_logs_it(stack, grid, mlflow):
    job = grid()
    job.wait_for_shards(6)
    stack.kill("mlflow")
    assert_whole(job.end(), spare=0)
    assert "MLflow did not take this run" in job.log.read_text()
    stack.start("mlflow")
    assert job.start().end().summary()["cells_computed"] == 0
    assert_logged_once(mlflow, grid, job)


def test_two_jobs_with_overlapping_grids_share_their_work(grid):
    first = grid(range(1, 31))
    second = grid(range(5, 35), store=first.store)
    for job in (first.end(), second.end()):
        assert_whole(job, shards=30, spare=10)  # of the 26 that both need
    assert (
        first.summary()["cells_computed"] + second.summary()["cells_computed"] > 50 * CELLS_A_SHARD
    )
