"""Guess the empty cells of a group that the user filled in for only some images."""

import torch
from torch import Tensor

from runner.audit.labels import Column, Labels
from runner.core.classifier import combined, folds_of, mean_by
from runner.core.logistic import Logistic
from runner.core.probes import balancing_weights

_LEAST_RIGHT, _FOLDS, _MOST_TO_LEARN_FROM = 0.8, 4, 20_000


def filled(column: Column, labels: Labels, x_ND: Tensor) -> tuple[Column, list[str]]:
    """The column with a probe's guesses, if it gets most filled cells right; and a note."""
    codes_N, is_empty = torch.tensor(column.codes), column.codes < 0
    if not is_empty.any():
        return column, []
    lack = f"{is_empty.sum():,} images have no {column.name}"
    generator = torch.Generator().manual_seed(0)
    rows = torch.tensor(~is_empty & ~labels.in_split("test")).nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=generator)[:_MOST_TO_LEARN_FROM]]
    seen_ND, given_N = x_ND[rows], codes_N[rows]
    if (torch.bincount(given_N) >= _FOLDS).sum() < 2:
        return column, [f"{lack}, and too few outside the test split have one to guess by."]

    group_N = combined(torch.tensor(labels.y)[rows], given_N)
    fold_N, even_N = folds_of(group_N, _FOLDS, generator), balancing_weights(group_N)
    weights = [even_N * (fold_N != fold) for fold in range(_FOLDS + 1)]  # the last has every row
    *heads, whole = Logistic(seen_ND, given_N, len(column.values)).fit(
        weights, [1e-3] * len(weights)
    )
    guessed_N = torch.stack([head(seen_ND).argmax(1) for head in heads])[
        fold_N, torch.arange(len(rows))
    ]
    right = float(mean_by(combined(given_N), (guessed_N == given_N).float()).mean())
    lack += f". A probe got {right:.0%} of the others right"
    if right < _LEAST_RIGHT:
        return column, [f"{lack}, which is too few to guess by. They are in no group."]
    codes_N = codes_N.where(codes_N >= 0, whole(x_ND).argmax(1))
    column = column._replace(codes=codes_N.numpy(), is_guessed=column.is_guessed | is_empty)
    return column, [f"{lack}, and guessed these. They are model-labelled."]
