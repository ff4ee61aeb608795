"""Linear probes by the recipe of "Refining Skewed Perceptions" (A.1), many in one pass.

Each probe is what `nn.Linear`, Adam and ReduceLROnPlateau would give it alone. A seed decides the
first weights and the order of the rows, so the probes of one seed share each batch and its two
matrix products. Gradients are written out, since autograd would cost more than they do.

Shape suffixes: S seeds, T tasks, N rows, B rows of a batch, D features, C classes, K logits.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.core.products import row_products

_BETAS, _EPS = (0.9, 0.999), 1e-8
_PATIENCE, _FACTOR, _THRESHOLD = 3, 0.5, 1e-4
_ALIGNMENT = 16
_VALIDATION_ROWS = 4096


class Training(NamedTuple):
    x_ND: Tensor
    y_TN: Tensor
    weight_TN: Tensor
    """Each row's loss is multiplied by this."""


class Validation(NamedTuple):
    x_ND: Tensor
    y_TN: Tensor
    group_TN: Tensor


class Probes(NamedTuple):
    weight_STCD: Tensor
    bias_STC: Tensor
    epoch_ST: Tensor
    """The one that was kept, counted from 1."""


def balancing_weights(group_N: Tensor) -> Tensor:
    """n / (G n_g): each group that has rows weighs the same, and the mean weight is 1."""
    sizes = torch.bincount(group_N)
    return len(group_N) / (sizes.count_nonzero() * sizes[group_N])


@torch.no_grad()
def train_probes(
    train: Training,
    val: Validation,
    classes: int,
    seeds: Sequence[int],
    *,
    epochs: int,
    lr: float,
    batch_size: int,
) -> Probes:
    """A probe for each seed and task, at its first epoch of best worst-group accuracy on `val`.

    A probe's rate halves when that accuracy has not risen for more than three epochs.
    """
    (N, D), T, device = train.x_ND.shape, len(train.y_TN), train.x_ND.device
    x_ND, val = _with_ones(train.x_ND), val._replace(x_ND=_with_ones(val.x_ND))
    first_S1CD = torch.stack([_first_weights(seed, classes, D) for seed in seeds])[:, None]
    first_S1CD = F.pad(first_S1CD, (0, x_ND.shape[1] - D - 1)).to(device)
    # Two classes' gradients are opposite, and so are Adam's steps. Their difference is trained
    # alone, with steps twice as long.
    binary = classes == 2
    start_S1KD = first_S1CD.diff(dim=2) if binary else first_S1CD
    w_STKD = start_S1KD.repeat(1, T, 1, 1)
    adam, schedule = _Adam(w_STKD), _Plateau(w_STKD.shape[:2], lr * (1 + binary), device)
    orders = [torch.Generator().manual_seed(seed) for seed in seeds]
    targets_N2T = torch.stack([train.y_TN.T.to(x_ND), train.weight_TN.T.to(x_ND)], dim=1)

    best_STKD, best_ST = w_STKD.clone(), x_ND.new_full(w_STKD.shape[:2], -1)
    epoch_ST = torch.ones_like(best_ST, dtype=torch.long)
    for epoch in range(1, epochs + 1):
        order_SN = torch.stack([torch.randperm(N, generator=g) for g in orders]).to(device)
        for rows_SB in order_SN.split(batch_size, dim=1):
            adam.step(_gradient(w_STKD, x_ND, targets_N2T, rows_SB), schedule.lr_ST)
        worst_ST = _worst_group(w_STKD, val)
        schedule.step(worst_ST)
        better_ST = worst_ST > best_ST
        best_STKD = w_STKD.where(better_ST[..., None, None], best_STKD)
        best_ST, epoch_ST = worst_ST.maximum(best_ST), epoch_ST.masked_fill(better_ST, epoch)

    if binary:
        moved_ST1D = (best_STKD - start_S1KD) / 2
        best_STKD = first_S1CD + torch.cat([-moved_ST1D, moved_ST1D], dim=2)
    return Probes(best_STKD[..., :D], best_STKD[..., D], epoch_ST)


def _with_ones(x_ND: Tensor) -> Tensor:
    """A column of ones makes the bias one more weight. Zeros after it keep the rows aligned."""
    D = x_ND.shape[1]
    padded = F.pad(x_ND, (0, _ALIGNMENT - D % _ALIGNMENT))
    padded[:, D] = 1
    return padded


def _first_weights(seed: int, classes: int, width: int) -> Tensor:
    """What `nn.Linear` draws after `torch.manual_seed(seed)`, with the bias as a last column."""
    generator, bound = torch.Generator().manual_seed(seed), 1 / math.sqrt(width)
    parts = (
        torch.empty(classes, n).uniform_(-bound, bound, generator=generator) for n in (width, 1)
    )
    return torch.cat(list(parts), dim=1)


def _gradient(w_STKD: Tensor, x_ND: Tensor, targets_N2T: Tensor, rows_SB: Tensor) -> Tensor:
    """Of each probe's mean weighted cross-entropy on its seed's batch."""
    (S, T, K, _), B, rows = w_STKD.shape, rows_SB.shape[1], rows_SB.flatten()
    x_SBD = x_ND.index_select(0, rows).view(S, B, -1)
    targets_2ST1B = targets_N2T.index_select(0, rows).view(S, B, 2, T, 1).permute(2, 0, 3, 4, 1)
    y_ST1B, weight_ST1B = targets_2ST1B.contiguous()
    logits_STKB = row_products(w_STKD.flatten(1, 2), x_SBD).view(S, T, K, B)
    if K == 1:
        error_STKB = logits_STKB.sigmoid_().sub_(y_ST1B)
    else:
        error_STKB = logits_STKB.softmax(2)
        error_STKB.scatter_add_(2, y_ST1B.long(), torch.full_like(y_ST1B, -1))
    error_STKB.mul_(weight_ST1B).div_(B)
    return row_products(error_STKB.flatten(1, 2), x_SBD.mT).view_as(w_STKD)


def _worst_group(w_STKD: Tensor, val: Validation) -> Tensor:
    """Each probe's lowest accuracy among the groups that have rows."""
    S, T, K, _ = w_STKD.shape
    groups = 1 + int(val.group_TN.max()) if val.group_TN.numel() else 1
    hits_STG, sizes_TG = w_STKD.new_zeros(S, T, groups), w_STKD.new_zeros(T, groups)
    for start in range(0, len(val.x_ND), _VALIDATION_ROWS):
        rows = slice(start, start + _VALIDATION_ROWS)
        logits_STKN = row_products(w_STKD.view(1, S * T * K, -1), val.x_ND[None, rows])
        logits_STKN = logits_STKN.view(S, T, K, -1)
        predicted_STN = logits_STKN[:, :, 0] > 0 if K == 1 else logits_STKN.max(2).indices
        right_STN, group_TN = predicted_STN == val.y_TN[:, rows], val.group_TN[:, rows].long()
        hits_STG.scatter_add_(2, group_TN.expand(S, T, -1), right_STN.to(hits_STG))
        sizes_TG.scatter_add_(1, group_TN, torch.ones_like(group_TN, dtype=sizes_TG.dtype))
    return (hits_STG / sizes_TG).nan_to_num(1).amin(-1)


class _Adam:
    """torch.optim.Adam's update, with a rate for each probe."""

    def __init__(self, w_STKD: Tensor) -> None:
        self._w, self._steps = w_STKD, 0
        self._mean, self._square = torch.zeros_like(w_STKD), torch.zeros_like(w_STKD)

    def step(self, gradient: Tensor, lr_ST: Tensor) -> None:
        self._steps += 1
        first, second = (1 - beta**self._steps for beta in _BETAS)
        self._mean.lerp_(gradient, 1 - _BETAS[0])
        self._square.lerp_(gradient.square_(), 1 - _BETAS[1])
        scale = torch.sqrt(self._square, out=gradient).add_(_EPS * math.sqrt(second))
        direction = torch.div(self._mean, scale, out=gradient)
        self._w.addcmul_(direction, lr_ST[..., None, None], value=-math.sqrt(second) / first)


class _Plateau:
    """ReduceLROnPlateau, for each probe."""

    def __init__(self, shape: Sequence[int], lr: float, device: torch.device) -> None:
        self.lr_ST = torch.full(shape, lr, device=device)
        self._highest = torch.full_like(self.lr_ST, -math.inf)
        self._waited = torch.zeros_like(self.lr_ST)

    def step(self, score_ST: Tensor) -> None:
        rose = score_ST > self._highest * (1 + _THRESHOLD)
        self._highest = score_ST.where(rose, self._highest)
        self._waited = (self._waited + 1).masked_fill(rose, 0)
        due = self._waited > _PATIENCE
        self.lr_ST = (self.lr_ST * _FACTOR).where(due, self.lr_ST)
        self._waited = self._waited.masked_fill(due, 0)
