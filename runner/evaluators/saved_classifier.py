"""A saved linear classifier, as an audit hands it over."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import safetensors.torch
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from runner.core.calibration import Calibration
from runner.core.classifier import Linear
from runner.encoders.image import ImageEncoder, Tower
from runner.errors import InputError
from runner.evaluators.saved import Saved, apply_to_files, as_files
from runner.store.feature_files import FileFeatures, read_mark
from runner.store.features import Vectors
from runner.store.keys import digest
from runner.store.spot_check import spot_check

KIND = "classifier"


def saved_files(
    classes: list[str],
    head: Linear,
    calibration: Calibration,
    encoder: ImageEncoder,
    about: Mapping[str, str],
) -> dict[str, bytes]:
    tensors = {k: v.contiguous() for k, v in (head._asdict() | calibration._asdict()).items()}
    described = {"classes": classes, "model": encoder.model, **about, "encoder": encoder.identity}
    if arguments := _open_clip_arguments(encoder):
        described["open_clip"] = arguments
    files = as_files(KIND, described, safetensors.torch.save(tensors))
    return {f"model/{name}": content for name, content in files.items()}


def _open_clip_arguments(encoder: ImageEncoder) -> dict[str, object]:
    """Under which `open_clip.create_model_and_transforms` gives the same vectors."""
    name, _, tag = encoder.model.partition(":")
    arguments: dict[str, object] = {"model_name": encoder.model}
    if name not in ("hf-hub", "local-dir"):
        quick_gelu = json.loads(encoder.architecture).get("quick_gelu", False)
        arguments = {"model_name": name.replace("/", "-"), "pretrained": tag or "openai"}
        arguments["force_quick_gelu"] = quick_gelu
    return {} if name == "timm" else arguments | {"image_resize_mode": encoder.preprocess.mode}


class SavedClassifier:
    def __init__(self, saved: Saved, device: str) -> None:
        self._saved, self._device = saved, device
        with saved.reading():
            tensors, self.classes = (
                safetensors.torch.load(saved.weights),
                list(saved.about["classes"]),
            )
            self._head = Linear(*(tensors[name] for name in Linear._fields))
            self._calibration = Calibration(*(tensors[name] for name in Calibration._fields))
            if len(self._calibration(self._head(self._head.weight[:1]))[0]) != len(self.classes):
                raise ValueError("its classes and its weights differ in number")
            self._precision, self._model = saved.about["precision"], saved.about["model"]

    @property
    def allows_for_rarity(self) -> bool:
        return bool(self._calibration.offset.any())

    @cached_property
    def _tower(self) -> tuple[ImageEncoder, Tower]:
        encoder = self._saved.encoder()
        precision = encoder.resolve_precision(self._precision, self._device)
        return encoder, encoder.load(self._device, precision)

    def embed(self, paths: Sequence[str]) -> Iterator[Vectors | str]:
        encoder, tower = self._tower
        return apply_to_files(paths, encoder.preprocess, self._device, tower)

    def open_features(self, file: str, images: pd.DataFrame) -> FileFeatures:
        def embed(some: pd.DataFrame) -> list[Vectors | None]:
            return [
                None if isinstance(own, str) else own for own in self.embed(some["path"].tolist())
            ]

        mark = read_mark(file)
        if mark and digest(mark["encoder"]) != digest(self._saved.about.get("encoder")):
            raise InputError(
                f"{file} was made by {mark['model']} with resize={mark['resize']}, whose weights "
                f"or preprocessing are not those of this classifier's {self._model}."
            )
        features = FileFeatures.open(file, images["id"], self._head.weight.shape[1])
        spot_check(features, images, self._model, embed)
        return features

    def __call__(self, vectors: Vectors) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """Each vector's class, and every class's probability."""
        logits = self._head(F.normalize(torch.tensor(vectors, dtype=torch.float32)))
        return logits.argmax(1).numpy(), self._calibration(logits).numpy()
