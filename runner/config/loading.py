"""From a YAML file and KEY=VALUE overrides to a typed config.

YAML scalars are all read as text, and each field converts its own. So `no` and `null` stay
words in a word list, and `1e-3` is a number where a number is expected.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from runner.config.schema import StudyConfig, Written
from runner.datasets.text_files import MAX_BYTES, read_text
from runner.errors import InputError, unknown
from runner.provenance import PACKAGE

C = TypeVar("C", bound=StudyConfig)

# A wheel holds configs/ inside the package, and a checkout beside it.
SHIPPED = PACKAGE / "configs" if (PACKAGE / "configs").is_dir() else PACKAGE.parent / "configs"


def read_config_file(file: Path) -> dict[str, Any]:
    return parse_config(read_text(file, "config file"), str(file), file.parent)


def parse_config(text: str, source: str, folder: Path) -> dict[str, Any]:
    settings = _parse_yaml(text, source, folder) or {}
    if not isinstance(settings, dict):
        raise InputError(f"{source} must hold lines of the form `key: value`.")
    return settings


def parse_overrides(assignments: Iterable[str], schema: type[StudyConfig]) -> dict[str, Any]:
    """KEY=VALUE, where `[a, b]` is a list, `{a: b}` a mapping, and anything else text as typed."""
    overrides: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(
                f"{assignment!r} is not of the form KEY=VALUE. Quote a value that has spaces."
            )
        field = schema.model_fields.get(key)
        takes_mapping = field is not None and "dict[" in str(field.annotation)
        is_list = text.startswith("[") and text.endswith("]")
        structured = is_list or (takes_mapping and text.startswith("{"))
        overrides[key] = _parse_yaml(text, key, Path()) if structured else text
    return overrides


def build_config(schema: type[C], from_file: Mapping[str, Any], overrides: Mapping[str, Any]) -> C:
    """`overrides` have dotted keys."""
    settings = dict(from_file)
    for key, value in overrides.items():
        name, _, entry = key.partition(".")
        current = settings.get(name)
        entries = current if isinstance(current, dict) else {}
        settings[name] = {**entries, entry: value} if entry else value
    for name in settings:
        if name not in schema.model_fields:
            raise unknown("key", name, schema.model_fields)

    try:
        return schema.model_validate(settings)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(part for part in problem["loc"] if isinstance(part, str))
        where = f"{key}: " * bool(key)
        if problem["type"] == "missing":
            raise InputError(f"This study needs {key}=... to be given.") from None
        if problem["type"] == "value_error":
            cause = str(problem["ctx"]["error"])
            raise InputError(where + cause if key else cause[0].upper() + cause[1:]) from None
        raise InputError(f"{where}{problem['msg']}, not {problem['input']!r:.80}.") from None


class _TextLoader(yaml.BaseLoader):
    def __init__(self, text: str, folder: Path) -> None:
        super().__init__(text)
        self._folder = folder

    def construct_scalar(self, node: Any) -> Written:
        scalar = Written(super().construct_scalar(node))
        scalar.folder = self._folder
        return scalar

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, _ in node.value:
            if key.value in seen:
                problem = f"{key.value!r} is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return mapping


def _parse_yaml(text: str, source: str, folder: Path) -> Any:
    try:
        parsed = _TextLoader(text, folder).get_single_data()
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Quote text that holds {}, as in 'a photo of a {}'." if "{}" in text else ""
        raise InputError(f"{source}{line}: not valid YAML ({error.problem}).{hint}") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{source}: not valid YAML ({str(error).splitlines()[0]}).") from error
    size = 0
    for scalar in _scalars(parsed):
        size += len(str(scalar)) + 1
        if size > MAX_BYTES:
            raise InputError(f"{source} is past the limit of 1 MB once its aliases are expanded.")
    return parsed


def _scalars(tree: Any) -> Iterable[Any]:
    """Every key and leaf, as often as aliases repeat it. A container counts as an empty leaf."""
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            node = [*node, *node.values()]
        if isinstance(node, list | tuple):
            pending += node
            node = ""
        yield node
