"""Algorithm 1 as the paper writes it, on stock open_clip: the baseline, and the tests' reference.

It shares no code with `runner`.
"""

from typing import Any

import torch
from torch import Tensor


def encode_embeddings(text: Any, embeddings: Tensor, tokens: Tensor) -> Tensor:
    """All 77 positions through the model's own modules, then the end-of-text vector."""
    hidden = text.transformer(embeddings + text.positional_embedding, attn_mask=text.attn_mask)
    end = text.ln_final(hidden)[torch.arange(len(tokens)), tokens.argmax(-1)]
    projection = text.text_projection
    vectors: Tensor = projection(end) if callable(projection) else end @ projection
    return vectors


def loss(vectors: Tensor, targets: Tensor, cosine_weight: float) -> Tensor:
    cosines = (vectors * targets).sum(-1) / (vectors.norm(dim=-1) * targets.norm(dim=-1))
    total: Tensor = (((vectors - targets) ** 2).sum(-1) - cosine_weight * cosines).sum()
    return total


def algorithm_1(
    text: Any,
    tokens: Tensor,
    targets: Tensor,
    steps: int,
    lr: float = 0.01,
    cosine_weight: float = 1.0,
    autocast: bool = False,
) -> Tensor:
    """The optimised embeddings of padded `tokens`. `text` is a frozen CLIP or text tower."""
    embeddings: Tensor = text.token_embedding(tokens).detach().requires_grad_()
    optimiser = torch.optim.Adam([embeddings], lr=lr)
    for _ in range(steps):
        optimiser.zero_grad()
        with torch.autocast(tokens.device.type, torch.bfloat16, enabled=autocast):
            vectors = encode_embeddings(text, embeddings, tokens)
        loss(vectors.float(), targets, cosine_weight).backward()
        optimiser.step()
    return embeddings.detach()
