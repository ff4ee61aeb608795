"""The plain probe, and the one that weighs every group the same."""

from runner.methods import Data, Linear, method
from runner.methods.base import L2


@method("class", {"balance": ["image", "class"], "l2": L2}, together=True, deterministic=True)
def erm(data: Data, balance: list[str], l2: list[float]) -> list[Linear]:
    return data.logistic.fit([data.train.weights(own) for own in balance], l2)


@method("train_groups", {"l2": [*L2, 3e-4, 3e-3, 3e-2]}, together=True, deterministic=True)
def reweighted(data: Data, l2: list[float]) -> list[Linear]:
    return data.logistic.fit([data.train.weights("group")] * len(l2), l2)
