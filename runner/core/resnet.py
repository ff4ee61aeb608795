"""ResNets, frozen: batch norms folded, channels last, and ReLUs and additions fused.

Shape suffixes: B images, L positions, C channels, H heads, D head width.
"""

import itertools
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.core.linear import FrozenLinear, uses_onednn
from runner.core.transformer import under

_BATCH_NORM_EPS = 1e-5
_HEAD_WIDTH = 64


class ResNet:
    """CLIP's frozen tower, built from float32 tensors under open_clip's names, on their device.

    The stem and the first stage stay in float32 whatever `dtype` is. They turn large, nearly equal
    inputs into small differences, and cause nine tenths of the error when all is bfloat16.
    """

    def __init__(self, tensors: Mapping[str, Tensor], dtype: torch.dtype) -> None:
        self._stem = [
            _Convolution(tensors, f"conv{i}", f"bn{i}", torch.float32, stride=2 if i == 1 else 1)
            for i in (1, 2, 3)
        ]
        self._blocks = _blocks(tensors, dtype, strided=False)
        self._pool = _AttentionPool(under("attnpool.", tensors))

    def __call__(self, images: Tensor) -> Tensor:
        """Unnormalised vectors for normalised images, B × 3 × height × width."""
        return self._pool(self.spatial(images))

    def spatial(self, images: Tensor) -> Tensor:
        """B × L × C, row by row."""
        x = images.contiguous(memory_format=torch.channels_last)
        for convolution in self._stem:
            x = convolution(x)
        return _through(self._blocks, F.avg_pool2d(x, 2))


class PlainResNet:
    """The same for the ImageNet ResNet-50 and its deeper kin, under timm's names."""

    def __init__(self, tensors: Mapping[str, Tensor], dtype: torch.dtype) -> None:
        self._stem = _Convolution(tensors, "conv1", "bn1", torch.float32, stride=2)
        self._blocks = _blocks(tensors, dtype, strided=True)

    def __call__(self, images: Tensor) -> Tensor:
        return self.spatial(images).mean(1)

    def spatial(self, images: Tensor) -> Tensor:
        x = self._stem(images.contiguous(memory_format=torch.channels_last))
        return _through(self._blocks, F.max_pool2d(x, 3, stride=2, padding=1))


def _blocks(
    tensors: Mapping[str, Tensor], dtype: torch.dtype, strided: bool
) -> "list[_Bottleneck]":
    """A stage's first block halves the size, by its stride or else by averaging."""
    blocks = []
    for stage in (1, 2, 3, 4):
        for block in itertools.count():
            if not (own := under(f"layer{stage}.{block}.", tensors)):
                break
            halves, own_dtype = stage > 1 and block == 0, dtype if stage > 1 else torch.float32
            blocks.append(
                _Bottleneck(own, own_dtype, 1 + (halves and strided), halves and not strided)
            )
    return blocks


def _through(blocks: "list[_Bottleneck]", x: Tensor) -> Tensor:
    for block in blocks:
        x = block(x)
    return x.float().flatten(2).mT


class _Convolution:
    def __init__(
        self,
        tensors: Mapping[str, Tensor],
        conv: str,
        norm: str,
        dtype: torch.dtype,
        stride: int = 1,
    ) -> None:
        scale = (
            tensors[f"{norm}.weight"] / (tensors[f"{norm}.running_var"] + _BATCH_NORM_EPS).sqrt()
        )
        weight = tensors[f"{conv}.weight"] * scale.view(-1, 1, 1, 1)
        self._weight = weight.to(dtype, memory_format=torch.channels_last)
        self._bias = (tensors[f"{norm}.bias"] - scale * tensors[f"{norm}.running_mean"]).to(dtype)
        self._padding, self._stride = [weight.shape[-1] // 2] * 2, [stride] * 2
        self._geometry = (self._padding, self._stride, [1, 1], 1)
        self._packed = False

    def __call__(self, x: Tensor, relu: bool = True, onto: Tensor | None = None) -> Tensor:
        """The convolution, added to `onto` (which may be overwritten), then a ReLU."""
        x = x.to(self._bias.dtype)
        if relu and x.is_cuda and torch.version.cuda:  # ROCm's devices go by the name too
            layout = (self._stride, self._padding, [1, 1], 1)
            if onto is None:
                return torch.cudnn_convolution_relu(x, self._weight, self._bias, *layout)
            return torch.cudnn_convolution_add_relu(x, self._weight, onto, 1, self._bias, *layout)
        if not uses_onednn(self._bias):
            y: Tensor = F.conv2d(x, self._weight, self._bias, self._stride, self._padding)
            y = y if onto is None else y.add_(onto)
            return torch.relu_(y) if relu else y
        ops = torch.ops.mkldnn
        if not self._packed:  # the best layout depends on the input's size
            self._weight = ops._reorder_convolution_weight(self._weight, *self._geometry, x.shape)
            self._packed = True
        arguments = (x, self._weight, self._bias, *self._geometry)
        fused: Tensor = (
            ops._convolution_pointwise(*arguments, "relu" if relu else "none", [], "")
            if onto is None
            else ops._convolution_pointwise_.binary(onto, *arguments, "add", 1.0, "relu", [], "")
        )
        return fused


class _Bottleneck:
    def __init__(
        self, own: Mapping[str, Tensor], dtype: torch.dtype, stride: int, averages: bool
    ) -> None:
        self._convolutions = [
            _Convolution(own, f"conv{i}", f"bn{i}", dtype, stride if i == 2 else 1)
            for i in (1, 2, 3)
        ]
        self._dtype, self._averages, self._shortcut = dtype, averages, None
        if "downsample.0.weight" in own:
            self._shortcut = _Convolution(own, "downsample.0", "downsample.1", dtype, stride)

    def __call__(self, x: Tensor) -> Tensor:
        narrow, mix, widen = self._convolutions
        x = x.to(self._dtype)
        y = mix(narrow(x))
        if self._averages:
            x, y = F.avg_pool2d(x, 2), F.avg_pool2d(y, 2)
        return widen(y, onto=self._shortcut(x, relu=False) if self._shortcut else x)


class _AttentionPool:
    """Only the mean position asks, so its query is taken back through the key matrix, and the
    value matrix is applied after the averaging. No position is ever projected."""

    def __init__(self, own: Mapping[str, Tensor]) -> None:
        self._positions = own["positional_embedding"].clone()
        scale = _HEAD_WIDTH**-0.5
        self._query = FrozenLinear(
            own["q_proj.weight"] * scale, own["q_proj.bias"] * scale, torch.float32
        )
        self._key_HDC = own["k_proj.weight"].unflatten(0, (-1, _HEAD_WIDTH)).clone()
        self._value_HDC = own["v_proj.weight"].unflatten(0, (-1, _HEAD_WIDTH)).clone()
        bias = own["c_proj.bias"] + own["c_proj.weight"] @ own["v_proj.bias"]
        self._project = FrozenLinear(own["c_proj.weight"], bias, torch.float32)

    def __call__(self, x_BLC: Tensor) -> Tensor:
        x_BLC = torch.cat([x_BLC.mean(1, keepdim=True), x_BLC], dim=1) + self._positions
        q_BHD = self._query(x_BLC[:, 0]).unflatten(1, (-1, _HEAD_WIDTH))
        q_BHC = torch.einsum("bhd,hdc->bhc", q_BHD, self._key_HDC)
        pooled_BHC = (q_BHC @ x_BLC.mT).softmax(-1) @ x_BLC
        return self._project(torch.einsum("bhc,hdc->bhd", pooled_BHC, self._value_HDC).flatten(1))
