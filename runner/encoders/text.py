"""A model's text tower, checked and identified in the driver and loaded in the workers."""

import dataclasses
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import open_clip
import torch
from open_clip.model import CLIPTextCfg, _build_text_tower
from safetensors import SafetensorError
from torch import Tensor

from runner.core.text_tower import TextShape, under
from runner.encoders.checkpoints import Checkpoint, digest, find_checkpoint
from runner.encoders.tokenizer import Tokenizer
from runner.errors import InputError, RunError

# Settings that our tower follows. Any other must be at open_clip's default.
_FOLLOWED = {
    *("context_length", "width", "heads", "layers", "mlp_ratio", "ls_init_value", "proj_bias"),
    *("act_kwargs", "norm_kwargs", "output_tokens"),
}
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
    shape: TextShape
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
        return cls(model, digest(checkpoint.weights()), shape, config.context_length)

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides this encoder's vectors. Its name does not."""
        return {"weights": self.weights_digest, **dataclasses.asdict(self.shape)}

    @property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.context_length)

    def load(self, device: str) -> dict[str, Tensor]:
        checkpoint = find_checkpoint(self.model)
        if digest(checkpoint.weights()) != self.weights_digest:
            raise RunError(f"This worker's weights for {self.model} differ from the driver's.")
        return {k: t.to(device, torch.float32) for k, t in _read_tensors(checkpoint).items()}


def text_shape(architecture: dict[str, Any]) -> TextShape:
    config = CLIPTextCfg(**architecture["text_cfg"])
    tanh = (config.act_kwargs or {}).get("approximate") == "tanh"
    gelu = "gelu_tanh" if tanh else "gelu"
    return TextShape(
        width=config.width,
        hidden=int(config.width * config.mlp_ratio),
        layers=config.layers,
        heads=config.heads,
        vocabulary=config.vocab_size,
        activation="quick_gelu" if architecture.get("quick_gelu") else gelu,
        norm_eps=(config.norm_kwargs or {}).get("eps", 1e-5),
    )


def stock_text_tower(architecture: dict[str, Any]) -> torch.nn.Module:
    """open_clip's own module for this architecture, untrained."""
    tower: torch.nn.Module = _build_text_tower(
        architecture["embed_dim"], architecture["text_cfg"], architecture.get("quick_gelu", False)
    )
    return tower


def _supported_config(model: str, architecture: dict[str, Any]) -> CLIPTextCfg:
    settings, defaults = architecture.get("text_cfg"), dataclasses.asdict(CLIPTextCfg())
    if not settings or "embed_dim" not in architecture:
        kind = "no separate text tower"
    elif odd := [k for k in settings if k not in _FOLLOWED and settings[k] != defaults.get(k, ...)]:
        kind = next((_KINDS[k] for k in _KINDS if k in odd), f"a text tower with {', '.join(odd)}")
    else:
        return CLIPTextCfg(**settings)
    raise InputError(
        f"Model {model!r} has {kind}, which is not supported. PromptCraft needs CLIP's own causal "
        "text transformer and tokenizer, as in ViT-B-32, RN50, ConvNeXt, EVA02 or PE-Core."
    )


def _read_tensors(checkpoint: Checkpoint) -> dict[str, Tensor]:
    """The text tower's tensors. A safetensors file is mapped, so the image tower is never read."""
    file: Path = checkpoint.weights()
    with torch.device("meta"):
        expected = stock_text_tower(checkpoint.architecture).state_dict()
    try:
        stored = open_clip.factory.load_state_dict(str(file), weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise InputError(f"{file} is damaged, or holds more than plain tensors.") from error
    stored = under("text.", stored) or stored
    blocks = {name for name in stored if name.startswith("transformer.")}
    for name in sorted(blocks | expected.keys()):
        if name not in stored or name not in expected or stored[name].shape != expected[name].shape:
            raise InputError(f"{file} does not fit the model's architecture at {name}.")
    return {name: stored[name] for name in expected}
