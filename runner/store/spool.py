"""Vectors in a scratch file, to be read in any order without being held in memory."""

import tempfile
import weakref
from collections.abc import Iterable

import numpy as np

from runner.store.features import Batch, Vectors


class Spool:
    """The file has no name, so it goes with the process however that ends."""

    def __init__(self, batches: Iterable[Batch], folder: str | None = None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for positions, vectors in batches:
            self._width, self._dtype = vectors.shape[1], vectors.dtype
            for position, vector in zip(positions.tolist(), vectors, strict=True):
                self._file.seek(position * vector.nbytes)
                self._file.write(vector.tobytes())

    def read(self, positions: Iterable[int]) -> Vectors:
        wanted = list(positions)
        vectors = np.empty((len(wanted), self._width), self._dtype)
        for position, vector in zip(wanted, vectors, strict=True):
            self._file.seek(position * vector.nbytes)
            self._file.readinto(vector.view(np.uint8).data)
        return vectors


kept: dict[tuple[str, bool], Spool] = {}
"""Those that a worker holds from shard to shard."""
