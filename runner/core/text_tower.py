"""CLIP's causal text tower, for many short prompts of one length.

Positions after end-of-text are never formed, since a causal model can't see them.

Shape suffixes: B prompts, L positions, Q query positions, W width, H heads.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from runner.core.prefix_tree import packs, tree_mask
from runner.core.transformer import Shape, Transformer, attend_by_head, bare_projection

PACK_TOKENS = {"cpu": 1024, "mps": 8192, "cuda": 65536}


class TextTower:
    """A frozen tower, built from float32 tensors under open_clip's names, on their device."""

    def __init__(self, shape: Shape, tensors: Mapping[str, Tensor], dtype: torch.dtype) -> None:
        self.token_embedding = tensors["token_embedding.weight"]
        self._positions = tensors["positional_embedding"]
        if "text_projection" in tensors:
            projection = bare_projection(tensors["text_projection"])
        else:
            projection = tensors["text_projection.weight"], tensors["text_projection.bias"]
        self._transformer = Transformer(shape, tensors, dtype, _attend, "ln_final", projection)

    def __call__(self, embeddings_BLW: Tensor) -> Tensor:
        """Unnormalised vectors for token embeddings whose last position is end-of-text."""
        return self._transformer(embeddings_BLW + self._positions[: embeddings_BLW.shape[1]])

    def embed(self, prompts: Sequence[Sequence[int]]) -> Tensor:
        """The token embeddings of prompts of one length."""
        return self.token_embedding[torch.tensor(prompts, device=self.token_embedding.device)]

    @torch.no_grad()
    def encode(self, prompts: Sequence[Sequence[int]]) -> Tensor:
        """Unnormalised vectors for tokenised prompts of any lengths. Repeats are encoded once."""
        by_length = defaultdict(list)
        for prompt in dict.fromkeys(map(tuple, prompts)):
            by_length[len(prompt)].append(prompt)
        vectors: dict[tuple[int, ...], Tensor] = {}
        for group in by_length.values():
            vectors.update(zip(group, self(self.embed(group)), strict=True))
        return torch.stack([vectors[tuple(prompt)] for prompt in prompts])

    @torch.no_grad()
    def encode_sharing(self, prompts: Sequence[tuple[int, ...]]) -> Tensor:
        """`encode`, for many prompts that begin alike. What they share is computed once."""
        device, parts = self._positions.device, []
        order = sorted(range(len(prompts)), key=prompts.__getitem__)
        for pack in packs([prompts[i] for i in order], PACK_TOKENS[device.type]):
            tokens_BL, depths_BL, ends = (torch.tensor(own, device=device) for own in pack)
            attend = partial(attend_by_head, mask_B1QL=tree_mask(depths_BL))
            x_BLW = self.token_embedding[tokens_BL] + self._positions[depths_BL]
            parts.append(self._transformer.at_ends(x_BLW, attend, ends))
        return torch.cat(parts)[torch.tensor(order).argsort()]


def _attend(q_BQW: Tensor, k_BLW: Tensor, v_BLW: Tensor, H: int) -> Tensor:
    """Causal attention with one small product a prompt, rather than one a head.

    Every (position, head) meets every other, and only the scores within a head are kept. The
    wasted arithmetic, L/256 of the block's, costs less on short prompts than the copies that
    would bring each head's rows together.
    """
    (B, Q, _), L = q_BQW.shape, k_BLW.shape[1]
    future_LQ = q_BQW.new_full((L, L), -torch.inf, dtype=torch.float32).tril(-1)[:, -Q:]
    scores_BQHLH = torch.bmm(q_BQW.view(B, Q * H, -1), k_BLW.view(B, L * H, -1).mT)
    scores_BQLH = scores_BQHLH.view(B, Q, H, L, H).diagonal(dim1=2, dim2=4)
    # With the keys outermost, the softmax vectorises over prompts. It runs in float32.
    scores_LQBH = scores_BQLH.permute(2, 1, 0, 3).contiguous() + future_LQ[..., None, None]
    weights_BQLH = scores_LQBH.softmax(0).to(v_BLW.dtype).permute(2, 1, 0, 3)
    weights_BQHLH = weights_BQLH.diag_embed(dim1=2, dim2=4)
    return torch.bmm(weights_BQHLH.view(B, Q * H, -1), v_BLW.view(B, L * H, -1)).view_as(q_BQW)
