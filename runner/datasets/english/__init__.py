"""A general English vocabulary, without slurs and obscenities. NOTICE names its sources."""

import hashlib
import re
from functools import cache
from pathlib import Path

WORDS, BLOCKED = (Path(__file__).with_name(name) for name in ("words.txt", "blocked.txt"))
CONCEPT_MARK = "*"


@cache
def words() -> list[str]:
    """The everyday ones are there in every inflection."""
    return WORDS.read_text("ascii").replace(CONCEPT_MARK, "").split()


@cache
def concepts() -> list[str]:
    """Nouns and adjectives for what a picture can show, less those that insult a person."""
    return [line[:-1] for line in WORDS.read_text("ascii").split() if line.endswith(CONCEPT_MARK)]


def is_offensive(text: str) -> bool:
    return any(fingerprint(word) in _blocked() for word in re.findall("[a-z]+", text.lower()))


@cache
def fingerprint(word: str) -> str:
    """Blocked words are listed by these, so that the project need not spell them out."""
    return hashlib.sha256(word.encode()).hexdigest()[:12]


@cache
def version() -> str:
    return hashlib.sha256(WORDS.read_bytes() + BLOCKED.read_bytes()).hexdigest()


@cache
def _blocked() -> frozenset[str]:
    return frozenset(BLOCKED.read_text("ascii").split())
