"""The studies, and the way from a name or a config file to one of them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from runner.config.loading import (
    SHIPPED,
    build_config,
    parse_config,
    parse_overrides,
    read_config_file,
)
from runner.config.schema import StudyConfig
from runner.datasets.text_files import decode
from runner.errors import InputError, unknown
from runner.store.keys import digest
from runner.studies import (
    attribute_probes,
    background_removal,
    causal_multilabel,
    compare_methods,
    probe_to_text,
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
        probe_to_text,
        compare_methods,
        causal_multilabel,
    )
}


@dataclass(frozen=True)
class Request:
    study: Study[Any]
    config: StudyConfig
    file: Path | None

    @cached_property
    def settings(self) -> dict[str, Any]:
        return {"study": self.study.name, **self.config.resolved()}

    @cached_property
    def yaml(self) -> str:
        return yaml.safe_dump(
            self.settings, sort_keys=False, allow_unicode=True, default_flow_style=None
        )

    def default_folder(self, store: str) -> str:
        return f"{store}/runs/{self.study.name}-{digest(self.settings)[:8]}"


def recall(config_yaml: bytes, source: str) -> Request:
    """The request that a finished run's config.yaml holds."""
    settings = parse_config(decode(config_yaml, source), source, Path())
    if (name := str(settings.pop("study", None))) not in STUDIES:
        raise unknown("study", name, STUDIES)
    return Request(STUDIES[name], build_config(STUDIES[name].schema, settings, {}), None)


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
