"""What the runner needs to know about a kind of computation."""

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np
import pandas as pd

from runner.store.keys import cell_keys, digest, digest_integers
from runner.store.shards import Shelf, Stored

if TYPE_CHECKING:
    from runner.encoders.text import TextEncoder

WORKER_BYTES = 1 << 30
"""A worker with its libraries loaded, and nothing else."""


class Encoder(Protocol):
    @property
    def identity(self) -> dict[str, Any]: ...


def lookup() -> Any:
    """A field that maps digests to what they stand for. A cell's key holds those that it names."""
    return dataclasses.field(metadata={"lookup": True})


def _identity(value: Any) -> Any:
    is_array = isinstance(value, np.ndarray)
    return digest_integers(value) if is_array else getattr(value, "identity", value)


@dataclass(frozen=True)
class Evaluator(ABC):
    """Computes many cells in one tensor program.

    Every field but a `lookup` is a setting that its cells share, and is in their keys.
    """

    name: ClassVar[str]
    unit: ClassVar[str] = "cells"
    """What its rows are called."""
    has_large_rows: ClassVar[bool] = False
    """Then a plan reads only their keys, and they can't be a run's results."""
    uses_device: ClassVar[bool] = True
    """If not, it runs on the CPU, and holds no GPU."""
    version: ClassVar[int]
    """Raise it when a change of code changes results."""
    inputs: ClassVar[tuple[str, ...]]
    """The columns that tell one cell from another. The evaluator sees no others."""

    encoder: Encoder
    precision: str

    @property
    def identity(self) -> dict[str, Any]:
        """A field that has an `identity` of its own is known by that."""
        names = [field.name for field in dataclasses.fields(self) if not field.metadata]
        settings = {name: _identity(getattr(self, name)) for name in names}
        return settings | {"evaluator": self.name, "version": self.version}

    def keys(self, cells: pd.DataFrame) -> pd.Series:
        return cell_keys(self.identity, cells[list(self.inputs)])

    def shelf(self, store: str) -> Shelf:
        address = (self.name, digest(self.encoder.identity), digest(self.identity))
        return Shelf.at(store, "results", *address)

    def rows(self, store: str, cells: pd.DataFrame) -> dict[str, Stored]:
        """Where a later stage will find these cells' rows, by their keys."""
        shelf = self.shelf(store)
        return {key: Stored(shelf, key) for key in self.keys(cells)}

    @property
    @abstractmethod
    def worker_bytes(self) -> int:
        """About the most memory that a worker needs."""

    @abstractmethod
    def estimate(self, cells: pd.DataFrame) -> pd.DataFrame:
        """Each cell's `batch` (cells with the same one can run together) and `flops`.

        Raises InputError for a cell that could never be computed.
        """

    @abstractmethod
    def compute(self, cells: pd.DataFrame, device: str, precision: str) -> pd.DataFrame:
        """A row for each cell of one batch, in order. A NaN marks a cell that failed.

        A figure that does not exist is `pd.NA`, in a nullable column.
        """


@dataclass(frozen=True)
class TextEvaluator(Evaluator):
    """One whose workers load the text tower."""

    encoder: "TextEncoder"

    @property
    def worker_bytes(self) -> int:
        return WORKER_BYTES + 3 * self.encoder.bytes
