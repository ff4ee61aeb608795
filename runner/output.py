"""The folder that a run's files go to. It replaces only files that are as we wrote them."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from runner import locations
from runner.errors import InputError
from runner.ledger import read_ledger, write_ledger
from runner.store.places import check_writable, lasting_folder
from runner.store.records import SUMMARY

AUDITED = "images.csv"
"""Only an audit writes this."""


class OutputFolder:
    """A hidden ledger holds the checksums of what we wrote, and is saved before the files are."""

    def __init__(self, location: str | Path) -> None:
        self.path = lasting_folder(location, "--out")
        self._ours = read_ledger(self.path) or {}

    def check_writable(self) -> None:
        check_writable(self.path)

    def check(self, names: Iterable[str]) -> None:
        self._refuse_foreign(self._checksums(names))

    def _refuse_foreign(self, checksums: Mapping[str, str]) -> None:
        for name, checksum in checksums.items():
            if checksum not in self._ours.get(name, []):
                raise InputError(
                    f"{self._at(name)} was not written by clipskew, or has been edited since. Move "
                    "it, or choose another --out."
                )

    def models(self) -> set[str]:
        """The files of weights that we wrote here."""
        return set(self._checksums(n for n in self._ours if n.endswith(".safetensors")))

    def read(self, names: Iterable[str]) -> dict[str, bytes] | None:
        """If they are all as we wrote them."""
        names = list(names)
        try:
            contents = locations.in_parallel(locations.read_bytes, map(self._at, names))
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            return None
        files = dict(zip(names, contents, strict=True))
        return files if all(_checksum(files[n]) in self._ours.get(n, []) for n in names) else None

    def check_no_audit(self) -> None:
        if AUDITED in self._ours and self.models():
            raise InputError(f"{self.path} holds an audit's classifier. Choose another --out.")

    def replace(self, files: Mapping[str, bytes]) -> None:
        """Put `files` in the place of the last run's. The folder has no summary until `finish`."""
        found = self._checksums(names := [*files, SUMMARY])
        self._refuse_foreign(found)
        if AUDITED not in files:
            self.check_no_audit()
        found |= self._checksums(self._ours.keys() - names)
        ours = {name: [own] for name, own in found.items() if own in self._ours.get(name, [])}
        for name in sorted(ours.keys() - files.keys(), key=lambda name: name != SUMMARY):
            locations.remove(self._at(name))
            del ours[name]
        self._ours = ours
        same = {name for name in ours if ours[name] == [_checksum(files[name])]}
        self._write({n: content for n, content in files.items() if n not in same})

    def finish(self, summary: bytes) -> None:
        self._write({SUMMARY: summary})

    def _write(self, files: Mapping[str, bytes]) -> None:
        # If we are killed midway, each file is either its old or its new self. Both are ours.
        for name, content in files.items():
            self._ours.setdefault(name, []).append(_checksum(content))
        write_ledger(self.path, self._ours)
        locations.in_parallel(
            lambda name: locations.write_bytes(self._at(name), files[name]), files
        )

    def _checksums(self, names: Iterable[str]) -> dict[str, str]:
        """Of those that are there. Anything else in a file's way matches no checksum."""

        def checksum(name: str) -> tuple[str, str | None]:
            try:
                return name, _checksum(locations.read_bytes(self._at(name)))
            except FileNotFoundError:
                return name, None
            except IsADirectoryError:
                return name, "a folder"
            except NotADirectoryError:
                return locations.parent(name), "a file"

        return {name: own for name, own in locations.in_parallel(checksum, names) if own}

    def _at(self, name: str) -> str:
        return locations.join(self.path, name)


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
