"""The plain classifier: a linear probe on which each class counts the same.

Shape suffixes: N images, C classes.
"""

import torch
import torch.nn.functional as F

from runner.core.classifier import Linear
from runner.core.logistic import Logistic
from runner.core.probes import balancing_weights
from runner.examine.crossfit import FOLDS, CrossFit
from runner.examine.fix import SHRINKAGES, Fit

_PENALTIES = (3e-5, 3e-4, 3e-3)
_STEPS, _MOST_LOGITS = 60, 100_000  # these two bound the time


def fit_plain(crossfit: CrossFit) -> Fit:
    """Logistic regression, with the penalty that has the least cross-validated loss.

    With many images or classes it is a shrunk linear discriminant, which needs one pass over them.
    """
    y_N, weights_N = crossfit.y_N, balancing_weights(crossfit.y_N)
    if len(y_N) * (crossfit.classes - 1) > _MOST_LOGITS:
        fits = [fit_discriminant(crossfit, shrinkage) for shrinkage in SHRINKAGES[:2]]
        return max(
            fits, key=lambda fit: float(weights_N @ (fit.held_out_NC.argmax(1) == y_N).float())
        )

    without_each = [weights_N * (crossfit.fold_N != fold) for fold in range(FOLDS + 1)]
    heads = Logistic(crossfit.x_ND, y_N, crossfit.classes).fit(
        without_each * len(_PENALTIES),
        [penalty for penalty in _PENALTIES for _ in without_each],
        steps=_STEPS,
    )
    fits = []
    for first in range(0, len(heads), FOLDS + 1):
        logits_FNC = torch.stack([head(crossfit.x_ND) for head in heads[first : first + FOLDS]])
        fits.append(Fit(heads[first + FOLDS], logits_FNC[crossfit.fold_N, torch.arange(len(y_N))]))
    return min(
        fits,
        key=lambda fit: float(weights_N @ F.cross_entropy(fit.held_out_NC, y_N, reduction="none")),
    )


def fit_discriminant(crossfit: CrossFit, shrinkage: float = SHRINKAGES[1]) -> Fit:
    """A shrunk linear discriminant, with its thresholds halfway between the classes."""
    weights_FCD = crossfit.discriminant(shrinkage)
    biases_FC = (weights_FCD * crossfit.means_FCD).sum(2) / -2
    weight_CD, centring_C = crossfit.on_all(weights_FCD)
    held_out_NC = crossfit.held_out(weights_FCD) + biases_FC[crossfit.fold_N]
    return Fit(Linear(weight_CD, centring_C + biases_FC[-1]), held_out_NC)
