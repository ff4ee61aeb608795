"""A frozen affine map, laid out once for the fastest matrix product on its device."""

from typing import Any

import torch
from torch import Tensor


class FrozenLinear:
    """`x @ weight.T + bias` in `dtype`, differentiable in `x` alone."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        self.forward = _Product(weight, bias, dtype)
        self.transposed = _Product(weight.T, None, dtype)

    def __call__(self, x: Tensor) -> Tensor:
        result: Tensor = _Differentiable.apply(x, self)
        return result


class _Product:
    """One direction of the map. On a CPU, oneDNN keeps the weights in its own blocked layout.

    That saves repacking them at each call, and on AMD processors oneDNN's float32 product is
    twice as fast as the BLAS that `torch.matmul` would pick.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        self.bias = None if bias is None else bias.to(dtype)
        self.weight = weight.to(dtype).contiguous()
        if weight.is_cpu and _onednn_multiplies(dtype):
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, _TYPICAL_ROWS)

    def __call__(self, x: Tensor) -> Tensor:
        if not self.weight.is_mkldnn:
            return torch.nn.functional.linear(x, self.weight, self.bias)
        result: Tensor = torch.ops.mkldnn._linear_pointwise(
            x, self.weight, self.bias, "none", [], ""
        )
        return result


_TYPICAL_ROWS = 512


def _onednn_multiplies(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available() or torch.ops.mkldnn._is_mkldnn_acl_supported():
        return False
    return dtype == torch.float32 or (
        dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, linear: FrozenLinear) -> Tensor:
        ctx.linear = linear
        return linear.forward(x)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return ctx.linear.transposed(gradients[0]), None
