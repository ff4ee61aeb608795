"""One Ray Tune trial a shard, on actors that keep their model from trial to trial."""

import logging
import os
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from unittest import mock

import ray
from ray import tune

from runner import locations, s3
from runner.core.hardware import dedicate_process
from runner.execution.shards import Shard
from runner.execution.site import Site
from runner.execution.slots import RETRIES, Slots
from runner.execution.worker import Outcome, run_shard

log = logging.getLogger(__name__)


class ShardTrial(tune.Trainable):
    def setup(
        self, config: dict[str, Any], *, shards: Any = (), slots: Any = None, site: Any = None
    ) -> None:
        self._shards, self._device, self._problem = shards, slots.device, site.admit()
        dedicate_process(slots.threads)

    def step(self) -> dict[str, Any]:
        if self._problem:
            return {"outcome": Outcome(0, {}, fatal=self._problem), "done": True}
        assignment, cells = ray.get(self._shards[self.config["shard"]])
        outcome, node = run_shard(assignment, cells, self._device), ray.get_runtime_context()
        return {"outcome": outcome, "node": node.get_node_id(), "done": True}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True


class _Listener(tune.Callback, tune.Stopper):
    """An error that `record` raises stops the run, and is kept for after Tune has tidied up."""

    def __init__(self, shards: Sequence[Shard], record: Callable[[Shard, Outcome], None]) -> None:
        self._shards, self._record = shards, record
        self.error: Exception | None = None
        self.nodes: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks, for a resume that the store makes needless.

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.error is not None

    def on_trial_result(self, *, trial: Any, result: Any, **_: Any) -> None:  # type: ignore[override]
        self.nodes |= {result["node"]} if "node" in result else set()
        try:
            self._record(self._shards[trial.config["shard"]], result["outcome"])
        except Exception as error:
            self.error = self.error or error

    def on_trial_recover(self, *, trial: Any, **_: Any) -> None:  # type: ignore[override]
        log.warning("A worker was lost. Its shard will run again.")

    def on_trial_error(self, *, trial: Any, **_: Any) -> None:  # type: ignore[override]
        failed = Outcome.failed(self._shards[trial.config["shard"]].cells, trial.get_error())
        self.on_trial_result(trial=trial, result={"outcome": failed})


def run_trials(
    shards: Sequence[Shard], slots: Slots, site: Site, record: Callable[[Shard, Outcome], None]
) -> set[str]:
    """Returns the nodes that did the work."""
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # the listener says what went wrong
    # Workers get references, and fetch only the shards that they run.
    assignments = {own: ray.put(own) for own in {shard.assignment for shard in shards}}
    references = [[assignments[shard.assignment], ray.put(shard.cells)] for shard in shards]
    trial = tune.with_parameters(ShardTrial, shards=references, slots=slots, site=site)
    resources = {"GPU": slots.gpus} if slots.gpus else {"CPU": float(slots.threads)}
    settings = {
        "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner at any verbosity
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Ctrl-C raises, as it does everywhere else
        "TUNE_FORCE_TRIAL_CLEANUP_S": "3",
        "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
        "TUNE_MAX_PENDING_TRIALS_PG": str(max(2 * slots.count, 16)),
    }
    # Every node must reach Tune's own state. It is of no use afterwards: the store resumes a run.
    folder, name = f"{site.store}/tune", uuid.uuid4().hex[:12]
    on_s3, listener = folder.startswith(locations.S3), _Listener(shards, record)
    try:
        with mock.patch.dict(os.environ, settings):
            tune.Tuner(
                tune.with_resources(trial, resources),
                param_space={"shard": tune.grid_search(range(len(shards)))},
                tune_config=tune.TuneConfig(reuse_actors=True),
                run_config=tune.RunConfig(
                    name=name,
                    storage_path=folder.removeprefix(locations.S3),
                    storage_filesystem=s3.arrow_filesystem() if on_s3 else None,
                    verbose=0,
                    callbacks=[listener],
                    stop=listener,
                    failure_config=tune.FailureConfig(max_failures=RETRIES),
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                ),
            ).fit()
    finally:
        with suppress(OSError):
            locations.remove_folder(f"{folder}/{name}")
    if listener.error:
        raise listener.error
    return listener.nodes
