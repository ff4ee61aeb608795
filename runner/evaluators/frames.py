"""Read, hash, decode and resize images, ahead of the model that waits for them.

This is the CPU's work even beside a GPU. A GPU's JPEG decoder and resizing differ from Pillow's
by under half a level a pixel, and CLIP's vectors then fall to a cosine of 0.98 (docs/gpu.md).
"""

import hashlib
import threading
import warnings
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from runner import locations
from runner.core.resizing import Preprocess
from runner.datasets.decoding import Unreadable, decode_image, keep_box, keep_mask, padded_pixels
from runner.evaluators.frame_pool import Frame, FramePool

_S3_THREADS = 16
_NONE = np.empty(0, "S32")

# Pillow's pixels are lent read-only, and resizing only reads them.
warnings.filterwarnings("ignore", "The given NumPy array is not writable", module=__name__)


class Seen(NamedTuple):
    stamp: str
    content: str | None = None
    problem: str | None = None


Row = dict[str, Any]
Loaded = tuple[Seen, Frame | None]
"""The frame is height × width × RGBX, or None if there is nothing to embed."""


class FrameLoader:
    """Rows to frames, in order. A frame stays valid while the next `batch` rows are taken.

    Threads are enough where the model or S3 is the limit. `fork` is for a model that is faster.
    """

    def __init__(
        self,
        preprocess: Preprocess,
        cores: int,
        batch: int,
        stored: NDArray[np.bytes_] = _NONE,
        fork: bool = False,
    ) -> None:
        self._read = _Reader(preprocess, stored, cores)
        self._shape = (preprocess.height, preprocess.width, 4)
        self._cores, self._batch, self._fork = cores, batch, fork
        self._pool: FramePool[Seen] | None = None

    def __call__(self, rows: list[Row]) -> Generator[Loaded, None, None]:
        remote = any(
            row.get(file, "").startswith(locations.S3) for row in rows for file in ("path", "mask")
        )
        if remote or not self._fork:  # a fork would share this process's connections to S3
            yield from self._on_threads(rows, max(self._cores, _S3_THREADS * remote))
            return
        if self._pool is None or not self._pool.close.alive:
            self._pool = FramePool(self._read, self._shape, self._cores, self._batch)
        yield from self._pool(rows)

    def _on_threads(self, rows: list[Row], threads: int) -> Iterator[Loaded]:
        with ThreadPoolExecutor(threads) as pool:
            pending: deque[Future[Loaded]] = deque()
            for row in rows:
                pending.append(pool.submit(self._read, row))
                if len(pending) > 2 * max(self._batch, threads):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()


def to_pixels(frames: list[Frame], preprocess: Preprocess, device: str) -> torch.Tensor:
    # From pinned memory, the copy queues behind the last batch and this thread goes on.
    pinned = device == "cuda"
    stacked = torch.empty(len(frames), *frames[0].shape, dtype=torch.uint8, pin_memory=pinned)
    np.stack(frames, out=stacked.numpy())
    moved = stacked.to(device, non_blocking=pinned)
    return preprocess.normalise(moved[..., :3].permute(0, 3, 1, 2))


class _Reader:
    def __init__(self, preprocess: Preprocess, stored: NDArray[np.bytes_], cores: int) -> None:
        self._preprocess, self._stored = preprocess, stored
        self._decoders = threading.Semaphore(cores)  # more threads than this may wait on S3

    def __call__(self, row: Row) -> Loaded:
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
            place = self._stored.searchsorted(content.encode())
            if place < len(self._stored) and self._stored[place] == content.encode():
                return Seen(stamp, content), None
            with self._decoders:
                return Seen(stamp, content), self._frame(file, mask, box)
        except Unreadable as error:
            return Seen(stamp, problem=str(error)), None
        except (FileNotFoundError, PermissionError) as error:
            return Seen(stamp, problem=str(error.strerror).lower()), None

    def _frame(self, file: bytes, mask: bytes | None, box: str | None) -> Frame:
        image = decode_image(file)
        if mask is not None:
            image = keep_mask(image, mask)
        if box is not None:
            image = keep_box(image, box)
        pixels = torch.from_numpy(padded_pixels(image)).permute(2, 0, 1)
        return self._preprocess.fit(pixels).permute(1, 2, 0).numpy()
