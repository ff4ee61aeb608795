"""What a study is: a config that expands into cells, and a report made from their results."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import pandas as pd

from runner.config.schema import StudyConfig
from runner.errors import InputError
from runner.evaluators.base import Evaluator
from runner.reporting.report import Report

C = TypeVar("C", bound=StudyConfig)

MAX_CELLS = 10_000_000


@dataclass(frozen=True)
class Experiment:
    """The cells of one combination of the swept fields.

    `cells` has the evaluator's inputs, and any other columns that the results should carry.
    """

    settings: dict[str, Any]
    evaluator: Evaluator
    cells: pd.DataFrame


@dataclass(frozen=True)
class Study(Generic[C]):
    name: str
    schema: type[C]
    plan: Callable[[C], Iterator[Experiment]]
    report: Callable[[C, pd.DataFrame], Report]


def check_size(cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"This run has {cells:,} cells, past the limit of {MAX_CELLS:,} a run.")
