"""Tables 6 and 7: classify by prompts alone, and score each group."""

from collections.abc import Iterator

import pandas as pd

from runner.config.images import ClassifierConfig
from runner.reporting.report import Configuration, Report
from runner.studies.base import Embedder, Experiment, Study


def plan(config: ClassifierConfig, embedder: Embedder) -> Iterator[Experiment]:
    from runner.studies.prompted import Prompted

    task = Prompted(config, embedder)
    rows = task.in_splits("val", "test")  # the training split is only counted
    for settings in config.combinations():
        done = task.data.embed(task.data.manifest.images[rows], settings)
        yield task.experiment(settings, done.features, rows, done.usable, done.skipped)


def report(config: ClassifierConfig, results: pd.DataFrame) -> Report:
    from runner.reporting.classification import zero_shot_report

    return zero_shot_report(results)


def configurations(config: ClassifierConfig, results: pd.DataFrame) -> list[Configuration]:
    from runner.reporting.classification import zero_shot_configurations

    return zero_shot_configurations(results, config.swept())


STUDY = Study("zero_shot", ClassifierConfig, plan, report, configurations)
