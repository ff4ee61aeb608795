"""Orth-Proj and Orth-Cali: "Debiasing Vision-Language Models via Biased Prompts"."""

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.core.projection import basis_of, project_out
from runner.methods import Data, Linear, method


def _projected(data: Data, classes_CD: Tensor) -> Linear:
    basis_MD = basis_of(data.encode(data.prompts.contexts))
    return Linear.of(F.normalize(project_out(classes_CD, basis_MD)))


@method("none", needs=["prompts", "contexts"], deterministic=True)
def orth_proj(data: Data) -> Linear:
    return _projected(data, data.encode(data.prompts.stems))


@method(
    "none",
    {"strength": [1000.0, 30.0, 100.0, 300.0, 3000.0, 10000.0]},
    needs=["prompts", "contexts"],
    deterministic=True,
)
def orth_cali(data: Data, strength: float) -> Linear:
    """First shrinks the directions in which one class's prompts differ from context to context."""
    each = [data.encode(own).double() for own in data.prompts.in_context]
    # The sum over pairs of their differences' outer products is a multiple of the scatter.
    scatter_DD = sum(len(own) * (c := own - own.mean(0)).T @ c for own in each)
    pairs = sum(len(own) * (len(own) - 1) / 2 for own in each)
    matrix_DD = torch.eye(data.width) + strength / pairs * scatter_DD
    classes_DC = torch.linalg.solve(matrix_DD, data.encode(data.prompts.stems).double().T)
    return _projected(data, classes_DC.T.float())
