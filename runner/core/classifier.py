"""A linear classifier over image vectors, and the sums that fitting one needs.

Shape suffixes: N images, D features, C classes, G groups.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from runner.core.products import row_products


class Linear(NamedTuple):
    weight: Tensor
    """Classes by features."""
    bias: Tensor

    @classmethod
    def of(cls, weight_CD: Tensor) -> "Linear":
        return cls(weight_CD, weight_CD.new_zeros(len(weight_CD)))

    def __call__(self, x_ND: Tensor) -> Tensor:
        return product(x_ND, self.weight) + self.bias

    def after(self, matrix_DD: Tensor) -> "Linear":
        """The one classifier that is this one applied to `x @ matrix.T`."""
        return Linear(self.weight @ matrix_DD, self.bias)


def product(a_MD: Tensor, b_ND: Tensor) -> Tensor:
    """`a @ b.T`."""
    return a_MD @ b_ND.T if len(b_ND) < 8 else row_products(a_MD[None], b_ND.contiguous()[None])[0]


def mean_by(part_N: Tensor, values: Tensor, count: int = 0) -> Tensor:
    """A row for each part. An empty part's is zero."""
    sizes_G = torch.bincount(part_N, minlength=count)
    sums = values.new_zeros(len(sizes_G), *values.shape[1:]).index_add_(0, part_N, values)
    return sums / sizes_G.clamp(min=1).view(-1, *[1] * (values.ndim - 1))


def covariance(centred_ND: Tensor, weights_N: Tensor) -> Tensor:
    scaled_DN = (centred_ND * (weights_N / weights_N.sum()).sqrt()[:, None]).T.contiguous()
    return product(scaled_DN, scaled_DN)


def principal_axes(scatter_DD: Tensor) -> tuple[Tensor, Tensor]:
    """The variances, and their directions as columns."""
    variances_D, axes_DD = torch.linalg.eigh(scatter_DD.cpu())
    return variances_D.clamp(min=0).to(scatter_DD), axes_DD.to(scatter_DD)


def combined(*parts_N: Tensor) -> Tensor:
    """A number from 0 for each combination that occurs, such as of a class and a context."""
    group_N = torch.zeros_like(parts_N[0])
    for part_N in parts_N:
        group_N = (group_N * (part_N.max() + 2) + part_N + 1).unique(return_inverse=True)[1]
    return group_N


def folds_of(group_N: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Each row's fold, so that every group is dealt out evenly."""
    shuffled_N = torch.randperm(len(group_N), generator=generator).to(group_N.device)
    order_N = shuffled_N[group_N[shuffled_N].argsort(stable=True)]
    return order_N.argsort() % count


def sample_by(part_N: Tensor, most: int) -> Tensor:
    """The rows of a fixed random sample that has at most `most` of each part, in their order."""
    shuffled_N = torch.randperm(len(part_N), generator=torch.Generator().manual_seed(0))
    shuffled_N = shuffled_N.to(part_N.device)
    order_N = shuffled_N[part_N[shuffled_N].argsort(stable=True)]
    sizes_G = torch.bincount(part_N)
    place_N = order_N.argsort() - (sizes_G.cumsum(0) - sizes_G)[part_N]
    return (place_N < most).nonzero()[:, 0]
