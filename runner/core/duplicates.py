"""Pairs of nearly equal vectors, in time that grows with their number and not its square."""

import torch
from torch import Tensor

from runner.core.classifier import mean_by, product

_CLOSE = 0.1  # of the usual squared distance between two images of one class
_LOCALLY_CLOSE, _NEIGHBOUR = 0.2, 64
"""Also of the squared distance to an image's 64th neighbour, since some kinds of picture, such as
sketches, are all near one another."""
_IDENTICAL = 1e-5
_BLOCK, _ORDERS, _BITS, _NEAREST = 1024, 8, 20, 8


def near_duplicates(x_ND: Tensor, y_N: Tensor, side_N: Tensor) -> Tensor:
    """P × 2 row numbers. A row is paired with its nearest few and with the nearest on another
    side, if they are close.

    Rows are sorted by the sides of random planes that they fall on, which puts close ones together,
    and compared in blocks. Several such orders catch the pairs that one splits.
    """
    if len(x_ND) < 2:
        return y_N.new_empty(0, 2)
    usual = 2 * (x_ND.square().sum(1).mean() - mean_by(y_N, x_ND).square().sum(1)[y_N].mean())
    close = max(_CLOSE * float(usual), _IDENTICAL)
    generator, pairs, mean_D = torch.Generator().manual_seed(0), [], x_ND.mean(0)
    is_small = len(x_ND) <= _BLOCK * _ORDERS
    for _ in range(1 if is_small else _ORDERS):
        planes_BD = torch.randn(_BITS, x_ND.shape[1], generator=generator)
        sides_NB = product(x_ND, planes_BD) > planes_BD @ mean_D
        order_N = (sides_NB * 2 ** torch.arange(_BITS)).sum(1).argsort(stable=True)
        for rows in order_N.split(_BLOCK):
            others = order_N if is_small else rows
            cosines = product(x_ND[rows], x_ND[others]).masked_fill_(rows[:, None] == others, -1)
            has_any = cosines.amax(1) > 1 - close / 2
            rows, cosines = rows[has_any], cosines[has_any]
            around = 2 - 2 * cosines.topk(min(_NEIGHBOUR, len(others) // 2 + 1)).values[:, -1:]
            least = 1 - (_LOCALLY_CLOSE * around).clamp(_IDENTICAL, close) / 2
            across = cosines.masked_fill(side_N[rows, None] == side_N[others], -1)
            for best, nearest in (cosines.topk(min(_NEAREST, len(others))), across.topk(1)):
                both = torch.stack([rows[:, None].expand_as(nearest), others[nearest]], dim=2)
                pairs.append(both[best > least])
    found: Tensor = torch.cat(pairs).sort(1).values.unique(dim=0)
    return found
