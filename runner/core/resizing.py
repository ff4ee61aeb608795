"""A model's preprocessing, on tensors, so that it runs on a CPU or a GPU alike."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

_LONGEST_ASPECT = 16


@dataclass(frozen=True)
class Preprocess:
    height: int
    width: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str = "bicubic"
    mode: str = "shortest"
    """`shortest` fills the frame and crops, `longest` fits and pads with black, `squash` does
    neither."""
    crop_share: float = 1.0
    """How much of the resized image the frame keeps, a side. timm's models keep less than all."""

    def fit(self, image: Tensor) -> Tensor:
        """Any uint8 image, 3 × h × w, in the model's frame. It matches Pillow to a level or two."""
        if self.mode == "shortest":
            # Scaling up all of a long strip, only to crop it, could take any amount of memory.
            longest = _LONGEST_ASPECT * min(image.shape[1:])
            image = _centre(image, min(image.shape[1], longest), min(image.shape[2], longest))
        # Pillow rounds between its horizontal and vertical passes, as the CPU's uint8 kernel does.
        source = image[None] if image.is_cpu else image[None].float()
        size = self._resized(*image.shape[1:])
        resized = F.interpolate(source, size, mode=self.interpolation, antialias=True)[0]
        if not image.is_cpu:
            resized = resized.clamp_(0, 255).round_().to(torch.uint8)
        return _centre(resized, self.height, self.width)

    def normalise(self, images: Tensor) -> Tensor:
        """uint8 frames, B × 3 × height × width, as the float32 that the model takes."""
        mean, std = (
            torch.tensor(v, device=images.device).view(3, 1, 1) for v in (self.mean, self.std)
        )
        return images.float().mul_(1 / (255 * std)).sub_(mean / std)

    def _resized(self, h: int, w: int) -> tuple[int, int]:
        height, width = int(self.height / self.crop_share), int(self.width / self.crop_share)
        if self.mode == "squash":
            return height, width
        if self.mode == "longest":
            shrink = max(h / height, w / width)
            return max(1, round(h / shrink)), max(1, round(w / shrink))
        return (height, height * w // h) if h * width <= w * height else (width * h // w, width)


def _centre(image: Tensor, height: int, width: int) -> Tensor:
    """Crop or pad about the centre, rounding as torchvision does."""
    down, across = max(height - image.shape[1], 0), max(width - image.shape[2], 0)
    if down or across:
        image = F.pad(image, (across // 2, across - across // 2, down // 2, down - down // 2))
    top, left = round((image.shape[1] - height) / 2), round((image.shape[2] - width) / 2)
    return image[:, top : top + height, left : left + width]
