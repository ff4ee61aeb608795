"""The multi-label study's images: what is trained on, what is held out, and what is scored."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from runner import locations
from runner.config.multilabel import MultilabelConfig
from runner.datasets.multilabel import read_labelled, shared_labels
from runner.datasets.multilabel.labelled import IGNORED, PRESENT, Columns, Labelled
from runner.datasets.tables import name_some
from runner.encoders.image import ImageEncoder
from runner.errors import InputError
from runner.evaluators.multilabel.examples import Examples
from runner.studies.base import Embedder
from runner.studies.image_data import embed_or_refuse, skipped_note

HELD_OUT_SHARE = 0.2
_FEWEST_IMAGES = 5


@dataclass(frozen=True)
class Splits:
    most: Examples
    held_out: Examples
    """With `most`, the data's training images. Pairs are discovered on these two."""
    train: Examples
    test: Examples
    notes: list[str]


class LabelledData:
    """Reads the labels and finds every encoder, to refuse bad input before any compute."""

    def __init__(self, config: MultilabelConfig, embedder: Embedder) -> None:
        self._config, self._embedder = config, embedder
        data = read_labelled(config.data, config.reading)
        self.name, self.labels, self._notes = data.name, data.labels, list(data.notes)
        self.objects = [label not in data.stuff for label in data.labels]
        columns = Columns(data.labels)
        self.pairs = [
            (columns.find(biased, "pairs"), columns.find(context, "pairs"))
            for biased, context in config.pairs
        ]
        self.pairs = list(dict.fromkeys(self.pairs))
        if same := [data.labels[b] for b, c in self.pairs if b == c]:
            raise InputError(f"pairs: {same[0]!r} can't be its own context.")

        self._train = self._checked(data.of_split("train"), "training", _FEWEST_IMAGES)
        self._test: Labelled | None = None
        self.tested_on = f"{data.name} (held out of training)"
        if config.test_on == "held_out" and not self.pairs:
            self._notes.append(
                "The pairs were found on these same held-out images, as those on which the linear "
                "baseline does worst. So exclusive gains over it are overstated here."
            )
        if config.test_on != "held_out":
            other = self._target(config) if config.target else data
            self._test, self.tested_on = (
                self._checked(other.of_split("test"), "test", 1),
                other.name,
            )
        if unseen := np.array(data.labels)[~(self._train.truth == PRESENT).any(0)].tolist():
            self._notes.append(f"No training image has these labels: {name_some(unseen)}.")
        self._encoders = {
            (model, resize): ImageEncoder.find(model, resize, spatial=True)
            for model in config.model
            for resize in config.resize
        }
        self._embedded: dict[tuple[str, ...], Splits] = {}

    def embed(self, settings: Mapping[str, Any]) -> Splits:
        model, resize, precision = key = tuple(
            settings[n] for n in ("model", "resize", "precision")
        )
        if key not in self._embedded:
            self._embedded[key] = self._embed(self._encoders[model, resize], precision)
        return self._embedded[key]

    def _embed(self, encoder: ImageEncoder, precision: str) -> Splits:
        parts = [self._train, *([self._test] if self._test else [])]
        images = pd.concat([part.images for part in parts], ignore_index=True)
        skip = "skip_unreadable=true", self._config.skip_unreadable
        named = images.assign(id=images["path"])
        done = embed_or_refuse(self._embedder, named, encoder, precision, *skip)
        truth = np.concatenate([part.truth for part in parts])
        everything = Examples(encoder, done.features, truth, images["path"].tolist())

        count = len(self._train.images)
        order = np.random.default_rng(self._config.split_seed).permutation(count)
        is_training = np.arange(len(images)) < count
        is_held_out = np.isin(np.arange(len(images)), order[: int(HELD_OUT_SHARE * count)])
        most, held_out, train, test = (
            everything.take(rows & done.usable)
            for rows in (is_training & ~is_held_out, is_held_out, is_training, ~is_training)
        )
        if not self._test:
            train, test = most, held_out
        if not (len(most) and len(held_out) and len(test)):
            raise InputError(f"Too few images can be read. {skipped_note(done.skipped)}")
        notes = self._notes + [skipped_note(done.skipped)] * bool(done.skipped)
        if twice := len(set(train.features.names()) & set(test.features.names())):
            notes.append(f"{twice:,} of the images that are scored are among the training images.")
        return Splits(most, held_out, train, test, notes)

    def _target(self, config: MultilabelConfig) -> Labelled:
        """The other data set under our labels, of which it ignores those that it lacks."""
        other = read_labelled(config.target, dataclasses.replace(config.reading, labels=()))
        if not (shared := shared_labels(self.labels, other.labels)):
            raise InputError(f"{config.data} and {config.target} have no label in common.")
        truth = np.full((len(other.images), len(self.labels)), IGNORED, np.int8)
        truth[:, list(shared)] = other.truth[:, list(shared.values())]
        self._notes += other.notes
        self._notes.append(f"{other.name} is scored on the {len(shared)} labels that both have.")
        return dataclasses.replace(other, labels=self.labels, truth=truth)

    def _checked(self, data: Labelled, kind: str, fewest: int) -> Labelled:
        images = data.images
        if len(images) < fewest:
            advice = {
                "training": f"It needs {fewest}. A table marks them as train under `split`.",
                "test": "To score a fifth of the training images instead, add test_on=held_out.",
            }
            raise InputError(f"{data.name} has {len(images)} {kind} images. {advice[kind]}")
        if not (data.truth == PRESENT).any():
            raise InputError(f"No {kind} image of {data.name} has a label.")
        missing = images[[stamp is None for stamp in locations.stamps(images["path"].tolist())]]
        if len(missing) and not self._config.skip_unreadable:
            source = missing["listed_in"].iloc[0]
            paths = missing["path"][missing["listed_in"] == source].tolist()
            raise InputError(
                f"{len(paths):,} images that {source} lists are missing: {name_some(paths)}. To "
                "leave them out, add skip_unreadable=true."
            )
        return data
