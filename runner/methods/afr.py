"""AFR: "Simple and Fast Group Robustness by Automatic Feature Reweighting" (Qiu et al. 2023)."""

from runner.core.classifier import folds_of
from runner.core.logistic import Logistic
from runner.core.probes import balancing_weights
from runner.methods import Data, Linear, NotApplicable, method


@method(
    "class",
    {
        "first_l2": [1e-5, 1e-6, 1e-4],
        "gamma": [4.0, 1.0, 2.0, 10.0, 20.0],
        "pull": [1e-3, 1e-5, 1e-4, 1e-2],
    },
    together=True,
)
def afr(data: Data, first_l2: list[float], gamma: list[float], pull: list[float]) -> list[Linear]:
    """Fits on four fifths, and then on the last fifth, weighted by how unsure the first fit was."""
    train, penalties = data.train, list(dict.fromkeys(first_l2))
    is_last = folds_of(train.y, 5, data.generator) == 0
    x_ND, y_N = train.x[is_last], train.y[is_last]
    if len(y_N.unique()) < len(data.classes):
        raise NotApplicable("a class has too few images to hold a fifth back")
    fitted = data.logistic.fit([(~is_last).float()] * len(penalties), penalties)
    firsts = [fitted[penalties.index(own)] for own in first_l2]
    weights = [
        (-own * head(x_ND).softmax(1).gather(1, y_N[:, None])[:, 0]).exp() * balancing_weights(y_N)
        for own, head in zip(gamma, firsts, strict=True)
    ]
    return Logistic(x_ND, y_N, len(data.classes)).fit(weights, pull, start=firsts, anchored=True)
