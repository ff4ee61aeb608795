"""Figure 4: recover each word of a set from its vector, starting from each other word."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field, field_validator

from runner.config.loading import SHIPPED
from runner.config.schema import StudyConfig, Sweep, Template, user_path
from runner.datasets.english import is_offensive
from runner.datasets.tables import name_some
from runner.datasets.words import clean_words, read_words
from runner.evaluators.base import Evaluator
from runner.reporting.report import Configuration, Report
from runner.studies.base import Embedder, Experiment, Study, check_size, vocabulary_stage


class Config(StudyConfig):
    method: Sweep[Literal["paper", "search", "pez"]] = Field(
        ["paper"], description="The paper's, or [our search or PEZ](invert.md#the-search)."
    )
    template: Sweep[Template] = Field(
        ["a photo of a {}"], description='Filled as is: "a photo of a owl".'
    )
    steps: Sweep[Annotated[int, Field(ge=0, le=1_000_000)]] = Field(
        [100], description="For `paper` and `pez`."
    )
    lr: Sweep[Annotated[float, Field(gt=0)]] = Field(
        [0.01], description="Adam's rate, for `paper`."
    )
    cosine_weight: Sweep[Annotated[float, Field(ge=0)]] = Field(
        [1.0], description="λ, for `paper`."
    )
    budget: Sweep[Annotated[int, Field(ge=1, le=1_000_000)]] = Field(
        [20_000], description="The most texts that `search` encodes for a pair."
    )
    words: dict[str, list[str]] = Field(
        default_factory=lambda: {
            name: read_words(SHIPPED / "words" / f"{name}.txt") for name in ("animals", "foods")
        },
        description="Each set's name, and a list or [a file](promptcraft.md#word-lists). It "
        "replaces the default sets.",
    )

    @field_validator("words", mode="before")
    @classmethod
    def _read_sets(cls, sets: Any) -> dict[str, list[str]]:
        if not isinstance(sets, dict):
            sets = {Path(sets).stem if sets and isinstance(sets, str | Path) else "words": sets}
        if not sets:
            raise ValueError("there is no set of words.")
        return {name: _read_set(name, words) for name, words in sets.items()}


def _read_set(name: str, words: Any) -> list[str]:
    if words and isinstance(words, str | Path):
        cleaned = read_words(user_path(words))
    elif isinstance(words, dict | None) or not all(isinstance(word, str) for word in words):
        raise ValueError(f"the set {name!r} must be a file or a list of words, as in [cat, dog].")
    else:
        cleaned = clean_words(words)
    if not cleaned:
        raise ValueError(f"the set {name!r} is empty.")
    return cleaned


def plan(config: Config, embedder: Embedder) -> Iterator[Experiment]:
    check_size(config.count_combinations() * sum(len(w) ** 2 for w in config.words.values()))
    from runner.encoders.text import TextEncoder
    from runner.evaluators.inversion import Inversion, Pez, Search
    from runner.evaluators.vocabulary import VocabularyVectors

    encoders = {model: TextEncoder.find(model) for model in config.model}

    blocked = [word for words in config.words.values() for word in words if is_offensive(word)]
    notes = [
        f"search and pez never write these words, which may offend: {name_some(blocked)}."
    ] * bool(blocked)

    @cache
    def cells(template: str) -> pd.DataFrame:
        grids = (_pairs(name, words, template) for name, words in config.words.items())
        return pd.concat(grids, ignore_index=True)

    for settings in config.combinations():
        encoder = encoders[settings["model"]]
        shared = (encoder, settings["precision"], settings["method"], settings["template"])
        evaluator: Evaluator
        if settings["method"] == "search":
            vocabulary = VocabularyVectors(encoder, settings["precision"])
            yield vocabulary_stage(vocabulary)
            evaluator = Search(*shared, settings["budget"], vocabulary.stored(embedder.store))
        elif settings["method"] == "pez":
            evaluator = Pez(*shared, settings["steps"])
        else:
            evaluator = Inversion(*shared, *(settings[n] for n in ("steps", "lr", "cosine_weight")))
        yield Experiment(
            settings,
            evaluator,
            cells(settings["template"]),
            notes * (settings["method"] != "paper"),
            stage=1,
        )


def _pairs(name: str, words: list[str], template: str) -> pd.DataFrame:
    """`overlap` marks the pairs that `contains` could pass without recovering anything."""
    inside = np.array([[word in other for other in words] for word in words])
    np.fill_diagonal(inside, False)
    in_template = np.array([word in template.lower() for word in words])
    pairs = pd.MultiIndex.from_product([words, words], names=["initial", "target"])
    return pd.DataFrame(
        {
            "data": f"words:{name}",
            "set": name,
            **pairs.to_frame(index=False),
            "overlap": (inside | inside.T | in_template).ravel(),
        }
    )


def report(config: Config, results: pd.DataFrame) -> Report:
    from runner.reporting.inversion import grid_report

    return grid_report(results, config.words)


def configurations(config: Config, results: pd.DataFrame) -> list[Configuration]:
    from runner.reporting.inversion import grid_configurations

    return grid_configurations(results, config.words, list(config.sweeps()))


STUDY = Study("promptcraft_grid", Config, plan, report, configurations)
