"""A model in a folder of its own, which needs no store to be applied."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from torch import Tensor

from runner.core.resizing import Preprocess
from runner.datasets.tables import read_file
from runner.encoders.image import ImageEncoder
from runner.errors import InputError
from runner.evaluators.frames import FrameLoader, to_pixels
from runner.store.keys import digest

FORMAT = 1
ABOUT, WEIGHTS = "model.json", "model.safetensors"
_BATCH = 32


def as_files(kind: str, about: Mapping[str, Any], weights: bytes) -> dict[str, bytes]:
    text = json.dumps({"format": FORMAT, "kind": kind, **about}, indent=2, ensure_ascii=False)
    return {ABOUT: text.encode() + b"\n", WEIGHTS: weights}


class Saved:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        content, self.weights = (
            read_file(f"{folder}/{n}", "saved model") for n in (ABOUT, WEIGHTS)
        )
        with self.reading():
            self.about: dict[str, Any] = json.loads(content)
            if self.about["format"] > FORMAT:
                raise InputError(f"{folder} was written by a newer clipskew. Upgrade to read it.")
            self.kind: str = self.about["kind"]

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
            raise InputError(f"The model in {self.folder} is damaged: {error!r:.200}") from error

    def encoder(self, spatial: bool = False) -> ImageEncoder:
        with self.reading():
            encoder = ImageEncoder.find(self.about["model"], self.about["resize"], spatial)
            if digest(encoder.identity) != digest(self.about["encoder"]):
                raise InputError(
                    f"{encoder.model} is not the one that {self.folder} was trained on."
                )
        return encoder


@torch.no_grad()
def apply_to_files(
    paths: Sequence[str], preprocess: Preprocess, device: str, model: Callable[[Tensor], Tensor]
) -> Iterator[NDArray[np.floating] | str]:
    """For each image, the model's output, or why it can't be read."""
    loader = FrameLoader(preprocess, torch.get_num_threads(), _BATCH)
    with closing(loader([{"stamp": "", "path": path} for path in paths])) as loaded:
        while batch := list(islice(loaded, _BATCH)):
            outputs = iter(np.empty((0, 0)))
            if frames := [frame for _, frame in batch if frame is not None]:
                outputs = iter(model(to_pixels(frames, preprocess, device)).cpu().numpy())
            yield from (seen.problem or next(outputs) for seen, _ in batch)
