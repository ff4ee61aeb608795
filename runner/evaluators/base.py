"""What the runner needs to know about a kind of computation."""

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

if TYPE_CHECKING:
    from runner.encoders.text import TextEncoder


@dataclass(frozen=True)
class Evaluator(ABC):
    """Computes many cells in one tensor program.

    Every field is a setting that its cells share, and is in their keys.
    """

    name: ClassVar[str]
    version: ClassVar[int]
    """Raise it when a change of code changes results."""
    inputs: ClassVar[tuple[str, ...]]
    """The columns that tell one cell from another. The evaluator sees no others."""

    encoder: "TextEncoder"
    precision: str

    @property
    def identity(self) -> dict[str, Any]:
        """A field that has an `identity` of its own is known by that."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        settings = {name: getattr(value, "identity", value) for name, value in fields.items()}
        return settings | {"evaluator": self.name, "version": self.version}

    @property
    def worker_bytes(self) -> int:
        """About the most memory that a worker needs."""
        return (1 << 30) + 3 * self.encoder.bytes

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
