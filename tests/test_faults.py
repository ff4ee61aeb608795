"""Faults that need no server."""

import errno
import os

import pandas as pd
import pytest
import torch

import runner
from runner import RunError, provenance
from runner.evaluators.inversion import Inversion
from runner.execution import worker
from runner.execution.site import Site
from runner.store.places import marked
from tests.conftest import write_pictures

pytestmark = pytest.mark.usefixtures("untracked")


@pytest.fixture
def batches(monkeypatch):
    """The size of each batch computed. Those past `batches.most` run out of memory."""

    class Sizes(list):
        most = 1000

    def compute(self, cells, *arguments):
        if len(cells) > sizes.most:
            raise torch.OutOfMemoryError("CUDA out of memory")
        sizes.append(len(cells))
        return original(self, cells, *arguments)

    sizes, original = Sizes(), Inversion.compute
    monkeypatch.setattr(Inversion, "compute", compute)
    monkeypatch.setattr(worker, "_most_cells", {})
    return sizes


def test_a_batch_that_runs_out_of_memory_is_retried_smaller(tiny, batches):
    settings = {"model": tiny, "words": ["cat", "dog", "cow"], "steps": 3, "precision": "float32"}
    whole = runner.run("promptcraft_grid", **settings)
    batches.most = 3
    halved = runner.run("promptcraft_grid", **settings, recompute=True)
    assert batches == [9, 2, 2, 2, 2, 1]
    moves = whole["initial"] != whole["target"]  # at the target, Adam follows only rounding
    halved, whole = (own[moves].drop(columns="seconds") for own in (halved, whole))
    pd.testing.assert_frame_equal(halved, whole, atol=1e-5)
    batches.most = 0
    with pytest.raises(RunError, match=r"9 cells failed(.|\n)*out of memory"):
        runner.run("promptcraft_grid", **settings, recompute=True)


def test_a_full_disk_stops_the_compute_and_the_same_command_resumes(
    tiny, store, batches, clipskew, monkeypatch
):
    def fsync(_):
        if len(batches) > 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    command = ["run", "promptcraft_grid", f"model={tiny}", "words=[cat]", "steps=[0,1,2,3,4,5]"]
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        done = clipskew(*command)
        assert done.exit_code == 1 and "No space left" in done.stderr and len(batches) == 3
        done = clipskew(*command)
        assert done.exit_code == 1 and "Free some space" in done.stderr and len(batches) == 3
    assert clipskew(*command).exit_code == 0 and len(batches) == 7
    assert not list(store.rglob(".*partial")) and not list(store.rglob(".check*"))


def test_cells_that_another_job_stores_meanwhile_are_not_computed(tiny, batches, monkeypatch):
    settings = {"model": tiny, "steps": [1, 2]}
    original = worker._not_done_elsewhere

    def another_job_first(*arguments):
        monkeypatch.setattr(worker, "_not_done_elsewhere", original)
        runner.run("promptcraft_grid", **settings, words=["cat", "dog"])
        return original(*arguments)

    monkeypatch.setattr(worker, "_not_done_elsewhere", another_job_first)
    results = runner.run("promptcraft_grid", **settings, words=["cat", "dog", "cow"])
    assert batches == [4, 4, 5, 5] and results["key"].nunique() == 18


def test_a_worker_names_what_it_lacks(tmp_path):
    image = write_pictures(tmp_path, ["a.png"]) / "a.png"
    with marked(store := str(tmp_path / "store")) as marker:
        code = provenance.source_digest()
        assert Site(code, store, marker, (str(image),)).problem() is None
        assert "other clipskew code" in Site("other", store, marker).problem()
        assert "can't see /absent.png" in Site(code, store, marker, ("/absent.png",)).problem()
    assert "can't see the store" in Site(code, store, marker).problem()
