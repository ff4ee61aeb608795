"""A frozen affine map, laid out once for the fastest matrix product on its device.

On a CPU, oneDNN keeps the weights in its own blocked layout. That saves repacking them at each
call, and on AMD processors its float32 product is twice as fast as the BLAS behind `matmul`.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_TYPICAL_ROWS = 512

# Each activation as a function, and as oneDNN names it when fusing it into the product.
_ACTIVATIONS: dict[str | None, tuple[Callable[[Tensor], Tensor], str, str]] = {
    None: (lambda x: x, "none", ""),
    "silu": (F.silu, "swish", ""),
    "gelu": (F.gelu, "gelu", "none"),
    "gelu_tanh": (partial(F.gelu, approximate="tanh"), "gelu", "tanh"),
}


class FrozenLinear:
    """`activation(x @ weight.T + bias)` in `dtype`, differentiable in `x` alone."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, activation: str | None = None
    ) -> None:
        self._activation = activation
        self._bias = None if bias is None else bias.to(dtype)
        self._weight = weight.to(dtype).contiguous()
        if uses_onednn(self._weight):
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, _TYPICAL_ROWS)

    def __call__(self, x: Tensor) -> Tensor:
        if not x.requires_grad:
            return self._product(x, self._activation)
        return _ACTIVATIONS[self._activation][0](_Differentiable.apply(x, self))

    def _product(self, x: Tensor, activation: str | None = None) -> Tensor:
        function, fused, variant = _ACTIVATIONS[activation]
        if not self._weight.is_mkldnn:
            return function(F.linear(x, self._weight, self._bias))
        y: Tensor = torch.ops.mkldnn._linear_pointwise(
            x, self._weight, self._bias, fused, [], variant
        )
        return y

    @cached_property
    def _transposed(self) -> "FrozenLinear":
        return FrozenLinear(self._weight.to_dense().T, None, self._weight.dtype)


def uses_onednn(weight: Tensor) -> bool:
    if not (weight.is_cpu and torch.backends.mkldnn.is_available()):
        return False
    if torch.ops.mkldnn._is_mkldnn_acl_supported():  # Arm, where packed weights work differently
        return False
    return weight.dtype == torch.float32 or bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, linear: FrozenLinear) -> Tensor:
        ctx.linear = linear
        return linear._product(x)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return ctx.linear._transposed._product(gradients[0]), None
