"""Prompts laid out as a tree, so that a causal model computes each shared beginning once.

Sorted prompts are written into rows, each without the tokens that it shares with the one before.
A token's depth is its position in its own prompt, and it may attend to its ancestors alone.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

ROW = 64  # a longer row repeats fewer beginnings, and spends more on attention that is masked


class Pack(NamedTuple):
    tokens: list[list[int]]
    depths: list[list[int]]
    ends: list[int]
    """Where each prompt's last token is, counted across the rows."""


def packs(prompts: Sequence[tuple[int, ...]], most_tokens: int) -> Iterator[Pack]:
    """`prompts` are sorted, and none is the beginning of a longer one."""
    width = max(ROW, 3 * max(map(len, prompts)))
    pack, previous = Pack([], [], []), tuple[int, ...]()
    for prompt in prompts:
        shared = 0
        for a, b in zip(prompt, previous, strict=False):
            if a != b:
                break
            shared += 1
        if not pack.tokens or len(pack.tokens[-1]) + len(prompt) - shared > width:
            if len(pack.tokens) * width >= most_tokens:
                yield _padded(pack, width)
                pack = Pack([], [], [])
            pack.tokens.append([])
            pack.depths.append([])
            shared = 0
        pack.tokens[-1].extend(prompt[shared:])
        pack.depths[-1].extend(range(shared, len(prompt)))
        pack.ends.append((len(pack.tokens) - 1) * width + len(pack.tokens[-1]) - 1)
        previous = prompt
    yield _padded(pack, width)


def tree_mask(depths_BL: Tensor) -> Tensor:
    """B × 1 × queries × keys. A key is an ancestor until a token comes that is no deeper."""
    place_L = torch.arange(depths_BL.shape[1], device=depths_BL.device)
    closes_BQK = (depths_BL[:, :, None] <= depths_BL[:, None]) & (place_L[:, None] > place_L)
    is_hidden_BQK = (closes_BQK.cumsum(1) > 0) | (place_L[:, None] < place_L)
    return torch.where(is_hidden_BQK, -torch.inf, 0.0)[:, None]


def _padded(pack: Pack, width: int) -> Pack:
    for row in (*pack.tokens, *pack.depths):
        row.extend([0] * (width - len(row)))
    return pack
