"""Result rows, in immutable Parquet shards. There is no lock and no index.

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
    """The shards of one evaluator, encoder and settings. Other results cost it nothing."""

    folder: Path

    @classmethod
    def at(cls, store: Path, *address: str) -> "Shelf":
        return cls(store.joinpath("results", FORMAT, *address))

    def names(self) -> list[str]:
        """Only a folder that isn't there counts as empty; any other failure is an error."""
        try:
            return sorted(f.name for f in self.folder.iterdir() if f.suffix == ".parquet")
        except FileNotFoundError:
            return []

    def add(self, rows: pd.DataFrame) -> None:
        content = rows.to_parquet(index=False)
        name = f"{time.time_ns():020d}-{hashlib.sha256(content).hexdigest()}.parquet"
        write_atomically(self.folder / name, content)

    def read(self, ignoring: Collection[str] = ()) -> pd.DataFrame:
        """One row a key. A shard that fails its checksum is set aside, to be computed again."""
        tables = [self._read_shard(name) for name in self.names() if name not in ignoring]
        if not (whole := [table for table in tables if table is not None]):
            return pd.DataFrame({"key": pd.Series(dtype="str")})
        rows = pa.concat_tables(whole, promote_options="permissive").to_pandas()
        return rows.drop_duplicates("key", keep="last")

    def _read_shard(self, name: str) -> pa.Table | None:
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
