"""Word lists, as people type them."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from runner.datasets.text_files import read_text
from runner.errors import InputError

_LIST_MARK = re.compile(r"^\s*([-*•]|\d+[.)])\s+")
_SEPARATOR = re.compile(r"[,;\t|]")
_INVISIBLE = dict.fromkeys([0x00AD, 0x200B, 0x2060, 0xFEFF])


def clean_words(words: Iterable[str]) -> list[str]:
    """Lower case (CLIP reads no other), composed accents, single spaces; no blanks or repeats."""
    composed = (unicodedata.normalize("NFC", word.translate(_INVISIBLE)) for word in words)
    cleaned = dict.fromkeys(" ".join(word.lower().split()) for word in composed)
    for word in cleaned:
        if any(unicodedata.category(character) in ("Cc", "Cs") for character in word):
            raise InputError(f"The word {word!r} holds a control character. Is the text UTF-8?")
    return [word for word in cleaned if word]


def read_words(file: Path) -> list[str]:
    """One word or name a line. `#` starts a comment line; bullets and quotes are dropped."""
    words = []
    for number, line in enumerate(read_text(file, "word list").splitlines(), start=1):
        if line.lstrip().startswith("#"):
            continue
        cells = (cell.strip().strip('"“”') for cell in _SEPARATOR.split(_LIST_MARK.sub("", line)))
        entries = [cell for cell in cells if cell]
        if len(entries) > 1 or line.rstrip().endswith(":"):
            raise InputError(
                f"{file}, line {number}: {line.strip()[:80]!r} is not a single word or name. Put "
                "each on a line of its own, and start a title or a note with #."
            )
        words += entries
    return clean_words(words)
