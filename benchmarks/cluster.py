"""The runner at a cluster's scale, on a throwaway stack: planning, scheduling and logging."""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.processes import timed
from infra.stack import Stack, throwaway
from runner import locations, pipeline, s3
from runner.execution.work import Work
from runner.provenance import versions
from runner.studies import resolve

CLIPSKEW = str(Path(sys.executable).with_name("clipskew"))
STAND_IN = ["python", "-m", "benchmarks.stand_in"]
CELLS_A_SHARD = 400  # a minute of PromptCraft on two cores


def planning(folder: Path, words: int, rates: int) -> None:
    """A PromptCraft grid whose rows were made up, and stored as workers would store them."""
    syllables = ["".join(pair) for pair in itertools.product("bdfgklmnprst", "aeiou")]
    names = ["".join(three) for three in itertools.product(syllables, repeat=3)][::97][:words]
    (folder / "words.txt").write_text("\n".join(names))
    settings = [f"words={folder}/words.txt", f"lr={[(1 + i) / 1000 for i in range(rates)]}"]
    with throwaway(folder / "stack", ["mlflow"]) as stack:
        os.environ.update(stack.variables)
        works = pipeline.dry_run(resolve("promptcraft_grid", settings))[0]
        shards = sum(locations.in_parallel(_fill, works))
        print(
            f"{sum(len(w.cells) for w in works):,} cells of {rates} configurations, in {shards:,} "
            "shards"
        )
        with _counting_requests() as requests:
            pipeline.dry_run(resolve("promptcraft_grid", settings))
        with _counting_requests() as unrelated:
            pipeline.dry_run(resolve("promptcraft_grid", ["steps=7"]))
        print(f"requests to plan: {len(requests):,}; to plan other settings: {len(unrelated)}")
        command = [CLIPSKEW, "run", "promptcraft_grid", *settings]
        for name, more in (("plan", ["--dry-run"]), ("resume, report and log", []), ("again", [])):
            usage = timed([*command, *more], quiet=True)
            print(f"{name}: {usage.seconds:.1f} s, {usage.driver_bytes / 1e9:.2f} GB")


def _fill(work: Work) -> int:
    rng, count = np.random.default_rng(0), len(work.cells)
    rows = pd.DataFrame(
        {
            "recovered": "a photo of a " + work.cells["target"] + " " + work.cells["initial"],
            "contains": rng.random(count) < 0.85,
            "exact": rng.random(count) < 0.15,
            "cosine": rng.random(count),
            "key": work.cells["key"],
            **{"precision": "bfloat16", "device": "cuda", "hardware": "NVIDIA H100 80GB HBM3"},
            "versions": json.dumps(versions("clipskew", "torch", "open_clip_torch")),
            "seconds": 0.1,
        }
    )
    parts = [rows.iloc[i : i + CELLS_A_SHARD] for i in range(0, count, CELLS_A_SHARD)]
    return len(locations.in_parallel(work.shelf.add, parts))


@contextmanager
def _counting_requests() -> Iterator[list[None]]:
    requests: list[None] = []

    def count(**_: object) -> None:
        requests.append(None)

    s3.client().meta.events.register("before-send.s3", count)
    yield requests
    s3.client().meta.events.unregister("before-send.s3", count)


def scheduling(folder: Path, minutes: float, joining: bool) -> None:
    """Sixteen logical GPUs on two nodes. With `joining`, the second comes a third of the way in."""
    gpus = {"head": ["--num-gpus=8"], "node": ["--num-gpus=8"]}
    with throwaway(folder / "stack", ray_options=gpus) as stack:
        if joining:
            stack.kill("node")
            time.sleep(40)  # until Ray has noticed
        cells = int(16 * 600 * minutes)
        job = _submit(stack, folder, "device=cuda", f"cells={cells}")
        if joining:
            time.sleep(20 * minutes)
            stack.start("node")
        rows, started, ended = _finished(job, folder)
    shards = rows.drop_duplicates(["node", "began"])
    busy = (shards["ended"] - shards["began"]).sum() / 16
    print(f"{len(shards)} shards; by node: {sorted(shards['node'].value_counts())}")
    if not joining:
        first, last = shards["began"].min(), shards["ended"].max()
        print(
            f"busy from the first shard's start to the last one's end: {busy / (last - first):.1%}"
        )
        print(f"busy over the whole job of {ended - started:.0f} s: {busy / (ended - started):.1%}")


def logging(folder: Path, count: int) -> None:
    """The same sweep twice: logged beside its compute, and logged alone from the store."""
    with throwaway(folder / "stack", ["mlflow"]) as stack:
        os.environ.update(stack.variables)
        from benchmarks import stand_in
        from runner.tracking import Findings, Plan, Tracker

        sweep = pd.DataFrame({"configuration": [f"variant={i}" for i in range(count)]})
        own = stand_in.configurations(stand_in.Config(), sweep)
        with Tracker(stack.variables["CLIPSKEW_STORE"]) as tracker:
            tracker.check("alone")
            start = time.perf_counter()
            tracker.begin(Plan("alone", "0", {}, time.time()))
            assert tracker.finish(
                Findings("alone", "0", {"commit": ""}, {}, own, {"a": b"a"}, dict)
            )
        print(
            f"{count:,} configurations, with nothing else to do: {time.perf_counter() - start:.1f} "
            "s"
        )

        arguments = [f"variant={list(range(count))}", "executor=inline", "device=cpu"]
        command = [*STAND_IN, *arguments, "--out", str(folder / "out")]
        job = subprocess.Popen(command, env=stack.environment, stdout=subprocess.DEVNULL)
        rows, _, ended = _finished(job, folder)
        print(
            f"beside {rows['ended'].max() - rows['began'].min():.0f} s of compute: the command "
            f"ends {ended - rows['ended'].max():.1f} s after it"
        )


def _submit(stack: Stack, folder: Path, *arguments: str) -> subprocess.Popen[bytes]:
    command = [*stack.submit, "--", *STAND_IN, *arguments, "--out", str(folder / "out")]
    return subprocess.Popen(command, env=stack.environment)


def _finished(job: subprocess.Popen[bytes], folder: Path) -> tuple[pd.DataFrame, float, float]:
    """The job's rows, and when it started and ended."""
    if job.wait():
        sys.exit("The job failed.")
    summary = json.loads((file := folder / "out/summary.json").read_text())
    if not summary["mlflow_run_id"]:
        sys.exit("The job was not logged.")
    return pd.read_parquet(folder / "out/results.parquet"), summary["started"], file.stat().st_mtime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["planning", "scheduling", "joining", "logging"])
    parser.add_argument("--words", type=int, default=1000, help="planning: a grid's side")
    parser.add_argument("--rates", type=int, default=1, help="planning: how many grids")
    parser.add_argument(
        "--minutes", type=float, default=5, help="scheduling: the work for each GPU"
    )
    parser.add_argument("--configurations", type=int, default=1000, help="logging")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.what == "planning":
            planning(Path(scratch), options.words, options.rates)
        elif options.what == "logging":
            logging(Path(scratch), options.configurations)
        else:
            scheduling(Path(scratch), options.minutes, options.what == "joining")


if __name__ == "__main__":
    main()
