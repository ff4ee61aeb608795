"""What a method may see. Labels past its supervision are not here, and nor is any test image."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.core.classifier import combined
from runner.core.logistic import Logistic
from runner.core.probes import balancing_weights
from runner.examine.vocabulary import Encode, Vocabulary

SUPERVISIONS = ("none", "class", "val_groups", "train_groups")


class Withheld(Exception):
    def __init__(self, what: str, declare: str) -> None:
        super().__init__(f"to read {what}, a method must declare {declare}")


@dataclass(frozen=True, eq=False)
class Split:
    x: Tensor
    """Unit vectors, a row an image."""
    y: Tensor
    _context: Tensor | None = None

    @property
    def context(self) -> Tensor:
        """Each image's value of the grouping column, as a number."""
        if self._context is None:
            raise Withheld("these groups", "the supervision val_groups or train_groups")
        return self._context

    @property
    def group(self) -> Tensor:
        """A number for each pair of class and context that occurs."""
        return combined(self.y, self.context)

    def weights(self, balance: str) -> Tensor:
        """Under which each `image`, each `class` or each `group` counts the same."""
        if balance == "image":
            return self.x.new_ones(len(self.x))
        return balancing_weights(self.group if balance == "group" else self.y)


@dataclass(frozen=True)
class Prompts:
    """What the text methods are told about the classes and the suspected contexts."""

    classes: list[list[str]] = field(default_factory=list)
    """Each class's prompts."""
    contexts: list[str] = field(default_factory=list)
    """Prompts for the contexts alone."""
    context_words: list[str] = field(default_factory=list)
    stems: list[str] = field(default_factory=list)
    """Each class's prompt as `in_context` words it."""
    in_context: list[list[str]] = field(default_factory=list)
    """Each class in each context."""
    scenes: list[list[list[str]]] = field(default_factory=list)
    """By class, by kind of thing in that class, and by context."""
    harmful: list[tuple[str, str]] = field(default_factory=list)
    helpful: list[tuple[str, str]] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Data:
    classes: list[str]
    width: int
    seed: int
    prompts: Prompts = field(default_factory=Prompts)
    _train: Split | None = None
    _val: Split | None = None
    _encode: Encode | None = None
    _backgrounds: Tensor | None = None
    vocabulary: Vocabulary | None = None
    """For a method that declares needs=['vocabulary'], if the model has a text tower."""

    @property
    def train(self) -> Split:
        if self._train is None:
            raise Withheld("images", "a supervision other than none")
        return self._train

    @property
    def val(self) -> Split:
        if self._val is None:
            raise Withheld("validation images", "a supervision, and not be deterministic")
        return self._val

    @property
    def backgrounds(self) -> Tensor:
        """Unit vectors of the images in the folder `backgrounds`."""
        if self._backgrounds is None:
            raise Withheld("the backgrounds", "needs=['backgrounds']")
        return self._backgrounds

    def encode(self, texts: Sequence[str]) -> Tensor:
        if self._encode is None:
            raise Withheld("text", "needs=['text']")
        return self._encode(texts)

    def ensembles(self, prompts: Sequence[Sequence[str]]) -> Tensor:
        """A unit vector for each list: the mean of its prompts'."""
        return F.normalize(torch.stack([self.encode(own).mean(0) for own in prompts]))

    @cached_property
    def generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(self.seed)

    @cached_property
    def logistic(self) -> Logistic:
        return Logistic(self.train.x, self.train.y, len(self.classes))
