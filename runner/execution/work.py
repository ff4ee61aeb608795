"""An experiment's cells, set against the store."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from runner.store.keys import cell_keys, digest
from runner.store.shards import Shelf
from runner.studies.base import Experiment


class Work:
    def __init__(self, experiment: Experiment, name: str, store: Path, recompute: bool) -> None:
        self.name, self.settings, self.notes = name, experiment.settings, experiment.notes
        self.evaluator = evaluator = experiment.evaluator
        inputs = experiment.cells[list(evaluator.inputs)]
        self._estimates = evaluator.estimate(inputs)
        identity = evaluator.identity
        self.cells = experiment.cells.assign(key=cell_keys(identity, inputs))
        self.shelf = Shelf.at(
            store,
            "results",
            evaluator.name,
            digest(evaluator.encoder.identity),
            digest(identity),
        )
        self._superseded = set(self.shelf.names() if recompute else ())
        self.refresh()

    def refresh(self) -> None:
        """Read what the store holds now."""
        stored = self.shelf.read(ignoring=self._superseded)
        self._stored = stored[stored["key"].isin(self.cells["key"])]
        self.is_missing = ~self.cells["key"].isin(self._stored["key"])

    def to_compute(self) -> pd.DataFrame:
        """Each missing cell once, with its inputs, `key`, `batch` and `flops`."""
        cells = self.cells[[*self.evaluator.inputs, "key"]].join(self._estimates)
        return cells[self.is_missing].drop_duplicates("key")

    def results(self) -> pd.DataFrame:
        """A row for each finished cell, in the planned order."""
        labels = {"configuration": self.name, **self.settings}
        labels["precision_asked"] = labels.pop("precision")
        rows = self.cells.merge(self._stored, on="key", validate="many_to_one")
        columns = [*labels, *rows.columns.drop("key"), "key"]
        return rows.copy().assign(**labels)[columns]

    def describe(self, cell: Mapping[str, Any]) -> str:
        inputs = ", ".join(f"{name}={cell[name]!r}" for name in self.evaluator.inputs)
        return f"{inputs} ({self.name})"


def count_cells(works: Sequence[Work]) -> tuple[int, int]:
    """How many cells are missing from the store, and how many are in it."""
    missing = sum(int(work.is_missing.sum()) for work in works)
    return missing, sum(len(work.cells) for work in works) - missing
