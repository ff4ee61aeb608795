"""Figure 2 and Table 3: a probe for each attribute, scored on each group."""

from collections.abc import Iterator

import pandas as pd
from pydantic import Field

from runner.config.probes import ProbeConfig, ProbeMethod
from runner.config.schema import Each
from runner.reporting.report import Configuration, Report
from runner.studies.base import Embedder, Experiment, Study, check_size


class Config(ProbeConfig):
    method: Each[ProbeMethod] = Field(
        ["reweighted"], description="[The probes](probes.md#the-probes) to train."
    )


def plan(config: Config, embedder: Embedder) -> Iterator[Experiment]:
    from runner.studies.probed import Probed, View, plain_line

    task = Probed(config, config.method, embedder, every_label=True)
    check_size(
        config.count_combinations() * len(task.labels) * len(config.method) * len(config.seeds)
    )
    rows = task.in_splits("train", "val", "test")
    for settings in config.combinations():
        view = View.of(rows, task.data.embed(task.data.manifest.images, settings))
        yield from task.experiments(settings, [plain_line(view, config.seeds)], {})


def report(config: Config, results: pd.DataFrame) -> Report:
    from runner.reporting.attributes import attributes_report

    return attributes_report(results)


def configurations(config: Config, results: pd.DataFrame) -> list[Configuration]:
    from runner.reporting.probes import probe_configurations

    return probe_configurations(results, config.swept())


STUDY = Study("attribute_probes", Config, plan, report, configurations)
