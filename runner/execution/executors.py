"""Compute the missing cells, in this process or on Ray."""

import logging
import os
import sys
from collections.abc import Sequence

from runner.config.schema import StudyConfig
from runner.execution.progress import Progress
from runner.execution.shards import cut_shards, run_shard
from runner.execution.slots import cluster_slots, inline_slots
from runner.execution.work import Work

RAY_START_SECONDS = 20

log = logging.getLogger(__name__)


def choose_executor(works: Sequence[Work], config: StudyConfig) -> str:
    """`auto` is Ray, unless there is no cluster and starting one would outlast the work."""
    if config.executor != "auto":
        return config.executor
    if has_cluster():
        return "ray"
    flops = sum(work.to_compute()["flops"].sum() for work in works)
    seconds = flops and flops / inline_slots(config.device).flops_a_second
    return "inline" if seconds < RAY_START_SECONDS else "ray"


def has_cluster() -> bool:
    """Whether the user named a cluster or connected to one. A Ray job has RAY_ADDRESS set."""
    connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return connected or os.environ.get("RAY_ADDRESS", "local") not in ("", "local")


def compute_missing(works: Sequence[Work], config: StudyConfig, executor: str) -> dict[str, str]:
    """Fill the store. Returns the key of each cell that failed, and why."""
    if executor == "inline":
        slots = inline_slots(config.device)
        shards = cut_shards(works, slots)
        with Progress(shards, slots.count) as progress:
            for shard in shards:
                progress.record(shard, run_shard(shard, slots.device))
        return progress.failures

    from runner.execution import ray_cluster

    with ray_cluster.connect(private=not has_cluster(), device=config.device) as nodes:
        from runner.execution.ray_tune import run_trials

        worker_bytes = max(work.evaluator.worker_bytes for work in works)
        slots = cluster_slots(nodes, config.device, config.gpus_per_trial, worker_bytes)
        shards = cut_shards(works, slots)
        log.info("Ray Tune: %d trials on %s.", len(shards), slots)
        if slots.gpus and not any(node.gpus for node in nodes):
            log.info("The cluster has no GPU yet. Waiting for one to join.")
        with Progress(shards, slots.count) as progress:
            run_trials(shards, slots, progress.record)
    return progress.failures
