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

_BLINDNESS, _SHARPNESS = 120.0, 100.0
_SOFTNESS = 0.35  # of an error's edge, in deviations of the margin
_STEPS, _MOST_ROWS_A_GROUP, _MOST_LOGITS, _MOST_TILTS = 60, 2000, 4_000_000, 100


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
    members = [_members(context.values, y_N).to(x_ND) for context in contexts]
    members_NM = torch.cat(members or [x_ND.new_zeros(len(x_ND), 1)], dim=1)
    held_out = [x_ND.new_empty(len(x_ND), classes + members_NM.shape[1]) for _ in shrinkages]
    for fold in fold_N.unique().tolist():
        rest, out_ND = fold_N != fold, x_ND[fold_N == fold]
        heads = discriminants(x_ND[rest], y_N[rest], members_NM[rest], classes, shrinkages)
        for scores, head in zip(held_out, heads, strict=True):
            scores[~rest] = head(out_ND)

    groups = [own for context in contexts for own in groups_of(y_N, context)] or [y_N]
    may_tilt = bool(contexts) and classes * members_NM.shape[1] <= _MOST_TILTS
    fitted = []
    for head in discriminants(x_ND, y_N, members_NM, classes, shrinkages):
        mix, worst = _fairest(_Margins(held_out.pop(0), y_N, groups, classes), may_tilt)
        fitted.append(Fitted(Linear(mix.weight @ head.weight, mix(head.bias[None])[0]), worst))
    return fitted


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


class _Margins:
    """Each group's accuracy, were the logits shifted. Errors are counted softly, and a small group
    is drawn towards its class, so that the shifts don't follow single images."""

    def __init__(self, scores: Tensor, y_N: Tensor, groups: Sequence[Tensor], classes: int) -> None:
        finest_N = combined(*groups)
        most = max(50, _MOST_LOGITS // classes // (int(finest_N.max()) + 1))
        kept_N = min(most, _MOST_ROWS_A_GROUP) / torch.bincount(finest_N)[finest_N]
        rows = torch.rand(len(y_N), generator=torch.Generator().manual_seed(0)).to(kept_N) < kept_N
        logits_NC, contexts_NM, self._y_N = (
            scores[rows, :classes],
            scores[rows, classes:],
            y_N[rows],
        )
        self._weights_N = kept_N[rows].clamp(max=1).reciprocal()
        self._parts = [own[rows].unique(return_inverse=True)[1] for own in groups]

        others_NC = logits_NC.scatter(1, self._y_N[:, None], -torch.inf)
        rivals_NR, self._rival_NR = others_NC.topk(min(3, classes - 1))
        margins_NR = logits_NC.gather(1, self._y_N[:, None]) - rivals_NR
        spread_N = margins_NR[:, 0] - mean_by(self._y_N, margins_NR[:, 0])[self._y_N]
        self.deviation = spread_N.std().clamp(min=1e-6)
        self._margins_NR = margins_NR / self.deviation
        self.scales_M = contexts_NM.std(0).clamp(min=1e-9)
        self._terms_NM = F.pad(contexts_NM / self.scales_M, (0, 1), value=1)
        self.unshifted_CM = scores.new_zeros(classes, self._terms_NM.shape[1])

    def accuracies(self, shifts_CM: Tensor) -> Tensor:
        """The last column of the shifts is constant, and the others multiply a context's score."""
        apart_NRM = shifts_CM[self._y_N, None] - shifts_CM[self._rival_NR]
        margins_NR = self._margins_NR + (apart_NRM * self._terms_NM[:, None]).sum(2)
        right_N = (1.7 * margins_NR.amin(1) / _SOFTNESS).sigmoid()
        usual_N, found = mean_by(self._y_N, right_N)[self._y_N], []
        for part_N in self._parts:
            sizes_N = torch.bincount(part_N)[part_N]
            weighted_N = usual_N.lerp(right_N, sizes_N / (sizes_N + 5)) * self._weights_N
            found.append(mean_by(part_N, weighted_N) / mean_by(part_N, self._weights_N))
        return torch.cat(found)


def _fairest(margins: _Margins, may_tilt: bool) -> tuple[Linear, float]:
    """From logits and contexts' scores to the logits with the best worst group, and its accuracy.

    A tilt lets a threshold move with the context, for a class that shows less in one of them.
    """
    shifts_CM = margins.unshifted_CM.clone().requires_grad_()
    free_M = F.pad(torch.full_like(margins.scales_M, may_tilt / 2), (0, 1), value=1)
    optimiser = torch.optim.Adam([shifts_CM])
    with torch.enable_grad():
        for step in range(_STEPS):
            optimiser.param_groups[0]["lr"] = 0.04 * (1 - step / _STEPS)
            optimiser.zero_grad()
            (-_SHARPNESS * margins.accuracies(shifts_CM * free_M)).logsumexp(0).backward()
            optimiser.step()
    best_CM = shifts_CM.detach() * free_M
    tilts_CM, kept_CC = best_CM[:, :-1] / margins.scales_M, torch.eye(len(best_CM)).to(best_CM)
    weight = torch.cat([kept_CC, tilts_CM * margins.deviation], dim=1)
    worst = float(margins.accuracies(best_CM).min())
    return Linear(weight, best_CM[:, -1] * margins.deviation), worst
