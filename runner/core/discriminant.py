"""A linear discriminant that ignores context, in closed form.

An image's vector is taken to be its class's mean, plus its context's effect, plus noise. Least
squares measures the effect by comparing images of one class in different contexts, so it holds none
of the class. The discriminant is then made blind to it. Reweighting would rest the whole classifier
on the few images in an unusual context; here they only have to give the effect's direction.

Shape suffixes: N images, D features, C classes, M contexts, G groups.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.core.classifier import Linear, combined, covariance, mean_by, principal_axes
from runner.core.probes import balancing_weights
from runner.core.thresholds import Margins, fairest

_BLINDNESS, _MOST_TILTS = 120.0, 100
_SHOWING, _CAUTION = 0.5, 100.0
_FEWEST_A_GROUP, _MOST_IMAGINED = 2, 20_000


class Context(NamedTuple):
    values: Tensor
    """A number for each row, or -1 if it is not known."""
    is_sure: bool = True
    """A guess's errors gather in the small groups. So if it is not sure, thresholds are fitted to
    the classes and to all the images in an unusual context together."""


class Fitted(NamedTuple):
    classifier: Linear
    worst_group: float
    """On the folds that were held out, smoothed."""


def context_effects(within_ND: Tensor, y_N: Tensor, members_NM: Tensor) -> Tensor:
    """`within` is centred on each class's mean, and `members` says which contexts a row is in."""
    unusual_NM = members_NM - mean_by(y_N, members_NM)[y_N]
    gram_MM = unusual_NM.double().T @ unusual_NM.double()
    inverse_MM: Tensor = torch.linalg.pinv(gram_MM.cpu(), atol=1e-3, hermitian=True)
    return inverse_MM.to(within_ND) @ (unusual_NM.T @ within_ND)


def discriminants(
    x_ND: Tensor, y_N: Tensor, members_NM: Tensor, classes: int, shrinkages: Sequence[float]
) -> list[Linear]:
    """Each has a logit for each class, and then a score for each context.

    A shrinkage is added to the noise's variances, in units of their mean.
    """
    means_CD, weights_N = mean_by(y_N, x_ND, classes), balancing_weights(y_N)
    effects_MD = context_effects(noise_ND := x_ND - means_CD[y_N], y_N, members_NM)
    shares_CM = mean_by(y_N, members_NM, classes)
    noise_ND.addmm_(members_NM - shares_CM[y_N], effects_MD, alpha=-1)
    noise_DD = covariance(noise_ND, weights_N)
    unit = noise_DD.diagonal().mean().clamp(min=1e-12)

    # The classes' means as they would be if all had the same mixture of contexts.
    means_CD = means_CD - (shares_CM - shares_CM.mean(0)) @ effects_MD
    centre_D = means_CD.mean(0)
    spread_MM = covariance(members_NM - shares_CM.mean(0), weights_N)
    variances_D, axes_DD = principal_axes(
        noise_DD + _BLINDNESS * effects_MD.T @ spread_MM @ effects_MD
    )
    turned = torch.cat([means_CD - centre_D, effects_MD]) @ axes_DD
    halfway = torch.cat([(means_CD + centre_D) / 2, centre_D.expand_as(effects_MD)])
    weights = (turned / (variances_D + own * unit) @ axes_DD.T for own in shrinkages)
    return [Linear(weight, -(weight * halfway).sum(1)) for weight in weights]


def fit_blind(
    x_ND: Tensor,
    y_N: Tensor,
    contexts: Sequence[Context],
    classes: int,
    shrinkages: Sequence[float],
    fold_N: Tensor,
) -> list[Fitted]:
    """Discriminants whose thresholds suit the worst group, as cross-validation shows it."""
    members_NM = torch.cat([_members(context.values, y_N) for context in contexts], dim=1)
    rows_R, shift_RM, imagined, hidden = _with_missing_groups(y_N, contexts, members_NM)
    if hidden:  # Validation can't show how badly a classifier carries over, so be careful.
        unusual = min(int(is_unusual(y_N, context.values).sum()) for context in contexts)
        shrinkages = [own + _CAUTION / max(unusual, _FEWEST_A_GROUP) for own in shrinkages]
    held_out = [x_ND.new_empty(len(x_ND), classes + members_NM.shape[1]) for _ in shrinkages]
    for fold in fold_N.unique().tolist():
        rest, out_ND = fold_N != fold, x_ND[fold_N == fold]
        heads = discriminants(x_ND[rest], y_N[rest], members_NM[rest], classes, shrinkages)
        for scores, head in zip(held_out, heads, strict=True):
            scores[~rest] = head(out_ND)

    groups = [own for context in imagined for own in groups_of(y_N[rows_R], context)]
    may_tilt, fitted = classes * members_NM.shape[1] <= _MOST_TILTS, []
    for head in discriminants(x_ND, y_N, members_NM, classes, shrinkages):
        scores = held_out.pop(0)
        effects = context_effects(scores - mean_by(y_N, scores)[y_N], y_N, members_NM)
        scores = scores[rows_R].addmm_(shift_RM, effects)
        for imagined_R, real_N in hidden:
            usual = scores[: len(y_N)][real_N].mean(0)
            scores[imagined_R] = usual.lerp(scores[imagined_R], _SHOWING)
        mix, worst = fairest(Margins(scores, y_N[rows_R], groups, classes), may_tilt)
        fitted.append(Fitted(head.then(mix), worst))
    return fitted


def missing_groups(y_N: Tensor, values_N: Tensor) -> Tensor:
    """Each pair of a class and a context that has next to no rows."""
    known = values_N >= 0
    sizes_CM = y_N.new_zeros(int(y_N.max()) + 1, int(values_N.max()) + 1)
    sizes_CM.index_put_((y_N[known], values_N[known]), y_N.new_ones(()), accumulate=True)
    return ((sizes_CM < _FEWEST_A_GROUP) & (sizes_CM.sum(0) >= _FEWEST_A_GROUP)).nonzero()


def _with_missing_groups(
    y_N: Tensor, contexts: Sequence[Context], members_NM: Tensor
) -> tuple[Tensor, Tensor, list[Context], list[tuple[slice, Tensor]]]:
    """Every row, and then some again, moved into a context in which their class was never seen.

    Without them, a mark that only one class ever has would look safe to go by. Such a mark may also
    hide part of the class, as blur does. So the last list pairs the rows that were moved to a
    context of one class with that context's real rows, towards which they are to be drawn.
    """
    rows, shifts = [torch.arange(len(y_N))], [torch.zeros_like(members_NM)]
    values, start = [torch.stack([context.values for context in contexts])], 0
    hidden, classes = [], int(y_N.max()) + 1
    for place, context in enumerate(contexts):
        missing, end = missing_groups(y_N, context.values), start + int(context.values.max()) + 1
        for y, value in missing.tolist():
            own = (y_N == y).nonzero()[:, 0]
            rows.append(own := own[:: max(4, len(own) * len(missing) // _MOST_IMAGINED)])
            shifts.append(shift := torch.zeros_like(members_NM[own]))
            shift[:, start:end] -= members_NM[own, start:end]
            shift[:, start + value] += 1
            values.append(values[0][:, own].index_fill(0, torch.tensor(place), value))
            if (missing[:, 1] == value).sum() == classes - 1:
                count = sum(map(len, rows))
                hidden.append((slice(count - len(own), count), context.values == value))
        start = end
    moved = zip(contexts, torch.cat(values, dim=1), strict=True)
    return torch.cat(rows), torch.cat(shifts), [c._replace(values=own) for c, own in moved], hidden


def is_unusual(y_N: Tensor, values_N: Tensor) -> Tensor:
    """Whether a row's context is known, and less than half as common in its class as another."""
    known = values_N >= 0
    shares_CM = mean_by(y_N[known], F.one_hot(values_N[known]).float(), int(y_N.max()) + 1)
    return known & (shares_CM < shares_CM.amax(1, True) / 2)[y_N, values_N]


def groups_of(y_N: Tensor, context: Context) -> list[Tensor]:
    """Ways to sort the rows into the groups whose worst is worth raising."""
    if context.is_sure:
        return [combined(y_N, context.values)]
    return [y_N, is_unusual(y_N, context.values).long()]


def _members(values_N: Tensor, y_N: Tensor) -> Tensor:
    """A row whose context is not known has its class's mixture, and so no say in the effects."""
    known, members_NM = values_N >= 0, F.one_hot(values_N.clamp(min=0)).float()
    usual_CM = mean_by(y_N[known], members_NM[known], int(y_N.max()) + 1)
    return members_NM.where(known[:, None], usual_CM[y_N])
