"""Write docs/configuration.md from the studies' config classes."""

import json
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from runner.config.images import ImageConfig
from runner.config.schema import Each, StudyConfig, Sweep
from runner.studies import STUDIES

PAGE = Path(__file__).parent.parent / "docs" / "configuration.md"
INTRODUCTION = """\
# Configuration

Every key of every study. [Running studies](running.md#settings) says how to set them.
`python scripts/build_configuration.py` writes this page from the config classes.

Under "List", *sweeps* means that a run covers every combination of the values given. So does
*each*, but the study lays those values out itself, so that they share work.
"""
HEADER = "| Key | Default | List | Meaning |\n|---|---|---|---|"
LISTS = {"sweeps": get_args(Sweep)[-1], "each": get_args(Each)[-1]}


def default(field: FieldInfo, is_list: bool) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if value in ("", None, [], {}):
        return ""
    if is_list and len(value) == 1:
        value = value[0]
    elif is_list and isinstance(value[0], int) and value == list(range(value[0], value[-1] + 1)):
        return f"{value[0]} to {value[-1]}"
    text = json.dumps(value).replace('"', "")
    if len(text) > 80:
        return ", ".join(value) if isinstance(value, dict) else "the paper's"
    return f"`{text}`"


def choices(annotation: Any) -> list[str]:
    """The values of a type that allows only named ones."""
    if get_origin(annotation) is list:
        return choices(get_args(annotation)[0])
    return list(get_args(annotation)) if get_origin(annotation) is Literal else []


def row(key: str, field: FieldInfo) -> str:
    members = get_args(field.annotation)
    marks = get_args(members[0]) if type(None) in members else field.metadata  # if it is optional
    kind = next((name for name, mark in LISTS.items() if mark in marks), "")
    named = ", ".join(f"`{own}`" for own in choices(field.annotation))
    meaning = f"{field.description}" + f" Takes {named}." * bool(named)
    return f"| `{key}` | {default(field, bool(kind))} | {kind} | {meaning} |"


def rows(schema: type[StudyConfig]) -> list[str]:
    return [row(key, field) for key, field in schema.model_fields.items()]


def section(title: str, lead: str, own: list[str]) -> str:
    return "\n".join([f"## {title}", "", *([lead, ""] if lead else []), HEADER, *own, ""])


def page() -> str:
    common = rows(StudyConfig)
    images = [own for own in rows(ImageConfig) if own not in common]
    parts = [
        INTRODUCTION,
        section("Every study", "A study's own table overrides these.", common),
        section("Studies of images", "For each study that links here.", images),
    ]
    for name, study in STUDIES.items():
        reads_images = issubclass(study.schema, ImageConfig)
        shared = common + images * reads_images
        lead = "It also takes [the keys for images](#studies-of-images)." * reads_images
        parts.append(section(name, lead, [own for own in rows(study.schema) if own not in shared]))
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
