"""Weighted, L2-penalised logistic regression, many fits in one pass over the vectors.

Conjugate gradients, preconditioned by the vectors' covariance. Logits are linear in a step's
length, so its line search costs no further pass.

Shape suffixes: N images, D features, C classes, F fits.
"""

import copy
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.core.classifier import Linear, covariance, principal_axes, product

_MOST_STEPS, _FEWEST_STEPS, _LOGIT_STEPS = 200, 30, 1e9  # a very large fit gets fewer
_TOLERANCE, _LINE_STEPS = 1e-7, 2
_MOST_LOGITS = 30_000_000


class Logistic:
    def __init__(self, x_ND: Tensor, y_N: Tensor, classes: int) -> None:
        self._mean_D, self._y_N, self._classes = x_ND.mean(0), y_N, classes
        centred_ND = x_ND - self._mean_D
        variances_D, axes_DD = principal_axes(covariance(centred_ND, x_ND.new_ones(len(x_ND))))
        self._scale = variances_D.sum().clamp(min=1e-12).sqrt()
        self._axes_DD = axes_DD / self._scale
        # A last feature of ones makes the bias one more weight.
        self._x_ND = F.pad(product(centred_ND, self._axes_DD.T), (0, 1), value=1)
        self._x_DN = self._x_ND.T.contiguous()
        self._variances_D = F.pad(variances_D / self._scale**2, (0, 1), value=1)

    def relabelled(self, y_N: Tensor, classes: int) -> "Logistic":
        other = copy.copy(self)
        other._y_N, other._classes = y_N, classes
        return other

    @property
    def _logits(self) -> int:
        return 1 if self._classes == 2 else self._classes

    def fit(
        self,
        weights: Sequence[Tensor],
        l2: Sequence[float],
        *,
        start: Sequence[Linear] = (),
        anchored: bool = False,
        steps: int = 0,
    ) -> list[Linear]:
        """Each minimises its weighted mean cross-entropy plus l2/2 × the weights' squared length.

        The length is for vectors scaled to a total variance of 1, so one l2 suits any encoder. If
        `anchored`, it is the distance from `start`.
        """
        size = len(self._y_N) * self._logits
        steps = steps or int(min(_MOST_STEPS, max(_FEWEST_STEPS, _LOGIT_STEPS / size)))
        heads, at_once = list[Linear](), max(1, _MOST_LOGITS // size)
        for first in range(0, len(l2), at_once):
            some = slice(first, first + at_once)
            weights_FN = torch.stack([own / own.sum() for own in weights[some]]).to(self._x_ND)
            w_FCD = self._x_ND.new_zeros(len(weights_FN), self._logits, len(self._x_DN))
            if start:
                w_FCD = torch.stack([self._inside(head) for head in start[some]])
            l2_F1D = w_FCD.new_tensor(l2[some]).view(-1, 1, 1).repeat(1, 1, w_FCD.shape[2])
            l2_F1D[..., -1] = 0
            w_FCD = self._descend(w_FCD, w_FCD * anchored, weights_FN[:, None], l2_F1D, steps)
            heads += map(self._outside, w_FCD)
        return heads

    def _descend(
        self, w_FCD: Tensor, anchor_FCD: Tensor, weights_F1N: Tensor, l2_F1D: Tensor, steps: int
    ) -> Tensor:
        def dot(a: Tensor, b: Tensor) -> Tensor:
            return (a * b).sum((1, 2), keepdim=True)

        def logits(v_FCD: Tensor) -> Tensor:
            return product(v_FCD.flatten(0, 1), self._x_ND).view(*v_FCD.shape[:2], -1)

        z_FCN, last = logits(w_FCD), None
        for _ in range(steps):
            p_FCN = self._chances(z_FCN)
            curvature_FC1 = (p_FCN * (1 - p_FCN)).mul_(weights_F1N).sum(2, keepdim=True) + 1e-4
            errors_FCN = self._errors(p_FCN).mul_(weights_F1N)
            gradient = product(errors_FCN.flatten(0, 1), self._x_DN).view_as(w_FCD)
            gradient += l2_F1D * (w_FCD - anchor_FCD)
            scaled = gradient / (curvature_FC1 * self._variances_D + l2_F1D + 1e-9)
            if (size := dot(gradient, scaled)).max() < _TOLERANCE:
                break
            step_FCD = -scaled
            if last:
                kept = (size - dot(last[0], scaled)) / last[1].clamp(min=1e-30)
                step_FCD += kept.clamp(min=0) * last[2]
            last = gradient, size, step_FCD

            along_FCN, length = logits(step_FCD), torch.zeros_like(size)
            slope, stiffness = dot(gradient, step_FCD), dot(l2_F1D * step_FCD, step_FCD)
            pull, first_slope = dot(l2_F1D * step_FCD, w_FCD - anchor_FCD), slope
            for line_step in range(_LINE_STEPS):
                if line_step:
                    p_FCN = self._chances(torch.addcmul(z_FCN, length, along_FCN))
                    slope = dot(self._errors(p_FCN).mul_(along_FCN), weights_F1N)
                    slope += pull + length * stiffness
                moved_FCN = p_FCN * along_FCN
                spread_F1N = (moved_FCN * along_FCN).sum(1, True) - moved_FCN.sum(1, True) ** 2
                bend = (dot(spread_F1N, weights_F1N) + stiffness).clamp(min=1e-30)
                # Far from the minimum the loss is nearly straight, and Newton's step too long.
                newton = length - (slope / bend).clamp(-2, 2)
                # Past the minimum, it can even lead back beyond the start, so the secant bounds it.
                secant = length * first_slope / (first_slope - slope).clamp(max=-1e-30)
                is_past = (length > 0) & (slope > 0)
                length = torch.where(is_past, newton.maximum(secant / 2), newton)
            w_FCD = torch.addcmul(w_FCD, length, step_FCD)
            z_FCN.addcmul_(length, along_FCN)
        return w_FCD

    def _chances(self, z_FCN: Tensor) -> Tensor:
        return z_FCN.sigmoid() if self._logits == 1 else z_FCN.softmax(1)

    def _errors(self, p_FCN: Tensor) -> Tensor:
        if self._logits == 1:
            return p_FCN - self._y_N
        y_F1N = self._y_N.expand(len(p_FCN), 1, -1)
        return p_FCN.scatter_add(1, y_F1N, p_FCN.new_full(y_F1N.shape, -1))

    def _inside(self, head: Linear) -> Tensor:
        bias_C1 = (head.bias + head.weight @ self._mean_D)[:, None]
        w_CD = torch.cat([head.weight @ self._axes_DD * self._scale**2, bias_C1], dim=1)
        return w_CD.diff(dim=0) if self._logits == 1 else w_CD

    def _outside(self, w_CD: Tensor) -> Linear:
        if self._logits == 1:
            w_CD = torch.cat([-w_CD, w_CD]) / 2
        weight_CD = w_CD[:, :-1] @ self._axes_DD.T
        return Linear(weight_CD, w_CD[:, -1] - weight_CD @ self._mean_D)
