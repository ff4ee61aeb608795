"""CLIP's transformer, frozen and rearranged for speed. The text and image towers share it.

It computes what the stock one does, with less work:

- The last block computes only the last position, which is the one that is pooled.
- Every constant scale and shift (layer norms, attention's 1/sqrt(d), QuickGELU's 1.702, layer
  scale) is folded into a neighbouring matrix.
- Matrix products run in the chosen precision. The residual stream and the norms stay in float32.

Shape suffixes: B sequences, L positions, Q query positions, W width.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.core.linear import FrozenLinear

Affine = tuple[Tensor, Tensor]
Attend = Callable[[Tensor, Tensor, Tensor, int], Tensor]
"""Scaled queries for the last Q positions, keys, values and the number of heads."""


@dataclass(frozen=True)
class Shape:
    """What a transformer's tensors leave unsaid, and enough to estimate its cost without them."""

    width: int
    hidden: int
    layers: int
    heads: int
    activation: str
    norm_eps: float

    @property
    def block_weights(self) -> int:
        return 4 * self.width**2 + 2 * self.width * self.hidden

    def forward_flops(self, length: int) -> int:
        """Operations in the weight products of one sequence. Its gradient takes as many."""
        keys_and_values = 2 * self.width**2
        last_block = self.block_weights + (length - 1) * keys_and_values
        return 2 * ((self.layers - 1) * length * self.block_weights + last_block)


class Transformer:
    """The blocks, the norm named `final_norm`, and the projection, from open_clip's tensors."""

    def __init__(
        self,
        shape: Shape,
        tensors: Mapping[str, Tensor],
        dtype: torch.dtype,
        attend: Attend,
        final_norm: str,
        projection: Affine,
    ) -> None:
        self._norm_eps = shape.norm_eps
        self._blocks = [
            _Block(shape, under(f"transformer.resblocks.{layer}.", tensors), dtype, attend)
            for layer in range(shape.layers)
        ]
        self._projection = FrozenLinear(
            *_fold_norm(tensors, final_norm, *projection), torch.float32
        )

    def __call__(self, x_BLW: Tensor) -> Tensor:
        """The unnormalised vector of each sequence's last position."""
        for block in self._blocks[:-1]:
            x_BLW = block(x_BLW, queries=x_BLW.shape[1])
        last_BW = self._blocks[-1](x_BLW, queries=1)[:, 0]
        return self._projection(_standardise(last_BW, self._norm_eps))

    def at_ends(self, x_BLW: Tensor, attend: Attend, ends: Tensor) -> Tensor:
        """The vectors at some positions, counted across the batch, under another attention."""
        for block in self._blocks[:-1]:
            x_BLW = block.finish(x_BLW, block.attended(x_BLW, x_BLW.shape[1], attend))
        attended_BLW = self._blocks[-1].attended(x_BLW, x_BLW.shape[1], attend)
        last = self._blocks[-1].finish(x_BLW.flatten(0, 1)[ends], attended_BLW.flatten(0, 1)[ends])
        return self._projection(_standardise(last, self._norm_eps))

    def every_position(self, x_BLW: Tensor) -> Tensor:
        """What the blocks make of each position, before the final norm."""
        for block in self._blocks:
            x_BLW = block(x_BLW, queries=x_BLW.shape[1])
        return x_BLW


def attend_by_head(
    q_BQW: Tensor, k_BLW: Tensor, v_BLW: Tensor, H: int, mask_B1QL: Tensor | None = None
) -> Tensor:
    """Ordinary attention. The mask is added to the scores."""
    q, k, v = (x.unflatten(-1, (H, -1)).transpose(1, 2) for x in (q_BQW, k_BLW, v_BLW))
    attended_BHQD: Tensor
    if q.is_cpu:  # where the fused kernel is several times slower
        scores_BHQL = q @ k.contiguous().mT
        scores_BHQL = scores_BHQL.float() if mask_B1QL is None else scores_BHQL + mask_B1QL
        attended_BHQD = scores_BHQL.softmax(-1).to(v.dtype) @ v
    else:
        mask = None if mask_B1QL is None else mask_B1QL.to(q.dtype)
        attended_BHQD = F.scaled_dot_product_attention(q, k, v, mask, scale=1.0)
    return attended_BHQD.transpose(1, 2).flatten(2)


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def bare_projection(matrix: Tensor) -> Affine:
    """open_clip stores most projections transposed, and without a bias."""
    return matrix.T, matrix.new_zeros(matrix.shape[1])


class _Block:
    def __init__(
        self, shape: Shape, own: Mapping[str, Tensor], dtype: torch.dtype, attend: Attend
    ) -> None:
        self._shape, self._dtype, self._attend = shape, dtype, attend
        width = shape.width

        weight, bias = _fold_norm(own, "ln_1", own["attn.in_proj_weight"], own["attn.in_proj_bias"])
        scale = (width // shape.heads) ** -0.5
        self._query = FrozenLinear(weight[:width] * scale, bias[:width] * scale, dtype)
        # A key's bias shifts all of a query's scores alike, so the softmax ignores it.
        self._key = FrozenLinear(weight[width:-width], None, dtype)
        self._value = FrozenLinear(weight[-width:], bias[-width:], dtype)
        self._mix = FrozenLinear(*_fold_layer_scale(own, "attn.out_proj", "ls_1"), dtype)

        # QuickGELU(x) is SiLU(1.702 x) / 1.702, and SiLU is one fused operation.
        quick = shape.activation == "quick_gelu"
        activation, slope = ("silu", 1.702) if quick else (shape.activation, 1.0)
        weight, bias = _fold_norm(own, "ln_2", own["mlp.c_fc.weight"], own["mlp.c_fc.bias"])
        self._expand = FrozenLinear(weight * slope, bias * slope, dtype, activation)
        weight, bias = _fold_layer_scale(own, "mlp.c_proj", "ls_2")
        self._contract = FrozenLinear(weight / slope, bias, dtype)

    def __call__(self, x_BLW: Tensor, queries: int) -> Tensor:
        attended_BQW = self.attended(x_BLW, queries, self._attend)
        return self.finish(_last(x_BLW, queries), attended_BQW)

    def attended(self, x_BLW: Tensor, queries: int, attend: Attend) -> Tensor:
        normed_BLW = self._norm(x_BLW)
        q_BQW = self._query(_last(normed_BLW, queries))
        return attend(q_BQW, self._key(normed_BLW), self._value(normed_BLW), self._shape.heads)

    def finish(self, x: Tensor, attended: Tensor) -> Tensor:
        x = x + self._mix(attended)
        return x + self._contract(self._expand(self._norm(x)))

    def _norm(self, x: Tensor) -> Tensor:
        return _standardise(x, self._shape.norm_eps).to(self._dtype)


def _last(x_BLW: Tensor, positions: int) -> Tensor:
    # Slicing out every position would cost a copy in the backward pass.
    return x_BLW if positions == x_BLW.shape[1] else x_BLW[:, -positions:]


def _standardise(x: Tensor, eps: float) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], eps=eps)


def _fold_norm(tensors: Mapping[str, Tensor], norm: str, weight: Tensor, bias: Tensor) -> Affine:
    """Move a layer norm's scale and shift into the affine map that follows it."""
    return weight * tensors[f"{norm}.weight"], bias + weight @ tensors[f"{norm}.bias"]


def _fold_layer_scale(tensors: Mapping[str, Tensor], linear: str, layer_scale: str) -> Affine:
    weight, bias = tensors[f"{linear}.weight"], tensors[f"{linear}.bias"]
    gamma = tensors.get(f"{layer_scale}.gamma", torch.ones_like(bias))
    return weight * gamma[:, None], bias * gamma
