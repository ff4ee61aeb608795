"""A study whose cells only sleep, to measure the runner with no kernel in the way.

`python -m benchmarks.stand_in KEY=VALUE ...` runs it as any job script would.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import pandas as pd
import ray

from runner.cli import job
from runner.config.schema import StudyConfig, Sweep
from runner.evaluators.base import WORKER_BYTES, Evaluator
from runner.execution.slots import Slots
from runner.reporting.report import Configuration, Report, Table
from runner.studies import STUDIES
from runner.studies.base import Embedder, Experiment, Study


class Config(StudyConfig):
    variant: Sweep[int] = [0]
    cells: int = 1
    cell_seconds: float = 0.1


@dataclass(frozen=True)
class NoEncoder:
    @property
    def identity(self) -> dict[str, Any]:
        return {}


@dataclass(frozen=True)
class Sleeping(Evaluator):
    name = "sleeping"
    version = 1
    inputs = ("number",)

    variant: int
    cell_seconds: float
    device: str

    @property
    def worker_bytes(self) -> int:
        return WORKER_BYTES

    def estimate(self, cells: pd.DataFrame) -> pd.DataFrame:
        flops = self.cell_seconds * Slots(self.device, 1, 1).flops_a_second
        return pd.DataFrame({"batch": 0, "flops": flops}, cells.index)

    def compute(self, cells: pd.DataFrame, device: str, precision: str) -> pd.DataFrame:
        mock.patch("torch.cuda.get_device_name", lambda: "a logical GPU").start()
        began = time.time()
        time.sleep(len(cells) * self.cell_seconds)
        node = ray.get_runtime_context().get_node_id() if ray.is_initialized() else ""
        return pd.DataFrame({"began": began, "ended": time.time(), "node": node}, cells.index)


def plan(config: Config, embedder: Embedder) -> Iterator[Experiment]:
    for settings in config.combinations():
        evaluator = Sleeping(
            NoEncoder(), "float32", settings["variant"], config.cell_seconds, config.device
        )
        yield Experiment(settings, evaluator, pd.DataFrame({"number": range(config.cells)}))


def report(config: Config, results: pd.DataFrame) -> Report:
    return Report(
        "Sleep", "", [Table("cells", "Cells", "", pd.DataFrame({"cells": [len(results)]}))], []
    )


def configurations(config: Config, results: pd.DataFrame) -> list[Configuration]:
    """With as many settings and metrics as one of `visual_distiller`'s."""
    settings = {"model": "none", "method": "sleep", **{f"setting{i}": i for i in range(5)}}
    metrics = {f"metric{i}": i / 14 for i in range(14)}
    return [Configuration(name, settings, metrics) for name in results["configuration"].unique()]


if __name__ == "__main__":
    from benchmarks import stand_in  # by its name, so that workers import it too

    parts = (stand_in.Config, stand_in.plan, stand_in.report, stand_in.configurations)
    STUDIES["stand_in"] = Study("stand_in", *parts)
    job("stand_in")
