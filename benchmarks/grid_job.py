"""The whole PromptCraft job beside its kernel alone, on the same pairs; a rerun; and memory.

Arguments are the job's own (a config, KEY=VALUE). It starts a Ray head and submits to it, or with
`--script` runs the job script on a private Ray. On two cores the default grid takes 25 minutes.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import torch

from benchmarks.processes import timed
from infra.stack import throwaway
from runner import pipeline
from runner.core.hardware import allowed_cpus, dedicate_process, resolve_precision
from runner.core.promptcraft import optimise_embeddings
from runner.core.text_tower import TextTower
from runner.encoders.text import TextEncoder
from runner.execution.shards import Shard, cut_shards
from runner.execution.slots import Slots
from runner.studies import resolve


@cache
def _tower(encoder: TextEncoder, precision: str) -> TextTower:
    dtype = getattr(torch, resolve_precision(precision, "cpu"))
    return TextTower(encoder.shape, encoder.load("cpu"), dtype)


def _kernel_seconds(shard: Shard) -> float:
    """The optimisation loop only: no loading, target vectors, decoding, scoring or storing."""
    settings: Any = shard.assignment.evaluator
    tower = _tower(settings.encoder, settings.precision)
    initial = tower.embed([settings.tokens(word) for word in shard.cells["initial"]])
    targets = tower.encode([settings.tokens(word) for word in shard.cells["target"]])
    start = time.perf_counter()
    optimise_embeddings(
        tower,
        initial,
        targets,
        steps=settings.steps,
        lr=settings.lr,
        cosine_weight=settings.cosine_weight,
    )
    return time.perf_counter() - start


def kernel_alone(arguments: list[str]) -> float:
    """Seconds on the CPU with no Ray, as if the work were shared out perfectly."""
    source = [a for a in arguments if "=" not in a] or ["promptcraft_grid"]
    works, _ = pipeline.dry_run(
        resolve(source[0], [a for a in arguments if "=" in a]), recompute=True
    )
    workers = allowed_cpus()
    by_work = cut_shards(works, Slots("cpu", workers, threads=1), writer="")
    shards = [shard for own in by_work.values() for shard in own]
    with multiprocessing.get_context("spawn").Pool(workers, dedicate_process, (1,)) as pool:
        return sum(pool.map(_kernel_seconds, shards, chunksize=1)) / workers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arguments", nargs="*")
    parser.add_argument("--script", action="store_true")
    parser.add_argument("--store", help="keep the results here; it must be empty")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CLIPSKEW_STORE"] = options.store or str(Path(scratch, "store"))
        job = [sys.executable, "jobs/promptcraft_grid.py", *options.arguments, "device=cpu"]
        cluster = throwaway(Path(scratch, "stack"), ["head"])
        with nullcontext(None) if options.script else cluster as head:
            command = [*head.submit, "--", *job] if head else job
            environment = head.environment if head else dict(os.environ)
            whole, _, peak = timed(command, environment)
            again = timed(command, environment).seconds
        kernel = kernel_alone(options.arguments)
    print(f"kernel alone   {kernel:7.1f} s")
    print(f"whole job      {whole:7.1f} s   {whole - kernel:+.1f} s, {whole / kernel - 1:+.1%}")
    print(f"rerun          {again:7.1f} s")
    print(f"worker's peak  {peak / 1e9:7.2f} GB")


if __name__ == "__main__":
    main()
