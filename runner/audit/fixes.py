"""Fit the plain classifier and the fixes that the groups allow, and recommend one on validation."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from runner.audit.labels import Labels
from runner.core.calibration import Calibration, calibrate
from runner.core.classifier import Linear, combined, mean_by
from runner.core.discriminant import Context, groups_of, missing_groups
from runner.methods import Candidate, Data, Method, blind
from runner.methods.data import Split
from runner.methods.registry import METHODS

PLAIN, BALANCED = "plain", "balanced"
_MANY_LOGITS = 1_000_000  # images by classes, past which the grids are cut short
_DOUBT = 10  # how many images like its class's a group is taken to have


@dataclass(frozen=True)
class Fix:
    name: str
    classifier: Linear
    calibration: Calibration
    val_worst: float
    val_error: float
    """The standard error of `val_worst`."""


def fit_fixes(labels: Labels, x: Tensor, seed: int) -> tuple[list[Fix], Fix, str]:
    """All of them, the plain one first; the one to recommend; and why."""
    y = torch.tensor(labels.y)
    train, val = (torch.tensor(labels.in_split(name)) for name in ("train", "val"))
    heeded = [own for own in labels.factors if own.is_shortcut or own.source == "given"]
    contexts = [
        Context(torch.tensor(own.codes).where(train | val, -1), own.is_sure) for own in heeded
    ]
    contexts = [own for own in contexts if (own.values[train] >= 0).any()]
    unit = combined(torch.tensor(labels.unit)[train])
    split = Split(
        x[train],
        y[train],
        combined(*(own.values[train] for own in contexts)) if contexts else None,
        unit if unit.max() < 0.9 * len(unit) else None,
    )
    data = Data(labels.classes, x.shape[1], seed, _train=split)
    x_val, y_val = x[val], combined(y[val])
    groups = [g[val] for own in contexts for g in groups_of(y, own)] or [y_val]
    is_large = len(split.y) * len(labels.classes) > _MANY_LOGITS

    def right(head: Linear) -> Tensor:
        return (head(x_val).argmax(1) == y[val]).float()

    def worst(head: Linear) -> tuple[float, float]:
        hits, found = right(head), list[tuple[float, int]]()
        usual = mean_by(y_val, hits)[y_val]
        for group in map(combined, groups):
            sizes = torch.bincount(group) + _DOUBT
            rates = mean_by(group, usual).lerp(mean_by(group, hits), 1 - _DOUBT / sizes)
            found += zip(rates.tolist(), sizes.tolist(), strict=True)
        rate, size = min(found)
        return rate, math.sqrt(max(rate * (1 - rate), 1 / size) / size)

    def best(name: str, found: Sequence[object], score: Callable[[Candidate], float]) -> Fix:
        head = max((own for own in found if isinstance(own, Candidate)), key=score).classifier
        return Fix(name, head, calibrate(head(x_val), y[val]), *worst(head))

    def fit(method: Method, **grid: Sequence[object]) -> Sequence[object]:
        short = {"l2": [1e-4, 1e-3]} if is_large else {}
        return dataclasses.replace(method, grid={**method.grid, **short, **grid}).candidates(data)

    erm = partial(fit, METHODS["erm"])
    fixes = [best(PLAIN, erm(balance=["image"]), lambda own: float(right(own.classifier).mean()))]
    sizes = torch.bincount(split.y)
    if sizes.max() > 1.5 * sizes.min():
        by_class = erm(balance=["class"])
        fixes.append(
            best(
                BALANCED, by_class, lambda own: float(mean_by(y_val, right(own.classifier)).mean())
            )
        )
    favourite = fixes[-1]
    if contexts:
        on_train = [own._replace(values=own.values[train]) for own in contexts]
        shrinkages = blind.GRID["shrinkage"][:: 2 if is_large else 1]
        fixes.append(
            best("blind", blind.blind_to(data, on_train, shrinkages), lambda own: own.score or 0)
        )
        favourite = fixes[-1] if any(own.is_shortcut for own in heeded) else favourite
        for name in ["reweighted", *["group_dro"] * (not is_large)]:
            grid = {"adjustment": [2.0]} if name == "group_dro" else {}
            fixes.append(
                best(name, fit(METHODS[name], **grid), lambda own: worst(own.classifier)[0])
            )

    # If a group is missing, a classifier that takes the shortcut can't be caught failing on it.
    shortcuts = (torch.tensor(own.codes)[train] for own in heeded if own.is_shortcut)
    if any(len(missing_groups(split.y, own)) for own in shortcuts):
        return (
            fixes,
            favourite,
            "Some groups are missing from training, so the validation images "
            "can't show the harm. This is the one fix that allows for missing groups.",
        )
    # Validation groups are small, so the favourite gives way only to a clear winner.
    winner = max(fixes, key=lambda own: own.val_worst)
    is_clear = winner.val_worst - favourite.val_worst > 2 * favourite.val_error
    if is_clear or winner is favourite:
        return fixes, winner, "It did best on the validation images."
    return fixes, favourite, "No other did clearly better on the validation images."
