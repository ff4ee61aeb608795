"""CLIP's vision transformer.

Shape suffixes: B images, L positions, W width.
"""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.core.linear import FrozenLinear
from runner.core.transformer import Shape, Transformer, attend_by_head, bare_projection


class VisionTransformer:
    """A frozen tower, built from float32 tensors under open_clip's names, on their device."""

    def __init__(self, shape: Shape, tensors: Mapping[str, Tensor], dtype: torch.dtype) -> None:
        kernel = tensors["conv1.weight"]
        self._patch, self._norm_eps = kernel.shape[-1], shape.norm_eps
        # In bfloat16 this one product would cause nearly all of the error, and a few bad outliers.
        self._embed = FrozenLinear(kernel.permute(0, 2, 3, 1).flatten(1), None, torch.float32)
        self._positions = tensors["positional_embedding"][1:].clone()
        self._class_token = tensors["class_embedding"] + tensors["positional_embedding"][0]
        self._first_norm = tensors["ln_pre.weight"].clone(), tensors["ln_pre.bias"].clone()
        self._last_norm = tensors["ln_post.weight"].clone(), tensors["ln_post.bias"].clone()
        projection = bare_projection(tensors["proj"])
        self._transformer = Transformer(
            shape, tensors, dtype, attend_by_head, "ln_post", projection
        )

    def __call__(self, images: Tensor) -> Tensor:
        """Unnormalised vectors for normalised images, B × 3 × height × width."""
        return self._transformer(self._tokens(images))

    def spatial(self, images: Tensor) -> Tensor:
        """Each patch's token, row by row."""
        x_BLW = self._transformer.every_position(self._tokens(images))[:, :-1]
        return F.layer_norm(x_BLW, x_BLW.shape[-1:], *self._last_norm, self._norm_eps)

    def _tokens(self, images: Tensor) -> Tensor:
        size = self._patch
        patches = images.unfold(2, size, size).unfold(3, size, size).permute(0, 2, 3, 4, 5, 1)
        x_BLW = self._embed(patches.reshape(len(images), -1, 3 * size * size)) + self._positions
        # Attention has no order, so the class token can go last, where the transformer pools.
        x_BLW = torch.cat([x_BLW, self._class_token.expand(len(images), 1, -1)], dim=1)
        return F.layer_norm(x_BLW, x_BLW.shape[-1:], *self._first_norm, self._norm_eps)
