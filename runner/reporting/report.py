"""What a study says about its results, and the files that show it."""

import base64
import hashlib
import re
from dataclasses import dataclass, field
from typing import Any

import jinja2
import pandas as pd

MAX_ROWS_SHOWN = 5000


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
    png: bytes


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
    configurations: list[Configuration]
    notes: list[str] = field(default_factory=list)


def safe_name(text: str) -> str:
    """`text` if any file system and MLflow would take it; otherwise a distinct name like it."""
    plain = re.sub(r"[^a-z0-9_-]+", "-", text.lower()).strip("-")[:60]
    if plain and plain == text:
        return text
    return f"{plain}-{hashlib.sha256(text.encode()).hexdigest()[:6]}".lstrip("-")


def to_html(report: Report, config_yaml: str, provenance: dict[str, str]) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("runner.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    pages.filters["base64"] = lambda content: base64.b64encode(content).decode()
    pages.filters["cell"] = show_cell
    return pages.get_template("report.html").render(
        report=report, config=config_yaml, provenance=provenance, max_rows=MAX_ROWS_SHOWN
    )


def show_cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def to_csv(rows: pd.DataFrame) -> bytes:
    """An apostrophe goes before text that a spreadsheet would run as a formula."""
    guarded = {
        name: column.str.replace(r"^(\s*[=+\-@])", r"'\1", regex=True)
        for name, column in rows.select_dtypes("str").items()
    }
    text: str = rows.assign(**guarded).to_csv(index=False, lineterminator="\r\n")
    return text.encode("utf-8-sig")
