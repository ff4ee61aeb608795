"""The search beside its baselines, on texts and images that it was not tuned on.

    grid               promptcraft_grid from an empty store, by search and by paper
    names              names, alone and in a template, with no starting text
    captions           captions against PEZ, in the same time
    images FOLDER      the time to reach PEZ's final cosine, with as many tokens

PEZ's steps are timed on one vector, and then taken for all the vectors in one batch.
"""

import argparse
import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from benchmarks.processes import timed
from runner.core import pez
from runner.core.hardware import best_device, resolve_precision
from runner.encoders.text import TextEncoder
from runner.evaluators.recovery import Recoverer, recoverer
from runner.invert import InvertConfig, embed_images, invert

TEXTS = Path(__file__).with_name("texts")
_TIMED_STEPS = 200


def texts(name: str, tuning: bool) -> list[str]:
    lines = (TEXTS / f"{name}{'_for_tuning' * tuning}.txt").read_text().splitlines()
    return [line for line in lines if not line.startswith("#")]


def searched(model: str, **settings: Any) -> pd.DataFrame:
    rows = []
    for row in invert(InvertConfig.model_validate({"model": model, **settings})):
        print(
            f"  {row['seconds']:5.1f} s  {row['cosine']:.4f}  {row['source']}  →  {row['text']}",
            flush=True,
        )
        rows.append(row)
    return pd.DataFrame(rows)


class Pez:
    def __init__(self, model: str, targets: Tensor, tokens: int) -> None:
        device = best_device()
        self._model: Recoverer = recoverer(
            TextEncoder.find(model), device, resolve_precision("auto", device)
        )
        self._targets, ids = targets.to(device), self._model.decent_ids
        drawn = torch.randint(
            len(ids), (len(targets), tokens), generator=torch.Generator().manual_seed(0)
        )
        start, end = self._model.tokenizer.encode("")
        self._prompts = [[start, *own, end] for own in ids[drawn].tolist()]
        self._model.pez(self._prompts[:1], self._targets[:1], 5, math.inf)
        started = time.perf_counter()
        self._model.pez(self._prompts[:1], self._targets[:1], _TIMED_STEPS, math.inf)
        self.step_seconds = (time.perf_counter() - started) / _TIMED_STEPS

    def cosines(self, steps: int) -> list[float]:
        print(
            f"PEZ: {steps} steps, which take {steps * self.step_seconds:.0f} s for one vector.",
            flush=True,
        )
        tokens = self._model.pez(self._prompts, self._targets, steps, math.inf)
        return self._model.cosines(tokens, self._targets).tolist()


def grid(model: str, methods: Sequence[str]) -> None:
    seconds = {}
    for method in methods:
        with tempfile.TemporaryDirectory() as scratch:
            job = [sys.executable, "jobs/promptcraft_grid.py", f"method={method}", f"model={model}"]
            environment = os.environ | {"CLIPSKEW_STORE": f"{scratch}/store"}
            seconds[method], _, peak = timed([*job, "--out", f"{scratch}/out"], environment)
            rates = pd.read_parquet(f"{scratch}/out/results.parquet")[["contains", "exact"]].mean()
        print(
            f"{method:7} {seconds[method]:4.0f} s, {peak / 1e9:.1f} GB a worker, "
            f"{rates.round(4).to_dict()}"
        )
    if len(seconds) == 2:
        print(f"The search takes {seconds['search'] / seconds['paper']:.0%} of the time.")


def names(model: str, tuning: bool) -> None:
    for template in ("{}", "a photo of a {}"):
        found = searched(model, text=list(map(template.format, texts("names", tuning))), seconds=10)
        median, longest = found["seconds"].quantile([0.5, 1])
        print(
            f"{template}: {found['exact'].sum()} of {len(found)} exact; median {median} s, longest "
            f"{longest} s"
        )


def captions(model: str, tuning: bool, seconds: float, tokens: int) -> None:
    wanted = texts("captions", tuning)
    found = searched(model, text=wanted, seconds=seconds)
    exact, ours = found[found["exact"]], 1 - found["cosine"].mean()
    print(
        f"Search: {len(exact)} of {len(found)} exact, in a median of {exact['seconds'].median()} s."
    )
    baseline = Pez(model, TextEncoder.find(model).encode(wanted, "cpu"), tokens)
    cosines = baseline.cosines(int(seconds / baseline.step_seconds))
    theirs = 1 - statistics.mean(cosines)
    print(
        f"Mean 1 − cosine: {ours:.4f} against PEZ's {theirs:.4f}, whose best cosine is "
        f"{max(cosines):.4f}."
    )


def images(model: str, folder: str, count: int) -> None:
    files = [str(file) for file in sorted(Path(folder).glob("*.jpg"))[-count:]]
    vectors = embed_images(InvertConfig.model_validate({"model": model, "image": files}))
    baseline = Pez(model, torch.tensor(vectors), pez.TOKENS)
    whole, theirs = pez.STEPS * baseline.step_seconds, pd.Series(baseline.cosines(pez.STEPS))
    for share in (0.1, 0.5):
        ours = searched(model, image=files, seconds=share * whole, tokens=pez.TOKENS)["cosine"]
        print(
            f"In {share:.0%} of PEZ's time, a mean cosine of {ours.mean():.4f} against "
            f"{theirs.mean():.4f}; higher for {(ours >= theirs).sum()} of {count} images."
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=["grid", "names", "captions", "images"])
    parser.add_argument("folder", nargs="?", default=".")
    parser.add_argument("--model", default="ViT-B-32")
    parser.add_argument(
        "--tuning", action="store_true", help="the texts that settings were chosen on"
    )
    parser.add_argument("--methods", nargs="+", default=["search", "paper"])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--pez-tokens", type=int, default=8, help="for captions")
    parser.add_argument("--images", type=int, default=8)
    own = parser.parse_args()
    if own.what == "grid":
        grid(own.model, own.methods)
    elif own.what == "names":
        names(own.model, own.tuning)
    elif own.what == "captions":
        captions(own.model, own.tuning, own.seconds, own.pez_tokens)
    else:
        images(own.model, own.folder, own.images)


if __name__ == "__main__":
    main()
