"""Keyed rows, in immutable Parquet shards. There is no lock and no index.

A shard is named TIME-SHA256.parquet. A cell may have been computed twice, and readers keep its
row from the shard whose name sorts last.
"""

import hashlib
import logging
import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from runner.store.files import write_atomically

FORMAT = "v1"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Shelf:
    """The shards of one kind, such as one evaluator's under one encoder and settings."""

    folder: Path

    @classmethod
    def at(cls, store: Path, kind: str, *address: str) -> "Shelf":
        return cls(store.joinpath(kind, FORMAT, *address))

    def names(self) -> list[str]:
        """Only a folder that isn't there counts as empty; any other failure is an error."""
        try:
            return sorted(f.name for f in self.folder.iterdir() if f.suffix == ".parquet")
        except FileNotFoundError:
            return []

    def add(self, rows: pd.DataFrame | pa.Table) -> None:
        table = (
            rows if isinstance(rows, pa.Table) else pa.Table.from_pandas(rows, preserve_index=False)
        )
        buffer = pa.BufferOutputStream()
        pq.write_table(table, buffer, write_page_checksum=True, use_dictionary=False)
        content = buffer.getvalue().to_pybytes()
        name = f"{time.time_ns():020d}-{hashlib.sha256(content).hexdigest()}.parquet"
        write_atomically(self.folder / name, content)

    def read(self, ignoring: Collection[str] = ()) -> pd.DataFrame:
        """One row a key. A shard that fails its checksum is set aside, to be computed again."""
        tables = [self.read_shard(name) for name in self.names() if name not in ignoring]
        if not (whole := [table for table in tables if table is not None]):
            return pd.DataFrame({"key": pd.Series(dtype="str")})
        rows = pa.concat_tables(whole, promote_options="permissive").to_pandas()
        return rows.drop_duplicates("key", keep="last")

    def index(self) -> pd.Series:
        """The name of the shard that holds each key's row. It reads the keys and nothing else."""
        parts = [pd.DataFrame({"key": [], "shard": []}, dtype="str")]
        for name in self.names():
            try:
                with pq.ParquetFile(self.folder / name, page_checksum_verification=True) as file:
                    table = file.read(["key"])
            except (OSError, pa.ArrowException):
                table = self.read_shard(name)  # which tells damage from a store that is failing
            if table is not None and "key" in table.column_names:
                parts.append(pd.DataFrame({"key": table["key"].to_pandas(), "shard": name}))
        return pd.concat(parts).drop_duplicates("key", keep="last").set_index("key")["shard"]

    def read_shard(self, name: str) -> pa.Table | None:
        """None if the shard fails its checksum, in which case it is set aside."""
        file = self.folder / name
        try:
            content = file.read_bytes()
            if name.endswith(f"-{hashlib.sha256(content).hexdigest()}.parquet"):
                return pq.ParquetFile(pa.BufferReader(content)).read()
            file.rename(file.with_suffix(".damaged"))
            log.warning("Set aside %s, which fails its checksum.", file)
        except FileNotFoundError:
            pass  # Another reader has just set it aside.
        return None
