"""Features outside the store: the Parquet file that `embed` writes, or a user's .npy."""

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from runner import locations
from runner.errors import InputError, RunError
from runner.store.features import Batch, Features, Vectors, from_column, to_column
from runner.store.keys import digest_integers
from runner.store.spool import Spool

FORMAT = 1
_MARK = b"clipskew"
_ROWS = 2048


def write_features(
    location: str, ids: pd.Series, features: Features, width: int, mark: Mapping[str, Any]
) -> None:
    """Rows keep the data's order. They are sorted through a scratch file, not in memory."""
    schema = pa.schema(
        [("id", pa.string()), ("embedding", pa.list_(pa.float32(), width))],
        metadata={_MARK: json.dumps({"format": FORMAT, **mark})},
    )
    beside = None if location.startswith(locations.S3) else locations.parent(location)
    with (
        locations.replacing(location) as stream,
        pq.ParquetWriter(stream, schema, write_page_checksum=True, use_dictionary=False) as writer,
    ):
        spool = Spool(features.batches(), beside)
        for start in range(0, len(ids), _ROWS):
            rows = range(start, min(start + _ROWS, len(ids)))
            columns = [ids.iloc[rows].tolist(), to_column(spool.read(rows))]
            writer.write_table(pa.table(columns, schema=schema))


def read_vectors(location: str) -> Vectors:
    """One vector or a row each, from a .npy file or from the Parquet file that `embed` writes."""
    with _reading(location) as file:
        if _is_npy(file):
            vectors: Vectors = np.atleast_2d(np.load(file).astype(np.float64, casting="same_kind"))
        else:
            vectors = np.concatenate([block for _, block in _blocks(file)])
    if vectors.ndim != 2 or not vectors.size:
        raise InputError(f"{location} has the shape {vectors.shape}. Give a vector, or a row each.")
    largest = np.abs(vectors).max(1, keepdims=True)
    for problem, bad in (
        ("has NaN or infinity", ~np.isfinite(largest)),
        ("is all zeros", largest == 0),
    ):
        if bad.any():
            raise InputError(f"{location}: vector {bad.argmax()} {problem}.")
    is_extreme = (largest < 1e-6) | (largest > 1e6)  # its length would not fit float32
    return np.where(is_extreme, vectors / largest, vectors)


def read_mark(location: str) -> dict[str, Any] | None:
    """What `embed` recorded about the encoder, if it wrote this file."""
    if _is_npy(Path(location)):
        return None
    with _reading(location) as file:
        text = (pq.read_schema(file).metadata or {}).get(_MARK)
    mark: dict[str, Any] | None = json.loads(text) if text else None
    if mark and mark["format"] > FORMAT:
        raise InputError(f"{location} was written by a newer clipskew. Upgrade to read it.")
    return mark


@dataclass(frozen=True, eq=False)
class FileFeatures:
    location: str
    digest: str
    rows: NDArray[np.intp]
    """Each image's row in the file, or -1 if it has none."""
    precision: str

    @classmethod
    def open(cls, location: str, ids: pd.Series, width: int) -> "FileFeatures":
        """Match a file to the images with these ids, and check every vector."""
        with _reading(location) as file:
            if _is_npy(file):
                shape = np.load(file, mmap_mode="r").shape
                if len(shape) != 2 or shape[0] != len(ids):
                    raise InputError(
                        f"{location} has the shape {shape}, but the data has {len(ids):,} rows. It "
                        "needs one vector for each, in the same order."
                    )
                stored = pd.Index(ids)
            else:
                if absent := {"id", "embedding"} - set(pq.read_schema(file).names):
                    raise InputError(f"{location} has no column {min(absent)!r}.")
                stored = pd.Index(
                    pq.read_table(file, columns=["id"])["id"].cast(pa.string()).to_pandas()
                )
                if stored.has_duplicates:
                    raise InputError(
                        f"{location} has the id {stored[stored.duplicated()][0]!r} twice."
                    )
            for start, vectors in _blocks(file):
                if vectors.shape[1] != width:
                    raise InputError(
                        f"{location} has vectors of width {vectors.shape[1]}, but the model's are "
                        f"{width}."
                    )
                if (bad := ~(np.isfinite(vectors).all(1) & vectors.any(1))).any():
                    name = stored[start + bad.argmax()]
                    raise InputError(
                        f"{location}: the vector of {name!r} has NaN or infinity, or is all zeros."
                    )
            digest = _digest(file)
        return cls(
            location,
            digest,
            stored.get_indexer(ids),
            (read_mark(location) or {}).get("precision", "unknown"),
        )

    @property
    def identity(self) -> object:
        return [self.digest, digest_integers(self.rows)]

    def names(self) -> list[str]:
        return [f"{self.digest}/{row}" for row in self.rows.tolist()]

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: NDArray[np.bool_]) -> "FileFeatures":
        return dataclasses.replace(self, rows=self.rows[rows])

    def batches(self) -> Iterator[Batch]:
        order = np.argsort(self.rows)
        wanted = self.rows[order]
        if _digest(file := locations.local_copy(self.location)) != self.digest:
            raise RunError(f"{self.location} is not the file that this run began with.")
        for start, vectors in _blocks(file):
            first, last = np.searchsorted(wanted, [start, start + len(vectors)])
            if first < last:
                yield order[first:last], vectors[wanted[first:last] - start]


def _blocks(file: Path) -> Iterator[tuple[int, Vectors]]:
    if _is_npy(file):
        array = np.load(file, mmap_mode="r")
        for start in range(0, len(array), _ROWS):
            yield start, array[start : start + _ROWS].astype(np.float32, casting="same_kind")
        return
    start = 0
    with pq.ParquetFile(file, page_checksum_verification=True) as parquet:
        for batch in parquet.iter_batches(_ROWS, columns=["embedding"]):
            if len(pc.unique(pc.list_value_length(batch["embedding"]))) > 1:
                raise InputError(f"{file} has vectors of several widths, or rows without one.")
            yield start, from_column(batch["embedding"])
            start += len(batch)


def _is_npy(file: Path) -> bool:
    return file.suffix.lower() == ".npy"


def _digest(file: Path) -> str:
    return _digest_once(file, *locations.stamps([str(file)]))


@lru_cache(maxsize=8)
def _digest_once(file: Path, stamp: str | None) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def _reading(location: str) -> Iterator[Path]:
    try:
        yield locations.local_copy(location)
    except (InputError, ConnectionError):
        raise
    except (OSError, ValueError, TypeError, EOFError, pa.ArrowException) as error:
        raise InputError(
            f"Can't read {location} as features, in Parquet or .npy: {error}"
        ) from error
