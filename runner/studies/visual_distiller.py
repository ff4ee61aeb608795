"""Tables 2, 4 and 5: project backgrounds out of image vectors, under each kind of head."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from runner.config.probes import DistillerConfig
from runner.errors import InputError
from runner.reporting.report import Configuration, Report
from runner.studies.base import Embedder, Experiment, Study, check_size

if TYPE_CHECKING:
    from runner.encoders.text import TextEncoder
    from runner.studies.probed import Probed


def plan(config: DistillerConfig, embedder: Embedder) -> Iterator[Experiment]:
    from runner.evaluators.heads import PromptHead
    from runner.studies.probed import Probed
    from runner.studies.projections import Projections

    task = Probed(config, config.method, embedder, every_label=False)
    projections = Projections(config, task)
    prompts = (
        _prompts(config, task, projections.text_encoders) if "zero_shot" in config.method else {}
    )
    if config.method == ["zero_shot"] and not prompts:
        raise InputError(" ".join(["No row can be run.", *task.notes]))
    cells = len(task.labels) * len(config.method) * len(projections) * len(config.seeds)
    check_size(config.count_combinations() * cells)
    for settings in config.combinations():
        encoder = projections.text_encoders.get(settings["model"])
        heads = (
            {label: PromptHead(encoder, own) for label, own in prompts.items()} if encoder else {}
        )
        yield from task.experiments(settings, projections.lines(settings), heads)


def _prompts(
    config: DistillerConfig, task: "Probed", encoders: dict[str, "TextEncoder"]
) -> dict[str, list[list[str]]]:
    """Each label's. The user's are for the labels whose classes they name, and must fit one."""
    from runner.datasets.tables import name_some
    from runner.studies.prompted import class_prompts

    prompts, misfits, lacking = {}, [], {}
    for groups in task.labels if encoders else ():
        for given in [config.prompts, {}] if config.prompts else [{}]:
            try:
                prompts[groups.label] = class_prompts(given, groups.classes, encoders.values())
                break
            except InputError as error:
                if given:
                    misfits.append(error)
                else:
                    lacking[groups.label] = error
    if len(misfits) == len(task.labels):
        raise misfits[0]
    if lacking:
        cause = next(iter(lacking.values()))
        task.notes.append(f"Left out: zero_shot for {name_some(list(lacking))}. {cause}")
    return prompts


def report(config: DistillerConfig, results: pd.DataFrame) -> Report:
    from runner.reporting.distiller import distiller_report

    return distiller_report(results)


def configurations(config: DistillerConfig, results: pd.DataFrame) -> list[Configuration]:
    from runner.reporting.probes import probe_configurations

    return probe_configurations(results, config.swept())


STUDY = Study("visual_distiller", DistillerConfig, plan, report, configurations)
