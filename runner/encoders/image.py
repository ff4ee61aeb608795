"""A model's image tower, checked and identified in the driver and loaded in the workers."""

import dataclasses
import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from runner.core.hardware import resolve_precision
from runner.core.resizing import Preprocess
from runner.core.resnet import PlainResNet, ResNet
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
    "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb": "timm:resnet50.a1_in1k",
}

_PLAIN_RESNETS = ("resnet50", "resnet101", "resnet152")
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
    grid: tuple[int, int] | None = None
    """If it gives spatial features: their rows and columns, with `width` numbers in each."""

    @classmethod
    def find(cls, model: str, resize: str = "crop", spatial: bool = False) -> "ImageEncoder":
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
        if resize != "crop":
            mode = "longest" if resize == "pad" else "squash"
            preprocess = dataclasses.replace(preprocess, mode=mode, crop_share=1.0)
        with torch.device("meta"):
            stock: Any = stock_image_tower(architecture)
        tensors = _read_tensors(checkpoint, stock)
        width, grid = architecture.get("embed_dim") or stock.head_hidden_size, None
        if spatial:
            width, grid = _spatial_shape(model, stock, preprocess)
        parameters = sum(tensor.numel() for tensor in tensors.values())
        described = json.dumps(architecture, sort_keys=True)
        return cls(model, checkpoint.digest(), described, preprocess, width, parameters, grid)

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides this encoder's vectors. Its name does not."""
        return {
            "weights": self.weights_digest,
            "architecture": self.architecture,
            "preprocess": dataclasses.asdict(self.preprocess),
        } | ({"grid": self.grid} if self.grid else {})

    @property
    def numbers(self) -> int:
        """For one image."""
        return self.width * math.prod(self.grid or ())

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

    def tensors(self) -> dict[str, Tensor]:
        checkpoint = find_checkpoint(self.model)
        checkpoint.verify(self.weights_digest)
        with torch.device("meta"):
            stock = stock_image_tower(json.loads(self.architecture))
        return _read_tensors(checkpoint, stock)

    def load(self, device: str, precision: str) -> Tower:
        architecture = json.loads(self.architecture)
        tower = image_tower(architecture, self.tensors(), device, precision, bool(self.grid))
        if device != "cuda":
            return tower

        def on_cuda(images: Tensor) -> Tensor:
            # Unless told otherwise, cuDNN rounds the inputs of float32 convolutions to 11 bits.
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=precision != "float32"):
                return tower(images)

        return on_cuda


def image_tower(
    architecture: dict[str, Any],
    tensors: dict[str, Tensor],
    device: str,
    precision: str,
    spatial: bool = False,
) -> Tower:
    """Normalised images to float32 vectors, or to one for each position if `spatial`.

    CLIP's own towers and the plain ResNets have lean forms. Others run stock.
    """
    dtype, settings = getattr(torch, precision), architecture.get("vision_cfg", {"timm": True})
    if (is_plain := architecture.get("timm") in _PLAIN_RESNETS) or settings.keys() <= _PLAIN_VIT:
        moved = {name: tensor.to(device, torch.float32) for name, tensor in tensors.items()}
        lean: PlainResNet | ResNet | VisionTransformer
        if is_plain:
            lean = PlainResNet(moved, dtype)
        elif isinstance(settings.get("layers"), list):
            lean = ResNet(moved, dtype)
        else:
            lean = VisionTransformer(vit_shape(architecture), moved, dtype)
        return lean.spatial if spatial else lean

    stock = stock_image_tower(architecture, tensors).requires_grad_(False).to(device)

    def tower(images: Tensor) -> Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bfloat16"):
            vectors = stock_spatial(stock, images) if spatial else stock(images)
        pooled: Tensor = vectors[0] if isinstance(vectors, tuple) else vectors
        return pooled.float()

    return tower


def stock_spatial(stock: torch.nn.Module, images: Tensor) -> Tensor:
    """A stock tower's last layer: images by positions, row by row, by features."""
    return _last_map(stock, images).flatten(2).mT


def _last_map(stock: Any, images: Tensor) -> Tensor:
    is_timm = type(stock).__module__.startswith("timm.")
    norm = {"norm" if is_timm else "normalize_intermediates": True}
    maps = stock.forward_intermediates(images, indices=1, intermediates_only=True, **norm)
    last: Tensor = (maps if is_timm else maps["image_intermediates"])[-1]
    return last


def _spatial_shape(
    model: str, stock: torch.nn.Module, preprocess: Preprocess
) -> tuple[int, tuple[int, int]]:
    images = torch.empty(1, 3, preprocess.height, preprocess.width, device="meta")
    try:
        _, width, rows, columns = _last_map(stock, images).shape
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"Model {model!r} gives no spatial features.") from error
    return width, (rows, columns)


def vit_shape(architecture: dict[str, Any]) -> Shape:
    from open_clip.model import CLIPVisionCfg

    config = CLIPVisionCfg(**architecture["vision_cfg"])
    return Shape(
        width=config.width,
        hidden=int(config.width * config.mlp_ratio),
        layers=config.layers,
        heads=config.width // config.head_width,
        activation="quick_gelu" if architecture.get("quick_gelu") else "gelu",
        norm_eps=1e-5,
    )


def stock_image_tower(
    architecture: dict[str, Any], tensors: dict[str, Tensor] | None = None
) -> torch.nn.Module:
    """open_clip's or timm's own module for this architecture, untrained without `tensors`."""
    import timm
    from open_clip.model import _build_vision_tower

    tower: torch.nn.Module
    if "timm" in architecture:
        tower = timm.create_model(architecture["timm"], num_classes=0)
    else:
        settings = {**architecture["vision_cfg"], "timm_model_pretrained": False}
        quick_gelu = architecture.get("quick_gelu", False)
        tower = _build_vision_tower(architecture["embed_dim"], settings, quick_gelu)
    if tensors is not None:
        tower.load_state_dict(tensors, strict=False)  # the names were checked as they were read
    return tower.eval()


def _read_tensors(checkpoint: Checkpoint, stock: torch.nn.Module) -> dict[str, Tensor]:
    stored = checkpoint.tensors()
    is_timm = "timm" in checkpoint.architecture  # whose file also has a classifier, which we drop
    return checkpoint.fitting(
        stored if is_timm else under("visual.", stored), stock, exactly=None if is_timm else ""
    )
