"""A multi-label model in a folder of its own, which needs no store to be applied."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError

from runner.core.hardware import resolve_precision
from runner.core.recognition import log_odds
from runner.datasets.tables import read_file
from runner.encoders.image import ImageEncoder
from runner.errors import InputError
from runner.evaluators.frames import FrameLoader, to_pixels
from runner.evaluators.multilabel.network import Network
from runner.store.keys import digest

FORMAT = 1
ABOUT, WEIGHTS = "model.json", "model.safetensors"
_BATCH = 32


def saved_files(result: Mapping[str, Any], model: Mapping[str, Any]) -> dict[str, bytes]:
    about = {
        "format": FORMAT,
        "kind": "multilabel",
        "labels": [own[0] for own in json.loads(result["labels"])["data"]],
        **{name: result[name] for name in ("model", "resize", "variant", "seed", "data")},
        "precision": result["precision_asked"],
        "encoder": json.loads(model["encoder"]),
        "design": json.loads(model["design"]),
    }
    text = json.dumps(about, indent=2, ensure_ascii=False)
    return {ABOUT: text.encode() + b"\n", WEIGHTS: model["weights"]}


class SavedModel:
    def __init__(self, folder: str, device: str) -> None:
        content, weights = (read_file(f"{folder}/{n}", "saved model") for n in (ABOUT, WEIGHTS))
        try:
            about = json.loads(content)
            if about["format"] > FORMAT:
                raise InputError(f"{folder} was written by a newer clipskew. Upgrade to read it.")
            self.labels: list[str] = about["labels"]
            self._encoder = encoder = ImageEncoder.find(about["model"], about["resize"], True)
            if digest(encoder.identity) != digest(about["encoder"]):
                raise InputError(f"{encoder.model} is not the one that {folder} was trained on.")
            self._network = Network.load(about["design"], weights, encoder, device)
            asked = about["precision"]
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
            raise InputError(f"The model in {folder} is damaged: {error!r:.200}") from error
        self._device, self._precision = device, resolve_precision(asked, device)
        self._tower = None
        if not self._network.fine_tuned:
            self._tower = encoder.load(device, encoder.resolve_precision(asked, device))

    @torch.no_grad()
    def chances(self, paths: Sequence[str]) -> Iterator[np.typing.NDArray[np.float64] | str]:
        """For each image, its labels' probabilities, or why it can't be read."""
        preprocess = self._encoder.preprocess
        loader = FrameLoader(preprocess, torch.get_num_threads(), _BATCH)
        with closing(loader([{"stamp": "", "path": path} for path in paths])) as loaded:
            while batch := list(islice(loaded, _BATCH)):
                chances = iter(np.empty((0, 0)))
                if frames := [frame for _, frame in batch if frame is not None]:
                    inputs = to_pixels(frames, preprocess, self._device)
                    inputs = self._tower(inputs).half() if self._tower else inputs
                    chances = iter(
                        log_odds(self._network, inputs, self._precision).sigmoid().numpy()
                    )
                yield from (seen.problem or next(chances) for seen, _ in batch)
