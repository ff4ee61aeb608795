import logging
import pickle

import pandas as pd
import pytest
from runner.execution.executors import choose_executor

from runner import InputError, pipeline
from runner.execution import progress, slots
from runner.execution.shards import LONGEST_SECONDS, Outcome, cut_shards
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
        ([Node(8, 0, GB), Node(8, 4, GB)], "auto", 1, Slots("cuda", 4, 1, 1)),
        ([Node(8, 2, GB)], "auto", 0.25, Slots("cuda", 8, 1, 0.25)),
        ([Node(8, 2, 64 * GB)], "cpu", 1, Slots("cpu", 8, 1)),
        ([Node(8, 0, GB)], "cuda", 1, Slots("cuda", 1, 1, 1)),
    ],
)
def test_trials_fit_the_gpus_cores_and_memory(nodes, device, fraction, expected):
    assert cluster_slots(nodes, device, fraction, worker_bytes=2 * GB) == expected


def planned(*assignments):
    request = resolve("promptcraft_grid", assignments)
    return pipeline.plan(request, recompute=False), request.config


@pytest.mark.parametrize("where", [Slots("cpu", 2, 1), Slots("cpu", 64, 1), Slots("cuda", 8, 1, 1)])
def test_shards_hold_each_cell_once_in_batches_of_one_length(where):
    works, _ = planned()
    shards = cut_shards(works, where)
    keys = pd.concat(shard.cells["key"] for shard in shards)
    assert sorted(keys) == sorted(works[0].cells["key"]) and len(keys) == 4537
    for shard in shards:
        assert shard.evaluator.estimate(shard.cells)["batch"].nunique() == 1
        assert shard.flops / where.flops_a_second < 1.5 * LONGEST_SECONDS
        assert len(pickle.dumps(shard)) < 3000 + 100 * len(shard.cells)


def test_auto_starts_ray_only_for_work_that_outlasts_its_start(monkeypatch):
    assert choose_executor(*planned("steps=10000")) == "ray"
    small = planned("words=[cat, dog]")
    assert choose_executor(*small) == "inline"
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1")
    assert choose_executor(*small) == "ray"


def test_a_missing_gpu_is_refused_where_none_can_join():
    with pytest.raises(InputError, match="device=cuda"):
        choose_executor(*planned("words=[cat]", "device=cuda"))


def test_plain_progress_lines_give_the_time_left(tiny, monkeypatch, caplog):
    works, _ = planned(f"model={tiny}", "words=[cat]", "lr=[1, 2, 3, 4, 5, 6]")
    shards, clock = cut_shards(works, Slots("cpu", 2, 1)), [100.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(progress, "log", logging.getLogger("test"))
    with caplog.at_level(logging.INFO), progress.Progress(shards, workers=2) as shown:
        clock[0] += 30
        shown.record(shards[0], Outcome(30, {}))
    # Two workers have each done one of six 30-second shards.
    assert caplog.messages == ["1/6 cells, 0:00:30 gone, 0:01:00 left"]
