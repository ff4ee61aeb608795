"""Keyed rows, in immutable Parquet shards. There is no lock and no index.

A shard is named TIME-WRITER-SHA256.parquet, where the writer is optional. A cell may have been
computed twice, and readers keep its row from the shard whose name sorts last.
"""

import hashlib
import json
import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from runner import locations
from runner.errors import RunError

FORMAT = "v1"
ABOUT = "about.json"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Shelf:
    """The shards of one kind, such as one evaluator's under one encoder and settings."""

    folder: str

    @classmethod
    def at(cls, store: str | Path, kind: str, *address: str) -> "Shelf":
        return cls(locations.join(str(store), "/".join([kind, FORMAT, *address])))

    def describe(self, about: Mapping[str, Any]) -> None:
        """Say in words what the address hashes, for a person who looks after the store."""
        content = json.dumps({"format": 1, **about}, ensure_ascii=False).encode()
        locations.write_bytes(f"{self.folder}/{ABOUT}", content)

    def sizes(self) -> dict[str, int]:
        """Each shard's, by name and in order."""
        files = locations.entries(self.folder)
        return {name: entry.size for name, entry in files.items() if name.endswith(".parquet")}

    def add(self, rows: pd.DataFrame | pa.Table, writer: str = "") -> None:
        table = (
            rows if isinstance(rows, pa.Table) else pa.Table.from_pandas(rows, preserve_index=False)
        )
        buffer = pa.BufferOutputStream()
        pq.write_table(table, buffer, write_page_checksum=True, use_dictionary=False)
        content = buffer.getvalue().to_pybytes()
        parts = (f"{time.time_ns():020d}", writer, hashlib.sha256(content).hexdigest())
        locations.write_bytes(f"{self.folder}/{'-'.join(filter(None, parts))}.parquet", content)

    def read(self) -> pd.DataFrame:
        return latest(self.read_shards(self.sizes()))

    def rows(
        self, keys: Iterable[str], index: pd.DataFrame | None = None
    ) -> dict[str, dict[str, Any]]:
        """Those of these keys that are here, where the rows are too large to read them all."""
        shards = (self.index() if index is None else index)["shard"]
        found: dict[str, dict[str, Any]] = {}
        for shard, own in shards[shards.index.isin(list(keys))].groupby(shards):
            if (table := self.read_shard(shard)) is not None:
                wanted = table.filter(pc.field("key").isin(own.index.tolist()))
                found |= {row["key"]: row for row in wanted.to_pylist()}
        return found

    def read_shards(self, names: Iterable[str]) -> list[pa.Table]:
        """Those that are whole, in order."""
        return [t for t in locations.in_parallel(self.read_shard, names) if t is not None]

    def read_shard(self, name: str) -> pa.Table | None:
        """None if the shard fails its checksum. It is then set aside, to be computed again."""
        file = f"{self.folder}/{name}"
        try:
            content = locations.read_bytes(file)
        except FileNotFoundError:
            return None  # Another reader has just set it aside.
        if name.endswith(f"-{hashlib.sha256(content).hexdigest()}.parquet"):
            return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
        locations.write_bytes(f"{file.removesuffix('.parquet')}.damaged", content)
        locations.remove(file)
        log.warning("Set aside %s, which fails its checksum.", file)
        return None

    def index(self, *columns: str) -> pd.DataFrame:
        """By key, these columns and the name of the `shard`. The others are not read."""
        rows = latest(self.read_keys(self.sizes(), *columns))
        return rows.reindex(columns=["key", *columns, "shard"]).astype("str").set_index("key")

    def read_keys(self, sizes: Mapping[str, int], *columns: str) -> list[pa.Table]:
        wanted = ["key", *columns]

        def read(shard: tuple[str, int]) -> pa.Table | None:
            name, size = shard
            try:
                with locations.open_parts(f"{self.folder}/{name}", size) as stream:
                    parquet = pq.ParquetFile(
                        stream, page_checksum_verification=True, pre_buffer=False
                    )
                    table = parquet.read(wanted, use_threads=False).select(wanted)
            except ConnectionError:
                raise
            except (OSError, KeyError, ValueError, pa.ArrowException):
                # Reading it whole tells damage from a store that is failing.
                if (table := self.read_shard(name)) is None:
                    return None
            return table.select(wanted).append_column("shard", pa.repeat(name, len(table)))

        return [t for t in locations.in_parallel(read, sizes.items()) if t is not None]


class Indexes:
    """What has been read of each shelf. Shards never change, so it holds while their list does."""

    def __init__(self) -> None:
        self._read: dict[Shelf, tuple[dict[str, int], pd.DataFrame]] = {}

    def of(self, shelf: Shelf, read: Callable[[Shelf], pd.DataFrame]) -> pd.DataFrame:
        shards = shelf.sizes()
        if shelf not in self._read or self._read[shelf][0] != shards:
            self._read[shelf] = shards, read(shelf)
        return self._read[shelf][1]


class Stored(NamedTuple):
    """A row of an earlier stage."""

    shelf: Shelf
    key: str

    def row(self) -> dict[str, Any]:
        if (row := self.shelf.rows([self.key]).get(self.key)) is None:
            raise RunError("what it is made from has failed, or is no longer in the store")
        return row


def latest(tables: Sequence[pa.Table]) -> pd.DataFrame:
    """One row a key, from the last table that has it."""
    if not tables:
        return pd.DataFrame({"key": pd.Series(dtype="str")})
    rows = pa.concat_tables(tables, promote_options="permissive").to_pandas()
    return rows if rows["key"].is_unique else rows.drop_duplicates("key", keep="last")
