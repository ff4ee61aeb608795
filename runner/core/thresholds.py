"""Shift a classifier's thresholds until its worst group does best.

Shape suffixes: N images, C classes, M contexts, R rival classes.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.core.classifier import Linear, combined, mean_by

_SOFTNESS = 0.35  # of an error's edge, in deviations of the margin
_SHARPNESS, _STEPS = 100.0, 60
_MOST_ROWS_A_GROUP, _MOST_LOGITS = 2000, 4_000_000


class Margins:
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


def fairest(margins: Margins, may_tilt: bool) -> tuple[Linear, float]:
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
