"""Text files that users write."""

from pathlib import Path

from runner.errors import InputError

MAX_BYTES = 1_000_000


def read_text(file: Path, kind: str) -> str:
    """The file's text. `kind` says what it is for, in messages."""
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Can't read the {kind} {file}: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"The {kind} {file} is past the limit of 1 MB.")
    return decode(content, f"The {kind} {file}")


def decode(content: bytes, subject: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{subject} is not UTF-8 text. Save it as UTF-8.") from error
