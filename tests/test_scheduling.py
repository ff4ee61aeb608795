import logging
import pickle
from contextlib import nullcontext

import pandas as pd
import pytest

from runner import InputError, pipeline
from runner.execution import progress, ray_cluster, slots
from runner.execution.session import Session
from runner.execution.shards import cut_shards
from runner.execution.slots import Node, Slots, cluster_slots
from runner.studies import resolve

GB = 1 << 30


@pytest.fixture(autouse=True)
def no_accelerator(monkeypatch):
    monkeypatch.setattr(slots, "best_device", lambda: "cpu")


@pytest.mark.parametrize(
    "nodes, device, fraction, expected",
    [
        ([Node(8, 0, 64 * GB)], "auto", 1, Slots("cpu", 8, 1)),
        ([Node(8, 0, 5 * GB)], "auto", 1, Slots("cpu", 2, 4)),
        ([Node(8, 0, 7 * GB)], "auto", 1, Slots("cpu", 2, 3)),
        ([Node(8, 0, 1 * GB)], "auto", 1, Slots("cpu", 1, 8)),
        ([Node(0, 0, GB), Node(4, 0, 64 * GB)], "auto", 1, Slots("cpu", 4, 1)),
        ([Node(8, 0, GB), Node(8, 4, GB)], "auto", 1, Slots("cuda", 4, 2, 1)),
        ([Node(8, 2, GB)], "auto", 0.25, Slots("cuda", 8, 1, 0.25)),
        ([Node(8, 2, 64 * GB)], "cpu", 1, Slots("cpu", 8, 1)),
        ([Node(8, 0, GB)], "cuda", 1, Slots("cuda", 1, 4, 1)),
    ],
)
def test_trials_fit_the_gpus_cores_and_memory(nodes, device, fraction, expected):
    assert cluster_slots(nodes, device, fraction, worker_bytes=2 * GB) == expected


def planned(*assignments):
    request = resolve("promptcraft_grid", assignments)
    return pipeline.dry_run(request)[0], request.config


@pytest.mark.parametrize("where", [Slots("cpu", 2, 1), Slots("cpu", 64, 1), Slots("cuda", 8, 1, 1)])
def test_shards_hold_each_cell_once_in_batches_of_one_length(where):
    works, _ = planned()
    shards = cut_shards(works, where, "us")[works[0]]
    keys = pd.concat(shard.cells["key"] for shard in shards)
    assert sorted(keys) == sorted(works[0].cells["key"]) and len(keys) == 4537
    for shard in shards:
        assert shard.assignment.evaluator.estimate(shard.cells)["batch"].nunique() == 1
        assert shard.flops / where.flops_a_second < 1.5 * where.seconds
        assert len(pickle.dumps(shard)) < 3000 + 100 * len(shard.cells)


def test_auto_starts_ray_only_for_work_that_outlasts_its_start(monkeypatch, store):
    monkeypatch.setattr(ray_cluster, "connect", lambda *_: nullcontext())
    monkeypatch.setattr(ray_cluster, "nodes", lambda: [Node(2, 0, 9 * GB)])
    monkeypatch.setattr("runner.execution.ray_checks.check_nodes", lambda site: None)

    def uses_ray(flops):
        with Session(str(store), resolve("promptcraft_grid").config) as session:
            return session._slots(None, "auto", flops, GB).on_ray

    assert uses_ray(1e16) and not uses_ray(1e9)
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1")
    assert uses_ray(1e9)


def test_a_missing_gpu_is_refused_where_none_can_join(tiny):
    with pytest.raises(InputError, match="device=cuda"):
        pipeline.run("promptcraft_grid", model=tiny, words=["cat"], device="cuda")


def test_plain_progress_lines_give_the_time_left(monkeypatch, caplog):
    clock = [100.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(progress, "log", logging.getLogger("test"))
    with caplog.at_level(logging.INFO), progress.Progress("cells", 6, 600, workers=2) as shown:
        clock[0] += 30
        shown.record(1, 100, 30, {})
    # Two workers have each done one of six 30-second shards.
    assert caplog.messages == ["1/6 cells, 0:00:30 gone, 0:01:00 left"]
