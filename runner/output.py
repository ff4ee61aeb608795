"""The folder that a run's files go to. It replaces only files that are as we wrote them."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from runner.datasets.own import LEDGER
from runner.errors import InputError
from runner.store.files import write_atomically

RESULTS, SUMMARY = "results.parquet", "summary.json"


class OutputFolder:
    """A hidden ledger holds the checksums of what we wrote, and is saved before the files are."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._ours: dict[str, list[str]] = {}
        if (path / LEDGER).exists():
            try:
                self._ours = json.loads((path / LEDGER).read_bytes())["files"]
            except (ValueError, KeyError) as error:
                raise InputError(f"{path / LEDGER} is damaged. Choose another --out.") from error

    def check(self, names: Iterable[str]) -> None:
        for name in names:
            file = self.path / name
            blocked = file.parent.exists() and not file.parent.is_dir()
            if blocked or (file.exists() and not self._is_ours(name)):
                raise InputError(
                    f"{file.parent if blocked else file} was not written by clipskew, or has been "
                    "edited since. Move it, or choose another --out."
                )

    def replace(self, files: Mapping[str, bytes]) -> None:
        """Put `files` in the place of the last run's. The folder has no summary until `finish`."""
        self.check(files)
        for name in sorted(self._ours, key=lambda name: name != SUMMARY):
            if name not in files and self._is_ours(name):
                (self.path / name).unlink()
        self._write(files)

    def finish(self, summary: Mapping[str, object]) -> None:
        self._write({SUMMARY: json.dumps(summary, indent=2, ensure_ascii=False).encode() + b"\n"})

    def _write(self, files: Mapping[str, bytes]) -> None:
        # If we are killed midway, each file is either its old or its new self. Both are ours.
        present = {name: [self._checksum(name)] for name in self._ours if self._is_ours(name)}
        for name, content in files.items():
            present.setdefault(name, []).append(hashlib.sha256(content).hexdigest())
        self._ours = present
        write_atomically(self.path / LEDGER, json.dumps({"format": 1, "files": present}).encode())
        for name, content in files.items():
            write_atomically(self.path / name, content)

    def _is_ours(self, name: str) -> bool:
        return (self.path / name).is_file() and self._checksum(name) in self._ours.get(name, [])

    def _checksum(self, name: str) -> str:
        return hashlib.sha256((self.path / name).read_bytes()).hexdigest()
