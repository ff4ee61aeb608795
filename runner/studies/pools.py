"""The images that backgrounds are drawn from, and each seed's draw."""

import hashlib
import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice

import numpy as np
import pandas as pd

from runner import locations
from runner.config.probes import DistillerConfig
from runner.datasets.manifest import Manifest
from runner.datasets.readers import read_manifest
from runner.datasets.scenes import kind_of
from runner.datasets.tables import column_name, name_some
from runner.errors import InputError
from runner.store.keys import digest

OWN_BACKGROUND = "background_path"
_TRUE = ("1", "true", "yes", "y")


class Lacking(Exception):
    """Optional data is absent. The message says what, and how to supply it."""


@dataclass(frozen=True, eq=False)
class Pool:
    name: str
    images: pd.DataFrame
    """`id` and `path`."""

    @cached_property
    def identity(self) -> str:
        return digest(self.images["path"].tolist())

    def draw(self, seed: int, count: int, banned: Collection[str]) -> pd.DataFrame:
        """The first `count` of the seed's order, so that a larger draw holds each smaller one."""
        rng = np.random.default_rng([seed, int(digest(self.name), 16)])
        paths = self.images["path"].array
        allowed = (i for i in rng.permutation(len(paths)) if paths[i] not in banned)
        if len(drawn := list(islice(allowed, count))) < count:
            raise InputError(self.too_few(count, len(drawn)))
        return self.images.iloc[drawn]

    def too_few(self, count: int, usable: int) -> str:
        return f"{count:,} background vectors need as many {self.name}, and there are {usable:,}."


class Pools:
    """No pool holds a validation or test image, or the background of one."""

    def __init__(self, config: DistillerConfig, manifest: Manifest, attribute: str | None) -> None:
        self._config, self._manifest, self._attribute = config, manifest, attribute
        self._found: dict[tuple[str, str], Pool] = {}
        self.notes: dict[str, None] = {}
        self._hash = cache(lambda path: hashlib.sha256(locations.read_bytes(path)).digest())

    def find(self, material: str, value: str) -> Pool:
        if (material, value) not in self._found:
            finders = {"scenes": self._scenes, "faces": self._faces, "irrelevant": self._irrelevant}
            name, images = finders[material](value)
            if images.empty:
                raise Lacking(f"There are no {name}.")
            self._found[material, value] = Pool(name, images[["id", "path"]])
        return self._found[material, value]

    @cached_property
    def own_backgrounds(self) -> pd.DataFrame:
        """A row for each image of the data."""
        if OWN_BACKGROUND not in self._manifest.columns or not self._config.backgrounds:
            raise Lacking(
                "Each image's own background is needed: backgrounds=FOLDER, and its path below "
                f"that in a column `{OWN_BACKGROUND}`. For Waterbirds, give Places365's data_large."
            )
        ids, root = self._manifest.columns[OWN_BACKGROUND], self._config.backgrounds
        root = locations.parent(root) if locations.is_file(root) else root
        return pd.DataFrame({"id": ids, "path": [locations.join(root, id) for id in ids.tolist()]})

    def copies(self, paths: list[str]) -> set[str]:
        """Those with the bytes of a held-out image or background. Few have the size of one."""
        return {
            path
            for path, size in zip(paths, locations.sizes(paths), strict=True)
            if size
            and any(self._hash(path) == self._hash(own) for own in self._by_size.get(size, ()))
        }

    @cached_property
    def _held_out(self) -> pd.Series:
        return self._manifest.images["split"] != "train"

    @cached_property
    def _by_size(self) -> dict[int | None, list[str]]:
        paths = self._manifest.images["path"][self._held_out].tolist()
        with suppress(Lacking):
            paths += self.own_backgrounds["path"][self._held_out].tolist()
        by_size: dict[int | None, list[str]] = {}
        for path, size in zip(paths, locations.sizes(paths), strict=True):
            by_size.setdefault(size, []).append(path)
        return by_size

    def _outside(self, location: str) -> tuple[Manifest, pd.DataFrame]:
        """Another data set, and those of its images that have no part in a held-out one of ours."""
        other, ours = read_manifest(location), self._manifest
        paths = other.images["path"].map(os.path.normpath)
        is_ours = paths.isin(ours.images["path"][self._held_out].map(os.path.normpath))
        if OWN_BACKGROUND in ours.columns:
            # By their endings, since `location` need not be the folder that they start in.
            endings = ours.columns[OWN_BACKGROUND][self._held_out].map(os.path.normpath)
            for depth, own in endings.groupby(endings.str.count("/") + 1):
                is_ours |= paths.map(lambda p, n=depth: "/".join(p.split("/")[-n:])).isin(own)
        if count := is_ours.sum():
            self.notes[
                f"{count:,} images in {location} are validation or test images, or their "
                "backgrounds, and were never drawn."
            ] = None
        return other, other.images[~is_ours]

    @cached_property
    def _kinds(self) -> tuple[pd.DataFrame, pd.Series]:
        scenes, images = self._outside(self._config.backgrounds)
        if locations.is_file(scenes.source) and "label" in scenes.columns:
            return images, scenes.columns["label"][images.index].map(column_name)
        return images, images["id"].map(kind_of)

    def _scenes(self, value: str) -> tuple[str, pd.DataFrame]:
        config = self._config
        if not config.backgrounds:
            raise Lacking("Add backgrounds=FOLDER, with a subfolder for each kind of scene.")
        (images, kinds), value = self._kinds, column_name(value)
        present, taken, absent = list(kinds.unique()), [], []
        wanted = [value] if value in present else config.kinds.get(value, [value])
        for kind in wanted:
            if found := next(
                (k for k in [kind, *config.stand_ins.get(kind, [])] if k in present), None
            ):
                taken.append(found)
                if found != kind:
                    self.notes[f"Among the backgrounds, {found!r} stands in for {kind!r}."] = None
            else:
                absent.append(kind)
        if taken and absent:
            self.notes[
                f"The backgrounds have no {' or '.join(absent)}, so {value!r} is only "
                f"{', '.join(taken)}."
            ] = None
        if not taken and value == "places":
            return "images among the backgrounds", images
        if not taken:
            raise Lacking(
                f"{config.backgrounds} has no subfolder {' or '.join(wanted)}, only "
                f"{name_some(present) or 'loose images'}. Say which to use, as in "
                f"'kinds.{value}=[A, B]'."
            )
        return f"images of {value}", images[kinds.isin(taken)]

    def _faces(self, value: str) -> tuple[str, pd.DataFrame]:
        columns, bald = self._manifest.columns, column_name(self._config.bald)
        if bald not in columns:
            raise Lacking(
                f"The data has no column {bald!r}. Name the one that marks images without the "
                "object, as in bald=COLUMN."
            )
        is_bald = columns[bald].astype("str").map(column_name).isin([bald, *_TRUE])
        in_training = self._manifest.images["split"] == "train"
        images = self._manifest.images[is_bald & in_training & (columns[self._attribute] == value)]
        return f"training images that are {bald} and {value}", images

    def _irrelevant(self, value: str) -> tuple[str, pd.DataFrame]:
        if not self._config.irrelevant_images:
            raise Lacking("Add irrelevant_images=DATA. The paper takes Waterbirds' photos.")
        return "irrelevant images", self._outside(self._config.irrelevant_images)[1]
