"""Cut missing cells into shards, and compute one. Every executor runs `run_shard`."""

import json
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from runner.core.hardware import device_name, resolve_precision
from runner.evaluators.base import Evaluator
from runner.execution.slots import Slots
from runner.execution.work import Work
from runner.provenance import versions
from runner.store.shards import Shelf

LONGEST_SECONDS = 60  # the most that a lost worker should cost
SHORTEST_SECONDS = 12  # smaller batches multiply less efficiently
MOST_IMAGES = 4096


@dataclass(frozen=True)
class Shard:
    evaluator: Evaluator
    cells: pd.DataFrame
    shelf: Shelf
    flops: float


@dataclass(frozen=True)
class Outcome:
    seconds: float
    failures: dict[str, str]
    """The key of each cell that failed, and why."""

    @classmethod
    def failed(cls, shard: Shard, error: BaseException, seconds: float = 0) -> "Outcome":
        reason = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
        return cls(seconds, dict.fromkeys(shard.cells["key"], reason))


def cut_shards(works: Iterable[Work], slots: Slots) -> list[Shard]:
    """Shards keep the plan's order, so that workers seldom change model."""
    batches = [
        (work, cells)
        for work in works
        for _, cells in sorted(work.to_compute().groupby("batch"), key=lambda group: len(group[1]))
    ]
    left = sum(cells["flops"].sum() for _, cells in batches)
    shards = []
    for work, cells in batches:
        each = cells["flops"].mean()
        for part in _cut(cells, each, left, slots):
            # A slice of Arrow-backed columns would carry the whole grid's buffers to the worker.
            own = pd.DataFrame(part[[*work.evaluator.inputs, "key"]].to_dict("list"))
            shards.append(Shard(work.evaluator, own, work.shelf, len(part) * each))
        left -= len(cells) * each
    return shards


def cut_images(images: pd.DataFrame, flops: float, slots: Slots) -> list[pd.DataFrame]:
    """Chunks of images, of `flops` each. However fast the model, a chunk's vectors stay small."""
    each = max(flops, LONGEST_SECONDS * slots.flops_a_second / MOST_IMAGES)
    return list(_cut(images, each, len(images) * each, slots))


def _cut(rows: pd.DataFrame, each: float, left: float, slots: Slots) -> Iterator[pd.DataFrame]:
    """Parts shrink as the operations `left` in the run do, so that workers finish together."""
    shortest, longest = (s * slots.flops_a_second for s in (SHORTEST_SECONDS, LONGEST_SECONDS))
    while len(rows):
        wanted = min(max(left / (2 * slots.count), shortest), longest)
        size = -(-len(rows) // max(1, round(len(rows) * each / wanted)))
        yield rows.iloc[:size]
        rows, left = rows.iloc[size:], left - size * each


def run_shard(shard: Shard, device: str) -> Outcome:
    """Compute a shard and store its finite rows. One failure stops no other shard."""
    start = time.perf_counter()
    precision = resolve_precision(shard.evaluator.precision, device)
    try:
        rows = shard.evaluator.compute(shard.cells.drop(columns="key"), device, precision)
        finite = np.isfinite(rows.select_dtypes("floating")).all(axis="columns").astype(bool)
        rows = rows.copy().assign(
            key=shard.cells["key"],
            precision=rows.get("precision", precision),  # or that of the features it read
            device=device,
            hardware=device_name(device),
            versions=json.dumps(versions("clipskew", "torch", "open_clip_torch")),
            seconds=(time.perf_counter() - start) / len(rows),
        )
        if finite.any():
            shard.shelf.add(rows[finite])
    except Exception as error:
        return Outcome.failed(shard, error, time.perf_counter() - start)
    failures = dict.fromkeys(rows["key"][~finite], "the result is not finite")
    return Outcome(time.perf_counter() - start, failures)
