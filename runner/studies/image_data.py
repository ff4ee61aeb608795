"""A study's images and their vectors, from the store or from the user's file."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from runner import locations
from runner.config.images import ImageConfig
from runner.datasets.manifest import Manifest
from runner.datasets.readers import read_manifest, without_absent
from runner.datasets.tables import name_some
from runner.encoders.image import ImageEncoder
from runner.errors import InputError
from runner.store.feature_files import FileFeatures, read_mark
from runner.store.features import Features, Vectors, gather
from runner.store.keys import digest
from runner.store.spot_check import spot_check
from runner.studies.base import Embedder

MAX_NAMED = 100


@dataclass(frozen=True)
class Embedded:
    features: Features
    usable: NDArray[np.bool_]
    skipped: list[str]
    """Each image that was left out, and why."""


class ImageData:
    """Reads the manifest and the user's features, to refuse bad input before any compute."""

    def __init__(
        self, config: ImageConfig, embedder: Embedder, manifest: Manifest | None = None
    ) -> None:
        self._config, self._embedder = config, embedder
        self.manifest = manifest or read_manifest(config.data)
        self._given = self._open_features(config.features) if config.features else None
        if self._given is not None:
            self._check_coverage(self._given)
        else:
            self.manifest = without_absent(
                self.manifest, config.partial, config.skip_unreadable, config.spell("partial")
            )

        self.name, self.notes = self.manifest.name, list(self.manifest.notes)
        if share := self.manifest.shortfall:
            if not config.partial:
                raise InputError(
                    f"This copy of {self.name} has {share}, so its figures would not be "
                    f"comparable. To use it as it is, add {config.spell('partial')}."
                )
            self.name += f" (partial: {share})"
            self.notes.append(
                f"This is a partial copy of {self.manifest.name}, with {share}. Its figures are "
                "not comparable with those on the whole set."
            )

    @cached_property
    def encoders(self) -> dict[tuple[str, str], ImageEncoder]:
        """All are found before any is used, but after the data is checked, which is quicker."""
        config = self._config
        return {
            (m, resize): ImageEncoder.find(m, resize)
            for m in config.model
            for resize in config.resize
        }

    def embed(self, images: pd.DataFrame, settings: Mapping[str, Any]) -> Embedded:
        """`images` are rows of the manifest."""
        if self._given is not None:
            given = self._given.take(self.manifest.images.index.isin(images.index))
            lacking = [f"{id}: not in the features" for id in images["id"][given.rows < 0]]
            return Embedded(given, given.rows >= 0, lacking)
        return self.embed_files(images, settings)

    def embed_files(self, images: pd.DataFrame, settings: Mapping[str, Any]) -> Embedded:
        """Any images, with an `id`, a `path` and maybe a `mask` or a `box`. Ignores `features`."""
        encoder = self.encoders[settings["model"], settings["resize"]]
        skip = self._config.spell("skip_unreadable"), self._config.skip_unreadable
        return embed_or_refuse(self._embedder, images, encoder, settings["precision"], *skip)

    def _open_features(self, file: str) -> FileFeatures:
        (encoder,) = self.encoders.values()
        mark = read_mark(file)
        if mark and digest(mark["encoder"]) != digest(encoder.identity):
            raise InputError(
                f"{file} was made by {mark['model']} with resize={mark['resize']}, whose weights "
                f"or preprocessing are not those of {encoder.model} with "
                f"resize={self._config.resize[0]}."
            )
        features = FileFeatures.open(file, self.manifest.images["id"], encoder.width)
        if not self._embedder.dry_run:
            spot_check(
                features, self.manifest.images, encoder.model, partial(self._embed_some, encoder)
            )
        return features

    def _check_coverage(self, given: FileFeatures) -> None:
        """Images without a vector are refused, skipped, or left out of a partial copy."""
        found = given.rows >= 0
        lacking = self.manifest.images["id"][~found].tolist()
        is_partial = self.manifest.published and self._config.partial
        if lacking and not (found.any() and (is_partial or self._config.skip_unreadable)):
            how = self._config.spell("partial" if self.manifest.published else "skip_unreadable")
            raise InputError(
                f"{given.location} has no vector for {len(lacking):,} of the {len(found):,} images "
                f"in the data: {name_some(lacking)}."
                + f" To leave them out, add {how}."
                * bool(found.any())
            )
        if is_partial:
            self._given, self.manifest = given.take(found), self.manifest.take(found)

    def _embed_some(self, encoder: ImageEncoder, images: pd.DataFrame) -> list[Vectors | None]:
        ours, problems = self._embedder.embed(images, encoder, "auto")
        readable = ~np.isin(np.arange(len(ours)), problems.index)
        vectors = iter(gather(ours.take(readable)))
        return [next(vectors) if own else None for own in readable]


def embed_or_refuse(
    embedder: Embedder,
    images: pd.DataFrame,
    encoder: ImageEncoder,
    precision: str,
    how: str,
    skip: bool,
) -> Embedded:
    """Every usable image is embedded and stored before the others are refused, all by name."""
    features, problems = embedder.embed(images, encoder, precision)
    ids = images["id"].iloc[problems.index]
    named = [f"{id}: {problem}" for id, problem in zip(ids, problems, strict=True)]
    if named and (not skip or len(named) == len(images)):
        lines = [f"  {line}" for line in named[:MAX_NAMED]]
        if len(named) > MAX_NAMED and not embedder.dry_run:
            listing = f"{embedder.store}/unreadable/{digest(named)[:8]}.txt"
            locations.write_bytes(listing, "\n".join([*named, ""]).encode())
            lines.append(f"  and more. {listing} has them all.")
        advice = f" Mend them, or leave them out with {how}. The others' vectors are kept."
        head = f"{len(named):,} of {len(images):,} images can't be read." + advice * (
            len(named) < len(images)
        )
        raise InputError("\n".join([head, *lines]))
    return Embedded(features, ~np.isin(np.arange(len(images)), problems.index), named)


def skipped_note(skipped: list[str]) -> str:
    return f"{len(skipped):,} unreadable images were left out: {name_some(skipped, '; ')}."
