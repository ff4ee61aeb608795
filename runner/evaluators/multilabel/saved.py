"""A saved multi-label model."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from runner.core.hardware import resolve_precision
from runner.core.recognition import log_odds
from runner.evaluators.multilabel.network import Network
from runner.evaluators.saved import Saved, apply_to_files, as_files

KIND = "multilabel"


def saved_files(result: Mapping[str, Any], model: Mapping[str, Any]) -> dict[str, bytes]:
    about = {
        "labels": [own[0] for own in json.loads(result["labels"])["data"]],
        **{name: result[name] for name in ("model", "resize", "variant", "seed", "data")},
        "precision": result["precision_asked"],
        "encoder": json.loads(model["encoder"]),
        "design": json.loads(model["design"]),
    }
    return as_files(KIND, about, model["weights"])


class SavedModel:
    def __init__(self, saved: Saved, device: str) -> None:
        self._encoder = encoder = saved.encoder(spatial=True)
        with saved.reading():
            self.labels: list[str] = saved.about["labels"]
            self._network = Network.load(saved.about["design"], saved.weights, encoder, device)
            asked = saved.about["precision"]
        self._device, self._precision = device, resolve_precision(asked, device)
        self._tower = None
        if not self._network.fine_tuned:
            self._tower = encoder.load(device, encoder.resolve_precision(asked, device))

    def chances(self, paths: Sequence[str]) -> Iterator[NDArray[np.floating] | str]:
        """For each image, its labels' probabilities, or why it can't be read."""

        def model(pixels: Tensor) -> Tensor:
            inputs = self._tower(pixels).half() if self._tower else pixels
            return log_odds(self._network, inputs, self._precision).sigmoid()

        return apply_to_files(paths, self._encoder.preprocess, self._device, model)
