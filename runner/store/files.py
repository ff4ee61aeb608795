"""Where the store lies, and how a file appears whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import platformdirs

from runner.errors import InputError


def store_folder() -> Path:
    location = os.environ.get("CLIPSKEW_STORE") or platformdirs.user_data_dir("clipskew")
    return local_folder(location, "CLIPSKEW_STORE")


def local_folder(location: str | Path, setting: str) -> Path:
    """An absolute folder, which need not exist yet, that will outlive this run."""
    scheme, is_url, _ = str(location).partition("://")
    if is_url:
        raise InputError(f"{setting} must be a folder: {scheme}:// is not supported.")
    folder = Path(location).expanduser().resolve()
    if "runtime_resources" in folder.parts:
        raise InputError(
            f"{setting} is {folder}, inside a folder that Ray deletes when the job ends. Give an "
            "absolute path outside it."
        )
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"{setting} is {folder}, but {existing} is not a writable folder.")
    return folder


def write_atomically(file: Path, content: bytes) -> None:
    with replacing(file) as stream:
        stream.write(content)


@contextmanager
def replacing(file: Path) -> Iterator[BinaryIO]:
    """A stream whose content takes the place of `file` if the block ends without an error."""
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
