"""One Ray Tune trial a shard, on actors that keep their model from trial to trial."""

import logging
import os
import tempfile
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import ray
from ray import tune

from runner.core.hardware import dedicate_process
from runner.execution.shards import Outcome, Shard, run_shard
from runner.execution.slots import RETRIES, Slots

log = logging.getLogger(__name__)


class ShardTrial(tune.Trainable):
    def setup(self, config: dict[str, Any], *, shards: Any = (), slots: Any = None) -> None:
        self._shards, self._device = shards, slots.device
        dedicate_process(slots.threads)

    def step(self) -> dict[str, Any]:
        outcome = run_shard(ray.get(self._shards[self.config["shard"]]), self._device)
        return {"outcome": outcome, "done": True}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True


class _Listener(tune.Callback):
    def __init__(self, shards: Sequence[Shard], record: Callable[[Shard, Outcome], None]) -> None:
        self._shards, self._record = shards, record

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks, for a resume that the store makes needless.

    def on_trial_result(self, *, trial: Any, result: Any, **_: Any) -> None:  # type: ignore[override]
        self._record(self._shards[trial.config["shard"]], result["outcome"])

    def on_trial_recover(self, *, trial: Any, **_: Any) -> None:  # type: ignore[override]
        log.warning("A worker was lost. Its shard will run again.")

    def on_trial_error(self, *, trial: Any, **_: Any) -> None:  # type: ignore[override]
        shard = self._shards[trial.config["shard"]]
        self._record(shard, Outcome.failed(shard, trial.get_error()))


def run_trials(
    shards: Sequence[Shard], slots: Slots, record: Callable[[Shard, Outcome], None]
) -> None:
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # the listener says what went wrong
    # Workers get references, and fetch only the shards that they run.
    trial = tune.with_parameters(ShardTrial, shards=[ray.put(s) for s in shards], slots=slots)
    resources = {"GPU": slots.gpus} if slots.gpus else {"CPU": float(slots.threads)}
    settings = {
        "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner at any verbosity
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Ctrl-C raises, as it does everywhere else
        "TUNE_GLOBAL_CHECKPOINT_S": "3600",
        "TUNE_MAX_PENDING_TRIALS_PG": str(max(2 * slots.count, 16)),
    }
    with (
        tempfile.TemporaryDirectory(prefix="clipskew-tune-") as scratch,
        mock.patch.dict(os.environ, settings),
    ):
        tune.Tuner(
            tune.with_resources(trial, resources),
            param_space={"shard": tune.grid_search(range(len(shards)))},
            tune_config=tune.TuneConfig(reuse_actors=True),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                callbacks=[_Listener(shards, record)],
                failure_config=tune.FailureConfig(max_failures=RETRIES),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
