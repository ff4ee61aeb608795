"""What an examination is given, and what it says about each attribute."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from torch import Tensor

from runner.examine.vocabulary import Vocabulary

Source = Literal["given", "column", "suspected", "proposed"]
"""A group that the user gave; another column of the table; one that the user described in words;
or one that the examination found."""

Status = Literal[
    "shortcut",  # exceptions show that a probe leans on it, and the fix ignores it
    "not_fixed",  # the same evidence, but the fix leaves it alone
    "weak",  # some evidence, which data without a shortcut often gives too
    "no_exceptions",  # it goes with the class too closely to be tested
    "wrong_labels",  # its only exceptions look like wrong labels
    "harmless",  # it does not go with the class, or the probe does not lean on it
]


@dataclass(frozen=True)
class Attribute:
    """Something that sorts the images into groups, beside their class."""

    name: str
    values: list[str]
    codes_N: Tensor
    """Each image's index into `values`, or -1 if it has none."""
    source: Source = "given"
    status: Status = "harmless"
    words: list[str] = field(default_factory=list)
    """Terms that were shown to describe a found attribute. It has none if it could not be named."""
    skew: float = 0.0
    """How closely it goes with the class, from 0 to 1 (Cramér's V)."""
    harm: float = 0.0
    """The share of a probe's margin between the classes that the attribute supplies."""
    is_rough: bool = False
    """Its groups may be no more than the easy and the hard images, so they are not ranked."""

    @property
    def is_finding(self) -> bool:
        return self.status != "harmless"

    def shares_a_name(self, other: "Attribute") -> bool:
        return bool(
            set(self.words[:1]) & set(other.words) or set(other.words[:1]) & set(self.words)
        )


@dataclass(frozen=True)
class Inputs:
    """Everything that an examination may use. Each tensor has a row an image."""

    x_ND: Tensor
    """Unit vectors."""
    y_N: Tensor
    """Class indices, or -1 for an image that must have no say, such as a test image. Such an image
    still gets a value of each attribute that is found."""
    classes: Sequence[str]
    known: Sequence[Attribute] = ()
    """The groups that the user gave, and the table's other columns."""
    suspects: Sequence[Sequence[str]] = ()
    """For each attribute that the user suspects, its values in words. These need a vocabulary."""
    vocabulary: Vocabulary | None = None
    properties_NP: Tensor | None = None
    """What `datasets.properties.measure` gives."""
    unit_N: Tensor | None = None
    """Images that share a number, as one patient's do, are always held out together."""
    seed: int = 0
