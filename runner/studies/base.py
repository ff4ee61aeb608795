"""What a study is: a config that expands into cells, and a report made from their results.

A study imports PyTorch and Matplotlib inside `plan` and `report`. They take seconds to import,
which a refused config need not wait for.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

import pandas as pd

from runner.config.schema import StudyConfig
from runner.errors import InputError
from runner.evaluators.base import Evaluator
from runner.reporting.report import Configuration, Report
from runner.store.features import Features

if TYPE_CHECKING:
    from runner.encoders.image import ImageEncoder
    from runner.evaluators.vocabulary import VocabularyVectors

C = TypeVar("C", bound=StudyConfig)

MAX_CELLS = 10_000_000


@dataclass(frozen=True)
class Experiment:
    """Cells that share an evaluator, under one combination of the swept fields.

    `cells` has the evaluator's inputs, and any other columns that the results should carry.
    """

    settings: dict[str, Any]
    evaluator: Evaluator
    cells: pd.DataFrame
    notes: Sequence[str] = ()
    """What the report must say about the data, such as what was left out."""
    stage: int = 0
    """Stages run in order, and a cell may read the rows of an earlier one from the store. The last
    stage's rows are the results."""
    named_by: Sequence[str] = ()
    """The columns that name a cell for a person, if its inputs do not."""


class Embedder(Protocol):
    """How a study gets images' vectors. In a dry run nothing is embedded."""

    store: str
    dry_run: bool

    def embed(
        self, images: pd.DataFrame, encoder: "ImageEncoder", precision: str
    ) -> tuple[Features, pd.Series]:
        """The images' features, and by position the reason for each image that has none."""


@dataclass(frozen=True)
class Study(Generic[C]):
    name: str
    schema: type[C]
    plan: Callable[[C, Embedder], Iterator[Experiment]]
    report: Callable[[C, pd.DataFrame], Report]
    configurations: Callable[[C, pd.DataFrame], list[Configuration]]
    """What a person would compare, among the rows of any whole combinations of the swept fields."""
    files: Callable[[C, pd.DataFrame, str], dict[str, bytes]] = lambda config, results, store: {}
    """What a run hands over beside its report, such as a trained model."""


def vocabulary_stage(vectors: "VocabularyVectors") -> Experiment:
    settings = {"model": vectors.encoder.model, "precision": vectors.precision, "of": vectors.kind}
    return Experiment(settings, vectors, vectors.cells)


def check_size(cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"This run has {cells:,} cells, past the limit of {MAX_CELLS:,} a run.")
