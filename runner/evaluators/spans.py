"""What VisualDistiller projects out of an image's vector."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from runner.core.projection import basis_of, project_out, project_out_own
from runner.encoders.text import TextEncoder
from runner.evaluators.vectors import load
from runner.store.features import Batch, VectorSource
from runner.store.keys import digest, digest_integers


@dataclass(frozen=True, eq=False)
class Context:
    """A number for each image of the data, such as that of its kind of background."""

    codes: NDArray[np.intp]

    @cached_property
    def identity(self) -> str:
        return digest_integers(self.codes)


@dataclass(frozen=True, eq=False)
class Span:
    """Some of a pool's vectors for each context. With no context, all images share the first."""

    pool: VectorSource
    rows: Sequence[Sequence[int]]
    context: Context | None
    identity: str

    @classmethod
    def of(
        cls,
        pool: VectorSource,
        names: Sequence[str],
        rows: Sequence[Sequence[int]],
        context: Context | None,
    ) -> "Span":
        """It is known by the `names` of the vectors that it takes, whatever else the pool holds."""
        taken = [[names[row] for row in own] for own in rows]
        return cls(pool, rows, context, digest([taken, context and context.identity]))

    def bases(self) -> list[Tensor]:
        vectors = load(self.pool, "cpu")
        return [basis_of(vectors[list(own)]) for own in self.rows]


def parts(context: Context | None, positions: NDArray[np.intp]) -> list[tuple[int, Tensor]]:
    """Each context's number, and which of the data's images at `positions` are in it."""
    codes = context.codes[positions] if context else np.zeros(len(positions), int)
    return [(int(k), torch.from_numpy(np.flatnonzero(codes == k))) for k in np.unique(codes)]


@dataclass(frozen=True)
class Texts:
    encoder: TextEncoder
    prompts: list[str]
    precision: str = "float32"

    @property
    def identity(self) -> object:
        return [self.encoder.identity, self.prompts]

    def __len__(self) -> int:
        return len(self.prompts)

    def names(self) -> list[str]:
        return [digest([self.encoder.identity, prompt]) for prompt in self.prompts]

    def batches(self) -> Iterator[Batch]:
        yield np.arange(len(self)), self.encoder.encode(self.prompts, "cpu").numpy()


@dataclass(frozen=True, eq=False)
class _Derived:
    source: VectorSource

    @property
    def precision(self) -> str:
        return self.source.precision

    def __len__(self) -> int:
        return len(self.source)


@dataclass(frozen=True, eq=False)
class WithoutSpan(_Derived):
    """The vectors of the data's images at `positions`, projected."""

    span: Span
    positions: NDArray[np.intp]

    @property
    def identity(self) -> object:
        return [self.source.identity, self.span.identity, digest_integers(self.positions)]

    def batches(self) -> Iterator[Batch]:
        vectors, bases = load(self.source, "cpu"), self.span.bases()
        for k, rows in parts(self.span.context, self.positions):
            yield rows.numpy(), project_out(vectors[rows], bases[k]).numpy()


@dataclass(frozen=True, eq=False)
class WithoutOwn(_Derived):
    """Each image's vector, with that of its own background projected out."""

    backgrounds: VectorSource

    @property
    def identity(self) -> object:
        return ["without", self.source.identity, self.backgrounds.identity]

    def batches(self) -> Iterator[Batch]:
        vectors = load(self.source, "cpu")
        for rows, backgrounds in self.backgrounds.batches():
            yield rows, project_out_own(vectors[rows], torch.tensor(backgrounds)).numpy()
