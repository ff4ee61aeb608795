"""A model's text tower, checked and identified in the driver and loaded in the workers."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from runner.core.text_tower import TextTower
from runner.core.transformer import Shape, under
from runner.encoders.checkpoints import Checkpoint, find_checkpoint
from runner.encoders.tokenizer import VOCABULARY, Tokenizer
from runner.errors import InputError

# Settings that our tower follows. Any other must be at open_clip's default.
_FOLLOWED = {
    *("context_length", "width", "heads", "layers", "mlp_ratio", "ls_init_value", "proj_bias"),
    *("act_kwargs", "norm_kwargs", "output_tokens"),
}
_PROMPTS_A_BATCH = 256
_KINDS = {
    "hf_model_name": "a Hugging Face text model",
    "embed_cls": "a CoCa text tower",
    "text_arch": "a 'modern' text tower",
    "no_causal_mask": "a bidirectional text tower",
    "hf_tokenizer_name": "a text tower with a Hugging Face tokenizer",
}


@dataclass(frozen=True)
class TextEncoder:
    """Small enough to send to a worker, which finds the same weights by the model's name."""

    model: str = dataclasses.field(compare=False)
    weights_digest: str
    shape: Shape
    context_length: int

    @classmethod
    def find(cls, model: str) -> "TextEncoder":
        """Download the weights if need be, and check everything that loading them could trip on."""
        if model.startswith("timm:"):
            raise InputError(f"Model {model!r} has no text tower.")
        checkpoint = find_checkpoint(model)
        config = _supported_config(model, checkpoint.architecture)
        _read_tensors(checkpoint)
        shape = text_shape(checkpoint.architecture)
        return cls(model, checkpoint.digest(), shape, config.context_length)

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides this encoder's vectors. Its name does not."""
        return {"weights": self.weights_digest, **dataclasses.asdict(self.shape)}

    @property
    def bytes(self) -> int:
        """The size of the weights in float32."""
        return 4 * (self.shape.layers * self.shape.block_weights + VOCABULARY * self.shape.width)

    @property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.context_length)

    def flops(self, prompts: Sequence[str]) -> float:
        """The cost of encoding these. Raises InputError for one that can't be."""
        return float(sum(self.shape.forward_flops(len(self.tokenizer.encode(p))) for p in prompts))

    def load(self, device: str) -> dict[str, Tensor]:
        checkpoint = find_checkpoint(self.model)
        checkpoint.verify(self.weights_digest)
        return {k: t.to(device, torch.float32) for k, t in _read_tensors(checkpoint).items()}

    def encode(self, prompts: Sequence[str], device: str) -> Tensor:
        """Unnormalised float32 vectors, on the CPU."""
        tower, tokens = (
            text_tower(self, device, "float32"),
            [self.tokenizer.encode(p) for p in prompts],
        )
        starts = range(0, len(tokens), _PROMPTS_A_BATCH)
        return torch.cat([tower.encode(tokens[i : i + _PROMPTS_A_BATCH]).cpu() for i in starts])


@lru_cache(maxsize=2)
def text_tower(encoder: TextEncoder, device: str, precision: str) -> TextTower:
    return TextTower(encoder.shape, encoder.load(device), getattr(torch, precision))


def text_shape(architecture: dict[str, Any]) -> Shape:
    from open_clip.model import CLIPTextCfg

    config = CLIPTextCfg(**architecture["text_cfg"])
    tanh = (config.act_kwargs or {}).get("approximate") == "tanh"
    gelu = "gelu_tanh" if tanh else "gelu"
    return Shape(
        width=config.width,
        hidden=int(config.width * config.mlp_ratio),
        layers=config.layers,
        heads=config.heads,
        activation="quick_gelu" if architecture.get("quick_gelu") else gelu,
        norm_eps=(config.norm_kwargs or {}).get("eps", 1e-5),
    )


def stock_text_tower(architecture: dict[str, Any]) -> torch.nn.Module:
    """open_clip's own module for this architecture, untrained."""
    from open_clip.model import _build_text_tower

    tower: torch.nn.Module = _build_text_tower(
        architecture["embed_dim"], architecture["text_cfg"], architecture.get("quick_gelu", False)
    )
    return tower


def _supported_config(model: str, architecture: dict[str, Any]) -> Any:
    from open_clip.model import CLIPTextCfg

    settings, defaults = architecture.get("text_cfg"), dataclasses.asdict(CLIPTextCfg())
    if not settings or "embed_dim" not in architecture:
        kind = "no separate text tower"
    elif odd := [k for k in settings if k not in _FOLLOWED and settings[k] != defaults.get(k, ...)]:
        kind = next((_KINDS[k] for k in _KINDS if k in odd), f"a text tower with {', '.join(odd)}")
    else:
        return CLIPTextCfg(**settings)
    raise InputError(
        f"Model {model!r} has {kind}, which is not supported. Prompts need CLIP's own causal "
        "text transformer and tokenizer, as in ViT-B-32, RN50, ConvNeXt, EVA02 or PE-Core."
    )


def _read_tensors(checkpoint: Checkpoint) -> dict[str, Tensor]:
    with torch.device("meta"):
        stock = stock_text_tower(checkpoint.architecture)
    stored = checkpoint.tensors()
    return checkpoint.fitting(under("text.", stored) or stored, stock, exactly="transformer.")
