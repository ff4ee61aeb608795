"""Linear classifiers over image vectors: from prompts, or from a stored probe."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.encoders.text import TextEncoder
from runner.store.shards import Shelf


class Linear(NamedTuple):
    weight: Tensor
    """Classes by features."""
    bias: Tensor
    epoch: int | None = None


@dataclass(frozen=True)
class PromptHead:
    encoder: TextEncoder
    prompts: list[list[str]]


@dataclass(frozen=True)
class ProbeHead:
    shelf: Shelf
    key: str
    classes: tuple[int, ...]
    """The class of each of its outputs."""
    task: str
    """Names the labels that it was trained on."""


Head = PromptHead | ProbeHead


def prompt_weights(encoder: TextEncoder, prompts: list[list[str]], device: str) -> Tensor:
    """A unit vector a class: the mean of its prompts' unit vectors, as CLIP's authors take."""
    vectors = F.normalize(encoder.encode([p for own in prompts for p in own], device))
    means = [own.mean(0) for own in vectors.split([len(own) for own in prompts])]
    weights = F.normalize(torch.stack(means))
    if not weights.isfinite().all():
        raise ValueError("a prompt's vector is not finite")
    return weights


def load_heads(heads: Iterable[Head], classes: int) -> list[Linear | None]:
    """On the CPU. None for a probe whose training failed. A class that it never saw never wins."""
    shelves, loaded = {}, list[Linear | None]()
    for head in heads:
        if isinstance(head, PromptHead):
            weight = prompt_weights(head.encoder, head.prompts, "cpu")
            loaded.append(Linear(weight, weight.new_zeros(len(weight))))
            continue
        if head.shelf not in shelves:
            shelves[head.shelf] = head.shelf.read().set_index("key").to_dict("index")
        if (row := shelves[head.shelf].get(head.key)) is None:
            loaded.append(None)
        else:
            outputs, known = (
                torch.tensor(row["weight"]).view(len(row["bias"]), -1),
                list(head.classes),
            )
            weight, bias = (
                outputs.new_zeros(classes, outputs.shape[1]),
                torch.full([classes], -torch.inf),
            )
            weight[known], bias[known] = (
                outputs[: len(known)],
                torch.tensor(row["bias"][: len(known)]),
            )
            loaded.append(Linear(weight, bias, row["epoch"]))
    return loaded
