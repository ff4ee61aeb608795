"""Read, hash, decode and embed a chunk of images, and store their vectors.

Threads read and decode the next batches while the model runs on this one.
"""

import hashlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from runner import locations
from runner.datasets.decoding import Unreadable, decode_image, is_plain_jpeg, keep_box, keep_mask
from runner.encoders.image import ImageEncoder, Tower
from runner.store.features import to_column
from runner.store.shards import Shelf

VERSION = 1
"""Raise it when a change of code changes vectors."""

# A batch's operations. Past these, it takes more memory and runs no faster.
_BATCH_FLOPS = {"cpu": 4e11, "mps": 5e11, "cuda": 5e12}
_S3_THREADS = 16
_TRIAL_IMAGES = 96  # to choose a decoder
_JPEGS_AT_ONCE = 32  # at their full size, on the device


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


class _Loaded(NamedTuple):
    stamp: str
    content: str | None = None
    frame: Tensor | None = None
    """Pixels in the model's frame, or a JPEG's bytes for the GPU. None if there is no work."""
    problem: str | None = None


class Embedder:
    def __init__(self, job: EmbeddingJob, device: str, threads: int) -> None:
        self._job, self._device, self._threads = job, device, threads
        self._precision = job.encoder.resolve_precision(job.precision, device)
        self._batch = min(512, max(2, round(_BATCH_FLOPS[device] / job.encoder.flops)))
        self._decoders = threading.Semaphore(threads)  # more threads than this may wait on S3
        self._device_decodes: bool | None = None if device == "cuda" else False

    @cached_property
    def _tower(self) -> Tower:
        return self._job.encoder.load(self._device, self._precision)

    def __call__(self, images: pd.DataFrame) -> ChunkOutcome:
        """`images` has `stamp`, `path`, the `content` if it is known, and maybe `mask` or `box`."""
        start, rows = time.perf_counter(), images.to_dict("records")
        if self._device_decodes is None:
            self._device_decodes = self._device_decodes_better(rows[:_TRIAL_IMAGES])
        seen, vectors = self._embed(rows, bool(self._device_decodes))

        unreadable = {item.stamp: item.problem for item in seen if item.problem}
        broken = {key for key, vector in vectors.items() if not np.isfinite(vector).all()}
        unreadable |= {
            i.stamp: "the model gave it a vector with NaN" for i in seen if i.content in broken
        }
        if good := {key: vector for key, vector in vectors.items() if key not in broken}:
            columns = {"key": list(good), "embedding": to_column(np.stack(list(good.values())))}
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
    def _embed(
        self, rows: list[dict[str, Any]], on_device: bool
    ) -> tuple[list[_Loaded], dict[str, NDArray[np.float32]]]:
        seen, keys, outputs = [], [], []
        threads = max(self._threads, _S3_THREADS * rows[0]["path"].startswith(locations.S3))
        loaded = _ahead(
            lambda row: self._load(row, on_device), rows, threads, 2 * max(self._batch, threads)
        )
        while batch := list(islice(loaded, self._batch)):
            if on_device:
                parts = (
                    batch[i : i + _JPEGS_AT_ONCE] for i in range(0, len(batch), _JPEGS_AT_ONCE)
                )
                batch = [item for part in parts for item in self._decode_on_device(part)]
            if ready := [(i.content, i.frame) for i in batch if i.content and i.frame is not None]:
                frames = torch.stack([f.to(self._device) if on_device else f for _, f in ready])
                pixels = frames.to(self._device).permute(0, 3, 1, 2)
                # Left on the device until the end, so that it never waits for this thread.
                outputs.append(self._tower(self._job.encoder.preprocess.normalise(pixels)))
                keys += [key for key, _ in ready]
            seen += [item._replace(frame=None) for item in batch]
        return seen, dict(zip(keys, torch.cat(outputs).cpu().numpy(), strict=True)) if keys else {}

    def _load(self, row: dict[str, Any], on_device: bool) -> _Loaded:
        stamp, box = row["stamp"], row.get("box")
        try:
            file = locations.read_bytes(row["path"])
            mask = locations.read_bytes(row["mask"]) if "mask" in row else None
            parts = (
                [file]
                if mask is None and box is None
                else [file, mask or b"", (box or "").encode()]
            )
            content = hashlib.sha256(
                b"".join(hashlib.sha256(p).digest() for p in parts)
            ).hexdigest()[:32]
            stored, place = self._job.stored, self._job.stored.searchsorted(content.encode())
            if place < len(stored) and stored[place] == content.encode():
                return _Loaded(stamp, content)
            if on_device and len(parts) == 1 and is_plain_jpeg(file):
                return _Loaded(stamp, content, torch.frombuffer(bytearray(file), dtype=torch.uint8))
            with self._decoders:
                return _Loaded(stamp, content, self._frame(file, mask, box))
        except Unreadable as error:
            return _Loaded(stamp, problem=str(error))
        except (FileNotFoundError, PermissionError) as error:
            return _Loaded(stamp, problem=str(error.strerror).lower())

    def _frame(self, file: bytes, mask: bytes | None = None, box: str | None = None) -> Tensor:
        image = decode_image(file)
        if mask is not None:
            image = keep_mask(image, mask)
        if box is not None:
            image = keep_box(image, box)
        return self._fit(torch.from_numpy(np.array(image)).permute(2, 0, 1))

    def _fit(self, pixels: Tensor) -> Tensor:
        """Channels last, which the resizing kernel and both kinds of tower prefer."""
        return self._job.encoder.preprocess.fit(pixels).permute(1, 2, 0).contiguous()

    def _decode_on_device(self, batch: list[_Loaded]) -> list[_Loaded]:
        from torchvision.io import ImageReadMode, decode_jpeg

        decoded = list(batch)
        jpegs = {
            i: item.frame
            for i, item in enumerate(batch)
            if item.frame is not None and item.frame.ndim == 1
        }
        try:
            images = (
                decode_jpeg(list(jpegs.values()), ImageReadMode.RGB, self._device) if jpegs else []
            )
            for i, image in zip(jpegs, images, strict=True):
                decoded[i] = batch[i]._replace(frame=self._fit(image))
        except RuntimeError:  # one odd file fails the batch; Pillow reads it or says what is wrong
            for i, jpeg in jpegs.items():
                try:
                    decoded[i] = batch[i]._replace(frame=self._frame(jpeg.numpy().tobytes()))
                except Unreadable as error:
                    decoded[i] = _Loaded(batch[i].stamp, problem=str(error))
        return decoded

    def _device_decodes_better(self, rows: list[dict[str, Any]]) -> bool | None:
        """Whether the GPU's decoder is faster on these files, and gives the same vectors.

        None if none of them needed embedding.
        """
        seconds, vectors = {}, {}
        for on_device in (False, True, False, True):  # the first two warm up
            start = time.perf_counter()
            vectors[on_device] = self._embed(rows, on_device)[1]
            seconds[on_device] = time.perf_counter() - start
            if not vectors[on_device]:
                return None
        a, b = (
            torch.tensor(np.stack([v[key] for key in vectors[False]])) for v in vectors.values()
        )
        return seconds[True] < seconds[False] and bool(F.cosine_similarity(a, b).min() > 0.999)


def _ahead(
    load: Callable[[dict[str, Any]], _Loaded],
    rows: Iterable[dict[str, Any]],
    threads: int,
    window: int,
) -> Iterator[_Loaded]:
    """`map` on threads, at most `window` rows ahead of the consumer."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[_Loaded]] = deque()
        for row in rows:
            pending.append(pool.submit(load, row))
            if len(pending) > window:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
