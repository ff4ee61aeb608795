"""Train and apply a `Recogniser`. Truth is 1 for present, 0 for absent and -1 for ignored.

Shape suffixes: I all images, B a batch's, N labels, R branches.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from runner.core.recogniser import Recogniser, log_chances

Read = Callable[[Tensor], Tensor]
"""From images' positions to the network's input for them, on its device."""

_WEIGHT_DECAY = 0.01
_WARM_UP = 0.15
_ASL_MARGIN, _ASL_POWER = 0.05, 2
_BATCH_TO_SCORE = 64


@dataclass(frozen=True)
class Recipe:
    epochs: int
    lr: float
    batch_size: int
    backbone_lr: float = 0.0
    """Above zero, the backbone is fine-tuned too."""
    merged_loss: bool = False
    """Otherwise each branch has its own loss, and neither can leave a label to the other."""


def loss(logits_BNR: Tensor, truth_BN: Tensor, asymmetric: bool = False) -> Tensor:
    """Cross-entropy on the branches' merged probability, or Ridnik et al.'s asymmetric loss."""
    yes_BN, no_BN = log_chances(logits_BNR)
    if asymmetric:
        shifted_BN = (yes_BN.exp() - _ASL_MARGIN).clamp(min=0)
        no_BN = shifted_BN**_ASL_POWER * torch.log1p(-shifted_BN)
    counted_BN = truth_BN >= 0
    return -(yes_BN.where(truth_BN > 0, no_BN) * counted_BN).sum() / counted_BN.sum().clamp(min=1)


@torch.enable_grad()
def train(
    head: Recogniser,
    backbone: nn.Module,
    read: Read,
    truth_IN: Tensor,
    recipe: Recipe,
    seed: int,
    precision: str,
) -> None:
    """AdamW, warmed up and then lowered on a cosine. A backbone's batch norms stay as they are."""
    network, form = nn.Sequential(backbone.eval(), head.train()), head.design.form
    head.start_at((truth_IN > 0).float().mean(0))
    groups = [
        {"params": head.parameters(), "lr": recipe.lr},
        {"params": backbone.parameters(), "lr": recipe.backbone_lr},
    ]
    optimiser = torch.optim.AdamW(groups, weight_decay=_WEIGHT_DECAY, fused=True)
    ties_NN = _ties(truth_IN) if form == "adjusted" else None
    steps = recipe.epochs * math.ceil(len(truth_IN) / recipe.batch_size)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: _pace(step, steps))
    chance = torch.Generator().manual_seed(seed)
    for _ in range(recipe.epochs):
        for batch in torch.randperm(len(truth_IN), generator=chance).split(recipe.batch_size):
            logits_BNR = _forward(network, read(batch), precision)
            if ties_NN is not None:
                logits_BNR += ((truth_IN[batch] > 0).float() @ ties_NN).to(logits_BNR)[..., None]
            truth_BN = truth_IN[batch].to(logits_BNR)
            parts = [logits_BNR] if recipe.merged_loss else logits_BNR.split(1, dim=-1)
            optimiser.zero_grad()
            torch.autograd.backward([loss(z, truth_BN, form == "q2l") / len(parts) for z in parts])
            optimiser.step()
            schedule.step()
    head.eval()


def _ties(truth_IN: Tensor) -> Tensor:
    """Half the log odds ratio of each two labels that go together.

    Added to the logits in training alone, it explains the co-occurrence, so the network need not.
    """
    has, lacks = (truth_IN > 0).float(), (truth_IN == 0).float()
    both, one, neither = has.T @ has + 1, has.T @ lacks + 1, lacks.T @ lacks + 1
    return (both * neither / (one * one.T)).log().clamp(min=0).fill_diagonal_(0) / 2


@torch.no_grad()
def log_odds(network: nn.Module, inputs: Tensor, precision: str) -> Tensor:
    """B × N, on the CPU. Unlike probabilities, they do not tie when a model is very sure."""
    yes_BN, no_BN = log_chances(_forward(network, inputs, precision).cpu().double())
    return yes_BN - no_BN


def score(network: nn.Module, read: Read, images: int, precision: str) -> Tensor:
    batches = torch.arange(images).split(_BATCH_TO_SCORE)
    return torch.cat([log_odds(network, read(batch), precision) for batch in batches])


def _forward(network: nn.Module, inputs: Tensor, precision: str) -> Tensor:
    with torch.autocast(inputs.device.type, torch.bfloat16, enabled=precision == "bfloat16"):
        logits_BNR: Tensor = network(inputs if precision == "bfloat16" else inputs.float())
    return logits_BNR.float()


def _pace(step: int, steps: int) -> float:
    warm = math.ceil(_WARM_UP * steps)
    if step < warm:
        return (step + 1) / warm
    return (1 + math.cos(math.pi * (step - warm) / max(1, steps - warm))) / 2
