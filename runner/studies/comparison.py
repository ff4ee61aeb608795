"""A comparison's two stages: fit every candidate, and then choose among them and score."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from runner.config.methods import ComparisonConfig
from runner.datasets.manifest import SPLITS, Groups
from runner.datasets.readers import read_manifest
from runner.errors import InputError, unknown
from runner.evaluators.fitting import Fitting, Recipe
from runner.evaluators.group_scores import Scored
from runner.evaluators.selection import Selection
from runner.store.keys import digest
from runner.studies.base import Embedder, Experiment, check_size, vocabulary_stage
from runner.studies.image_data import Embedded, ImageData, skipped_note
from runner.studies.labels import choose_labels, published_name
from runner.studies.prompted import plain
from runner.studies.recipes import Inputs, choose_methods, rules_for


class Comparison:
    def __init__(self, config: ComparisonConfig, embedder: Embedder) -> None:
        self._config, self._store, self._recipes = config, embedder.store, choose_methods(config)
        self._data = ImageData(config, embedder)
        self._labels, self._notes = choose_labels(self._data.manifest, config, every_label=False)
        classes = [plain(name) for groups in self._labels for name in groups.classes]
        for name in set(map(plain, config.prompts)) - set(classes):
            raise unknown("class in prompts:", name, classes)
        self._published = published_name(self._data.manifest)
        self._inputs = {
            (model, groups.label): Inputs(config, model, groups, self._published)
            for model in config.model
            for groups in self._labels
        }
        each = len(self._labels) * len(self._recipes) * len(config.seeds) * 2 * len(config.select)
        check_size(config.count_combinations() * each)
        for groups in self._labels:
            _check_splits(groups)
        if not any(self._usable(*key) for key in self._inputs):
            raise InputError(" ".join(["No method can be run.", *self._left_out()]))
        needs = any("backgrounds" in recipe.method.needs for recipe in self._recipes)
        self._scenes = read_manifest(config.backgrounds) if config.backgrounds and needs else None

    def experiments(self) -> Iterator[Experiment]:
        for settings in self._config.combinations():
            done, backgrounds = self._data.embed(self._data.manifest.images, settings), None
            if self._scenes:
                scenes = self._data.embed_files(self._scenes.images, settings)
                backgrounds = scenes.features.take(scenes.usable)
            for groups in self._labels:
                inputs = self._inputs[key := (settings["model"], groups.label)]
                usable, words = self._usable(*key), None
                needs_words = any("vocabulary" in recipe.method.needs for recipe in usable)
                if needs_words and (vectors := inputs.words(settings["precision"])):
                    yield dataclasses.replace(vocabulary_stage(vectors), stage=-1)
                    words = vectors.stored(self._store)
                if recipes := [inputs.given_to(recipe, backgrounds, words) for recipe in usable]:
                    yield from self._stages(settings, done, groups, recipes)

    def _usable(self, model: str, label: str) -> list[Recipe]:
        return [own for own in self._recipes if not self._inputs[model, label].lacking(own.method)]

    def _left_out(self) -> list[str]:
        causes: dict[str, dict[str, None]] = {}
        for inputs in self._inputs.values():
            for recipe in self._recipes:
                if cause := inputs.lacking(recipe.method):
                    causes.setdefault(cause, {})[recipe.name] = None
        return [f"Left out: {', '.join(names)}. {cause}" for cause, names in causes.items()]

    def _stages(
        self, settings: dict[str, Any], done: Embedded, groups: Groups, recipes: Sequence[Recipe]
    ) -> Iterator[Experiment]:
        config, named = self._config, {recipe.digest: recipe for recipe in recipes}
        _check_splits(groups.take(done.usable))
        train, val, test = (done.usable & (groups.split == i) for i in range(len(SPLITS)))
        labels, skew = np.stack([groups.y, groups.context]), config.skew_validation
        skew = bool(groups.attribute) and (
            self._published == "waterbirds" if skew == "auto" else skew
        )
        shared = self._data.encoders[settings["model"], settings["resize"]], settings["precision"]
        vectors = done.features.take(train), done.features.take(val)
        fitting = Fitting(
            *shared, groups.classes, *vectors, labels[:, train], labels[:, val], skew, named
        )
        fits = pd.DataFrame(
            {"label": groups.label, "method": recipe.name, "recipe": name, "seed": seed}
            for name, recipe in named.items()
            for seed in config.seeds
        )
        yield Experiment(settings, fitting, fits, named_by=("label", "method", "seed"))

        scored = Scored(groups.take(val | test), groups.take(train).sizes("train").tolist())
        selection = Selection(*shared, done.features.take(test), scored, fitting.shelf(self._store))
        both = digest([fitting.identity, selection.identity])
        cells = pd.DataFrame(
            {
                "data": self._data.name,
                "label": groups.label,
                "group": groups.attribute or "none",
                "method": fit.method,
                "select": rule,
                "projection": "none",
                "n_vectors": 0,
                "supervision": supervision,
                "seed": fit.seed,
                "series": digest([both, fit.recipe, rule]),
                "fit": key,
                "skewed_validation": skew,
                "images_skipped": len(done.skipped),
                "groups": groups.names,
            }
            for fit, key in zip(fits.itertuples(), fitting.keys(fits), strict=True)
            for rule, supervision in rules_for(
                named[fit.recipe].method, config.select, bool(groups.attribute)
            )
        )
        notes = self._data.notes + self._notes + self._left_out()
        notes += [skipped_note(done.skipped)] * bool(done.skipped)
        yield Experiment(
            settings, selection, cells, notes, 1, ("label", "method", "select", "seed")
        )


def _check_splits(groups: Groups) -> None:
    for number, split in enumerate(SPLITS):
        if not (groups.split == number).any():
            raise InputError(
                f"The data has no {split} images, and a comparison needs all three. Give its "
                "table a column `split` of train, val and test, or let `clipskew audit` make one."
            )
    for absent in set(range(len(groups.classes))) - set(groups.y[groups.split == 0].tolist()):
        raise InputError(f"The class {groups.classes[absent]!r} has no training images.")
