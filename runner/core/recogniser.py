"""A multi-label classifier over spatial features: a label decoder, and one or two branches.

Shape suffixes: B images, T positions, F features, N labels, M confounders, D width, R branches.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from runner.core.causal import Attention, CausalBranch, PerLabel

WITHOUT_CAUSAL_BRANCH = ("linear", "decoder", "q2l")
_RESAMPLED_SHARE = 0.2


@dataclass(frozen=True)
class Design:
    form: str
    """One of WITHOUT_CAUSAL_BRANCH, or the form of the causal branch."""
    labels: int
    features: int
    grid: tuple[int, int]
    confounders: int = 0
    plain_branch: bool = True
    width: int = 256
    layers: int = 2
    heads: int = 4

    @property
    def flops(self) -> float:
        """Roughly, for one image's forward pass."""
        if self.form == "linear":
            return 2.0 * self.features * (self.labels + 100)
        positions, width = math.prod(self.grid), self.width
        layer = width * (2 * positions + 10 * self.labels) + 2 * self.labels**2
        encoder = 8 * positions * width * (self.form == "q2l")
        return 2.0 * width * (positions * self.features + (self.layers + 0.3) * layer + encoder)


class Recogniser(nn.Module):
    centres_MF: Tensor
    priors_M: Tensor
    positions_TD: Tensor

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design, width, heads = design, design.width, design.heads
        if design.form == "linear":
            self.linear = nn.Linear(design.features, design.labels)
            return
        self.project = nn.Linear(design.features, width)
        self.queries = nn.Parameter(0.02 * torch.randn(1, design.labels, width))
        self.layers = nn.ModuleList(_DecoderLayer(width, heads) for _ in range(design.layers))
        self.norm = nn.LayerNorm(width)
        self.register_buffer("positions_TD", sine_positions(*design.grid, width), persistent=False)
        if design.plain_branch:
            self.fc1 = PerLabel(design.labels, width)
        if design.form == "q2l":
            self.encoder = _EncoderLayer(width, heads)
        if design.form not in WITHOUT_CAUSAL_BRANCH:
            self.causal = CausalBranch(design.labels, width, heads, design.form)
            self.register_buffer("centres_MF", torch.zeros(design.confounders, design.features))
            self.register_buffer("priors_M", torch.zeros(design.confounders))

    def forward(self, features_BTF: Tensor) -> Tensor:
        """Each branch's logits, B × N × R, in one pass."""
        if self.design.form == "linear":
            with torch.autocast(features_BTF.device.type, enabled=False):
                pooled_BN: Tensor = self.linear(features_BTF.to(self.linear.weight).mean(1))
            return pooled_BN[..., None]
        memory_BTD = self._projected(features_BTF)
        if self.design.form == "resampled" and self.training:
            memory_BTD = self._resample(memory_BTD)
        if self.design.form == "q2l":
            memory_BTD = self.encoder(memory_BTD, self.positions_TD)
        placed_BTD = memory_BTD + self.positions_TD.to(memory_BTD)
        x_BND: Tensor = self.queries  # one for the whole batch, until it has seen the images
        for layer in self.layers:
            x_BND = layer(x_BND, placed_BTD, memory_BTD)
        x_BND = self.norm(x_BND)
        logits = [self.fc1(x_BND)] if self.design.plain_branch else []
        if self.design.form not in WITHOUT_CAUSAL_BRANCH:
            logits.append(self.causal(x_BND, self._projected(self.centres_MF), self.priors_M))
        return torch.stack(logits, -1)

    def _projected(self, features: Tensor) -> Tensor:
        """Each position is scaled to one length, or large objects would drown small ones."""
        lengths = torch.linalg.vector_norm(features, dim=-1, keepdim=True).clamp(min=1e-3)
        scaled: Tensor = F.linear(features, self.project.weight) * (
            self.design.features**0.5 / lengths
        )
        return scaled + self.project.bias.to(scaled)

    def _resample(self, memory_BTD: Tensor) -> Tensor:
        """Some positions give way to confounders that are drawn from the prior."""
        places = memory_BTD.shape[:2]
        drawn = torch.multinomial(self.priors_M, places.numel(), replacement=True).view(places)
        kept = torch.rand(*places, 1, device=memory_BTD.device) >= _RESAMPLED_SHARE
        return memory_BTD.where(kept, self._projected(self.centres_MF)[drawn].to(memory_BTD))

    @torch.no_grad()
    def start_at(self, shares_N: Tensor) -> None:
        """Begin by predicting how common each label is."""
        for layer in self.modules():
            if isinstance(layer, PerLabel) or layer is getattr(self, "linear", None):
                layer.get_parameter("bias").copy_(shares_N.logit(eps=1e-3))


def log_chances(logits_BNR: Tensor) -> tuple[Tensor, Tensor]:
    """log p and log(1 − p), where p is the mean of the branches' sigmoids."""
    yes, no = (F.logsigmoid(z).logsumexp(-1) for z in (logits_BNR, -logits_BNR))
    return yes - math.log(logits_BNR.shape[-1]), no - math.log(logits_BNR.shape[-1])


def sine_positions(rows: int, columns: int, width: int) -> Tensor:
    """Half of the width for the row and half for the column, each from 0 to 2π across the image."""
    rates = 10_000 ** -(torch.arange(width // 4) / (width // 4))
    places = torch.cartesian_prod(*((torch.arange(n) + 1) / n for n in (rows, columns)))
    angles = (2 * math.pi * places[..., None] * rates).flatten(1)
    return torch.cat([angles.sin(), angles.cos()], 1)


def _feed_forward(width: int) -> nn.Module:
    hidden = 2 * width
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width)
    )


class _DecoderLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.labels_norm, self.among_labels = nn.LayerNorm(width), Attention(width, heads)
        self.image_norm, self.on_image = nn.LayerNorm(width), Attention(width, heads)
        self.feed_forward = _feed_forward(width)

    def forward(self, x_BND: Tensor, keys_BTD: Tensor, values_BTD: Tensor) -> Tensor:
        x_BND = x_BND + self.among_labels(*[self.labels_norm(x_BND)] * 3)
        x_BND = x_BND + self.on_image(self.image_norm(x_BND), keys_BTD, values_BTD)
        out_BND: Tensor = x_BND + self.feed_forward(x_BND)
        return out_BND


class _EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(width), Attention(width, heads)
        self.feed_forward = _feed_forward(width)

    def forward(self, x_BTD: Tensor, positions_TD: Tensor) -> Tensor:
        placed_BTD = (normed_BTD := self.norm(x_BTD)) + positions_TD
        x_BTD = x_BTD + self.attention(placed_BTD, placed_BTD, normed_BTD)
        out_BTD: Tensor = x_BTD + self.feed_forward(x_BTD)
        return out_BTD
