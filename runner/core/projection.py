"""Equation 4 of "Refining Skewed Perceptions": take the background's part out of a vector.

Shape suffixes: N vectors, M backgrounds, D features.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

# Unit vectors that differ by less are one vector: float32 can't say in which direction they differ.
_SAME = 1e-5


def basis_of(backgrounds_MD: Tensor) -> Tensor:
    """Orthonormal rows with the same span. Repeats, which make BᵀB singular, add none."""
    unit_MD = F.normalize(backgrounds_MD.double(), dim=1, eps=1e-300)
    directions_DM, strengths_M, _ = torch.linalg.svd(unit_MD.T, full_matrices=False)
    basis_MD: Tensor = directions_DM.T[strengths_M > _SAME]
    return basis_MD.to(backgrounds_MD.dtype)


def project_out(x_ND: Tensor, basis_MD: Tensor) -> Tensor:
    """The projection is symmetric, so a classifier's weights can take it in place of the images."""
    return torch.addmm(x_ND, x_ND @ basis_MD.T, basis_MD, alpha=-1)


def project_out_own(x_ND: Tensor, backgrounds_ND: Tensor) -> Tensor:
    """Each vector, less its part along its own background."""
    unit_ND = F.normalize(backgrounds_ND, dim=1)
    return x_ND - (x_ND * unit_ND).sum(1, keepdim=True) * unit_ND
