"""JTT: "Just Train Twice" (Liu et al. 2021). A penalty stands in for early stopping."""

from runner.methods import Data, Linear, NotApplicable, method
from runner.methods.base import L2


@method(
    "class",
    {"first_l2": [1e-3, 1e-4, 3e-4, 1e-2], "copies": [20, 5, 50, 100], "l2": [L2[0], *L2[2:]]},
    together=True,
    deterministic=True,
)
def jtt(
    data: Data, first_l2: list[float], copies: list[int], l2: list[float]
) -> list[Linear | NotApplicable]:
    train, penalties = data.train, list(dict.fromkeys(first_l2))
    firsts = data.logistic.fit([train.weights("image")] * len(penalties), penalties)
    errors = {
        p: head(train.x).argmax(1) != train.y for p, head in zip(penalties, firsts, strict=True)
    }
    weights = [1.0 + more * errors[p] for p, more in zip(first_l2, copies, strict=True)]
    none = NotApplicable("the first probe made no errors to upweight")
    heads = data.logistic.fit(weights, l2)
    return [head if errors[p].any() else none for p, head in zip(first_l2, heads, strict=True)]
