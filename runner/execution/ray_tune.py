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
from ray.tune.schedulers import FIFOScheduler

from runner import locations, s3
from runner.core.hardware import dedicate_process
from runner.execution.shards import Shard
from runner.execution.site import Site
from runner.execution.slots import RETRIES, ROUNDS, Slots
from runner.execution.worker import Outcome, run_shard
from runner.store.places import check_writable

log = logging.getLogger(__name__)


class ShardTrial(tune.Trainable):
    def setup(
        self, config: dict[str, Any], *, shards: Any = (), slots: Any = None, site: Any = None
    ) -> None:
        self._shards, self._device, self._problem = shards, slots.device, site.admit()
        dedicate_process(slots.threads)

    def step(self) -> dict[str, Any]:
        outcome = Outcome(0, {}, fatal=self._problem)
        if not self._problem:
            assignment, cells = ray.get(self._shards[self.config["shard"]])
            outcome = run_shard(assignment, cells, self._device)
        return {"outcome": outcome, "node": ray.get_runtime_context().get_node_id(), "done": True}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True


class _SpareNewWorkers(FIFOScheduler):
    """Give a free worker the next trial that has no worker of its own starting.

    Tune would give it the oldest, and kill the worker that is starting for that one. On a busy
    cluster, a node that joins would then never get as far as its first shard.
    """

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        controller = tune_controller._tune_controller
        actors, manager = controller._trial_to_actor, controller._actor_manager
        waiting = (trial for trial in controller.get_trials() if trial.status == "PENDING")
        return next((t for t in waiting if not manager.is_actor_started(actors.get(t))), None)


class _Listener(tune.Callback, tune.Stopper):
    """An error that `record` raises stops the run, and is kept for after Tune has tidied up."""

    def __init__(self, shards: Sequence[Shard], record: Callable[[Shard, Outcome], None]) -> None:
        self._shards, self._record = shards, record
        self.left = dict.fromkeys(range(len(shards)))
        self.nodes: set[str] = set()
        self.error: Exception | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks, for a resume that the store makes needless.

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.error is not None

    def on_trial_result(self, *, trial: Any, result: Any, **_: Any) -> None:  # type: ignore[override]
        del self.left[number := trial.config["shard"]]
        self.nodes.add(result["node"])
        try:
            self._record(self._shards[number], result["outcome"])
        except Exception as error:
            self.error = self.error or error

    def on_trial_recover(self, *, trial: Any, **_: Any) -> None:  # type: ignore[override]
        log.warning("A worker was lost. Its shard will run again.")

    on_trial_error = on_trial_recover  # type: ignore[assignment]


def run_trials(
    shards: Sequence[Shard], slots: Slots, site: Site, record: Callable[[Shard, Outcome], None]
) -> set[str]:
    """Returns the nodes that did the work."""
    for name in ("ray.tune", "ray.train"):  # the listener says what went wrong
        logging.getLogger(name).setLevel(logging.CRITICAL)
    # Workers get references, and fetch only the shards that they run.
    assignments = {own: ray.put(own) for own in {shard.assignment for shard in shards}}
    references = [[assignments[shard.assignment], ray.put(shard.cells)] for shard in shards]
    trial = tune.with_parameters(ShardTrial, shards=references, slots=slots, site=site)
    listener = _Listener(shards, record)
    for rounds_left in reversed(range(ROUNDS)):
        try:
            _fit(trial, slots, f"{site.store}/tune", listener)
        except OSError:  # Tune could not store its own state. This waits out an outage of S3.
            check_writable(site.store)
            if not rounds_left:
                raise
        if listener.error:
            raise listener.error
        if not listener.left:
            break
    reason = "every worker that took it died, or failed to start; see Ray's logs"
    for number in listener.left:
        record(shards[number], Outcome(0, dict.fromkeys(shards[number].cells["key"], reason)))
    return listener.nodes


def _fit(trial: Any, slots: Slots, folder: str, listener: _Listener) -> None:
    """Every node must reach Tune's `folder`. Once Tune ends, nothing in it is of use."""
    resources = {"GPU": slots.gpus} if slots.gpus else {"CPU": float(slots.threads)}
    settings = {
        "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner at any verbosity
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Ctrl-C raises, as it does everywhere else
        "TUNE_FORCE_TRIAL_CLEANUP_S": "3",
        "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
        "TUNE_MAX_PENDING_TRIALS_PG": str(max(2 * slots.count, 16)),
    }
    scheduler = _SpareNewWorkers()  # type: ignore[no-untyped-call]
    name, on_s3 = uuid.uuid4().hex[:12], folder.startswith(locations.S3)
    try:
        with mock.patch.dict(os.environ, settings):
            tune.Tuner(
                tune.with_resources(trial, resources),
                param_space={"shard": tune.grid_search(list(listener.left))},
                tune_config=tune.TuneConfig(reuse_actors=True, scheduler=scheduler),
                run_config=tune.RunConfig(
                    name=name,
                    storage_path=folder.removeprefix(locations.S3),
                    storage_filesystem=s3.arrow_filesystem(folder) if on_s3 else None,
                    verbose=0,
                    callbacks=[listener],
                    stop=listener,
                    failure_config=tune.FailureConfig(max_failures=RETRIES),
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                ),
            ).fit()
    finally:
        with s3.without_waiting(), suppress(OSError):
            locations.remove_folder(f"{folder}/{name}")
