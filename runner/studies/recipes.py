"""Which methods a comparison runs, with what, and under which rules of selection."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from runner.config.methods import ComparisonConfig
from runner.datasets.manifest import Groups
from runner.datasets.tables import read_file
from runner.datasets.text_files import decode
from runner.encoders.text import TextEncoder
from runner.errors import InputError, unknown
from runner.evaluators.fitting import Recipe
from runner.evaluators.vocabulary import StoredVocabulary, VocabularyVectors
from runner.methods import Method
from runner.methods.data import SUPERVISIONS, Prompts
from runner.methods.registry import METHODS, load_plugin
from runner.store.features import VectorSource
from runner.studies.method_prompts import prompts_for
from runner.studies.prompted import class_prompts, plain

_GROUP_RULES = ("group_mean", "worst_group")


def choose_methods(config: ComparisonConfig) -> list[Recipe]:
    """With their grids, and as yet without their inputs."""
    known = {name: Recipe(name, own.grid) for name, own in METHODS.items()}
    for file in dict.fromkeys(config.plugins):
        plugin = decode(read_file(file, "plugin"), f"The plugin {file}"), Path(file).name
        for name, own in load_plugin(*plugin).items():
            if name in known or name == "all":
                raise InputError(f"{file}: there is a method named {name!r} already.")
            known[name] = Recipe(name, dict(own.grid), plugin)
    for name in {*config.method, *config.grid} - {*known, "all"}:
        raise unknown("method", name, known)
    wanted = known if "all" in config.method else config.method
    return [_with_grid(known[name], config.grid.get(name, {})) for name in wanted]


def _with_grid(recipe: Recipe, given: Mapping[str, Sequence[Any]]) -> Recipe:
    grid = dict(recipe.grid)
    for name, values in given.items():
        if name not in grid:
            raise unknown(f"setting of {recipe.name}:", name, grid)
        grid[name] = [_like(value, recipe, name) for value in values]
    return dataclasses.replace(recipe, grid=grid)


def _like(value: Any, recipe: Recipe, name: str) -> Any:
    """A config's values are all text, and are read as the method's own are."""
    declared = recipe.grid[name]
    spelt = {str(own).lower(): own for own in declared} | (
        {"null": None} if None in declared else {}
    )
    if str(value).lower() in spelt:
        return spelt[str(value).lower()]
    for kind in (kind for kind in (bool, float, int) if kind in set(map(type, declared))):
        with suppress(ValidationError):
            number = TypeAdapter(kind).validate_python(value)
            if recipe.plugin or 0 <= number < math.inf:
                return number
    if recipe.plugin and str in set(map(type, declared)):
        return str(value)
    like = ", ".join(map(str, declared))
    raise InputError(f"grid.{recipe.name}.{name}: {value!r} is not a value like {like}.")


class Inputs:
    """What one model and label can give a method, and why they lack the rest."""

    def __init__(
        self, config: ComparisonConfig, model: str, groups: Groups, published: str
    ) -> None:
        self._lacking, self._encoder, self._prompts = dict[str, str](), None, Prompts()
        if not config.backgrounds:
            self._lacking["backgrounds"] = "Add backgrounds=FOLDER."
        if not groups.attribute:
            self._lacking["groups"] = "The data has no groups. Add group=COLUMN."
        contexts = config.contexts or groups.values
        if len(set(contexts)) < 2 or not all(any(map(str.isalpha, own)) for own in contexts):
            self._lacking["contexts"] = "Name the contexts, as in contexts=[land,water]."
        given = config.prompts
        if len(config.label) > 1:  # each takes those of its own classes
            own = set(map(plain, groups.classes))
            given = {name: prompts for name, prompts in given.items() if plain(name) in own}
        try:
            self._encoder = TextEncoder.find(model)
            classes = class_prompts(given, groups.classes, [self._encoder])
        except InputError as error:
            if self._encoder and given:
                raise
            needs = ["prompts", *["text", "contexts"] * (not self._encoder)]
            self._lacking |= dict.fromkeys(needs, str(error))
            return
        is_as_published = not (given or config.contexts)
        known = (published * is_as_published, groups.label, groups.attribute)
        self._prompts = prompts_for(known, classes, contexts)
        self._encoder.flops([p for own in self._prompts.in_context for p in own])  # is there room?

    def lacking(self, method: Method) -> str | None:
        needs = [*method.needs, *["groups"] * method.supervision.endswith("groups")]
        return next((self._lacking[need] for need in needs if need in self._lacking), None)

    def words(self, precision: str) -> VocabularyVectors | None:
        """The vocabulary, for the methods that use one if the model has a text tower."""
        return VocabularyVectors(self._encoder, precision, "concepts") if self._encoder else None

    def given_to(
        self, recipe: Recipe, backgrounds: VectorSource | None, words: StoredVocabulary | None
    ) -> Recipe:
        needs = set(recipe.method.needs)
        prompts = Prompts(self._prompts.classes) if "prompts" in needs else Prompts()
        return dataclasses.replace(
            recipe,
            text_encoder=self._encoder if needs - {"backgrounds"} else None,
            prompts=self._prompts if "contexts" in needs else prompts,
            backgrounds=backgrounds if "backgrounds" in needs else None,
            words=words if "vocabulary" in needs else None,
        )


def rules_for(method: Method, asked: Sequence[str], has_groups: bool) -> Iterator[tuple[str, str]]:
    """Each rule, with the supervision that the method has used once that rule has chosen."""
    level, rules = SUPERVISIONS.index(method.supervision), list[str]()
    for rule in asked if len(method.settings) > 1 or method.scores_itself else ["default"]:
        if rule != "auto":
            rules.append(rule)
        elif method.scores_itself:
            rules.append("own")
        else:
            rules += [["default"], ["worst_class"], [], []][level] + ["worst_group"] * has_groups
    for rule in dict.fromkeys(rules):
        used = 0 if rule == "default" else 2 if rule in _GROUP_RULES and has_groups else 1
        yield rule, SUPERVISIONS[max(level, used)]
