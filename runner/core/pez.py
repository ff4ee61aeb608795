"""PEZ, from "Hard Prompts Made Easy" (Wen et al. 2023), for many prompts of one length at once.

Shape suffixes: B prompts, L positions from start-of-text to end-of-text, W width, E vector size.
"""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.core.promptcraft import Vocabulary
from runner.core.text_tower import TextTower

TOKENS, STEPS = 16, 3000
_LR, _WEIGHT_DECAY = 0.1, 0.1


def pez(
    tower: TextTower, vocabulary: Vocabulary, tokens_BL: Tensor, targets_BE: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    """After each step, without end: the best tokens so far, and their cosines.

    The gradient is taken at the nearest real tokens, and applied to the continuous ones.
    """
    soft_BLW = tower.token_embedding[tokens_BL[:, 1:-1]].requires_grad_()
    optimiser = torch.optim.AdamW([soft_BLW], _LR, weight_decay=_WEIGHT_DECAY, fused=True)
    tokens_BL, best_BL, best_B = (
        tokens_BL.clone(),
        tokens_BL,
        targets_BE.new_full([len(tokens_BL)], -2),
    )
    while True:
        tokens_BL[:, 1:-1] = vocabulary.closest_tokens(soft_BLW.detach())
        with torch.enable_grad():
            hard_BLW = tower.token_embedding[tokens_BL].requires_grad_()
            cosines_B = F.cosine_similarity(tower(hard_BLW), targets_BE)
            (gradient_BLW,) = torch.autograd.grad(-cosines_B.sum(), hard_BLW)
        soft_BLW.grad = gradient_BLW[:, 1:-1].contiguous()
        optimiser.step()
        best_BL = tokens_BL.where((cosines_B > best_B)[:, None], best_BL)
        best_B = best_B.maximum(cosines_B.detach())
        yield best_BL, best_B
