"""An experiment's cells, set against the store."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from runner.studies.base import Experiment


class Work:
    def __init__(self, experiment: Experiment, name: str, store: Path, recompute: bool) -> None:
        self.name, self.settings, self.notes = name, experiment.settings, experiment.notes
        self.stage, self.evaluator = experiment.stage, experiment.evaluator
        self._named_by = list(experiment.named_by or self.evaluator.inputs)
        self._estimates = self.evaluator.estimate(experiment.cells[list(self.evaluator.inputs)])
        self.cells = experiment.cells.assign(key=self.evaluator.keys(experiment.cells))
        self.shelf = self.evaluator.shelf(store)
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

    def describe(self, cells: pd.DataFrame) -> list[str]:
        """Some of `self.cells`, as a person would name them."""
        rows = cells[self._named_by].to_dict("records")
        return [f"{', '.join(f'{k}={v!r}' for k, v in row.items())} ({self.name})" for row in rows]


def final(works: Sequence[Work]) -> list[Work]:
    """Those of the last stage, whose rows are the run's results."""
    last = max(work.stage for work in works)
    return [work for work in works if work.stage == last]


def count_cells(works: Sequence[Work]) -> tuple[int, int]:
    """How many cells are missing from the store, and how many are in it."""
    missing = sum(int(work.is_missing.sum()) for work in works)
    return missing, sum(len(work.cells) for work in works) - missing


def count_by_stage(works: Sequence[Work]) -> dict[str, tuple[int, int]]:
    """`count_cells` for what each earlier stage makes, such as "probes", and last for "cells"."""
    results = final(works)
    earlier: dict[str, list[Work]] = {}
    for work in works:
        if work.stage < results[0].stage:
            earlier.setdefault(f"{work.evaluator.name}s", []).append(work)
    return {unit: count_cells(own) for unit, own in (earlier | {"cells": results}).items()}
