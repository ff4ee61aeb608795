"""A trained multi-label model: how it is fitted, fed, stored and loaded."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from runner.core.recogniser import Design, Recogniser
from runner.core.recognition import Read, Recipe, score, train
from runner.encoders.image import ImageEncoder, stock_image_tower, stock_spatial
from runner.evaluators.multilabel.examples import Examples


class _Backbone(nn.Module):
    def __init__(self, encoder: ImageEncoder, tensors: dict[str, Tensor] | None) -> None:
        super().__init__()
        self.tower = stock_image_tower(json.loads(encoder.architecture), tensors)

    def forward(self, images: Tensor) -> Tensor:
        return stock_spatial(self.tower, images)


class Network(nn.Module):
    """It takes images if it has a fine-tuned backbone of its own, and otherwise features."""

    def __init__(self, design: Design, backbone: _Backbone | None) -> None:
        super().__init__()
        self.fine_tuned = backbone is not None
        self.backbone, self.head = backbone or nn.Identity(), Recogniser(design)

    def forward(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.head(self.backbone(inputs))
        return logits

    @classmethod
    def load(
        cls, design: Mapping[str, Any], weights: bytes, encoder: ImageEncoder, device: str
    ) -> "Network":
        tensors = safetensors.torch.load(weights)
        fine_tuned = any(name.startswith("backbone.") for name in tensors)
        shape = Design(**{**design, "grid": tuple(design["grid"])})
        network = cls(shape, _Backbone(encoder, None) if fine_tuned else None)
        network.load_state_dict(tensors)
        return network.to(device).eval()

    def as_row(self) -> dict[str, Any]:
        tensors = {name: own.cpu().contiguous() for name, own in self.state_dict().items()}
        trained = [own.detach() for own in self.parameters() if own.grad is not None]
        return {
            "design": json.dumps(dataclasses.asdict(self.head.design)),
            "weights": safetensors.torch.save(tensors),
            "parameters": sum(own.numel() for own in trained),
            "norm": float(nn.utils.get_total_norm(trained)),  # not finite if training diverged
        }

    def reader(self, examples: Examples, device: str) -> Read:
        if self.fine_tuned:
            return examples.pixels(device)
        return examples.spatial(device, pooled=self.head.design.form == "linear")

    def log_odds(self, examples: Examples, device: str, precision: str) -> Tensor:
        return score(self, self.reader(examples, device), len(examples), precision)


@dataclass(frozen=True)
class Fit:
    design: Design
    recipe: Recipe
    seed: int

    def __call__(
        self, examples: Examples, confounders: Mapping[str, Any] | None, device: str, precision: str
    ) -> Network:
        encoder, truth = examples.encoder, torch.tensor(examples.truth)
        backbone = _Backbone(encoder, encoder.tensors()) if self.recipe.backbone_lr else None
        with torch.random.fork_rng([torch.cuda.current_device()] if device == "cuda" else []):
            torch.manual_seed(self.seed)
            network = Network(self.design, backbone)
            if confounders:
                network.head.centres_MF.view(-1).copy_(torch.tensor(confounders["centres"]))
                network.head.priors_M.copy_(torch.tensor(confounders["priors"]))
            read = network.to(device).reader(examples, device)
            train(network.head, network.backbone, read, truth, self.recipe, self.seed, precision)
        return network

    def forward_flops(self, encoder: ImageEncoder) -> float:
        """For one image. Small products run at about half the rate by which shards are sized."""
        return 2 * (self.design.flops + encoder.flops * bool(self.recipe.backbone_lr))

    def flops(self, examples: Examples) -> float:
        return 3 * self.forward_flops(examples.encoder) * len(examples) * self.recipe.epochs
