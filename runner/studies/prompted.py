"""What the studies that classify by prompts share: prompts for a data set's classes, and cells."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from runner.config.images import ClassifierConfig, Prompts
from runner.datasets.manifest import Groups
from runner.encoders.text import TextEncoder
from runner.errors import InputError, unknown
from runner.evaluators.classification import Classification
from runner.evaluators.group_scores import Scored
from runner.store.features import Features
from runner.studies.base import Embedder, Experiment, check_size
from runner.studies.image_data import ImageData, skipped_note

# The paper's prompts, for classes whose names make poor ones.
_KNOWN_PROMPTS = {
    "not blond hair": "a photo of a celebrity with dark hair",
    "blond hair": "a photo of a celebrity with blond hair",
}


class Prompted:
    def __init__(self, config: ClassifierConfig, embedder: Embedder) -> None:
        check_size(config.count_combinations() * max(1, len(config.prompts)))
        self.data = ImageData(config, embedder)
        self.groups = self.data.manifest.groups(config.label, config.group)
        check_classifiable(self.groups)
        self._encoders = {model: TextEncoder.find(model) for model in config.model}
        self._sets = [
            class_prompts(given, self.groups.classes, self._encoders.values())
            for given in config.prompts or [{}]
        ]

    def in_splits(self, *splits: str) -> NDArray[np.bool_]:
        return self.groups.in_splits(*splits)

    def experiment(
        self,
        settings: Mapping[str, Any],
        features: Features,
        rows: NDArray[np.bool_],
        usable: NDArray[np.bool_],
        skipped: list[str],
        **columns: str,
    ) -> Experiment:
        """`features` are those of the manifest's `rows`, of which the `usable` ones are scored."""
        scored = Scored(self.groups.take(rows).take(usable), self.groups.sizes("train").tolist())
        if not scored.groups.sizes("test").any():
            raise InputError(f"No test image can be read. {skipped_note(skipped)}")
        encoder = self._encoders[settings["model"]]
        cells = pd.DataFrame(
            {
                "data": self.data.name,
                "label": self.groups.label,
                "group": self.groups.attribute or "none",
                "method": "zero_shot",
                "projection": "none",
                "n_vectors": 0,
                "supervision": "none",
                "seed": 0,
                **columns,
                "prompt_set": prompt_set_names(self._sets),
                "prompts": [json.dumps(own, ensure_ascii=False) for own in self._sets],
                "images_skipped": len(skipped),
            }
        )
        evaluator = Classification(encoder, settings["precision"], features.take(usable), scored)
        notes = self.data.notes + [skipped_note(skipped)] * bool(skipped)
        return Experiment(dict(settings), evaluator, cells, notes)


def check_classifiable(groups: Groups) -> None:
    if len(groups.classes) < 2:
        raise InputError(f"The data has only one class, {groups.classes[0]!r}.")
    if not groups.sizes("test").any():
        raise InputError("The data has no test images. Data with no split at all is all test data.")


def class_prompts(
    given: Prompts, classes: list[str], encoders: Iterable[TextEncoder]
) -> list[list[str]]:
    """Each class's prompts, in order. With none given, the defaults."""
    prompts = _in_class_order(given, classes) if given else _default_prompts(classes)
    for encoder in encoders:
        _check_distinct(prompts, classes, encoder)
    return prompts


def _default_prompts(classes: list[str]) -> list[list[str]]:
    if set(classes) == _KNOWN_PROMPTS.keys():
        return [[_KNOWN_PROMPTS[name]] for name in classes]
    if odd := [
        c
        for c in classes
        if not any(map(str.isalpha, c)) or c.lower() in ("true", "yes") or c.startswith("not ")
    ]:
        example = ", ".join(f"{name}: ..." for name in classes[:2])
        raise InputError(f"The class name {odd[0]!r} makes no prompt. Add 'prompts={{{example}}}'.")
    return [[f"a photo of a {name.replace('_', ' ')}"] for name in classes]


def plain(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def _in_class_order(prompts: Prompts, classes: list[str]) -> list[list[str]]:
    given = {plain(name): own for name, own in prompts.items()}
    if len(given) < len(prompts):
        raise InputError("prompts: a class is given twice, in two spellings.")
    for name in given.keys() - set(map(plain, classes)):
        raise unknown("class in prompts:", name, classes)
    for name in classes:
        if plain(name) not in given:
            raise InputError(f"prompts: the class {name!r} has none.")
    return [given[plain(name)] for name in classes]


def _check_distinct(prompts: list[list[str]], classes: list[str], encoder: TextEncoder) -> None:
    """Tokenising also refuses a prompt that is too long."""
    seen: dict[frozenset[tuple[int, ...]], str] = {}
    for name, own in zip(classes, prompts, strict=True):
        tokens = frozenset(tuple(encoder.tokenizer.encode(prompt)) for prompt in own)
        if seen.setdefault(tokens, name) != name:
            raise InputError(f"prompts: {seen[tokens]!r} and {name!r} have the same ones.")


def prompt_set_names(sets: list[list[list[str]]]) -> list[str]:
    """Such as "a photo of a landbird/waterbird": what the classes' first prompts share, once."""
    names: list[str] = []
    for prompts in sets:
        words = [own[0].split() for own in prompts]
        before: list[str] = []
        after: list[str] = []
        for end, shared in ((0, before), (-1, after)):
            while all(len(own) > 1 and own[end] == words[0][end] for own in words):
                shared.append([own.pop(end) for own in words][0])  # noqa: RUF015
        differing = "/".join(" ".join(own) for own in words[:3]) + "/…" * (len(words) > 3)
        size = max(map(len, prompts))
        name = " ".join([*before, differing, *reversed(after)]) + f" (ensemble of {size})" * (
            size > 1
        )
        names.append(name if name not in names else f"{name} [{len(names) + 1}]")
    return names
