"""The causal branch as the rebuttal's pseudocode has it: one attention for each confounder.

It shares no code with `runner`, and is the baseline and the tests' reference.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def looped(branch: Any, x: Tensor, confounders: Tensor, priors: Tensor) -> Tensor:
    """The logits of a `CausalBranch`, from its weights. Every image and label goes at once."""
    own = branch.attention
    projections = (own.query, own.key, own.value)
    weight, bias = (torch.cat([getattr(p, n) for p in projections]) for n in ("weight", "bias"))
    labels = x.transpose(0, 1)
    logits = x.new_zeros(x.shape[:2])
    for c, prior in zip(confounders * (branch.form != "zero"), priors, strict=True):
        shifted = labels + c
        attended, _ = F.multi_head_attention_forward(
            shifted if branch.form == "interacting" else labels,
            shifted,
            shifted,
            *(x.shape[-1], own.heads, weight, bias, None, None, False, 0.0),
            own.mix.weight,
            own.mix.bias,
            need_weights=False,
        )
        each = (attended.transpose(0, 1) * branch.fc2.weight).sum(-1) + branch.fc2.bias
        logits = logits + prior * each
    return logits
