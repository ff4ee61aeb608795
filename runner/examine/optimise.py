"""Minimise a small differentiable function within bounds."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

Bounds = tuple[float | None, float | None]
FREE: Bounds = (None, None)
POSITIVE: Bounds = (0, None)


def minimise(
    loss: Callable[[Tensor], Tensor], start: Tensor, bounds: Sequence[Bounds], steps: int = 40
) -> Tensor:
    """The parameters after at most `steps` of L-BFGS-B, of the type and device of `start`."""

    def loss_and_gradient(numbers: np.ndarray) -> tuple[float, np.ndarray]:
        with torch.enable_grad():
            parameters = start.new_tensor(numbers, requires_grad=True)
            value = loss(parameters)
            (gradient,) = torch.autograd.grad(value, parameters)
        return value.item(), gradient.double().cpu().numpy()

    best = minimize(
        loss_and_gradient, start.cpu().numpy(), jac=True, bounds=bounds, options={"maxiter": steps}
    )
    return start.new_tensor(best.x)
