"""A model's image tower, checked and identified in the driver and loaded in the workers."""

import dataclasses
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import timm
import torch
from open_clip.model import CLIPVisionCfg, _build_vision_tower
from torch import Tensor

from runner.core.hardware import resolve_precision
from runner.core.resizing import Preprocess
from runner.core.resnet import ResNet
from runner.core.transformer import Shape, under
from runner.core.vision_transformer import VisionTransformer
from runner.encoders.checkpoints import Checkpoint, find_checkpoint
from runner.errors import InputError

Tower = Callable[[Tensor], Tensor]

# The weights whose bfloat16 vectors were checked against stock float32, by their digests.
CHECKED_IN_BFLOAT16 = {
    "e6d1bd7789aa45192b3bf90570a789b478bae1b74ebcce7eddd908e83a2b7c31": "ViT-B-32",
    "4b8699299b1e8997753c64b052ba32031449d5d853f55a039148560ee02b820f": "ViT-B-16",
    "9ce2e8a8ebfff3793d7d375ad6d3c35cb9aebf3de7ace0fc7308accab7cd207e": "ViT-L-14",
    "da0baa37fb2211eee5729ab69ed587eb10d48f5b7076ceeed01552fc3d4cb4ee": "RN50",
}

_PLAIN_VIT = {
    "image_size",
    "layers",
    "width",
    "head_width",
    "mlp_ratio",
    "patch_size",
    "ls_init_value",
}


@dataclass(frozen=True)
class ImageEncoder:
    """Small enough to send to a worker, which finds the same weights by the model's name."""

    model: str = dataclasses.field(compare=False)
    weights_digest: str
    architecture: str
    """As JSON."""
    preprocess: Preprocess
    width: int
    parameters: int

    @classmethod
    def find(cls, model: str, resize: str = "crop") -> "ImageEncoder":
        """Download the weights if need be, and check them. `crop` is the model's own way."""
        checkpoint = find_checkpoint(model)
        wanted = ("timm", "embed_dim", "vision_cfg", "quick_gelu")
        architecture = {
            key: value for key, value in checkpoint.architecture.items() if key in wanted and value
        }
        if not architecture.keys() & {"timm", "vision_cfg"}:
            raise InputError(f"Model {model!r} has no image tower.")
        if "naflex" in json.dumps(architecture).lower():
            raise InputError(f"Model {model!r} has a NaFlex image tower, which is not supported.")
        preprocess = Preprocess(**checkpoint.preprocess)
        if preprocess.interpolation not in ("bicubic", "bilinear"):
            raise InputError(
                f"Model {model!r} resizes by {preprocess.interpolation}, which is not supported."
            )
        if resize == "pad":
            preprocess = dataclasses.replace(preprocess, mode="longest", crop_share=1.0)
        with torch.device("meta"):
            stock: Any = stock_image_tower(architecture)
        tensors = _read_tensors(checkpoint, stock)
        width = architecture.get("embed_dim") or stock.head_hidden_size
        parameters = sum(tensor.numel() for tensor in tensors.values())
        described = json.dumps(architecture, sort_keys=True)
        return cls(model, checkpoint.digest(), described, preprocess, width, parameters)

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides this encoder's vectors. Its name does not."""
        return {
            "weights": self.weights_digest,
            "architecture": self.architecture,
            "preprocess": dataclasses.asdict(self.preprocess),
        }

    @property
    def flops(self) -> float:
        """Roughly, for one image."""
        patch = json.loads(self.architecture).get("vision_cfg", {}).get("patch_size") or 16
        return 2.0 * self.parameters * self.preprocess.height * self.preprocess.width / patch**2

    def resolve_precision(self, precision: str, device: str) -> str:
        """`auto` is float32 for any weights that were not checked in bfloat16."""
        if precision == "auto" and self.weights_digest not in CHECKED_IN_BFLOAT16:
            return "float32"
        return resolve_precision(precision, device)

    def load(self, device: str, precision: str) -> Tower:
        checkpoint, architecture = find_checkpoint(self.model), json.loads(self.architecture)
        checkpoint.verify(self.weights_digest)
        with torch.device("meta"):
            stock = stock_image_tower(architecture)
        tower = image_tower(architecture, _read_tensors(checkpoint, stock), device, precision)
        if device != "cuda":
            return tower

        def on_cuda(images: Tensor) -> Tensor:
            # Unless told otherwise, cuDNN rounds the inputs of float32 convolutions to 11 bits.
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=precision != "float32"):
                return tower(images)

        return on_cuda


def image_tower(
    architecture: dict[str, Any], tensors: dict[str, Tensor], device: str, precision: str
) -> Tower:
    """Normalised images to float32 vectors. CLIP's own towers have lean forms; others run stock."""
    dtype, settings = getattr(torch, precision), architecture.get("vision_cfg", {"timm": True})
    if settings.keys() <= _PLAIN_VIT:
        moved = {name: tensor.to(device, torch.float32) for name, tensor in tensors.items()}
        if isinstance(settings.get("layers"), list):
            return ResNet(moved, dtype)
        return VisionTransformer(vit_shape(architecture), moved, dtype)

    stock = stock_image_tower(architecture)
    stock.load_state_dict(tensors, strict=False)  # the names were checked as they were read
    stock = stock.eval().requires_grad_(False).to(device)

    def tower(images: Tensor) -> Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bfloat16"):
            vectors = stock(images)
        pooled: Tensor = vectors[0] if isinstance(vectors, tuple) else vectors
        return pooled.float()

    return tower


def vit_shape(architecture: dict[str, Any]) -> Shape:
    config = CLIPVisionCfg(**architecture["vision_cfg"])
    return Shape(
        width=config.width,
        hidden=int(config.width * config.mlp_ratio),
        layers=config.layers,
        heads=config.width // config.head_width,
        activation="quick_gelu" if architecture.get("quick_gelu") else "gelu",
        norm_eps=1e-5,
    )


def stock_image_tower(architecture: dict[str, Any]) -> torch.nn.Module:
    """open_clip's or timm's own module for this architecture, untrained."""
    tower: torch.nn.Module
    if "timm" in architecture:
        tower = timm.create_model(architecture["timm"], num_classes=0)
    else:
        settings = {**architecture["vision_cfg"], "timm_model_pretrained": False}
        quick_gelu = architecture.get("quick_gelu", False)
        tower = _build_vision_tower(architecture["embed_dim"], settings, quick_gelu)
    return tower


def _read_tensors(checkpoint: Checkpoint, stock: torch.nn.Module) -> dict[str, Tensor]:
    stored = checkpoint.tensors()
    is_timm = "timm" in checkpoint.architecture  # whose file also has a classifier, which we drop
    return checkpoint.fitting(
        stored if is_timm else under("visual.", stored), stock, exactly=None if is_timm else ""
    )
