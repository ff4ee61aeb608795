"""From logits to probabilities that come true as often as they say."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

RARE_CLASSES = (
    "The classifier gives rare classes an equal hearing, and its probabilities allow for their "
    "rarity. So a prediction need not be the likeliest class, and its confidence can be low."
)
_UNEVEN, _WORTHWHILE = 3, 0.75  # the ratio of two classes' sizes; of the loss without offsets
_MOST_LOGITS = 1_000_000  # past which a sample is enough


class Calibration(NamedTuple):
    scale: Tensor
    offset: Tensor
    """For each class. Zero, unless some are so rare that a scale alone would overstate them."""

    def __call__(self, logits_NC: Tensor) -> Tensor:
        return (logits_NC * self.scale + self.offset).softmax(1)


def calibrate(logits_NC: Tensor, y_N: Tensor) -> Calibration:
    """On images that the classifier was not fitted to. As in Platt's scaling, each label keeps a
    doubt of one image's worth, so that a split without errors does not make it certain."""
    every = logits_NC.numel() // _MOST_LOGITS + 1
    if every > 1:
        rows = torch.randperm(len(y_N), generator=torch.Generator().manual_seed(0))[::every]
        logits_NC, y_N = logits_NC[rows], y_N[rows]
    spread = (logits_NC - logits_NC.mean(1, True)).std().clamp(min=1e-6)
    z_NC, classes = logits_NC / spread, logits_NC.shape[1]

    is_seen_C = (sizes_C := torch.bincount(y_N, minlength=classes)) > 0

    def centred(offset_C: Tensor) -> Tensor:
        """A class with no images here is not thereby rare."""
        return (offset_C - offset_C[is_seen_C].mean()) * is_seen_C

    def fit(shift: float) -> tuple[float, Calibration]:
        log_scale, offset_C = (torch.zeros(own, requires_grad=True) for own in ((), classes))
        optimiser = torch.optim.LBFGS(
            [log_scale, offset_C], max_iter=40, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            optimiser.zero_grad()
            scaled_NC = z_NC * log_scale.clamp(max=10).exp() + shift * centred(offset_C)
            value = F.cross_entropy(scaled_NC, y_N, label_smoothing=2 / (len(y_N) + 2))
            (value := value + offset_C.square().sum() / (8 * len(y_N))).backward()
            return value

        with torch.enable_grad():
            optimiser.step(loss)
            least = float(loss().detach())
        return least, Calibration(
            log_scale.detach().exp() / spread, shift * centred(offset_C.detach())
        )

    plain_loss, plain = fit(0)
    if _UNEVEN * sizes_C[is_seen_C].min() >= sizes_C.max():
        return plain
    shifted_loss, shifted = fit(1)
    return shifted if shifted_loss < _WORTHWHILE * plain_loss else plain
