"""What a store holds, for a person who looks after it."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from rich.filesize import decimal

from runner import locations
from runner.errors import InputError, unknown
from runner.ledger import LEDGER, read_ledger
from runner.store import records
from runner.store.shards import ABOUT

KINDS = ("features", "results", "runs", "scratch")

# A store may share its folder with anything, so only these paths are taken to be ours.
_HEX, _SHARD = "[0-9a-f]{32}", r"(\d{20}-[-0-9a-f]+\.(parquet|damaged)|about\.json|\..+\.partial)"
_OURS = [
    ("features", re.compile(rf"(features/v1/\w+/{_HEX})/{_SHARD}")),
    ("results", re.compile(rf"(results/v1/\w+/{_HEX}/{_HEX})/{_SHARD}")),
    (
        "runs",
        re.compile(r"(records/v1/\w+-[0-9a-f]{10})/(results\.parquet|config\.yaml|summary\.json)"),
    ),
    ("scratch", re.compile(r"(tune/[0-9a-f]{12})/.+")),  # what a killed driver left behind
    ("scratch", re.compile(rf"(\.check)-{_HEX}")),
]


@dataclass(frozen=True)
class Item:
    kind: str
    id: str
    files: list[str]
    size: int
    modified: float
    models: list[str]
    about: str


def inventory(store: str) -> list[Item]:
    """What is not of one of the `KINDS` is `other`, and is never removed."""
    entries = locations.entries(store, deep=True)
    reports = [locations.parent(p) for p in entries if re.fullmatch(f"runs/[^/]+/{LEDGER}", p)]
    ledgers = locations.in_parallel(lambda folder: read_ledger(f"{store}/{folder}") or {}, reports)
    owners = {
        f"{folder}/{name}": ("runs", folder)
        for folder, ledger in zip(reports, ledgers, strict=True)
        for name in (*ledger, LEDGER)
    }
    found: dict[tuple[str, str], list[str]] = {}
    for path in entries:
        matches = ((kind, m[1]) for kind, pattern in _OURS if (m := pattern.fullmatch(path)))
        owner = owners.get(path) or next(matches, ("other", path.partition("/")[0]))
        found.setdefault(owner, []).append(path)

    def describe(owner: tuple[str, str]) -> Item:
        (kind, folder), own = owner, [entries[path] for path in found[owner]]
        id = locations.name(folder)[: 12 if kind in ("features", "results") else None]
        files = [locations.join(store, path) for path in found[owner]]
        size, modified = sum(entry.size for entry in own), max(entry.modified for entry in own)
        return Item(kind, id, files, size, modified, *_about(kind, store, folder))

    items = locations.in_parallel(describe, found)
    return sorted(items, key=lambda item: ((*KINDS, "other").index(item.kind), item.modified))


def _about(kind: str, store: str, folder: str) -> tuple[list[str], str]:
    """Its models, and its other settings."""
    if kind in ("scratch", "other"):
        return [], ""
    try:
        file = records.SUMMARY if kind == "runs" else ABOUT
        said = dict(json.loads(locations.read_bytes(f"{store}/{folder}/{file}")))
    except (FileNotFoundError, ValueError, TypeError):
        said = {}
    if kind == "runs":
        settings = [own["settings"] for own in said.get("configurations", [])]
        models, data = (
            list(dict.fromkeys(s[k] for s in settings if k in s)) for k in ("model", "data")
        )
        return models, ", ".join(["record" if folder.startswith("records/") else "report", *data])
    shown = [f"{name}={value}" for name, value in said.items() if name not in ("format", "model")]
    return [said["model"]] if "model" in said else [], ", ".join([folder.split("/")[2], *shown])


def choose(
    items: Sequence[Item], ids: Sequence[str], kind: str | None, model: str | None
) -> list[Item]:
    """Those that meet every condition given."""
    if kind and kind not in KINDS:
        raise unknown("kind", kind, KINDS)
    if absent := set(ids) - {item.id for item in items if item.kind != "other"}:
        raise InputError(
            f"`clipskew store list` shows nothing removable with the id {min(absent)!r}."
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
            "files": str(len(item.files)),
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
