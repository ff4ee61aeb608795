"""GroupDRO: "Distributionally Robust Neural Networks for Group Shifts" (Sagawa et al. 2020).

Every step has all the images, so the groups' weights can take far longer steps than online.
"""

import torch
import torch.nn.functional as F

from runner.core.classifier import mean_by
from runner.methods import Data, Linear, method

_ROUNDS, _STEPS_A_ROUND, _RATE = 40, 3, 1.0


@method(
    "train_groups",
    {"adjustment": [0.0, 1.0, 2.0, 4.0], "l2": [1e-3, 1e-5, 3e-5, 1e-4, 3e-4, 3e-3, 1e-2]},
    together=True,
    deterministic=True,
)
def group_dro(data: Data, adjustment: list[float], l2: list[float]) -> list[Linear]:
    x_ND, y_N, group_N = data.train.x, data.train.y, data.train.group
    sizes_G = torch.bincount(group_N)
    log_q_FG, heads = torch.zeros(len(l2), len(sizes_G)), list[Linear]()
    for _ in range(_ROUNDS):
        weights = list((log_q_FG.softmax(1) / sizes_G)[:, group_N])
        heads = data.logistic.fit(weights, l2, start=heads, steps=_STEPS_A_ROUND)
        stacked = Linear(*map(torch.cat, zip(*heads, strict=True)))
        logits_NCF = stacked(x_ND).unflatten(1, (len(l2), -1)).mT
        losses_NF = F.cross_entropy(logits_NCF, y_N[:, None].expand(-1, len(l2)), reduction="none")
        adjusted_FG = (
            mean_by(group_N, losses_NF).T + torch.tensor(adjustment)[:, None] / sizes_G.sqrt()
        )
        log_q_FG += _RATE * adjusted_FG
    return heads
