"""CLIP's causal text transformer, rearranged for many short prompts of one length.

It computes what the stock tower does, with less work:

- Positions after end-of-text are never formed, since a causal model can't see them.
- The last block computes only the end-of-text position.
- Every constant scale and shift (layer norms, attention's 1/sqrt(d), QuickGELU's 1.702, layer
  scale) is folded into a neighbouring matrix.
- Matrix products run in the chosen precision. The residual stream, the norms and the softmax
  stay in float32.

Shape suffixes: B prompts, L positions, Q query positions, W width, H heads.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.core.linear import FrozenLinear

Affine = tuple[Tensor, Tensor]

# Each activation as f(slope * x) / slope, where f is one fused operation.
_ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Tensor], float]] = {
    "quick_gelu": (F.silu, 1.702),
    "gelu": (F.gelu, 1.0),
    "gelu_tanh": (partial(F.gelu, approximate="tanh"), 1.0),
}


@dataclass(frozen=True)
class TextShape:
    """What a tower's tensors leave unsaid, and enough to estimate its cost without them."""

    width: int
    hidden: int
    layers: int
    heads: int
    vocabulary: int
    activation: str
    norm_eps: float

    @property
    def block_weights(self) -> int:
        return 4 * self.width**2 + 2 * self.width * self.hidden

    def forward_flops(self, length: int) -> int:
        """Operations in the weight products that one prompt needs. Its gradient takes as many."""
        keys_and_values = 2 * self.width**2
        last_block = self.block_weights + (length - 1) * keys_and_values
        return 2 * ((self.layers - 1) * length * self.block_weights + last_block)


class TextTower:
    """A frozen tower, built from float32 tensors under open_clip's names, on their device."""

    def __init__(self, shape: TextShape, tensors: Mapping[str, Tensor], dtype: torch.dtype) -> None:
        self.token_embedding = tensors["token_embedding.weight"]
        self._positions = tensors["positional_embedding"]
        self._norm_eps = shape.norm_eps
        self._blocks = [
            _Block(shape, under(f"transformer.resblocks.{layer}.", tensors), dtype)
            for layer in range(shape.layers)
        ]
        projection = _fold_norm(tensors, "ln_final", *_projection(tensors))
        self._projection = FrozenLinear(*projection, torch.float32)

    def __call__(self, embeddings_BLW: Tensor) -> Tensor:
        """Unnormalised vectors for token embeddings whose last position is end-of-text."""
        length = embeddings_BLW.shape[1]
        x_BLW = embeddings_BLW + self._positions[:length]
        future_LQ = x_BLW.new_full((length, length), -torch.inf).tril(-1)
        for block in self._blocks[:-1]:
            x_BLW = block(x_BLW, future_LQ)
        end_BW = self._blocks[-1](x_BLW, future_LQ[:, -1:])[:, 0]
        return self._projection(_standardise(end_BW, self._norm_eps))

    def embed(self, prompts: Sequence[Sequence[int]]) -> Tensor:
        """The token embeddings of prompts of one length."""
        return self.token_embedding[torch.tensor(prompts, device=self.token_embedding.device)]

    @torch.no_grad()
    def encode(self, prompts: Sequence[Sequence[int]]) -> Tensor:
        """Unnormalised vectors for tokenised prompts of any lengths. Repeats are encoded once."""
        by_length = defaultdict(list)
        for prompt in dict.fromkeys(map(tuple, prompts)):
            by_length[len(prompt)].append(prompt)
        vectors: dict[tuple[int, ...], Tensor] = {}
        for group in by_length.values():
            vectors.update(zip(group, self(self.embed(group)), strict=True))
        return torch.stack([vectors[tuple(prompt)] for prompt in prompts])


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


class _Block:
    def __init__(self, shape: TextShape, own: Mapping[str, Tensor], dtype: torch.dtype) -> None:
        self._shape, self._dtype = shape, dtype
        width = shape.width

        weight, bias = _fold_norm(own, "ln_1", own["attn.in_proj_weight"], own["attn.in_proj_bias"])
        scale = (width // shape.heads) ** -0.5
        self._query = FrozenLinear(weight[:width] * scale, bias[:width] * scale, dtype)
        # A key's bias shifts all of a query's scores alike, so the softmax ignores it.
        self._key = FrozenLinear(weight[width:-width], None, dtype)
        self._value = FrozenLinear(weight[-width:], bias[-width:], dtype)
        self._mix = FrozenLinear(*_fold_layer_scale(own, "attn.out_proj", "ls_1"), dtype)

        self._activation, slope = _ACTIVATIONS[shape.activation]
        weight, bias = _fold_norm(own, "ln_2", own["mlp.c_fc.weight"], own["mlp.c_fc.bias"])
        self._expand = FrozenLinear(weight * slope, bias * slope, dtype)
        weight, bias = _fold_layer_scale(own, "mlp.c_proj", "ls_2")
        self._contract = FrozenLinear(weight / slope, bias, dtype)

    def __call__(self, x_BLW: Tensor, future_LQ: Tensor) -> Tensor:
        """The block's output at the last Q positions."""
        queries = future_LQ.shape[1]
        normed_BLW = self._norm(x_BLW)
        q_BQW = self._query(_last(normed_BLW, queries))
        attended_BQW = _attend(
            q_BQW, self._key(normed_BLW), self._value(normed_BLW), future_LQ, self._shape.heads
        )
        x_BQW = _last(x_BLW, queries) + self._mix(attended_BQW)
        return x_BQW + self._contract(self._activation(self._expand(self._norm(x_BQW))))

    def _norm(self, x: Tensor) -> Tensor:
        return _standardise(x, self._shape.norm_eps).to(self._dtype)


def _attend(q_BQW: Tensor, k_BLW: Tensor, v_BLW: Tensor, future_LQ: Tensor, H: int) -> Tensor:
    """Multi-head attention with one small product a prompt, rather than one a head.

    Every (position, head) meets every other, and only the scores within a head are kept. The
    wasted arithmetic, L/256 of the block's, costs less on short prompts than the copies that
    would bring each head's rows together.
    """
    (B, Q, _), L = q_BQW.shape, k_BLW.shape[1]
    scores_BQHLH = torch.bmm(q_BQW.view(B, Q * H, -1), k_BLW.view(B, L * H, -1).mT)
    scores_BQLH = scores_BQHLH.view(B, Q, H, L, H).diagonal(dim1=2, dim2=4)
    # With the keys outermost, the softmax vectorises over prompts.
    scores_LQBH = scores_BQLH.permute(2, 1, 0, 3).contiguous() + future_LQ[..., None, None]
    weights_BQLH = scores_LQBH.softmax(0).to(v_BLW.dtype).permute(2, 1, 0, 3)
    weights_BQHLH = weights_BQLH.diag_embed(dim1=2, dim2=4)
    return torch.bmm(weights_BQHLH.view(B, Q * H, -1), v_BLW.view(B, L * H, -1)).view_as(q_BQW)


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


def _projection(tensors: Mapping[str, Tensor]) -> Affine:
    """open_clip stores the final projection as a linear layer or as a bare, transposed matrix."""
    if "text_projection.weight" in tensors:
        return tensors["text_projection.weight"], tensors["text_projection.bias"]
    weight = tensors["text_projection"].T
    return weight, weight.new_zeros(len(weight))
