"""PRISM and PRISM-mini (Molahasani et al. 2025): a map of the space, learnt from sentences."""

import torch
import torch.nn.functional as F

from runner.core.projection import basis_of, project_out
from runner.methods import Data, Linear, method

_BATCH = 64


@method(
    "none",
    {"lr": [0.1, 0.01], "samples": [500, 100], "margin": [0.5, 0.2, 0.8]},
    needs=["prompts", "contexts"],
)
def prism(data: Data, lr: float, samples: int, margin: float) -> Linear:
    """Draws one class's sentences together across contexts, and different classes' apart."""
    generator = torch.Generator().manual_seed(data.seed)
    scenes_CKMD = torch.stack(
        [torch.stack([data.encode(kind) for kind in own]) for own in data.prompts.scenes]
    )
    classes, kinds, contexts, width = scenes_CKMD.shape

    def draw(count: int, unlike: torch.Tensor | None = None) -> torch.Tensor:
        if unlike is None:
            return torch.randint(count, [samples], generator=generator)
        return (unlike + 1 + draw(count - 1)) % count

    alike, first, one, shared = draw(classes), draw(classes), draw(contexts), draw(contexts)
    sentences_4ND = torch.stack(
        [
            scenes_CKMD[alike, draw(kinds), one],
            scenes_CKMD[alike, draw(kinds), draw(contexts, one)],
            scenes_CKMD[first, draw(kinds), shared],
            scenes_CKMD[draw(classes, first), draw(kinds), shared],
        ]
    )
    map_DD = torch.empty(width, width).uniform_(-1, 1, generator=generator) / width**0.5
    optimiser = torch.optim.Adam([map_DD.requires_grad_()], lr, fused=True)
    for batch_4BD in sentences_4ND.split(_BATCH, dim=1):
        mapped_4BD = batch_4BD @ map_DD.T
        same_B, different_B = F.cosine_similarity(mapped_4BD[::2], mapped_4BD[1::2], dim=-1)
        optimiser.zero_grad()
        (1 - same_B + (different_B - margin).relu()).mean().backward()
        optimiser.step()
    return Linear.of(data.ensembles(data.prompts.classes) @ map_DD.T).after(map_DD)


@method("none", needs=["prompts", "contexts"], deterministic=True)
def prism_mini(data: Data) -> Linear:
    basis_MD = basis_of(data.encode(data.prompts.context_words))
    return Linear.of(project_out(data.ensembles(data.prompts.classes), basis_MD))
