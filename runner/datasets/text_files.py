"""Small text files that users write by hand."""

from pathlib import Path

from runner.errors import InputError

MAX_BYTES = 1_000_000


def read_text(file: Path, kind: str) -> str:
    """The file's text. `kind` says what it is for, in messages."""
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"The {kind} {file} is past the limit of 1 MB.")
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"The {kind} {file} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise InputError(f"Can't read the {kind} {file}: {error.strerror}.") from error
