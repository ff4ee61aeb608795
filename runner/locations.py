"""Files, in a folder or on S3. A location is an absolute path or an s3:// URL.

A file is written whole or not at all. A folder that isn't there is empty, and any other failure to
reach one is an error.
"""

import hashlib
import os
import posixpath
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.pool import ThreadPool
from pathlib import Path
from stat import S_ISREG
from typing import IO, NamedTuple, TypeVar

import platformdirs

from runner import s3

T = TypeVar("T")
R = TypeVar("R")

S3 = s3.SCHEME
_THREADS = 16


class Entry(NamedTuple):
    size: int
    modified: float


def join(folder: str, relative: str) -> str:
    if relative.startswith(S3):
        return relative
    if folder.startswith(S3):
        return S3 + posixpath.normpath(posixpath.join(folder.removeprefix(S3), relative))
    return os.path.join(folder, relative)  # noqa: PTH118 (pathlib is slow over millions of rows)


def parent(location: str) -> str:
    return posixpath.dirname(location)


def name(location: str) -> str:
    return posixpath.basename(location)


def in_parallel(fetch: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`map`, for calls that mostly wait. Ctrl-C does not wait for them."""
    if len(items := list(items)) < 2:
        return list(map(fetch, items))
    with ThreadPool(min(_THREADS, len(items))) as pool:
        return list(pool.imap(fetch, items))


def read_bytes(location: str) -> bytes:
    return s3.get(location) if location.startswith(S3) else Path(location).read_bytes()


def open_parts(location: str, size: int) -> IO[bytes]:
    """For reading a little of a large file."""
    return s3.open_ranges(location, size) if location.startswith(S3) else Path(location).open("rb")


def local_copy(location: str) -> Path:
    """The file itself or, from S3, a copy in the user's cache that is kept while it is current."""
    if not location.startswith(S3):
        return Path(location)
    if (found := _object(location)) is None:
        raise FileNotFoundError(2, "No such file or directory", location)
    place, version = (hashlib.sha256(t.encode()).hexdigest()[:24] for t in (location, found.etag))
    folder = platformdirs.user_cache_path("clipskew") / "s3" / place
    if not (copy := folder / f"{version}-{name(location)}").exists():
        folder.mkdir(parents=True, exist_ok=True)
        for old in folder.iterdir():
            if not old.name.startswith(version):
                old.unlink(missing_ok=True)
        s3.download(location, str(copy))
    return copy


def write_bytes(location: str, content: bytes) -> None:
    if location.startswith(S3):
        s3.put(location, content)
    else:
        with replacing(location) as stream:
            stream.write(content)


@contextmanager
def replacing(location: str) -> Iterator[IO[bytes]]:
    """A stream whose content takes the file's place if the block ends without an error."""
    if location.startswith(S3):
        with tempfile.NamedTemporaryFile() as scratch:
            yield scratch
            scratch.flush()
            s3.upload(location, scratch.name)
        return
    file = Path(location)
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


def remove(location: str) -> None:
    if location.startswith(S3):
        s3.delete(location)
    else:
        Path(location).unlink(missing_ok=True)


def remove_folder(folder: str) -> None:
    if folder.startswith(S3):
        in_parallel(s3.delete, (found.location for found in s3.objects(f"{folder}/", deep=True)))
    else:
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)


def is_file(location: str) -> bool:
    return _object(location) is not None if location.startswith(S3) else Path(location).is_file()


def _object(location: str) -> s3.Object | None:
    first = next(s3.objects(location, deep=True, limit=1), None)
    return first if first and first.location == location else None


def entries(folder: str, deep: bool = False) -> dict[str, Entry]:
    """The files in a folder, or with `deep` all below it, by their sorted relative paths."""
    if folder.startswith(S3):
        found = s3.objects(f"{folder}/", deep)
        return {f.location.removeprefix(f"{folder}/"): Entry(f.size, f.modified) for f in found}
    listed = {}
    for relative in sorted(_walk_local(Path(folder), "", (), deep)):
        with suppress(FileNotFoundError):  # another process's, and gone already
            status = Path(folder, relative).stat()
            listed[relative] = Entry(status.st_size, status.st_mtime)
    return listed


def walk(folder: str) -> list[str]:
    """Every file below a folder, as sorted relative paths. Links to folders are followed."""
    return sorted(_walk(folder))


def has_files(folder: str) -> bool:
    return any(_walk(folder))


def _walk(folder: str) -> Iterable[str]:
    if folder.startswith(S3):
        return (f.location.removeprefix(f"{folder}/") for f in s3.objects(f"{folder}/", deep=True))
    return _walk_local(Path(folder), "", (), deep=True) if Path(folder).is_dir() else ()


def _walk_local(folder: Path, prefix: str, above: tuple[Path, ...], deep: bool) -> Iterator[str]:
    if (real := folder.resolve()) in above:
        return
    with suppress(FileNotFoundError), os.scandir(folder) as found:
        for entry in found:
            if not entry.is_dir():
                yield prefix + entry.name
            elif deep:
                yield from _walk_local(Path(entry), f"{prefix}{entry.name}/", (*above, real), deep)


def stamps(files: Sequence[str]) -> list[str | None]:
    """For each file, text that changes whenever its content does; None if it isn't there.

    No file is read. A local stamp has the change time, which no program can set back.
    """
    return [found and found[1] for found in _describe(files)]


def sizes(files: Sequence[str]) -> list[int | None]:
    return [found and found[0] for found in _describe(files)]


def _describe(files: Sequence[str]) -> Iterator[tuple[int, str] | None]:
    folders = {parent(file) for file in files if file.startswith(S3)}
    listings = in_parallel(lambda folder: list(s3.objects(f"{folder}/", deep=False)), folders)
    remote = {
        f.location: (f.size, f"{f.location} {f.size} {f.etag}") for own in listings for f in own
    }
    return (remote.get(file) if file.startswith(S3) else _describe_local(file) for file in files)


def _describe_local(file: str) -> tuple[int, str] | None:
    try:
        status = os.stat(file)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    fields = (status.st_size, status.st_ino, status.st_ctime_ns, status.st_mtime_ns)
    return (status.st_size, f"{file} {fields}") if S_ISREG(status.st_mode) else None
