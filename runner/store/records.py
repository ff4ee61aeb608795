"""A finished run as the store remembers it: enough to make its report again, without its data."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from runner import locations
from runner.errors import InputError
from runner.ledger import read_ledger
from runner.store.places import absolute

RESULTS, CONFIG, SUMMARY = "results.parquet", "config.yaml", "summary.json"
FOLDER = "records/v1"
SUMMARY_FORMAT = 1


def keep(store: str, name: str, files: Mapping[str, bytes]) -> None:
    """The name holds a digest of the results, so the first run to get them stays on record."""
    folder = locations.join(store, f"{FOLDER}/{name}")
    if not locations.is_file(f"{folder}/{SUMMARY}"):
        for file in (RESULTS, CONFIG, SUMMARY):
            locations.write_bytes(f"{folder}/{file}", files[file])


@dataclass(frozen=True)
class Record:
    """A record in the store, or any folder that a run wrote."""

    folder: str

    @classmethod
    def find(cls, store: str, name: str) -> "Record":
        in_store = [locations.join(store, f"{above}/{name}") for above in (FOLDER, "runs")]
        for folder in [absolute(name, "A run's folder"), *(in_store * ("/" not in name))]:
            if locations.is_file(f"{folder}/{SUMMARY}"):
                return cls(folder)
        raise InputError(
            f"{name} is not a finished run: give a folder with a {SUMMARY}, or a run that "
            "`clipskew store list` shows."
        )

    def read(self, file: str) -> bytes:
        try:
            content = locations.read_bytes(f"{self.folder}/{file}")
        except FileNotFoundError as error:
            raise InputError(f"The run {self.folder} has lost its {file}.") from error
        ledger = read_ledger(self.folder)
        if ledger and hashlib.sha256(content).hexdigest() not in ledger.get(file, []):
            raise InputError(f"{self.folder}/{file} has been changed since its run wrote it.")
        return content

    def summary(self) -> dict[str, Any]:
        try:
            summary: dict[str, Any] = json.loads(self.read(SUMMARY))
            if summary["format"] <= SUMMARY_FORMAT:
                return summary
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
            raise InputError(f"{self.folder}/{SUMMARY} is not as clipskew wrote it.") from error
        raise InputError(f"{self.folder} was written by a newer clipskew. Upgrade to read it.")

    def results(self) -> tuple[pd.DataFrame, bytes]:
        """The rows, and the file that holds them."""
        content = self.read(RESULTS)
        try:
            file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
            return file.read().to_pandas(), content
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"{self.folder}/{RESULTS} is damaged: {error}") from error
