"""Stock open_clip, and Algorithm 1 as written: the baselines, and the tests' references.

It shares no code with `runner`.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import open_clip
import torch
from PIL import Image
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


class _Files(torch.utils.data.Dataset[Tensor]):
    def __init__(self, files: Sequence[str], transform: Any, dtype: torch.dtype) -> None:
        self._files, self._transform, self._dtype = files, transform, dtype

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> Tensor:
        image: Tensor = self._transform(Image.open(self._files[index]))
        return image.to(self._dtype)  # here, so that half as many bytes cross between processes


def load_clip(name: str, pretrained: str | None = "openai") -> tuple[Any, Any]:
    """One of OpenAI's models, and its preprocessing."""
    model, _, transform = open_clip.create_model_and_transforms(f"{name}-quickgelu", pretrained)
    return model.eval().requires_grad_(False), transform


def file_loader(
    model: Any, transform: Any, files: Sequence[str], workers: int, batch: int
) -> Iterable[Tensor]:
    weight = next(model.visual.parameters())
    return torch.utils.data.DataLoader(
        _Files(files, transform, weight.dtype),
        batch,
        num_workers=workers,
        pin_memory=weight.is_cuda,
        persistent_workers=workers > 0,
    )


def embed_batches(model: Any, batches: Iterable[Tensor], autocast: bool = False) -> Tensor:
    """The usual loop. The vectors stay on the device until the end, so that it never waits."""
    device = next(model.visual.parameters()).device
    with torch.autocast(device.type, torch.bfloat16, enabled=autocast):
        vectors = [model.encode_image(images.to(device, non_blocking=True)) for images in batches]
    return torch.cat(vectors).float().cpu()


def embed_files(
    model: Any, transform: Any, files: Sequence[str], workers: int, batch: int
) -> list[Tensor]:
    vectors = embed_batches(model, file_loader(model, transform, files, workers, batch))
    return list(vectors.split(batch))
