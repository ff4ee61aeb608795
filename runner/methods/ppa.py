"""PPA: "Project-Probe-Aggregate" (Zhu et al. 2025).

With a free bias, training on logits plus the log of the shares gives the plain fit less that log.
So the adjustments are made afterwards, and every tau shares one fit.
"""

from functools import cache

import torch

from runner.core.logistic import Logistic
from runner.core.projection import basis_of, project_out
from runner.methods import Data, Linear, NotApplicable, method


@method(
    "class",
    {
        "first_l2": [1e-3, 1e-4, 3e-4, 3e-3, 1e-2],
        "l2": [1e-6, 1e-7, 1e-5, 1e-4],
        "tau": [1.0, 0.0, 0.25, 0.5, 0.75, 1.25, 1.5],
    },
    needs=["prompts"],
    together=True,
    deterministic=True,
)
def ppa(
    data: Data, first_l2: list[float], l2: list[float], tau: list[float]
) -> list[Linear | NotApplicable]:
    train, classes, penalties = data.train, len(data.classes), list(dict.fromkeys(l2))
    even_N = train.weights("image")
    x_ND = project_out(train.x, basis_of(data.ensembles(data.prompts.classes)))
    biased = Logistic(x_ND, train.y, classes)

    @cache
    def probed(first: float) -> tuple[torch.Tensor, list[Linear]]:
        logits_NC = biased.fit([even_N], [first])[0](x_ND) - torch.bincount(train.y).log()
        group_N = 2 * train.y + (logits_NC.argmax(1) != train.y)
        if not (sizes_G := torch.bincount(group_N, minlength=2 * classes)).all():
            return sizes_G, []
        solver = data.logistic.relabelled(group_N, 2 * classes)
        return sizes_G, solver.fit([even_N] * len(penalties), penalties)

    def aggregated(first: float, second: float, strength: float) -> Linear | NotApplicable:
        sizes_G, heads = probed(first)
        if not heads:
            name = data.classes[int(sizes_G.argmin()) // 2]
            return NotApplicable(f"a guessed group of the class {name!r} is empty")
        weight_GD, bias_G = heads[penalties.index(second)]
        parts = (weight_GD, bias_G - strength * sizes_G.log())
        return Linear(*(own.unflatten(0, (classes, 2)).sum(1) for own in parts))

    return list(map(aggregated, first_l2, l2, tau))
