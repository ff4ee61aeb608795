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
from itertools import islice
from pathlib import Path
from typing import Any

import open_clip
import pandas as pd
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor

from benchmarks import stock
from benchmarks.timing import Crew, Task, matrix_products
from runner.core.hardware import (
    allowed_cpus,
    best_device,
    dedicate_process,
    device_name,
    resolve_precision,
)
from runner.encoders.image import ImageEncoder, vit_shape
from runner.evaluators.embedding import ChunkEmbedder
from runner.execution.images import ImageWork
from runner.store.features import gather

_COMPARED = 500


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


def ours_bare(
    model: str, clip: Any, files: Sequence[str], device: str, chunk: int
) -> tuple[float, Tensor]:
    """The rate of one worker that takes a chunk at a time, and its vectors."""
    with tempfile.TemporaryDirectory() as scratch:
        config = {"model_cfg": open_clip.get_model_config(f"{model}-quickgelu")}
        Path(scratch, "open_clip_config.json").write_text(json.dumps(config))
        save_file(clip.state_dict(), f"{scratch}/open_clip_model.safetensors")
        encoder = ImageEncoder.find(f"local-dir:{scratch}")
        precision = resolve_precision("auto", device)
        work = ImageWork(pd.DataFrame({"path": files}), encoder, precision, Path(scratch))
        embedder, rows = ChunkEmbedder(work.job(), device, allowed_cpus()), work.to_embed()
        warm_up = len(rows) // 10
        print(
            f"the first {warm_up:,} images, with start-up: {embedder(rows[:warm_up]).seconds:.1f} s"
        )
        seconds = sum(
            embedder(rows[i : i + chunk]).seconds for i in range(warm_up, len(rows), chunk)
        )
        work.refresh()
        return (len(rows) - warm_up) / seconds, torch.from_numpy(gather(work.features()))


def agreement(clip: Any, transform: Any, files: Sequence[str], vectors: Tensor) -> str:
    """Against Pillow and stock float32, on files from the whole length of the run."""
    every = max(1, len(files) // _COMPARED)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        theirs = torch.cat(stock.embed_files(clip, transform, files[::every], 2, 32))
    cosines = F.cosine_similarity(vectors[::every], theirs)
    return f"cosine with stock float32: mean {cosines.mean():.5f}, least {cosines.min():.5f}"


def stock_rate(
    clip: Any, transform: Any, files: Sequence[str], workers: int, batch: int, autocast: bool
) -> float:
    """A whole pass with warm workers. A clock started later would miss what they had fetched."""
    loader = stock.file_loader(clip, transform, files, workers, batch)
    stock.embed_batches(clip, islice(loader, workers), autocast)
    batches, start = iter(loader), time.perf_counter()  # `iter` waits out the abandoned pass
    vectors = stock.embed_batches(clip, batches, autocast)
    return len(vectors) / (time.perf_counter() - start)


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
    parser.add_argument("--images", type=int, help="8,000 on a CPU, otherwise 50,000")
    parser.add_argument("--stock-images", type=int, help="2,000 on a CPU, otherwise 16,384")
    parser.add_argument("--bare", action="store_true")
    parser.add_argument("--chunk", type=int, default=4096, help="images a shard, with --bare")
    options = parser.parse_args()
    model, device, cores = options.model, options.device, allowed_cpus()
    files = sorted(map(str, options.folder.resolve().rglob("*.jpg")))
    images, stock_images = (8000, 2000) if device == "cpu" else (50_000, 16_384)
    files = random.Random(0).sample(files, min(options.images or images, len(files)))
    clip, transform = stock.load_clip(model, None if options.bare else "openai")
    if options.bare:  # untrained, these are zero, which would hide a ResNet's blocks
        for name, scale in clip.named_parameters():
            if name.endswith("bn3.weight") and "layer" in name:
                scale.fill_(0.2)

    print(f"{model}, {device_name(device)}, {cores} cores")
    has_ceiling = device == "cpu" and model.startswith("ViT")
    ceilings = [cpu_ceiling(model, transform, files)] if has_ceiling else []
    rates = {}
    if options.bare:
        if device == "cuda":
            dedicate_process(1)  # as on Ray
        rates["ours"], vectors = ours_bare(model, clip, files, device, options.chunk)
        print(agreement(clip.to(device), transform, files, vectors))
    else:
        rates["ours"] = ours_on_ray(model, files, device)
    if has_ceiling:  # measured on either side of ours, since a machine's speed drifts
        rates["ceiling"] = (ceilings[0] + cpu_ceiling(model, transform, files)) / 2
    loop = partial(stock_rate, clip, transform, files[: options.stock_images or stock_images])
    if device == "cpu":
        rates["stock, float32"] = loop(1, 32, autocast=False)
        rates["stock, autocast"] = loop(1, 32, autocast=True)
    else:
        clip.to(device, torch.float16, memory_format=torch.channels_last)
        tunings = [(cores, 64), (cores, 128), (cores, 256)]
        tuned = {tuning: loop(*tuning, autocast=False) for tuning in tunings}
        for (workers, batch), rate in tuned.items():
            print(f"stock, {workers} workers, batches of {batch}: {rate:,.0f} images/s")
        rates["stock, float16"] = max(tuned.values())
    for name, rate in rates.items():
        print(f"{name:16} {rate:9,.1f} images/s   ours / this = {rates['ours'] / rate:.2f}")


if __name__ == "__main__":
    main()
