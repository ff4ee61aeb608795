"""What a store holds, for a person who looks after it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from rich.filesize import decimal

from runner import locations
from runner.errors import InputError, unknown
from runner.store import records
from runner.store.shards import ABOUT

# For each top folder: the kind of thing that it holds, and how deep one of them lies.
_KINDS = {
    "features": ("features", 4),
    "results": ("results", 5),
    "records": ("runs", 3),
    "runs": ("runs", 2),
}
KINDS = ("features", "results", "runs")


@dataclass(frozen=True)
class Item:
    kind: str
    id: str
    folder: str
    files: int
    size: int
    modified: float
    models: list[str]
    about: str


def inventory(store: str) -> list[Item]:
    """Anything but features, results and runs is of the kind `other`, and is never removed."""
    found: dict[tuple[str, str], list[locations.Entry]] = {}
    for path, entry in locations.entries(store, deep=True).items():
        parts = path.split("/")
        kind, depth = _KINDS.get(parts[0], ("other", 1))
        kind, depth = (kind, depth) if len(parts) > depth else ("other", 1)
        found.setdefault((kind, "/".join(parts[:depth])), []).append(entry)

    def describe(key: tuple[str, str]) -> Item:
        (kind, path), files = key, found[key]
        folder, name = locations.join(store, path), locations.name(path)
        models, about = _about(kind, path, folder)
        size, modified = sum(f.size for f in files), max(f.modified for f in files)
        id = name if kind in ("runs", "other") else name[:12]
        return Item(kind, id, folder, len(files), size, modified, models, about)

    items = locations.in_parallel(describe, found)
    return sorted(items, key=lambda item: ((*KINDS, "other").index(item.kind), item.modified))


def _about(kind: str, path: str, folder: str) -> tuple[list[str], str]:
    if kind == "other":
        return [], ""
    try:
        file = records.SUMMARY if kind == "runs" else ABOUT
        said: dict[str, Any] = json.loads(locations.read_bytes(f"{folder}/{file}"))
    except (FileNotFoundError, ValueError):
        said = {}
    if kind == "runs":
        settings = [own["settings"] for own in said.get("configurations", [])]
        models, data = (
            list(dict.fromkeys(s[k] for s in settings if k in s)) for k in ("model", "data")
        )
        return models, ", ".join(["record" if path.startswith("records/") else "report", *data])
    settings_shown = [f"{k}={v}" for k, v in said.items() if k not in ("format", "model")]
    return [said["model"]] if said else [], ", ".join([path.split("/")[2], *settings_shown])


def choose(
    items: Sequence[Item], ids: Sequence[str], kind: str | None, model: str | None
) -> list[Item]:
    """Those that meet every condition given."""
    if kind and kind not in KINDS:
        raise unknown("kind", kind, KINDS)
    if absent := set(ids) - {item.id for item in items if item.kind != "other"}:
        raise InputError(
            f"`clipskew store list` shows no features, results or run {min(absent)!r}."
        )
    return [
        item
        for item in items
        if (not ids or item.id in ids)
        and kind in (None, item.kind)
        and (not model or model in item.models)
    ]


def as_text(items: Sequence[Item]) -> str:
    lines = [
        {
            "kind": item.kind,
            "id": item.id,
            "size": decimal(item.size),
            "files": str(item.files),
            "written": f"{datetime.fromtimestamp(item.modified):%Y-%m-%d %H:%M}",
            "model": ", ".join(item.models),
            "about": item.about,
        }
        for item in items
    ]
    total = f"{len(items):,} items, {decimal(sum(item.size for item in items))}."
    if not lines:
        return total
    rows = [list(lines[0]), *(list(line.values()) for line in lines)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join([*("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows), total])
