"""Whether a user's features are of these images and this model. Width alone can't tell."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from runner import locations
from runner.errors import InputError
from runner.store.feature_files import FileFeatures
from runner.store.features import Vectors, gather

SPOT_CHECKS = 8
LOWEST_COSINE = 0.97  # rounding stays above it, and two different photographs below


def spot_check(
    given: FileFeatures,
    images: pd.DataFrame,
    model: str,
    embed: Callable[[pd.DataFrame], list[Vectors | None]],
) -> None:
    """Embeds a few of the images, where they exist. `embed` gives None for an unreadable one."""
    places = np.flatnonzero(given.rows >= 0)
    places = places[_spread(len(places), 25 * SPOT_CHECKS)]
    exist = [stamp is not None for stamp in locations.stamps(images["path"].iloc[places].tolist())]
    places = places[exist][_spread(sum(exist), SPOT_CHECKS)]
    vectors = embed(images.iloc[places]) if len(places) else []
    ours = {place: own for place, own in zip(places, vectors, strict=True) if own is not None}
    if not ours:
        return
    chosen = np.isin(np.arange(len(images)), list(ours))
    a, b = (
        own / np.linalg.norm(own, axis=1, keepdims=True)
        for own in (np.stack(list(ours.values())), gather(given.take(chosen)))
    )
    gaps = 1 - b @ a.T
    own = gaps.diagonal()
    # Images that are all alike pass any threshold, but each should still be nearest to itself.
    misplaced = own > 4 * gaps.min(1) + 1e-4
    if (wrong := misplaced | (own > 1 - LOWEST_COSINE)).any():
        raise InputError(
            f"{given.location} does not fit these images under {model}: its vector for "
            f"{images['id'][chosen].iloc[wrong.argmax()]!r} is not the model's own (cosine "
            f"{1 - own[wrong.argmax()]:.3f}). Check the model, the resizing and the rows' order."
        )


def _spread(count: int, at_most: int) -> NDArray[np.intp]:
    return np.unique(np.linspace(0, count - 1, min(count, at_most)).astype(np.intp))
