"""Images a second from files to stored features: ours, stock open_clip, and the ceiling.

Ours is `clipskew embed` on Ray, run on a tenth of the images and then on all, each time with an
empty store. The difference gives the steady rate, and the two runs' memory is compared. With
`--bare`, ours runs in this process on random weights, and needs no Ray, pydantic or download.
"""

import argparse
import json
import os
import random
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import open_clip
import pandas as pd
import torch
from PIL import Image
from safetensors.torch import save_file

from benchmarks import stock
from benchmarks.timing import Crew, Task, matrix_products
from runner.core.hardware import allowed_cpus, best_device, device_name, resolve_precision
from runner.encoders.image import ImageEncoder, vit_shape
from runner.evaluators.embedding import Embedder
from runner.execution.images import ImageWork


def ours_on_ray(model: str, files: Sequence[str], device: str) -> float:
    from benchmarks.processes import timed

    runs = []
    for count in (len(files) // 10, len(files)):
        with tempfile.TemporaryDirectory() as scratch:
            pd.DataFrame({"path": files[:count]}).to_csv(f"{scratch}/images.csv", index=False)
            command = [
                str(Path(sys.executable).with_name("clipskew")),
                "embed",
                f"{scratch}/images.csv",
            ]
            command += [
                f"--model={model}",
                f"--device={device}",
                "--executor=ray",
                f"--out={scratch}/f.parquet",
            ]
            runs.append((count, timed(command, os.environ | {"CLIPSKEW_STORE": scratch})))
    for count, (seconds, driver, worker) in runs:
        print(
            f"{count:,} images: {seconds:.1f} s, driver {driver / 1e9:.2f} GB, worker "
            f"{worker / 1e9:.2f} GB"
        )
    (few, small), (many, large) = runs
    return (many - few) / (large.seconds - small.seconds)


def ours_bare(model: str, clip: Any, files: Sequence[str], device: str) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        config = {"model_cfg": open_clip.get_model_config(f"{model}-quickgelu")}
        Path(scratch, "open_clip_config.json").write_text(json.dumps(config))
        save_file(clip.state_dict(), f"{scratch}/open_clip_model.safetensors")
        encoder, precision = (
            ImageEncoder.find(f"local-dir:{scratch}"),
            resolve_precision("auto", device),
        )
        work = ImageWork(pd.DataFrame({"path": files}), encoder, precision, Path(scratch))
        embedder, rows, warm_up = (
            Embedder(work.job(), device, allowed_cpus()),
            work.to_embed(),
            len(files) // 10,
        )
        embedder(rows[:warm_up])
        return (len(rows) - warm_up) / embedder(rows[warm_up:]).seconds


def stock_rate(
    clip: Any, transform: Any, files: Sequence[str], workers: int, batch: int, autocast: bool
) -> float:
    batches = stock.embed_files(clip, transform, files, workers, batch, autocast)
    first, start = next(batches), time.perf_counter()
    for _ in batches:
        pass
    return (len(files) - len(first)) / (time.perf_counter() - start)


def decoding(transform: Any, files: Sequence[str]) -> Task:
    def task() -> float:
        for file in files:
            transform(Image.open(file))
        return len(files)

    return task


def cpu_ceiling(model: str, transform: Any, files: Sequence[str]) -> float:
    """If a ViT cost only its weight products, at the best rate here, and open_clip's decoding."""
    architecture = open_clip.get_model_config(model)
    shape, vision = vit_shape(architecture), architecture["vision_cfg"]
    patches = (vision["image_size"] // vision["patch_size"]) ** 2
    flops = shape.forward_flops(patches + 1) + 2 * 3 * vision["image_size"] ** 2 * shape.width
    crew = Crew(allowed_cpus())
    product = partial(matrix_products, "cpu", resolve_precision("auto", "cpu"), 1024, shape.width)
    products = max(crew.rate(partial(product, packed), 4) for packed in (True, False))
    decodes = crew.rate(partial(decoding, transform, files[:200]), 3)
    crew.close()
    print(f"matrix products: {products / 1e9:,.0f} GFLOP/s; decoding: {decodes:,.0f} images/s")
    return float(1 / (flops / products + 1 / decodes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of JPEG files")
    parser.add_argument("--model", default="ViT-B-32")
    parser.add_argument("--device", default=best_device())
    parser.add_argument("--images", type=int, default=8000)
    parser.add_argument("--stock-images", type=int, default=2000)
    parser.add_argument("--bare", action="store_true")
    options = parser.parse_args()
    model, device, cores = options.model, options.device, allowed_cpus()
    files = sorted(map(str, options.folder.resolve().rglob("*.jpg")))
    files = random.Random(0).sample(files, min(options.images, len(files)))
    clip, transform = stock.load_clip(model, None if options.bare else "openai")

    print(f"{model}, {device_name(device)}, {cores} cores")
    has_ceiling = device == "cpu" and model.startswith("ViT")
    ceilings = [cpu_ceiling(model, transform, files)] if has_ceiling else []
    rates = {
        "ours": ours_bare(model, clip, files, device)
        if options.bare
        else ours_on_ray(model, files, device)
    }
    if has_ceiling:  # measured on either side of ours, since a machine's speed drifts
        rates["ceiling"] = (ceilings[0] + cpu_ceiling(model, transform, files)) / 2
    loop = partial(stock_rate, clip, transform, files[: options.stock_images])
    if device == "cpu":
        rates["stock, float32"] = loop(1, 32, autocast=False)
        rates["stock, autocast"] = loop(1, 32, autocast=True)
    else:
        clip.to(device, torch.float16)
        tunings = [(w, b) for w in (cores // 2, cores) for b in (64, 256)]
        rates["stock, float16"] = max(loop(*tuning, autocast=False) for tuning in tunings)
    for name, rate in rates.items():
        print(f"{name:16} {rate:9,.1f} images/s   ours / this = {rates['ours'] / rate:.2f}")


if __name__ == "__main__":
    main()
