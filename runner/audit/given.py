"""The user's own groups: guess the empty cells, and see if they are a shortcut."""

import dataclasses

import torch
from torch import Tensor

from runner.audit.labels import Factor, Labels, Remarks
from runner.core.classifier import combined, folds_of, mean_by
from runner.core.contexts import LEAST_SKEW, SEEN
from runner.core.evidence import Evidence, skew_of
from runner.core.logistic import Logistic
from runner.core.probes import balancing_weights

_LEAST_RIGHT, _FOLDS, _MOST_TO_LEARN_FROM = 0.8, 4, 20_000


def filled(factor: Factor, labels: Labels, x: Tensor, remarks: Remarks) -> Factor:
    """Empty cells get a probe's guess, if it is mostly right about the filled ones."""
    codes, is_empty = torch.tensor(factor.codes), factor.codes < 0
    if not is_empty.any():
        return factor
    lack, generator = (
        f"{is_empty.sum():,} images have no {factor.name}",
        torch.Generator().manual_seed(0),
    )
    known = torch.tensor(~is_empty & ~labels.in_split("test")).nonzero()[:, 0]
    known = known[torch.randperm(len(known), generator=generator)[:_MOST_TO_LEARN_FROM]]
    seen, given = x[known], codes[known]
    if (torch.bincount(given) >= _FOLDS).sum() < 2:
        remarks.notes.append(f"{lack}, and too few outside the test split have one to guess by.")
        return factor
    groups = combined(torch.tensor(labels.y)[known], given)
    fold, even = folds_of(groups, _FOLDS, generator), balancing_weights(groups)
    weights = [even * (fold != own) for own in range(_FOLDS + 1)]  # the last has every row
    *heads, whole = Logistic(seen, given, len(factor.values)).fit(weights, [1e-3] * len(weights))
    guessed = torch.stack([head(seen).argmax(1) for head in heads])[fold, torch.arange(len(seen))]
    right = float(mean_by(combined(given), (guessed == given).float()).mean())
    lack += f". A probe got {right:.0%} of the others right"
    if right < _LEAST_RIGHT:
        remarks.notes.append(f"{lack}, which is too few to guess by. They are in no group.")
        return factor
    remarks.notes.append(f"{lack}, and guessed these. They are model-labelled.")
    codes = codes.where(codes >= 0, whole(x).argmax(1))
    return dataclasses.replace(factor, codes=codes.numpy(), is_guessed=factor.is_guessed | is_empty)


def assessed(factor: Factor, labels: Labels, x: Tensor, remarks: Remarks) -> Factor:
    """A shortcut goes with the class, and shows in the vectors."""
    rows = torch.tensor(labels.in_split("train") & (factor.codes >= 0))
    if rows.sum() < 10:
        return factor
    y, codes = (torch.tensor(own)[rows] for own in (labels.y, factor.codes))
    images = Evidence(x[rows], combined(y))
    sizes = images.sizes(codes, len(factor.values))
    sides = [torch.stack([own, sizes.sum(1) - own], 1) for own in sizes.T]
    skews = torch.tensor(list(map(skew_of, sides)))
    skewed = [own for own in skews.argsort(descending=True)[:3] if skews[own] >= LEAST_SKEW]
    mixed = [own for own in skewed if sides[own].amin(1).sum() >= 2]
    if skewed and not mixed:
        remarks.confounds.append(factor.name)
    return dataclasses.replace(
        factor,
        skew=max(0.0, float(skews.max())),
        is_shortcut=any(images.gap((codes == own).long()) > SEEN for own in mixed),
        is_sure=bool(factor.is_guessed.mean() < 0.2),
    )
