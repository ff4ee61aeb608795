"""Image vectors: ours in the store, keyed by each image's content, or in a file of the user's.

Both are read in batches, so they need not fit in memory.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from runner import locations
from runner.errors import RunError
from runner.store.shards import Shelf

_SHARDS_AT_ONCE = 4

Vectors = NDArray[np.floating]
"""float32, but spatial features are float16, with all of an image's positions in its one row."""
Batch = tuple[NDArray[np.intp], Vectors]
"""Some images' positions, and their vectors."""


class VectorSource(Protocol):
    """Some vectors, wherever they come from."""

    @property
    def identity(self) -> object: ...

    @property
    def precision(self) -> str: ...

    def __len__(self) -> int: ...

    def batches(self) -> Iterator[Batch]:
        """Every vector once, in no particular order."""


class Features(VectorSource, Protocol):
    """A vector for each of some images."""

    def names(self) -> list[str]:
        """For each vector, text that changes whenever it does."""

    def take(self, rows: NDArray[np.bool_]) -> "Features": ...


@dataclass(frozen=True, eq=False)
class StoredFeatures:
    shelf: Shelf
    rows: pd.DataFrame
    """Each image's content `key`, and the `shard` that holds its vector."""
    precision: str

    @cached_property
    def identity(self) -> object:
        contents = hashlib.sha256(" ".join(self.rows["key"].tolist()).encode()).hexdigest()
        return [locations.name(self.shelf.folder), contents]

    def names(self) -> list[str]:
        settings = locations.name(self.shelf.folder)
        return [f"{settings}/{key}" for key in self.rows["key"].tolist()]

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: NDArray[np.bool_]) -> "StoredFeatures":
        return StoredFeatures(self.shelf, self.rows[rows], self.precision)

    def batches(self) -> Iterator[Batch]:
        """Every shard is read before any damage is raised, so that one repair mends it all."""
        shards, damaged = list(self.rows.groupby("shard").indices.items()), False
        for start in range(0, len(shards), _SHARDS_AT_ONCE):
            names, positions = zip(*shards[start : start + _SHARDS_AT_ONCE], strict=True)
            tables = locations.in_parallel(self.shelf.read_shard, names)
            damaged |= any(table is None for table in tables)
            for table, own in zip(tables, positions, strict=True):
                if table is not None and not damaged:
                    rows = pd.Index(table["key"].to_pandas()).get_indexer(
                        self.rows["key"].iloc[own]
                    )
                    yield own, from_column(table["embedding"])[rows]
        if damaged:
            raise RunError("Some stored features were damaged. The same command makes them again.")


def gather(source: VectorSource) -> Vectors:
    """All the vectors, in order, in memory."""
    whole: Vectors = np.empty((0, 0), np.float32)
    for positions, vectors in source.batches():
        if not len(whole):
            whole = np.empty((len(source), vectors.shape[1]), vectors.dtype)
        whole[positions] = vectors
    return whole


def to_column(vectors: Vectors) -> pa.Array:
    if vectors.dtype == np.float16:  # as bytes, which Parquet reads many times faster than lists
        return pa.array([row.tobytes() for row in vectors], pa.binary())
    return pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])


def from_column(column: pa.Array | pa.ChunkedArray) -> Vectors:
    if pa.types.is_binary(column.type):
        return np.stack([np.frombuffer(row.as_buffer(), np.float16) for row in column])
    whole = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    values = whole.flatten().to_numpy(zero_copy_only=False)
    vectors: Vectors = values.astype(np.float32, copy=False).reshape(len(whole), -1)
    return vectors
