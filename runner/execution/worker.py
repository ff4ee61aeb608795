"""Compute one shard and store it. Every executor runs `run_shard`."""

import json
import time
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd
import torch

from runner.core.hardware import device_name, resolve_precision
from runner.evaluators.base import Evaluator
from runner.execution.shards import Assignment
from runner.provenance import versions
from runner.store.shards import Shelf, latest

_most_cells: dict[str, int] = {}
"""By evaluator, what fitted in this worker's GPU after it had run out of memory."""


@dataclass(frozen=True)
class Outcome:
    seconds: float
    failures: dict[str, str]
    """The key of each cell that failed, and why."""
    fatal: str | None = None
    """Why no further shard would fare better."""

    @classmethod
    def failed(cls, cells: pd.DataFrame, error: BaseException, seconds: float) -> "Outcome":
        reason = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
        return cls(seconds, dict.fromkeys(cells["key"], reason))


def run_shard(assignment: Assignment, cells: pd.DataFrame, device: str) -> Outcome:
    """Only finite rows are stored. One cell's failure stops no other shard."""
    start = time.perf_counter()
    precision = resolve_precision(assignment.evaluator.precision, device)
    try:
        cells = _not_done_elsewhere(assignment, cells)
        if cells.empty:
            return Outcome(time.perf_counter() - start, {})
        rows = _compute(assignment.evaluator, cells.drop(columns="key"), device, precision)
        finite = np.isfinite(rows.select_dtypes("floating")).all(axis="columns").astype(bool)
        rows = rows.copy().assign(
            key=cells["key"],
            precision=rows.get("precision", precision),  # or that of the features it read
            device=device,
            hardware=device_name(device),
            versions=json.dumps(versions("clipskew", "torch", "open_clip_torch")),
            seconds=(time.perf_counter() - start) / len(rows),
        )
        if finite.any():
            assignment.shelf.add(rows[finite], assignment.writer)
    except OSError as error:  # the disk is full, or S3 has stayed away
        return Outcome(time.perf_counter() - start, {}, fatal=f"A worker can't go on: {error}")
    except Exception as error:
        return Outcome.failed(cells, error, time.perf_counter() - start)
    failures = dict.fromkeys(rows["key"][~finite], "the result is not finite")
    return Outcome(time.perf_counter() - start, failures)


def _not_done_elsewhere(own: Assignment, cells: pd.DataFrame) -> pd.DataFrame:
    """Another job may have stored some of these cells since the plan was made."""
    others = [name for name in own.shelf.sizes().keys() - own.seen if f"-{own.writer}-" not in name]
    if others:
        done = pd.concat(_keys_in(own.shelf, name) for name in others)
        cells = cells[~cells["key"].isin(done[done.isin(cells["key"])])]
    return cells.reset_index(drop=True)


@lru_cache(maxsize=20_000)
def _keys_in(shelf: Shelf, name: str) -> pd.Series:
    return latest([table.select(["key"]) for table in shelf.read_shards([name])])["key"]


def _compute(
    evaluator: Evaluator, cells: pd.DataFrame, device: str, precision: str
) -> pd.DataFrame:
    """Cells that overflow a GPU's memory are tried again, half as many at a time."""
    parts, done = [], 0
    while done < len(cells):
        some = cells.iloc[done : done + _most_cells.get(evaluator.name, len(cells))]
        try:
            parts.append(evaluator.compute(some.reset_index(drop=True), device, precision))
            done += len(some)
        except torch.OutOfMemoryError:
            if len(some) == 1:
                _most_cells.pop(evaluator.name, None)  # the number of cells was not the cause
                raise
            _most_cells[evaluator.name] = len(some) // 2
    return pd.concat(parts, ignore_index=True)
