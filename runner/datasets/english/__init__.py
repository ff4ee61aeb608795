"""A general English vocabulary, without slurs and obscenities. NOTICE names its sources."""

import hashlib
import re
import tomllib
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

WORDS, BLOCKED = (Path(__file__).with_name(name) for name in ("words.txt", "blocked.txt"))
ATTRIBUTES = Path(__file__).with_name("attributes.toml")


class Term(NamedTuple):
    name: str
    prompt: str
    is_for_people: bool


@cache
def words() -> list[str]:
    """The everyday ones are there in every inflection."""
    return [line.partition(" ")[0] for line in WORDS.read_text("ascii").splitlines()]


@cache
def concepts() -> dict[str, list[str]]:
    """Nouns and adjectives for what a picture can show, less those that insult a person.

    Each has its kinds, such as bird, food, thing or look. An animal whose name is used as a slur is
    also `sensitive`.
    """
    lines = map(str.split, WORDS.read_text("ascii").splitlines())
    return {word: kinds for word, *kinds in lines if kinds}


@cache
def attribute_terms() -> list[Term]:
    """Plain, neutral names for attributes, such as "blond hair" or "at night"."""
    return [
        Term(re.sub("^(an?|the) ", "", term), kind["prompt"].format(term), "people" in kind)
        for kind in tomllib.loads(ATTRIBUTES.read_text("ascii")).values()
        for term in kind["terms"]
    ]


def is_offensive(text: str) -> bool:
    return any(fingerprint(word) in _blocked() for word in re.findall("[a-z]+", text.lower()))


@lru_cache(maxsize=200_000)
def fingerprint(word: str) -> str:
    """Blocked words are listed by these, so that the project need not spell them out."""
    return hashlib.sha256(word.encode()).hexdigest()[:12]


@cache
def version() -> str:
    return hashlib.sha256(WORDS.read_bytes() + BLOCKED.read_bytes()).hexdigest()


@cache
def _blocked() -> frozenset[str]:
    return frozenset(BLOCKED.read_text("ascii").split())
