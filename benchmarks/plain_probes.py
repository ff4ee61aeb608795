"""Probes and Equation 4 as a researcher would script them: the baseline, and the tests' reference.

It shares no code with `runner`.
"""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Split = tuple[Tensor, Tensor, Tensor]
"""Features, classes and groups."""


def train(
    training: Split,
    validation: Split,
    classes: int,
    seed: int,
    reweighted: bool = False,
    epochs: int = 20,
    lr: float = 0.01,
    batch_size: int = 256,
) -> tuple[nn.Linear, int]:
    """The probe at its best epoch, and that epoch."""
    (x, y, group), (val_x, val_y, val_group) = training, validation
    weight = torch.ones_like(y, dtype=x.dtype)
    for g in group.unique() if reweighted else ():
        weight[group == g] = len(y) / (len(group.unique()) * (group == g).sum().item())
    torch.manual_seed(seed)
    probe, order = nn.Linear(x.shape[1], classes).to(x), torch.Generator().manual_seed(seed)
    optimiser = torch.optim.Adam(probe.parameters(), lr=lr)
    schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, "max", factor=0.5, patience=3)
    best, kept = -1.0, (probe, 0)
    for epoch in range(1, epochs + 1):
        for rows in torch.randperm(len(x), generator=order).to(x.device).split(batch_size):
            optimiser.zero_grad()
            losses = F.cross_entropy(probe(x[rows]), y[rows], reduction="none")
            (losses * weight[rows]).mean().backward()
            optimiser.step()
        with torch.no_grad():
            worst = worst_group(probe(val_x), val_y, val_group)
        schedule.step(worst)
        if worst > best:
            best, kept = worst, (copy.deepcopy(probe).requires_grad_(False), epoch)
    return kept


def worst_group(logits: Tensor, y: Tensor, group: Tensor) -> float:
    right = logits.argmax(1) == y
    return min(float(right[group == g].double().mean()) for g in group.unique())


def equation_4(x: Tensor, backgrounds: Tensor) -> Tensor:
    """(I − B (BᵀB)⁻¹ Bᵀ) x for each row x, where the columns of B are the rows of `backgrounds`."""
    B, identity = backgrounds.T, torch.eye(x.shape[1], dtype=x.dtype, device=x.device)
    projected: Tensor = x @ (identity - B @ torch.linalg.inv(B.T @ B) @ B.T).T
    return projected
