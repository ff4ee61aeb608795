"""PromptCraft: Algorithm 1 and Equation 3 of "Refining Skewed Perceptions", many pairs at once.

Shape suffixes: B pairs, L positions from start-of-text to end-of-text, W width, E vector size.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.core.linear import FrozenLinear
from runner.core.replay import repeat
from runner.core.text_tower import TextTower

# Past these, a batch takes more memory and runs no faster.
BATCH_TOKENS = {"cpu": 1024, "mps": 2048, "cuda": 32768}
_ROWS_A_LOOKUP = 128  # bounds the rows-by-vocabulary table of similarities


def batches(pairs: int, length: int, most_tokens: int) -> list[slice]:
    """The fewest batches, of even sizes, for prompts of `length` tokens."""
    size = math.ceil(pairs / math.ceil(pairs * length / most_tokens))
    return [slice(start, min(start + size, pairs)) for start in range(0, pairs, size)]


def equation_3(vectors_BE: Tensor, targets_BE: Tensor, cosine_weight: float) -> Tensor:
    """Each pair's loss: the squared distance, less λ times the cosine. Nothing is normalised."""
    distances = (vectors_BE - targets_BE).square().sum(-1)
    return distances - cosine_weight * F.cosine_similarity(vectors_BE, targets_BE, dim=-1)


@torch.enable_grad()
def optimise_embeddings(
    tower: TextTower,
    initial_BLW: Tensor,
    targets_BE: Tensor,
    *,
    steps: int,
    lr: float,
    cosine_weight: float,
) -> Tensor:
    """Move each prompt's token embeddings so that its vector approaches its target.

    The losses are summed and Adam works element by element, so no pair affects another.
    """
    embeddings_BLW = initial_BLW.clone().requires_grad_()
    on_cuda = embeddings_BLW.is_cuda
    optimiser = torch.optim.Adam([embeddings_BLW], lr=lr, fused=True, capturable=on_cuda)

    def step() -> None:
        optimiser.zero_grad()
        torch.autograd.backward(equation_3(tower(embeddings_BLW), targets_BE, cosine_weight).sum())
        optimiser.step()

    repeat(step, steps, embeddings_BLW.device)
    return embeddings_BLW.detach()


class Vocabulary:
    def __init__(
        self, token_embedding: Tensor, ids: Tensor | None = None, dtype: torch.dtype = torch.float32
    ) -> None:
        """Only these `ids`, if they are given."""
        every = torch.arange(len(token_embedding))
        self._ids, self._dtype = (every if ids is None else ids).to(token_embedding.device), dtype
        self._similarities = FrozenLinear(F.normalize(token_embedding[self._ids]), None, dtype)

    def closest_tokens(self, embeddings_BLW: Tensor) -> Tensor:
        """For each position, the id of the token whose embedding has the highest cosine with it."""
        rows = embeddings_BLW.flatten(0, 1).to(self._dtype).split(_ROWS_A_LOOKUP)
        ids = torch.cat([self._similarities(part).max(-1).indices for part in rows])
        return self._ids[ids].view(embeddings_BLW.shape[:2])
