"""Embed a chunk of images, and store their vectors."""

import time
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from runner.encoders.image import ImageEncoder, Tower
from runner.evaluators.frame_pool import Frame
from runner.evaluators.frames import FrameLoader, Row, Seen, to_pixels
from runner.store.features import Vectors, to_column
from runner.store.shards import Shelf

VERSION = 1
"""Raise it when a change of code changes vectors."""

# A batch's operations. Past these, it takes more memory and runs no faster.
_BATCH_FLOPS = {"cpu": 4e11, "mps": 5e11, "cuda": 1e13}


@dataclass(frozen=True)
class EmbeddingJob:
    encoder: ImageEncoder
    precision: str
    features: Shelf
    contents: Shelf
    """From a file's stamp to the hash of its content."""
    stored: NDArray[np.bytes_]
    """Sorted. A file with one of these contents is only hashed: it was moved, copied or touched."""

    @property
    def worker_bytes(self) -> int:
        return (3 << 29) + 8 * self.encoder.parameters


@dataclass(frozen=True)
class ChunkOutcome:
    images: int
    embedded: int
    seconds: float
    unreadable: dict[str, str]
    """The stamp of each image that can't be used, and why."""


class ChunkEmbedder:
    def __init__(self, job: EmbeddingJob, device: str, threads: int) -> None:
        self._job, self._device = job, device
        self._precision = job.encoder.resolve_precision(job.precision, device)
        self._batch = min(256, max(2, round(_BATCH_FLOPS[device] / job.encoder.flops)))
        self._loader = FrameLoader(
            job.encoder.preprocess, threads, self._batch, job.stored, fork=device == "cuda"
        )

    @cached_property
    def _tower(self) -> Tower:
        return self._job.encoder.load(self._device, self._precision)

    def __call__(self, images: pd.DataFrame) -> ChunkOutcome:
        """`images` has `stamp`, `path`, the `content` if it is known, and maybe `mask` or `box`."""
        start, rows = time.perf_counter(), images.to_dict("records")
        seen, keys, vectors = self._embed(rows)

        unreadable = {item.stamp: item.problem for item in seen if item.problem}
        broken = {keys[place] for place in np.flatnonzero(~np.isfinite(vectors).all(1))}
        unreadable |= {
            i.stamp: "the model gave it a vector with NaN" for i in seen if i.content in broken
        }
        if good := {key: place for place, key in enumerate(keys) if key not in broken}:
            columns = {"key": list(good), "embedding": to_column(vectors[list(good.values())])}
            used = {"precision": self._precision, "device": self._device}
            self._job.features.add(
                pa.table(columns | {k: [v] * len(good) for k, v in used.items()})
            )
        known = {row["stamp"]: row["content"] for row in rows}
        if hashed := [
            (i.stamp, i.content) for i in seen if i.content and i.content != known[i.stamp]
        ]:
            self._job.contents.add(pd.DataFrame(hashed, columns=["key", "content"]))
        return ChunkOutcome(len(rows), len(good), time.perf_counter() - start, unreadable)

    @torch.no_grad()
    def _embed(self, rows: list[Row]) -> tuple[list[Seen], list[str], Vectors]:
        """What each row turned out to be, the contents that were embedded, and their vectors."""
        seen, keys, outputs = [], [], []
        with closing(self._loader(rows)) as loaded:
            while batch := list(islice(loaded, self._batch)):
                ready = [
                    (i.content, frame) for i, frame in batch if i.content and frame is not None
                ]
                # Left on the device until the end, so that it never waits for this thread.
                outputs += self._forward_what_fits([frame for _, frame in ready])
                keys += [key for key, _ in ready]
                seen += [item for item, _ in batch]
        return seen, keys, (torch.cat(outputs) if outputs else torch.empty(0, 0)).cpu().numpy()

    def _forward_what_fits(self, frames: list[Frame]) -> list[Tensor]:
        """A batch that runs out of memory is halved, and so are all later ones."""
        outputs = []
        while part := frames[: self._batch]:
            tower = self._tower  # no smaller batch helps if the weights don't fit
            try:
                output = tower(to_pixels(part, self._job.encoder.preprocess, self._device))
                outputs.append(output.flatten(1).half() if self._job.encoder.grid else output)
                frames = frames[len(part) :]
            except torch.OutOfMemoryError:
                if len(part) == 1:
                    raise
                self._batch = len(part) // 2
        return outputs
