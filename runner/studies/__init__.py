"""The studies, and the way from a name or a config file to one of them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.config.loading import SHIPPED, build_config, parse_overrides, read_config_file
from runner.config.schema import StudyConfig
from runner.errors import InputError, unknown
from runner.studies import (
    attribute_probes,
    background_removal,
    promptcraft_grid,
    text_contamination,
    visual_distiller,
    zero_shot,
)
from runner.studies.base import Study

STUDIES: dict[str, Study[Any]] = {
    module.STUDY.name: module.STUDY
    for module in (
        promptcraft_grid,
        zero_shot,
        background_removal,
        text_contamination,
        attribute_probes,
        visual_distiller,
    )
}


@dataclass(frozen=True)
class Request:
    study: Study[Any]
    config: StudyConfig
    file: Path | None


def resolve(
    source: str | Path,
    assignments: Iterable[str] = (),
    overrides: Mapping[str, Any] | None = None,
    only: str | None = None,
) -> Request:
    """`source` is a study, a config file or the name of a shipped one. `only` fixes the study."""
    file = None if source in STUDIES else _config_file(str(source))
    settings = read_config_file(file) if file else {"study": source}
    name = settings.pop("study", only)
    if name is None:
        raise InputError(f"{file} must name its study, as in `study: {next(iter(STUDIES))}`.")
    if only and name != only:
        raise InputError(f"{source} is for the study {name!r}, and this job runs {only!r}.")
    if str(name) not in STUDIES:
        raise unknown("study", str(name), STUDIES)
    study = STUDIES[str(name)]
    overrides = parse_overrides(assignments, study.schema) | dict(overrides or {})
    config = build_config(study.schema, settings, overrides)
    return Request(study, config, file)


def _config_file(source: str) -> Path:
    shipped = {file.stem: file for file in SHIPPED.glob("*.yaml")}
    if source in shipped:
        return shipped[source]
    if Path(source).suffix or Path(source).is_file():
        return Path(source).expanduser().resolve()
    raise unknown("study or config", source, [*STUDIES, *shipped])
