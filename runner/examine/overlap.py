"""Attributes that repeat or exclude each other.

Shape suffix: N images.
"""

import dataclasses
from collections.abc import Sequence

import torch
from torch import Tensor

from runner.examine.attributes import Attribute
from runner.examine.sample import Sample

SAME = 0.4
"""An attribute is nothing new if others explain this share of its variance."""
_EXCLUSIVE = 0.1
"""Two attributes exclude each other if one pair of their values is this rare, beside any other."""


def is_same(sample: Sample, found: Attribute, known: Attribute) -> bool:
    """Whether a known attribute explains a found one."""
    return sample.explained(found.codes_N, [known.codes_N]) > SAME


def named_after_column(sample: Sample, found: Attribute, known: Sequence[Attribute]) -> Attribute:
    """If no words describe a found attribute, a column of the table that explains it does."""
    for column in known:
        if not found.words and column.is_finding and is_same(sample, found, column):
            return dataclasses.replace(found, name=f"something close to {column.name}")
    return found


def without_overlaps(found: Sequence[Tensor]) -> list[Tensor]:
    """Two-valued attributes, with those that exclude each other made to do so wholly.

    A picture is a sketch or a cartoon, so the few that were guessed to be both are mistakes. They
    would make a group of their own, which the fix would have to serve. The earlier guess stands.
    """
    settled = list[Tensor]()
    for codes_N in found:
        for earlier_N in settled:
            cell_N = 2 * earlier_N + codes_N
            sizes, cells = torch.bincount(cell_N, minlength=4).sort()
            if sizes[0] < _EXCLUSIVE * sizes[1]:
                codes_N = codes_N.where(cell_N != cells[0], 1 - codes_N)
        settled.append(codes_N)
    return settled
