"""VisualDistiller: "Refining Skewed Perceptions in Vision-Language Models" (Dai and Joshi)."""

from functools import cache

import torch

from runner.core.logistic import Logistic
from runner.core.projection import basis_of, project_out
from runner.methods import Candidate, Data, Linear, method
from runner.methods.base import L2


@method(
    "class",
    {
        "n_vectors": [20, 3, 10, 50],
        "refit": [False, True],
        "balance": ["image", "class"],
        "l2": L2[:4],
    },
    needs=["backgrounds"],
    together=True,
)
def visual_distiller(
    data: Data, n_vectors: list[int], refit: list[bool], balance: list[str], l2: list[float]
) -> list[Candidate]:
    """Projects a few backgrounds out, about the images' mean, so that the bias still holds."""
    train, mean_D = data.train, data.train.x.mean(0)
    drawn_MD = data.backgrounds[torch.randperm(len(data.backgrounds), generator=data.generator)]
    basis = cache(lambda count: basis_of(drawn_MD[:count]))
    heads = list(dict.fromkeys(zip(balance, l2, strict=True)))

    @cache
    def probes(count: int) -> list[Linear]:
        solver = data.logistic
        if count:
            x_ND = mean_D + project_out(train.x - mean_D, basis(count))
            solver = Logistic(x_ND, train.y, len(data.classes))
        return solver.fit([train.weights(own) for own, _ in heads], [own for _, own in heads])

    found = []
    for count, again, by, penalty in zip(n_vectors, refit, balance, l2, strict=True):
        weight_CD, bias_C = probes(count * again)[heads.index((by, penalty))]
        projected_CD = project_out(weight_CD, basis(count))
        head = Linear(projected_CD, bias_C + (weight_CD - projected_CD) @ mean_D)
        found.append(Candidate(head, note="also used background images"))
    return found
