"""The published fixes and ours, on the same vectors, by the supervision that each really used."""

from collections.abc import Iterator

import pandas as pd

from runner.config.methods import ComparisonConfig
from runner.reporting.report import Configuration, Report
from runner.studies.base import Embedder, Experiment, Study


def plan(config: ComparisonConfig, embedder: Embedder) -> Iterator[Experiment]:
    from runner.studies.comparison import Comparison

    return Comparison(config, embedder).experiments()


def report(config: ComparisonConfig, results: pd.DataFrame) -> Report:
    from runner.reporting.comparison import comparison_report

    return comparison_report(results, config.swept())


def configurations(config: ComparisonConfig, results: pd.DataFrame) -> list[Configuration]:
    from runner.reporting.probes import probe_configurations

    return probe_configurations(results, [*config.swept(), "select"])


STUDY = Study("compare_methods", ComparisonConfig, plan, report, configurations)
