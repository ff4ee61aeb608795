"""Multi-label recognition with causal label correlations, and its ablations."""

import logging
from collections.abc import Iterator

import pandas as pd

from runner.config.multilabel import MultilabelConfig
from runner.reporting.report import Configuration, Report, safe_name
from runner.store.shards import Shelf
from runner.studies.base import Embedder, Experiment, Study, check_size

log = logging.getLogger(__name__)


def plan(config: MultilabelConfig, embedder: Embedder) -> Iterator[Experiment]:
    lines = len(config.variants) * len(config.clusters)
    check_size(config.count_combinations() * lines * len(config.seeds))
    from runner.studies.labelled_data import LabelledData
    from runner.studies.recognition import Recognition

    data = LabelledData(config, embedder)
    for settings in config.combinations():
        yield from Recognition(config, settings, data, embedder.store).experiments()


def report(config: MultilabelConfig, results: pd.DataFrame) -> Report:
    from runner.reporting.multilabel import multilabel_report

    return multilabel_report(results, config.form, discovered=not config.pairs)


def configurations(config: MultilabelConfig, results: pd.DataFrame) -> list[Configuration]:
    from runner.reporting.multilabel_lines import lines_of

    return [line.configuration(config.swept()) for line in lines_of(results)]


def files(config: MultilabelConfig, results: pd.DataFrame, store: str) -> dict[str, bytes]:
    """The model of one variant, under the first seed. No test figure has a say in which."""
    from runner.evaluators.multilabel.saved import saved_files

    default = config.form if config.form in config.variants else config.variants[-1]
    variant = config.named(config.save) or default
    rows = results[(results["variant"] == variant) & (results["seed"] == config.seeds[0])]
    saved: dict[str, bytes] = {}
    for row in rows.to_dict("records"):
        own = safe_name(f"{row['configuration']}, clusters={row['clusters']}")
        folder = "model" if len(rows) == 1 else f"models/{own}"
        shelf = Shelf(f"{store}/{row['fitted_in']}")
        if (model := shelf.rows([row["fitted"]]).get(row["fitted"])) is None:
            log.warning("The store no longer holds the model for %s/.", folder)
            continue
        saved |= {f"{folder}/{name}": file for name, file in saved_files(row, model).items()}
    return saved


STUDY = Study("causal_multilabel", MultilabelConfig, plan, report, configurations, files)
