"""The hidden file in which a run's folder lists what clipskew wrote there."""

import json

from runner import locations
from runner.errors import InputError

LEDGER = ".clipskew.json"

Ledger = dict[str, list[str]]
"""Each file's SHA-256, or two of them while it is being replaced."""


def read_ledger(folder: str) -> Ledger | None:
    if not locations.is_file(file := locations.join(folder, LEDGER)):
        return None
    try:
        return dict(json.loads(locations.read_bytes(file))["files"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file} is damaged. Remove it, or choose another folder.") from error


def write_ledger(folder: str, files: Ledger) -> None:
    content = json.dumps({"format": 1, "files": files}).encode()
    locations.write_bytes(locations.join(folder, LEDGER), content)
