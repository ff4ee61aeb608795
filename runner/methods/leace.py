"""LEACE: "Perfect linear concept erasure in closed form" (Belrose et al. 2023).

The eraser is fitted with every group weighing the same. Otherwise it would erase the class too.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.core.classifier import covariance
from runner.core.logistic import Logistic
from runner.methods import Data, Linear, method
from runner.methods.base import L2


def eraser(x_ND: Tensor, context_N: Tensor, weights_N: Tensor, shrinkage: float) -> Tensor:
    """The matrix that moves vectors least, of those that leave them uncorrelated with context."""
    shares_N = weights_N / weights_N.sum()
    centred_ND, eye_DD = x_ND - shares_N @ x_ND, torch.eye(x_ND.shape[1], dtype=torch.float64)
    scatter_DD = covariance(centred_ND, shares_N).double()
    cross_DM = (centred_ND.T @ (F.one_hot(context_N) * shares_N[:, None])).double()
    scaled_DM = torch.linalg.solve(
        scatter_DD + shrinkage * scatter_DD.diag().mean() * eye_DD, cross_DM
    )
    inverse_MM = torch.linalg.pinv(cross_DM.T @ scaled_DM, rtol=1e-6, hermitian=True)
    matrix_DD: Tensor = eye_DD - cross_DM @ inverse_MM @ scaled_DM.T
    return matrix_DD.float()


@method(
    "train_groups",
    {"shrinkage": [0.1, 10.0], "balance": ["class", "image", "group"], "l2": [L2[0], *L2[2:]]},
    together=True,
    deterministic=True,
)
def leace(data: Data, shrinkage: list[float], balance: list[str], l2: list[float]) -> list[Linear]:
    train, found = data.train, dict[int, Linear]()
    for own in dict.fromkeys(shrinkage):
        erase_DD = eraser(train.x, train.context, train.weights("group"), own)
        places = [i for i, value in enumerate(shrinkage) if value == own]
        solver = Logistic(train.x @ erase_DD.T, train.y, len(data.classes))
        heads = solver.fit([train.weights(balance[i]) for i in places], [l2[i] for i in places])
        found |= {i: head.after(erase_DD) for i, head in zip(places, heads, strict=True)}
    return [found[i] for i in sorted(found)]
