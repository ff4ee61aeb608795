"""Where the store and a run's files may lie, and whether we can write there."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from runner import locations, s3
from runner.errors import InputError, RunError
from runner.locations import S3
from runner.store.keys import digest


def store_location() -> str:
    location = os.environ.get("CLIPSKEW_STORE") or platformdirs.user_data_dir("clipskew")
    return lasting_folder(location, "CLIPSKEW_STORE")


def local_part(store: str) -> Path:
    """Where what can't be on S3, such as MLflow's database, is kept for this store."""
    if store.startswith(S3):
        return platformdirs.user_data_path("clipskew") / "s3" / digest(store)[:12]
    return Path(store)


def absolute(location: str | Path, setting: str) -> str:
    scheme, is_url, rest = str(location).partition("://")
    if not is_url:
        return str(Path(location).expanduser().resolve())
    parts = [part for part in rest.split("/") if part]
    if f"{scheme.lower()}://" != S3 or not parts or {":", "@"} & set(parts[0]):
        raise InputError(
            f"{setting} must be a local path or s3://BUCKET/PREFIX, without credentials."
        )
    return S3 + "/".join(parts)


def lasting_folder(location: str | Path, setting: str) -> str:
    """An absolute folder or S3 prefix, which need not exist yet, that will outlive this run."""
    if (place := absolute(location, setting)).startswith(S3):
        return place
    folder = Path(place)
    if "runtime_resources" in folder.parts:
        raise InputError(
            f"{setting} is {folder}, inside a folder that Ray deletes when the job ends. Give an "
            "absolute path outside it."
        )
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"{setting} is {folder}, but {existing} is not a writable folder.")
    return place


@contextmanager
def marked(folder: str) -> Iterator[str]:
    """A new file in `folder` for as long as the block lasts. Writing it shows that we can."""
    marker = locations.join(folder, f".check-{uuid.uuid4().hex}")
    try:
        locations.write_bytes(marker, b"clipskew")
    except OSError as error:
        local = f"{error.strerror}. Free some space, or choose another place."
        cause = error if isinstance(error, ConnectionError) else local
        raise RunError(f"Can't write to {folder}. {cause}") from error
    try:
        yield marker
    finally:
        with s3.without_waiting(), suppress(OSError):
            locations.remove(marker)


def check_writable(folder: str) -> None:
    with marked(folder):
        pass
