"""What a method is: a function from data and one setting of its grid to a linear classifier."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from runner.core.classifier import Linear
from runner.errors import InputError, unknown
from runner.methods.data import SUPERVISIONS, Data

NEEDS = ("text", "prompts", "contexts", "backgrounds", "vocabulary")
MAX_CANDIDATES = 1000
L2 = (1e-4, 1e-6, 1e-5, 1e-3, 1e-2, 1e-1)
"""The penalties that the trained heads try."""


class NotApplicable(Exception):
    """The method has nothing to work with in this data. Its row gives the message."""


class Candidate(NamedTuple):
    classifier: Linear
    held_out: Tensor | None = None
    """From a method that fits on validation images: their logits under fits that lacked them."""
    score: float | None = None
    """The method's own estimate of its worst group, which `select=own` goes by."""
    note: str = ""
    """For the method's row in the report."""


@dataclass(frozen=True)
class Method:
    name: str
    fit: Callable[..., Any]
    supervision: str
    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    needs: Sequence[str] = ()
    together: bool = False
    deterministic: bool = False
    scores_itself: bool = False
    version: int = 1

    def __post_init__(self) -> None:
        if self.supervision not in SUPERVISIONS:
            raise unknown(f"supervision of {self.name}:", self.supervision, SUPERVISIONS)
        for need in set(self.needs) - set(NEEDS):
            raise unknown(f"need of {self.name}:", need, NEEDS)
        count = 1
        for name, values in self.grid.items():
            is_list = isinstance(values, list | tuple) and values
            if not is_list or not all(isinstance(v, str | int | float | None) for v in values):
                raise InputError(f"{self.name}: the grid's {name} must list numbers or words.")
            count *= len(values)
        if count > MAX_CANDIDATES:
            raise InputError(
                f"{self.name}'s grid is past the limit of {MAX_CANDIDATES:,} settings."
            )

    @property
    def settings(self) -> list[dict[str, Any]]:
        """Every combination. The first is the default."""
        combinations = itertools.product(*self.grid.values())
        return [dict(zip(self.grid, values, strict=True)) for values in combinations]

    def candidates(self, data: Data) -> list[Candidate | NotApplicable]:
        """One for each of `settings`."""

        def attempt(**settings: Any) -> Any:
            try:
                return self.fit(data, **settings)
            except NotApplicable as cause:
                return cause
            except OSError as error:  # which a worker would take for the store's, and give up
                raise RuntimeError(f"{type(error).__name__}: {error}") from error

        if self.together:
            found = attempt(**{name: [own[name] for own in self.settings] for name in self.grid})
            found = [found] * len(self.settings) if isinstance(found, NotApplicable) else found
        else:
            found = [attempt(**own) for own in self.settings]
        found = [self._checked(own, data) for own, _ in zip(found, self.settings, strict=True)]
        diverged = [isinstance(own, Candidate) and not _is_finite(own.classifier) for own in found]
        if all(diverged):
            raise ValueError("the weights are not finite")
        cause = NotApplicable("the fit diverged")
        return [cause if bad else own for own, bad in zip(found, diverged, strict=True)]

    def _checked(self, found: Any, data: Data) -> Candidate | NotApplicable:
        if isinstance(found, NotApplicable):
            return found
        candidate = found if isinstance(found, Candidate) else Candidate(found)
        head, shape = candidate.classifier, (len(data.classes), data.width)
        if not isinstance(head, Linear) or (head.weight.shape, head.bias.shape) != (
            shape,
            shape[:1],
        ):
            raise TypeError(
                f"{self.name} must return Linear(weight, bias), of shapes {shape} and {shape[:1]}"
            )
        return candidate._replace(classifier=Linear(*(t.detach().float() for t in head)))


def _is_finite(head: Linear) -> bool:
    return all(own.isfinite().all() for own in head)


def method(
    supervision: str,
    grid: Mapping[str, Sequence[Any]] | None = None,
    *,
    needs: Sequence[str] = (),
    together: bool = False,
    deterministic: bool = False,
    scores_itself: bool = False,
    version: int = 1,
) -> Callable[[Callable[..., Any]], Method]:
    """Make a method of a function, under its name.

    `supervision` decides what its data holds. It is left out of a run that lacks what it `needs`.
    If `together`, it is called once, with a list for each name in the grid, and returns a list. If
    `deterministic`, it reads neither the seed nor the validation images, and is fitted once for all
    seeds. If it `scores_itself`, `select=auto` goes by its candidates' scores. Raise the `version`
    of a method of the package when a change of code changes its results.
    """
    return lambda fit: Method(
        fit.__name__,
        fit,
        supervision,
        grid or {},
        needs,
        together,
        deterministic,
        scores_itself,
        version,
    )
