"""A model's preprocessing, on tensors: resizing on the CPU, and normalising on any device."""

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
        """A uint8 image, channels × h × w, in the model's frame, within two levels of Pillow."""
        if self.mode == "shortest":
            # Scaling up all of a long strip, only to crop it, could take any amount of memory.
            longest = _LONGEST_ASPECT * min(image.shape[1:])
            image = _centre(image, min(image.shape[1], longest), min(image.shape[2], longest))
        # In uint8, this kernel rounds between its two passes as Pillow does. In float32 it doesn't.
        size = self._resized(*image.shape[1:])
        resized = F.interpolate(image[None], size, mode=self.interpolation, antialias=True)[0]
        return _centre(resized, self.height, self.width)

    def normalise(self, images: Tensor) -> Tensor:
        """uint8 frames, B × 3 × height × width, as the float32 that the model takes."""
        # A blocking copy would wait for all the work that the GPU has queued.
        statistics = torch.tensor([self.mean, self.std]).view(2, 3, 1, 1)
        mean, std = statistics.to(images.device, non_blocking=images.is_cuda)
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
