"""DFR: "Last Layer Re-Training is Sufficient" (Kirichenko et al. 2023), on the validation split."""

import torch
from torch import Tensor

from runner.core.classifier import folds_of
from runner.methods import Candidate, Data, Linear, NotApplicable, method

_FITS = 20


@method("val_groups", {"c": [0.1, 1.0, 0.7, 0.3, 0.07, 0.03, 0.01]})
def dfr(data: Data, c: float) -> Candidate:
    """The mean of sparse fits on subsamples with equal groups. Each half scores the other."""
    from sklearn.linear_model import LogisticRegression

    val, classes, group_N = data.val, len(data.classes), data.val.group
    if torch.bincount(group_N).min() < 2 or len(val.y.unique()) < classes:
        raise NotApplicable("a group has fewer than two validation images")
    generator = torch.Generator().manual_seed(data.seed)
    deviations_D, mean_D = torch.std_mean(data.train.x, 0)
    z_ND = (val.x - mean_D) / (deviations_D := deviations_D.clamp(min=1e-6))

    def fit(rows: Tensor) -> Linear:
        shuffled = rows[torch.randperm(len(rows), generator=generator)]
        least = int(torch.bincount(group_N[rows]).min())
        even = torch.cat([shuffled[group_N[shuffled] == g][:least] for g in group_N.unique()])
        solver = LogisticRegression(C=c, l1_ratio=1, solver="liblinear", random_state=0)
        parts = []
        for own in range(classes == 2, classes):  # each class against the rest
            solver.fit(z_ND[even].numpy(), (val.y[even] == own).numpy())
            parts.append([*solver.coef_[0], *solver.intercept_])
        both = torch.tensor(parts * (1 + (classes == 2)), dtype=torch.float32)
        both[0] *= classes != 2
        weight_CD = both[:, :-1] / deviations_D
        return Linear(weight_CD, both[:, -1] - weight_CD @ mean_D)

    half_N, rows = folds_of(group_N, 2, generator), torch.arange(len(z_ND))
    first_NC, second_NC = (fit(rows[half_N != half])(val.x) for half in (0, 1))
    fits = [fit(rows) for _ in range(_FITS)]
    mean = Linear(*(torch.stack(own).mean(0) for own in zip(*fits, strict=True)))
    return Candidate(mean, held_out=first_NC.where(half_N[:, None] == 0, second_NC))
