"""Table 2 from cached features: the whole command, and its compute beside a plain script.

The script trains a probe and projects the images for each of the paper's rows that the data allows,
and for each draw. Ours computes those rows and the same projections under every other head.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F

from benchmarks import plain_probes, stock
from benchmarks.processes import timed
from runner import pipeline
from runner.execution.session import Session
from runner.execution.work import refresh, take_results
from runner.reporting.paper import published
from runner.store.places import store_location
from runner.studies import resolve


def script(
    data: Path, model: str, scenes: pd.DataFrame, rows: pd.DataFrame
) -> tuple[float, list[float]]:
    """Seconds, and each row's worst group. It takes the same backgrounds as `rows` did."""
    import open_clip

    table = pd.read_csv(data / "metadata.csv")
    x = torch.tensor(np.load(data / f"{model}.npy")).float()
    y, place, split = (torch.tensor(table[name].to_numpy()) for name in ("y", "place", "split"))
    subclass = torch.tensor(pd.Categorical(table["place_filename"].str.split("/").str[2]).codes)
    train, val, test = (
        (x[split == s], y[split == s], (2 * y + place)[split == s]) for s in range(3)
    )
    clip, tokenize = stock.load_clip(model)[0], open_clip.get_tokenizer(model)
    vectors = dict(zip(scenes["id"], map(torch.tensor, scenes["embedding"]), strict=True))

    start, worst = time.perf_counter(), []
    prompts = ["a photo of a landbird", "a photo of a waterbird"]
    classes = F.normalize(clip.encode_text(tokenize(prompts)))
    for row in rows.to_dict("records"):
        head: Callable[[torch.Tensor], Any] = lambda x: x @ classes.T  # noqa: E731
        if row["method"] != "zero_shot":
            head, _ = plain_probes.train(train, val, 2, row["seed"], row["method"] == "reweighted")
        seen, spans = test[0].clone(), json.loads(row["backgrounds"] or "[]")
        context = (subclass if len(spans) == 4 else place * (len(spans) - 1))[split == 2]
        for k, names in enumerate(spans):
            if "text" in row["projection"]:
                backgrounds = clip.encode_text(tokenize(names))
            else:
                backgrounds = torch.stack([vectors[name] for name in names])
            seen[context == k] = plain_probes.equation_4(seen[context == k], backgrounds)
        worst.append(plain_probes.worst_group(head(seen), *test[1:]))
    return time.perf_counter() - start, worst


def compute_seconds(settings: list[str]) -> tuple[float, pd.DataFrame]:
    """Both stages, with reading the features, loading the text tower and storing the rows."""
    request = resolve("table2", settings)
    with Session(store_location(), request.config) as session:
        works = pipeline.plan(request, session, recompute=True)
        start = time.perf_counter()
        for stage in (0, 1):
            session.compute([work for work in works if work.stage == stage], lambda work: None)
        seconds = time.perf_counter() - start
    refresh(works)
    return seconds, take_results(works)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="Waterbirds' metadata.csv, and MODEL.npy")
    parser.add_argument("scenes", type=Path)
    parser.add_argument("--model", default="RN50")
    parser.add_argument(
        "--store", help="a store that has the scenes' vectors, to spare embedding them"
    )
    options = parser.parse_args()
    data, model, clipskew = (
        options.data.resolve(),
        options.model,
        Path(sys.executable).with_name("clipskew"),
    )
    settings = [f"data={data}", f"features={data / model}.npy", f"model={model}"]
    settings.append(f"backgrounds={options.scenes}")
    with tempfile.TemporaryDirectory() as store:
        os.environ["CLIPSKEW_STORE"] = store
        for kind in ("features", "contents") if options.store else ():
            shutil.copytree(Path(options.store, kind), Path(store, kind))
        file = f"{store}/scenes.parquet"
        timed([str(clipskew), "embed", str(options.scenes), f"--model={model}", f"--out={file}"])
        first, again = (timed([str(clipskew), "run", "table2", *settings]) for _ in range(2))
        ours, results = compute_seconds(settings)
        scenes = pd.read_parquet(file)
    line = ["method", "projection", "n_vectors"]
    rows = results.merge(published().query("table == 2")[line].drop_duplicates())
    theirs, worst = script(data, model, scenes, rows)
    print(
        f"the whole command: {first.seconds:.1f} s, {first.driver_bytes / 1e9:.1f} GB; again: "
        f"{again.seconds:.1f} s"
    )
    print(f"our compute: {ours:.2f} s for {len(results)} cells")
    print(f"the script: {theirs:.1f} s for {len(rows)} of them, or {theirs / ours:.1f} times ours")
    print(
        "their worst groups differ by at most "
        f"{100 * (rows['worst_group'] - worst).abs().max():.2f} points"
    )


if __name__ == "__main__":
    main()
