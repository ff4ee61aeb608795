"""From the projections that a config names to the vectors that each seed projects out."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from runner import locations
from runner.config.probes import PAPERS_PROJECTIONS, PROJECTIONS, SOURCES, DistillerConfig, Source
from runner.datasets.outlines import outlined
from runner.datasets.tables import column_name
from runner.encoders.text import TextEncoder
from runner.errors import InputError
from runner.evaluators.spans import Context, Span, Texts, WithoutOwn, WithoutSpan
from runner.store.features import VectorSource
from runner.store.keys import digest
from runner.studies.image_data import Embedded, skipped_note
from runner.studies.labels import published_name
from runner.studies.pools import Lacking, Pool, Pools
from runner.studies.probed import Draw, Line, Mask, Probed, View, plain_line

_PATHS_LOOKED_FOR = 50


@dataclass(frozen=True)
class _Wanted:
    """A projection at one size. It has a pool of images, or a text, for each value of a column."""

    name: str
    source: Source
    count: int
    context: Context | None
    pools: Sequence[Pool] = ()
    texts: Sequence[str] = ()

    def combine(self, each: list[list[int]]) -> list[list[int]]:
        """From each value's own vectors to those that its images lose."""
        if self.source.use == "own":
            return each
        if self.source.use == "all":
            return [[row for own in each for row in own]]
        return [[row for own in each if own is not mine for row in own] for mine in each]

    @property
    def n_vectors(self) -> int:
        return len(self.combine([[0] * self.count for _ in self.pools or self.texts])[0])


@dataclass(frozen=True)
class _Material:
    vectors: VectorSource
    names: list[str]
    shown: list[str]
    """How the results name each vector."""
    rows: Mapping[tuple[Pool, int], list[int]]
    """Each pool's draw under each seed."""


class Projections:
    """Decides, before any compute, which lines the data allows. Each other one leaves a note."""

    def __init__(self, config: DistillerConfig, task: Probed) -> None:
        self._config, self._task, self._manifest = config, task, task.data.manifest
        self._attribute = self._manifest.attribute(config.group)
        self._pools = Pools(config, self._manifest, self._attribute)
        self._drawn = cache(Pool.draw)  # every model takes the same images
        self._contexts: dict[str, tuple[list[str], Context]] = {}
        self._wanted: list[_Wanted] = []
        self._own = self._erased = None
        presets = {
            "auto": PAPERS_PROJECTIONS.get(published_name(self._manifest), PROJECTIONS),
            "all": PROJECTIONS,
        }
        names = list(dict.fromkeys(n for p in config.projection for n in presets.get(p, [p])))
        self._plain = "none" in names
        self._left_out: dict[str, list[str]] = {}
        for name in names:
            try:
                self._prepare(name)
            except Lacking as reason:
                self._left_out.setdefault(str(reason), []).append(name)
        task.notes += [f"Left out: {', '.join(own)}. {why}" for why, own in self._left_out.items()]
        task.notes += self._pools.notes
        self.text_encoders = self._find_text_encoders()
        if not any(self.text_encoders or wanted.pools for wanted in self._wanted):
            self._wanted = []
        if not len(self):
            raise InputError(" ".join(["No row can be run.", *task.notes]))

    def __len__(self) -> int:
        return (
            self._plain + len(self._wanted) + (self._own is not None) + (self._erased is not None)
        )

    def _prepare(self, name: str) -> None:
        config = self._config
        if name == "own_background":
            own = self._pools.own_backgrounds
            some = own["path"].iloc[:: max(1, len(own) // _PATHS_LOOKED_FOR)]
            if not any(map(locations.is_file, some)):
                raise Lacking(
                    f"The images' own backgrounds, such as {own['id'].iloc[0]}, are not in "
                    f"{config.backgrounds}. For Waterbirds, give Places365's data_large."
                )
            self._own = own
        elif name == "background_removed":
            if not (config.masks or config.boxes):
                raise Lacking("Add masks=FOLDER, or boxes=TABLE.")
            self._erased = outlined(self._manifest.images, config.masks, config.boxes)
        elif name != "none":
            self._prepare_source(name, SOURCES[name])

    def _prepare_source(self, name: str, source: Source) -> None:
        config = self._config
        by_column = source.pool in ("group", "subclass")
        values, context = self._column(source.pool) if by_column else ([source.pool], None)
        wanted = _Wanted(name, source, 1, None if source.use == "all" else context)
        if source.material == "text":
            texts = [
                config.texts.get(column_name(v), f"a photo of {v.replace('_', ' ')}")
                for v in values
            ]
            self._add(dataclasses.replace(wanted, texts=texts))
            return
        pools = [self._pools.find(source.material, value) for value in values]
        smallest = min(pools, key=lambda pool: len(pool.images))
        for count in config.n_vectors or source.counts:
            if count <= len(smallest.images):
                self._add(dataclasses.replace(wanted, count=count, pools=pools))
                continue
            too_few = smallest.too_few(count, len(smallest.images))
            if config.n_vectors:
                raise InputError(f"{name}: {too_few}")
            self._left_out.setdefault(too_few, []).append(f"{name} with {count}")

    def _add(self, wanted: _Wanted) -> None:
        for encoder in self._task.data.encoders.values():
            if wanted.n_vectors >= encoder.width:
                raise InputError(
                    f"{wanted.name}: {wanted.n_vectors:,} background vectors would span all "
                    f"{encoder.width} dimensions of {encoder.model}, and leave nothing to classify."
                )
        self._wanted.append(wanted)

    def _column(self, which: str) -> tuple[list[str], Context]:
        """The values that the data has in this column, and each image's."""
        column = self._attribute if which == "group" else which
        if column is None:
            raise Lacking("Name the column of each image's background, as in group=COLUMN.")
        if column not in self._manifest.columns:
            raise Lacking(f"The data has no column {column!r}, for each image's kind of scene.")
        if which not in self._contexts:
            try:
                groups = self._manifest.groups(column, "none")
            except InputError as error:
                raise Lacking(str(error)) from error
            present, codes = np.unique(groups.y, return_inverse=True)
            if len(present) < 2:
                raise Lacking(f"The column {column!r} has only one value.")
            self._contexts[which] = [groups.classes[y] for y in present], Context(codes)
        return self._contexts[which]

    def _find_text_encoders(self) -> dict[str, TextEncoder]:
        needing = [wanted.name for wanted in self._wanted if wanted.texts]
        needing += ["zero_shot"] * ("zero_shot" in self._config.method)
        encoders = {}
        for model in self._config.model if needing else ():
            try:
                encoders[model] = TextEncoder.find(model)
            except InputError as error:
                self._task.notes.append(f"Left out: {', '.join(needing)}. {error}")
        for encoder in encoders.values():
            encoder.flops([text for wanted in self._wanted for text in wanted.texts])  # too long?
        return encoders

    def lines(self, settings: Mapping[str, Any]) -> list[Line]:
        """Embeds what they need."""
        task, seeds, images = self._task, self._config.seeds, self._manifest.images
        trains = task.methods != ["zero_shot"]
        held_out, everything = task.in_splits("val", "test"), task.in_splits("train", "val", "test")
        needed = everything if trains else held_out
        lines = []
        if self._plain or self._wanted or self._own is not None:
            has_faces = any(wanted.source.material == "faces" for wanted in self._wanted)
            rows = everything if has_faces else needed
            done = task.data.embed(images[rows], settings)
            view = View.of(rows, done)
            lines = [plain_line(view, seeds)] * self._plain
            lines += self._projected(settings, view, done)
        if self._own is not None:
            rows = needed if settings["refit"] else held_out
            without = _without_own(
                view, View.of(rows, task.data.embed_files(self._own[rows], settings))
            )
            draw = Draw(without if settings["refit"] else view, without)
            lines.append(Line("own_background", 1, dict.fromkeys(seeds, draw), is_oracle=True))
        if self._erased is not None:
            erased = View.of(needed, task.data.embed_files(self._erased[needed], settings))
            draws = dict.fromkeys(seeds, Draw(erased, erased))
            outline = {"outline": "masks" if self._config.masks else "boxes"}
            lines.append(Line("background_removed", 0, draws, is_oracle=True, columns=outline))
        return lines

    def _projected(self, settings: Mapping[str, Any], view: View, done: Embedded) -> list[Line]:
        materials: dict[str, _Material] = {}
        for material in dict.fromkeys(wanted.source.material for wanted in self._wanted):
            own = [wanted for wanted in self._wanted if wanted.source.material == material]
            if material != "text":
                materials[material] = self._draw(own, settings, done)
            elif encoder := self.text_encoders.get(settings["model"]):
                texts = Texts(encoder, list(dict.fromkeys(t for w in own for t in w.texts)))
                materials[material] = _Material(texts, texts.names(), texts.prompts, {})
        return [
            self._line(wanted, materials[wanted.source.material], view, settings["refit"])
            for wanted in self._wanted
            if wanted.source.material in materials
        ]

    def _draw(
        self, wanted: list[_Wanted], settings: Mapping[str, Any], done: Embedded
    ) -> _Material:
        """Only the images that some seed draws are embedded, however large the pools are.

        One that can't be read, or proves to be a copy of a held-out image, gives way to the next.
        """
        most: dict[Pool, int] = {}
        for own in wanted:
            most |= {pool: max(own.count, most.get(pool, 0)) for pool in own.pools}
        banned: frozenset[str] = frozenset()
        while True:
            draws = {
                (pool, seed): self._drawn(pool, seed, count, banned)
                for pool, count in most.items()
                for seed in self._config.seeds
            }
            images = pd.concat(draws.values()).drop_duplicates("path").sort_index()
            if copies := self._pools.copies(images["path"].tolist()):
                banned |= copies
                continue
            if wanted[0].source.material == "faces":
                among = self._manifest.images.index.isin(images.index)
                drawn = Embedded(done.features.take(among), done.usable[among], [])
            else:
                drawn = self._task.data.embed_files(images, settings)
                self._task.notes += [skipped_note(drawn.skipped)] * bool(drawn.skipped)
            if drawn.usable.all():
                break
            banned |= set(images["path"][~drawn.usable])
        place = pd.Index(images["path"])
        rows = {key: place.get_indexer(own["path"]).tolist() for key, own in draws.items()}
        return _Material(drawn.features, drawn.features.names(), images["id"].tolist(), rows)

    def _line(self, wanted: _Wanted, material: _Material, view: View, refit: bool) -> Line:
        draws, made = {}, dict[str, Draw]()
        for seed in self._config.seeds:
            each = [material.rows[pool, seed][: wanted.count] for pool in wanted.pools]
            rows = wanted.combine(each or [[material.shown.index(text)] for text in wanted.texts])
            span = Span.of(material.vectors, material.names, rows, wanted.context)
            shown = json.dumps(
                [[material.shown[i] for i in own] for own in rows], ensure_ascii=False
            )
            draw = Draw(_without_span(view, span) if refit else view, view, span, shown)
            draws[seed] = made.setdefault(span.identity, draw)
        drawn_from = digest([pool.identity for pool in wanted.pools]) if wanted.pools else ""
        return Line(wanted.name, wanted.n_vectors, draws, wanted.context is not None, drawn_from)


def _without_span(view: View, span: Span) -> View:
    def take(rows: Mask) -> VectorSource:
        return WithoutSpan(view.take(rows), span, np.flatnonzero(rows))

    return dataclasses.replace(view, take=take)


def _without_own(view: View, own: View) -> View:
    def take(rows: Mask) -> VectorSource:
        return WithoutOwn(view.take(rows), own.take(rows))

    return View(view.usable & own.usable, view.lost | own.lost, take, view.skipped + own.skipped)
