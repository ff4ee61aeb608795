"""Users' files, in a folder or on S3. A location is an absolute path or an s3:// URL."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from stat import S_ISREG
from typing import Any

S3 = "s3://"


def join(folder: str, relative: str) -> str:
    if relative.startswith(S3):
        return relative
    if folder.startswith(S3):
        return S3 + posixpath.normpath(posixpath.join(folder.removeprefix(S3), relative))
    return os.path.join(folder, relative)  # noqa: PTH118 (pathlib is slow over millions of rows)


def parent(location: str) -> str:
    return posixpath.dirname(location)


def read_bytes(location: str) -> bytes:
    """Raises FileNotFoundError for a missing file, and ConnectionError if S3 itself fails."""
    if not location.startswith(S3):
        return Path(location).read_bytes()
    bucket, _, key = location.removeprefix(S3).partition("/")
    with _s3(location) as client:
        content: bytes = client.get_object(Bucket=bucket, Key=key)["Body"].read()
    return content


def is_file(location: str) -> bool:
    if not location.startswith(S3):
        return Path(location).is_file()
    bucket, _, key = location.removeprefix(S3).partition("/")
    with _s3(location) as client:
        first = client.list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1).get("Contents", [])
    return bool(first) and first[0]["Key"] == key


def walk(folder: str) -> list[str]:
    """Every file below a folder, as sorted relative paths. Links to folders are followed."""
    if folder.startswith(S3):
        return sorted(path.removeprefix(f"{folder}/") for path, _ in _objects(folder, ""))
    return sorted(_walk_local(Path(folder), "", ())) if Path(folder).is_dir() else []


def has_files(folder: str) -> bool:
    files = _objects(folder, "") if folder.startswith(S3) else _walk_local(Path(folder), "", ())
    return (folder.startswith(S3) or Path(folder).is_dir()) and any(True for _ in files)


def stamps(files: Sequence[str]) -> list[str | None]:
    """For each file, text that changes whenever its content does; None if it isn't there.

    No file is read. A local stamp has the change time, which no program can set back.
    """
    folders = {parent(file) for file in files if file.startswith(S3)}
    remote = {path: stamp for folder in folders for path, stamp in _objects(folder, "/")}
    return [remote.get(file) if file.startswith(S3) else _local_stamp(file) for file in files]


def _local_stamp(file: str) -> str | None:
    try:
        status = os.stat(file)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    fields = (status.st_size, status.st_ino, status.st_ctime_ns, status.st_mtime_ns)
    return f"{file} {fields}" if S_ISREG(status.st_mode) else None


def _walk_local(folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[str]:
    if (real := folder.resolve()) in above:
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                yield from _walk_local(Path(entry), f"{prefix}{entry.name}/", (*above, real))
            else:
                yield prefix + entry.name


def _objects(folder: str, delimiter: str) -> Iterator[tuple[str, str]]:
    bucket, _, prefix = f"{folder}/".removeprefix(S3).partition("/")
    with _s3(folder) as client:
        pages = client.get_paginator("list_objects_v2")
        for page in pages.paginate(Bucket=bucket, Prefix=prefix, Delimiter=delimiter):
            for item in page.get("Contents", []):
                if not (path := f"{S3}{bucket}/{item['Key']}").endswith("/"):
                    yield path, f"{path} {item['Size']} {item['ETag']}"


@contextmanager
def _s3(location: str) -> Iterator[Any]:
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield _client()
    except (BotoCoreError, ClientError) as error:
        if getattr(error, "response", None) and error.response["Error"]["Code"] == "NoSuchKey":
            raise FileNotFoundError(2, "No such file or directory", location) from error
        raise ConnectionError(f"S3 failed on {location}: {error}") from error


@cache
def _client() -> Any:
    import boto3
    from botocore.config import Config

    return boto3.Session().client("s3", config=Config(max_pool_connections=64))
