"""What a study says about its results."""

import hashlib
import re
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pandas as pd

MAX_LINES = 40

Part = TypeVar("Part")
Drawing = dict[str, bytes]
"""One picture, by file type."""


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    caption: str
    rows: pd.DataFrame
    folded: bool = False
    """A long table, which the reader opens when they want it."""


@dataclass(frozen=True)
class Figure:
    name: str
    caption: str
    drawing: Drawing


@dataclass(frozen=True)
class Gallery:
    caption: str
    pictures: list[tuple[bytes, str]]
    """Each a JPEG, with a line about it."""


@dataclass(frozen=True)
class Section:
    """A part of a report that is read from top to bottom."""

    title: str
    parts: list[str | Table | Figure | Gallery]


@dataclass(frozen=True)
class Configuration:
    """Something that a person would compare with the run's others."""

    name: str
    settings: dict[str, Any]
    metrics: dict[str, float]


@dataclass(frozen=True)
class Report:
    title: str
    introduction: str
    tables: list[Table]
    """The first is the headline, which the command also prints."""
    figures: list[Figure]
    notes: list[str] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    """They come before the notes."""

    @property
    def headline(self) -> str:
        rows = self.tables[0].rows
        return str(rows.to_string(index=False, float_format="{:.3f}".format, max_rows=MAX_LINES))

    def every(self, kind: type[Part]) -> list[Part]:
        parts = [part for section in self.sections for part in section.parts]
        return [own for own in [*parts, *self.tables, *self.figures] if isinstance(own, kind)]


def safe_name(text: str) -> str:
    """`text` if any file system and MLflow would take it; otherwise a distinct name like it."""
    plain = re.sub(r"[^a-z0-9_-]+", "-", text.lower()).strip("-")[:60]
    if plain and plain == text:
        return text
    return f"{plain}-{hashlib.sha256(text.encode()).hexdigest()[:6]}".lstrip("-")
