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

from runner.errors import RunError
from runner.store.shards import Shelf

Vectors = NDArray[np.float32]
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
        return [self.shelf.folder.name, contents]

    def names(self) -> list[str]:
        return [f"{self.shelf.folder.name}/{key}" for key in self.rows["key"].tolist()]

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: NDArray[np.bool_]) -> "StoredFeatures":
        return StoredFeatures(self.shelf, self.rows[rows], self.precision)

    def batches(self) -> Iterator[Batch]:
        for name, positions in self.rows.groupby("shard").indices.items():
            if (table := self.shelf.read_shard(name)) is None:
                raise RunError(
                    "Some stored features were damaged. The same command makes them again."
                )
            stored = pd.Index(table["key"].to_pandas())
            yield (
                positions,
                from_column(table["embedding"])[
                    stored.get_indexer(self.rows["key"].iloc[positions])
                ],
            )


def gather(source: VectorSource) -> Vectors:
    """All the vectors, in order, in memory."""
    whole: Vectors = np.empty((0, 0), np.float32)
    for positions, vectors in source.batches():
        if not len(whole):
            whole = np.empty((len(source), vectors.shape[1]), np.float32)
        whole[positions] = vectors
    return whole


def to_column(vectors: Vectors) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])


def from_column(column: pa.Array | pa.ChunkedArray) -> Vectors:
    whole = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    values = whole.flatten().to_numpy(zero_copy_only=False)
    vectors: Vectors = values.astype(np.float32, copy=False).reshape(len(whole), -1)
    return vectors
