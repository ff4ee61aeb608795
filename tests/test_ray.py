"""The job script on a real, private Ray, with real faults."""

import os
import re
import signal
import subprocess
import sys
import uuid
from contextlib import suppress

import pandas as pd
import psutil
import pytest
import torch

import runner
from tests.conftest import ROOT, summary_of, vectors_of, wait_until, write_pictures

SHARDS, CELLS = 16, 64


class Job:
    def __init__(self, command, store, out, shelf):
        self.command, self.shelf, self.out = [*command, "--out", out], store / shelf, out
        self.marker = uuid.uuid4().hex

    def start(self):
        environment = os.environ | {"CLIPSKEW_TEST_JOB": self.marker, "SPT_NOENV": "1"}
        self.log = self.out.with_suffix(".log")
        with self.log.open("w") as log:
            self.driver = subprocess.Popen(
                self.command,
                env=environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
                # A shell's background job, which may be running these tests, ignores SIGINT.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def shards(self):
        return set(self.shelf.glob("**/*.parquet"))

    def wait_for_shards(self, count):
        wait_until(lambda: len(self.shards()) >= count or self.driver.poll() is not None)
        assert self.driver.poll() is None, self.log.read_text()

    def processes(self):
        """Everything that this job started, even once orphaned."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("CLIPSKEW_TEST_JOB") == self.marker:
                    found.append(process)
        return found

    def workers(self):
        return [
            p for p in self.processes() if re.search("Trainable|MapWorker", " ".join(p.cmdline()))
        ]

    def end(self, status):
        assert self.driver.wait(timeout=180) == status, self.log.read_text()
        wait_until(lambda: not self.processes(), seconds=30)

    def assert_complete(self):
        results = pd.read_parquet(self.out / "results.parquet")
        assert len(results) == results["key"].nunique() == CELLS
        assert summary_of(self.out)["executor"] == "ray"
        return results


@pytest.fixture
def jobs():
    started = []
    yield lambda *arguments: started.append(Job(*arguments)) or started[-1]
    for process in (process for job in started for process in job.processes()):
        with suppress(psutil.Error):
            process.kill()


@pytest.fixture
def job(jobs, tiny, store, tmp_path):
    rates = [0.001 * (i + 1) for i in range(SHARDS)]
    settings = {"model": tiny, "words": ["cat", "dog"], "steps": 400, "lr": rates}
    command = [sys.executable, ROOT / "jobs/promptcraft_grid.py", "executor=ray", "device=cpu"]
    job = jobs(
        [*command, *(f"{k}={v}" for k, v in settings.items())], store, tmp_path / "out", "results"
    )
    job.settings = settings
    return job


def test_a_killed_worker_heals_on_a_private_ray_that_keeps_to_loopback(job, untracked):
    job.start()
    job.wait_for_shards(2)
    processes = job.processes()
    listening = {
        connection.laddr.ip.removeprefix("::ffff:")
        for process in processes
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    assert listening and listening <= {"127.0.0.1", "::1"}
    assert not [p for p in processes if any(a.endswith("dashboard.py") for a in p.cmdline())]
    worker = job.workers()[0]
    assert worker.environ()["RAY_USAGE_STATS_ENABLED"] == "0"
    worker.kill()
    job.end(status=0)
    on_ray = job.assert_complete()
    assert (
        "Traceback" not in job.log.read_text() and f"{CELLS}/{CELLS} cells" in job.log.read_text()
    )

    settings = job.settings | {"lr": 0.001, "executor": "inline", "device": "cpu"}
    inline = runner.run("promptcraft_grid", **settings, recompute=True)
    assert inline["recovered"].tolist() == on_ray["recovered"][:4].tolist()


def test_ctrl_c_sigterm_and_sigkill_lose_no_shard_and_leave_no_process(job):
    for number, send in ((signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill)):
        job.start()
        job.wait_for_shards(len(job.shards()) + 1)
        send(job.driver.pid, number)  # as a terminal does, and as a scheduler does
        job.end(status=1)
        assert "the same command resumes" in job.log.read_text()
        assert "Traceback" not in job.log.read_text()

    before = job.shards()
    job.start()
    job.wait_for_shards(len(before) + 1)
    job.driver.kill()
    job.end(status=-signal.SIGKILL)
    finished = job.shards()
    assert before < finished and len(finished) < SHARDS

    job.start()
    job.end(status=0)
    job.assert_complete()
    assert summary_of(job.out)["cells_reused"] == 4 * len(finished)
    assert finished < job.shards() and len(job.shards()) == SHARDS


def test_embedding_resumes_after_a_killed_driver_and_heals_a_killed_actor(
    jobs, embed, tiny, store, tmp_path
):
    folder = write_pictures(tmp_path / "images", [f"{number}.png" for number in range(4000)])
    small_chunks = "import runner.execution.shards as s; s.MOST_IMAGES['cpu'] = 100"
    command = [sys.executable, "-c", f"{small_chunks}; from runner.cli import app; app()", "embed"]
    command += [folder, "--model", tiny, "--executor=ray", "--device=cpu"]
    job = jobs(command, store, tmp_path / "ray.parquet", "features")
    job.start()
    job.wait_for_shards(3)
    job.driver.kill()
    job.end(status=-signal.SIGKILL)
    kept = job.shards()

    job.start()
    job.wait_for_shards(len(kept) + 1)
    job.workers()[0].kill()
    job.end(status=0)
    stored = pd.concat(pd.read_parquet(shard)["key"] for shard in job.shards())
    assert kept < job.shards() and stored.nunique() == 4000 and len(stored) <= 4200
    assert "Traceback" not in job.log.read_text()
    torch.testing.assert_close(
        vectors_of(job.out), embed(folder, "--precision=float32", "--device=cpu")
    )
