"""An experiment's cells, set against the store."""

import threading
from collections.abc import Iterator, Sequence

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from runner import locations
from runner.store.shards import latest
from runner.studies.base import Experiment


class Work:
    def __init__(self, experiment: Experiment, name: str, store: str, recompute: bool) -> None:
        self.name, self.settings, self.notes = name, experiment.settings, experiment.notes
        self.stage, self.evaluator = experiment.stage, experiment.evaluator
        self._named_by = list(experiment.named_by or self.evaluator.inputs)
        self._estimates = self.evaluator.estimate(experiment.cells[list(self.evaluator.inputs)])
        self.cells = experiment.cells.assign(key=self.evaluator.keys(experiment.cells))
        self.shelf = self.evaluator.shelf(store)
        self.is_missing = pd.Series(True, self.cells.index)
        self.seen: frozenset[str] = frozenset()
        """The shards that were read, or that `recompute` supersedes."""
        self._supersede, self._lock = recompute, threading.Lock()
        self._stored: list[pa.Table] = []

    def refresh(self) -> None:
        """Read the shards that are new since last time."""
        with self._lock:
            if not self.is_missing.any():
                return
            new = {name: size for name, size in self.shelf.sizes().items() if name not in self.seen}
            read = self.shelf.read_keys if self.evaluator.has_large_rows else self.shelf.read_shards
            tables = [] if self._supersede else read(new)
            self.seen, self._supersede = self.seen.union(new), False
            if tables:
                rows = pa.concat_tables(tables, promote_options="permissive")
                keys = pa.array(self.cells["key"])
                is_ours = pc.is_in(rows["key"], keys)
                self._stored.append(rows if pc.all(is_ours).as_py() else rows.filter(is_ours))
                found = pc.is_in(keys, self._stored[-1]["key"]).to_numpy(zero_copy_only=False)
                self.is_missing = self.is_missing & ~found

    def describe_shelf(self) -> None:
        shared = ["data", "label"] if {"data", "label"} <= set(self.cells.columns) else []
        self.shelf.describe({name: self.cells[name].iloc[0] for name in shared} | self.settings)

    @property
    def flops_left(self) -> float:
        return float(self._estimates["flops"][self.is_missing].sum())

    def to_compute(self) -> pd.DataFrame:
        """Each missing cell once, with its inputs, `key`, `batch` and `flops`."""
        cells = self.cells[[*self.evaluator.inputs, "key"]].join(self._estimates)
        return cells[self.is_missing].drop_duplicates("key")

    def results(self) -> pd.DataFrame:
        """A row for each finished cell, in the planned order."""
        labels = {"configuration": self.name, **self.settings}
        labels["precision_asked"] = labels.pop("precision")
        rows = self.cells.merge(latest(self._stored), on="key")
        rows = rows[[*rows.columns.drop("key"), "key"]]
        return pd.concat([pd.DataFrame(labels, rows.index), rows], axis="columns")

    def describe(self, cells: pd.DataFrame) -> Iterator[str]:
        """Some of `self.cells`, as a person would name them."""
        for row in cells[self._named_by].itertuples(index=False, name=None):
            named = (f"{name}={value!r}" for name, value in zip(self._named_by, row, strict=True))
            yield f"{', '.join(named)} ({self.name})"


def refresh(works: Sequence[Work]) -> None:
    locations.in_parallel(Work.refresh, works)
    pa.default_memory_pool().release_unused()  # what the readers' threads have let go


def take_results(works: list[Work]) -> pd.DataFrame:
    """The last stage's rows. It empties `works` as it goes, so that no row is held twice."""
    works[:], parts = final(works)[::-1], []
    while works:
        parts.append(works.pop().results())
    pa.default_memory_pool().release_unused()
    return pd.concat(parts, ignore_index=True)


def final(works: Sequence[Work]) -> list[Work]:
    """Those of the last stage, whose rows are the run's results."""
    last = max(work.stage for work in works)
    return [work for work in works if work.stage == last]


def without_repeats(works: Sequence[Work]) -> list[Work]:
    """Configurations may need the same groundwork, such as a model's vocabulary."""
    last = max(work.stage for work in works)
    distinct: dict[object, Work] = {}
    for work in works:
        distinct.setdefault(work if work.stage == last else tuple(work.cells["key"].tolist()), work)
    return list(distinct.values())


def count_cells(works: Sequence[Work]) -> tuple[int, int]:
    """How many cells are missing from the store, and how many are in it."""
    missing = sum(int(work.is_missing.sum()) for work in works)
    return missing, sum(len(work.cells) for work in works) - missing


def count_by_unit(works: Sequence[Work]) -> dict[str, tuple[int, int]]:
    """`count_cells` for what each stage makes, such as probes and then cells."""
    units = dict.fromkeys(work.evaluator.unit for work in sorted(works, key=lambda w: w.stage))
    return {unit: count_cells([w for w in works if w.evaluator.unit == unit]) for unit in units}
