"""Labels that lean on other labels, after Singh et al. 2020."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from runner.datasets.multilabel.labelled import ABSENT, PRESENT, Truth

LEAST_SHARE = 0.2


class Sets(NamedTuple):
    exclusive: NDArray[np.bool_]
    cooccur: NDArray[np.bool_]
    negative: NDArray[np.bool_]


def sets_of(truth: Truth, biased: int, context: int) -> Sets:
    """An image is in none if the label is ignored, or is present and its context ignored."""
    b, c = truth[:, biased], truth[:, context]
    return Sets((b == PRESENT) & (c == ABSENT), (b == PRESENT) & (c == PRESENT), b == ABSENT)


def candidates(trained_on: Truth, held_out: Truth, chances: NDArray[np.floating]) -> pd.DataFrame:
    """Each label with each context that a fifth of its training images have, in label order.

    `bias` is the label's mean probability with the context over that without it, on the held-out
    images, and 0 if either set is empty.
    """
    has, _ = _indicators(trained_on)
    together = has.T @ has
    share = together / np.maximum(together.diagonal()[:, None], 1)
    np.fill_diagonal(share, 0)
    has, lacks = _indicators(held_out)
    counts = [has.T @ context for context in (has, lacks)]
    with_it, without = (
        (has * chances).T @ context / np.maximum(count, 1)
        for context, count in zip((has, lacks), counts, strict=True)
    )
    bias = np.divide(with_it, without, out=np.zeros_like(share), where=without > 0)
    b, c = np.nonzero(share >= LEAST_SHARE)
    columns = {"biased": b, "context": c, "share": share[b, c], "bias": bias[b, c]}
    cooccur, exclusive = (count[b, c].astype(int) for count in counts)
    return pd.DataFrame(columns | {"cooccur": cooccur, "exclusive": exclusive})


def choose(found: pd.DataFrame, most: int, least_images: int) -> list[tuple[int, int]]:
    """Each label's strongest context, for the `most` labels that lean hardest."""
    enough = (found[["cooccur", "exclusive"]] >= least_images).all(axis="columns")
    ranked = found[enough & (found["bias"] > 1)].sort_values("bias", ascending=False, kind="stable")
    kept = ranked.drop_duplicates("biased").head(most)
    return list(zip(kept["biased"].tolist(), kept["context"].tolist(), strict=True))


def _indicators(truth: Truth) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    return (truth == PRESENT).astype(np.float64), (truth == ABSENT).astype(np.float64)
