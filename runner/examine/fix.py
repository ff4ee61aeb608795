"""A linear classifier that ignores some attributes, and does as well as it can in every group.

A few closed-form heads are blind to the attributes, and one reads nothing else. Their weighted sum
is still one linear layer. The weights are chosen on the heads' held-out scores, so every exception
helps both to measure the attributes and to weigh the heads.

Shape suffixes: N images, D features, C classes, F fits, H heads, M values of the attributes,
G groups, R rival classes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from runner.core.classifier import Linear, combined, mean_by, sample_by
from runner.examine.crossfit import CrossFit, one_hot
from runner.examine.optimise import FREE, POSITIVE, minimise

# These were set on the development tasks (docs/audit-method.md), given their true groups.
SHRINKAGES = (0.3, 3.0, 30.0)
"""Of the covariance. There is a blind head for each, and a class-name head for the last two."""
_NORM = 4
"""The groups' errors are minimised in this norm: 1 is their mean, and infinity the worst."""
_PRIOR_IMAGES_MEAN, _PRIOR_IMAGES_SPREAD = 3, 5
"""A group's margins are drawn towards the additive model's, as if by this many more images."""
_RIDGE, _BIAS_RIDGE = 0.02, 10.0
"""On the heads' weights; and on how far each class's bias moves from halfway, for each image."""

_FEWEST_RIVALS, _MOST_MARGINS = 5, 50_000
"""Each group is set against all the other classes, or its nearest few if that takes too long."""
_FEWEST_IMAGES_A_VALUE = 4
_MOST_GROUPS, _MOST_SCORES = 10_000, 8_000_000  # these two bound time and memory


class Fit(NamedTuple):
    classifier: Linear
    held_out_NC: Tensor
    """Each image's logits, under a fit that lacked it."""


def fit_fix(crossfit: CrossFit, attributes: Sequence[Tensor], names_CD: Tensor | None) -> Fit:
    """Fit the classifier.

    Args:
        crossfit: The training images.
        attributes: For each attribute, every image's value, or -1 where it is unknown.
        names_CD: The class names' text vectors, if the classes have names.
    """
    y_N = crossfit.y_N
    members_NM = torch.cat([one_hot(values_N, y_N) for values_N in attributes], dim=1)
    heads = _heads(crossfit, members_NM, names_CD)

    value_N = _joint_values(attributes, crossfit.classes)
    group_N = combined(y_N, value_N)
    rows = sample_by(group_N, max(10, _MOST_SCORES // crossfit.classes // (int(group_N.max()) + 1)))
    rows = rows[value_N[rows] >= 0]
    scores_NCH = torch.stack([crossfit.held_out(head)[rows] for head in heads], dim=2)
    y_N, value_N = y_N[rows], value_N[rows]

    weights_N = scores_NCH.new_ones(len(rows))
    mix_H, bias_C = _stack(scores_NCH, y_N, value_N, weights_N)
    weights_N = _label_reliability(scores_NCH @ mix_H + bias_C, y_N, value_N)
    mix_H, bias_C = _stack(scores_NCH, y_N, value_N, weights_N)

    weights_FCD = torch.stack(heads, dim=3) @ mix_H
    weight_CD, centring_C = crossfit.on_all(weights_FCD)
    return Fit(Linear(weight_CD, centring_C + bias_C), crossfit.held_out(weights_FCD) + bias_C)


def blind_to(effects_FMD: Tensor, targets_FCD: Tensor, precision_FDD: Tensor) -> Tensor:
    """The discriminant of the targets among the directions along which the effects are zero."""
    readers_FMD = effects_FMD @ precision_FDD
    inverse_FMM: Tensor = torch.linalg.pinv(readers_FMD @ effects_FMD.mT, rtol=1e-4, hermitian=True)
    blind_FCD = targets_FCD @ precision_FDD
    return blind_FCD - targets_FCD @ readers_FMD.mT @ inverse_FMM @ readers_FMD


def _heads(crossfit: CrossFit, members_NM: Tensor, names_CD: Tensor | None) -> list[Tensor]:
    """Each is F × C × D. The first reads the attributes alone.

    The effects are measured on few exceptions, so some of the true effect leaks into a blind head.
    The first head lets the stack subtract that.
    """
    effects_FMD, shares_FCM = crossfit.effects(members_NM)
    explained_FCD = (shares_FCM - shares_FCM.mean(1, keepdim=True)) @ effects_FMD
    heads = [explained_FCD @ crossfit.precision(SHRINKAGES[1])]
    for shrinkage in SHRINKAGES:
        heads.append(blind_to(effects_FMD, crossfit.means_FCD, crossfit.precision(shrinkage)))
    if names_CD is not None:
        names_FCD = (names_CD - names_CD.mean(0)).expand_as(crossfit.means_FCD)
        for shrinkage in SHRINKAGES[1:]:
            heads.append(blind_to(effects_FMD, names_FCD, crossfit.precision(shrinkage)))
    return heads


def _joint_values(attributes: Sequence[Tensor], classes: int) -> Tensor:
    """A number for each common combination of the attributes' values, and -1 for the rest.

    Having no value counts as one, so that a class which has none is still served.
    """
    joint_N = combined(*attributes)
    sizes = torch.bincount(joint_N)
    kept = sizes.argsort(descending=True, stable=True)[: max(2, _MOST_GROUPS // classes)]
    kept = kept[sizes[kept] >= sizes.max().clamp(max=_FEWEST_IMAGES_A_VALUE)]
    numbers = torch.full_like(sizes, -1)
    numbers[kept] = torch.arange(len(kept), device=kept.device)
    return numbers[joint_N]


class _Margins(NamedTuple):
    """A Gaussian model of each group's margins over its nearest rival classes, under each head."""

    class_G: Tensor
    rivals_GR: Tensor
    sizes_G: Tensor
    means_GRH: Tensor
    covariances_GRHH: Tensor
    pooled_HH: Tensor


def _margins(scores_NCH: Tensor, y_N: Tensor, value_N: Tensor, weights_N: Tensor) -> _Margins:
    """A group with no images gets the margins that its class and its value would add up to."""
    classes, values = scores_NCH.shape[1], int(value_N.max()) + 1
    group_N = y_N * values + value_N
    group_G = torch.arange(classes * values, device=y_N.device)
    class_G = group_G // values

    def group_sums(terms: Tensor) -> Tensor:
        weighted = terms * weights_N.view(-1, *[1] * (terms.ndim - 1))
        return terms.new_zeros(len(group_G), *terms.shape[1:]).index_add_(0, group_N, weighted)

    sizes_G = group_sums(torch.ones_like(weights_N))
    sums_GCH = group_sums(scores_NCH)
    additive_GCH = _additive_means(
        sums_GCH.view(classes, values, -1), sizes_G.view(classes, values)
    )
    means_GCH = sums_GCH + _PRIOR_IMAGES_MEAN * additive_GCH.view_as(sums_GCH)
    means_GCH /= (sizes_G + _PRIOR_IMAGES_MEAN)[:, None, None]

    closeness_GC = means_GCH[..., 1:].sum(2).scatter(1, class_G[:, None], -torch.inf)
    rivals = max(_FEWEST_RIVALS, _MOST_MARGINS // max(len(y_N), len(group_G)))
    rivals_GR = closeness_GC.topk(min(rivals, classes - 1)).indices
    means_GRH = means_GCH[group_G, class_G][:, None] - means_GCH[group_G[:, None], rivals_GR]
    row_N = torch.arange(len(y_N), device=y_N.device)
    margins_NRH = scores_NCH[row_N, y_N][:, None] - scores_NCH[row_N[:, None], rivals_GR[group_N]]
    residuals_NRH = margins_NRH - means_GRH[group_N]
    scatters_GRHH = group_sums(residuals_NRH[..., None] * residuals_NRH[..., None, :])
    pooled_HH = scatters_GRHH.sum(0).mean(0) / sizes_G.sum()
    covariances_GRHH = scatters_GRHH + _PRIOR_IMAGES_SPREAD * pooled_HH
    covariances_GRHH /= (sizes_G + _PRIOR_IMAGES_SPREAD)[:, None, None, None]
    return _Margins(class_G, rivals_GR, sizes_G, means_GRH, covariances_GRHH, pooled_HH)


def _additive_means(sums_CMK: Tensor, sizes_CM: Tensor) -> Tensor:
    """The least-squares fit of each group's mean as a class's part plus a value's part."""
    class_sizes_C1 = sizes_CM.sum(1, keepdim=True).clamp(min=1e-6)
    shares_CM, class_means_CK = sizes_CM / class_sizes_C1, sums_CMK.sum(1) / class_sizes_C1
    gram_MM = sizes_CM.sum(0).diag() - sizes_CM.T @ shares_CM
    inverse_MM = torch.linalg.pinv(gram_MM, atol=0.1, rtol=1e-5, hermitian=True)
    effects_MK: Tensor = inverse_MM @ (sums_CMK.sum(0) - sizes_CM.T @ class_means_CK)
    return (class_means_CK - shares_CM @ effects_MK)[:, None] + effects_MK


def _stack(
    scores_NCH: Tensor, y_N: Tensor, value_N: Tensor, weights_N: Tensor
) -> tuple[Tensor, Tensor]:
    """The heads' weights and the classes' biases that minimise the groups' errors.

    An error is read off a Gaussian fitted to the group's margins, which a handful of exceptions
    pins down far better than a count of mistakes. Each group's margin is lowered by one standard
    error, since a small group's is partly luck. Among more than two values, such as several
    clinics, a group with next to no images counts for less, since it may not exist at all.
    """
    classes, heads = scores_NCH.shape[1:]
    scale_H = (scores_NCH - mean_by(y_N, scores_NCH)[y_N]).square().mean((0, 1)).sqrt() + 1e-9
    halfway_CH = mean_by(y_N, scores_NCH[torch.arange(len(y_N)), y_N], classes) / 2
    margins = _margins((scores_NCH - halfway_CH) / scale_H, y_N, value_N, weights_N)
    means_GRH, covariances_GRHH, pooled_HH = (tensor.double() for tensor in margins[3:])
    luck_G1 = (margins.sizes_G[:, None] + 3).rsqrt()
    trust_G = torch.zeros_like(margins.sizes_G)
    if value_N.max() > 1:
        trust_G = ((margins.sizes_G + 1) / (margins.sizes_G + 3)).log()

    def loss(parameters: Tensor) -> Tensor:
        mix_H, bias_C = parameters.split([heads, classes])
        gaps_GR = means_GRH @ mix_H + bias_C[margins.class_G, None] - bias_C[margins.rivals_GR]
        spreads_GR = (covariances_GRHH @ mix_H @ mix_H + _RIDGE * mix_H @ mix_H + 1e-9).sqrt()
        log_errors_G: Tensor = torch.special.log_ndtr(luck_G1 - gaps_GR / spreads_GR).logsumexp(1)
        log_norm = (_NORM * (log_errors_G + trust_G)).logsumexp(0) / _NORM
        variance = mix_H @ pooled_HH @ mix_H + 1e-9
        unit_scale = 0.1 * (variance - 1) ** 2  # the errors leave the scale free
        total: Tensor = log_norm + unit_scale + _BIAS_RIDGE * bias_C @ bias_C / variance / len(y_N)
        return total

    start = means_GRH.new_tensor([0.0] + [1 / (heads - 1)] * (heads - 1) + [0.0] * classes)
    best = minimise(loss, start, [FREE] + [POSITIVE] * (heads - 1) + [FREE] * classes)
    mix_H, bias_C = best.float().split([heads, classes])
    return mix_H / scale_H, bias_C - halfway_CH @ (mix_H / scale_H)


def _label_reliability(logits_NC: Tensor, y_N: Tensor, value_N: Tensor) -> Tensor:
    """The probability that each label is right, given the held-out logits.

    A wrongly labelled image keeps the attribute of its true class, so it passes for an exception.
    With 5% of labels wrong, half of a small group can be such images, and evening out the groups
    would then turn the classifier around. So the true class is modelled by a softmax with a prior
    for each value, and the label as that class but for one rate of errors, by maximum likelihood.
    """
    classes, values = logits_NC.shape[1], int(value_N.max()) + 1
    counts_CM = torch.bincount(y_N * values + value_N, minlength=classes * values)
    logits_CN = logits_NC.T.contiguous()  # A softmax along a short last axis is slow.

    def right_and_wrong(parameters: Tensor) -> tuple[Tensor, Tensor]:
        scale, error_rate, prior_CM = parameters[0], parameters[1], parameters[2:].view(-1, values)
        true_CN = (scale * logits_CN + prior_CM.index_select(1, value_N)).softmax(0)
        true_N = true_CN.gather(0, y_N[None])[0]
        return true_N * (1 - error_rate), (1 - true_N) * error_rate / (classes - 1)

    def loss(parameters: Tensor) -> Tensor:
        right_N, wrong_N = right_and_wrong(parameters)
        return -(right_N + wrong_N).log().mean()

    start = torch.cat([logits_NC.new_tensor([2.0, 0.01]), counts_CM.log1p()])
    best = minimise(loss, start, [POSITIVE, (1e-4, 0.3)] + [FREE] * len(counts_CM), steps=25)
    right_N, wrong_N = right_and_wrong(best)
    return right_N / (right_N + wrong_N)
