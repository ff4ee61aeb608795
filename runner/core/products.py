"""Matrix products whose two sides both change from call to call."""

import torch
from torch import Tensor

from runner.core.linear import uses_onednn

_FEWEST_ROWS = 8


def row_products(a_SMD: Tensor, b_SND: Tensor) -> Tensor:
    """`a @ b.mT`. Past a few rows, oneDNN's float32 product is twice as fast as the BLAS's."""
    if a_SMD.shape[1] < _FEWEST_ROWS or a_SMD.dtype != torch.float32 or not uses_onednn(a_SMD):
        return torch.bmm(a_SMD, b_SND.mT)
    linear = torch.ops.mkldnn._linear_pointwise
    return torch.stack(
        [linear(a, b, None, "none", [], "") for a, b in zip(a_SMD, b_SND, strict=True)]
    )
