"""Labelled images as a worker reads them: in batches, in any order, and never all at once."""

import os
import shutil
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.core.recognition import Read
from runner.datasets.multilabel.labelled import Truth
from runner.encoders.image import ImageEncoder
from runner.errors import RunError
from runner.evaluators.frames import FrameLoader, to_pixels
from runner.store.features import Batch, Features
from runner.store.keys import digest, digest_integers
from runner.store.spool import Spool, kept

_SPOOLS_KEPT = 4


@dataclass(frozen=True, eq=False)
class Examples:
    encoder: ImageEncoder
    features: Features
    truth: Truth
    paths: list[str]

    @property
    def identity(self) -> Any:
        return [self.features.identity, self.truth.shape, digest_integers(self.truth)]

    def __len__(self) -> int:
        return len(self.truth)

    def take(self, rows: np.typing.NDArray[np.bool_]) -> "Examples":
        paths = [path for path, wanted in zip(self.paths, rows, strict=True) if wanted]
        return Examples(self.encoder, self.features.take(rows), self.truth[rows], paths)

    def spatial(self, device: str, pooled: bool = False) -> Read:
        """Images by positions by features. If `pooled`, the one position is the mean of all."""
        key = (digest(self.features.identity), pooled)
        kept[key] = spool = kept.pop(key, None) or self._spool(pooled)
        while len(kept) > _SPOOLS_KEPT:
            del kept[next(iter(kept))]

        def read(positions: Tensor) -> Tensor:
            flat = torch.from_numpy(spool.read(positions.tolist())).to(device)
            return flat.view(len(flat), -1, self.encoder.width)

        return read

    def pixels(self, device: str) -> Read:
        preprocess, contents = self.encoder.preprocess, self.features.names()
        loader = FrameLoader(preprocess, torch.get_num_threads(), batch=64)

        def read(positions: Tensor) -> Tensor:
            places, frames = positions.tolist(), []
            with closing(loader([{"stamp": "", "path": self.paths[i]} for i in places])) as loaded:
                for place, (seen, frame) in zip(places, loaded, strict=True):
                    if frame is None or not contents[place].endswith(f"/{seen.content}"):
                        raise RunError(f"{self.paths[place]} has changed since the run began.")
                    frames.append(frame)
            return to_pixels(frames, preprocess, device)

        return read

    def _spool(self, pooled: bool) -> Spool:
        # /tmp is often memory, and /var/tmp a disk.
        folder = os.environ.get("TMPDIR") or "/var/tmp"
        size = len(self) * (4 * self.encoder.width if pooled else 2 * self.encoder.numbers)
        if size > shutil.disk_usage(folder).free:
            raise OSError(
                f"it needs {size / 1e9:.1f} GB of scratch space in {folder}. Set TMPDIR to a "
                "larger disk."
            )
        return Spool(self._pooled() if pooled else self.features.batches(), folder)

    def _pooled(self) -> Iterator[Batch]:
        for positions, flat in self.features.batches():
            spatial = torch.from_numpy(flat).unflatten(1, (-1, self.encoder.width))
            yield positions, spatial.mean(1, dtype=torch.float32).numpy()
