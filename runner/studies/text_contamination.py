"""Figures 3 and 6: does a prompt lean towards scenes that it never mentions?"""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, model_validator

from runner.config.images import ImageConfig
from runner.config.loading import SHIPPED, read_config_file
from runner.datasets.tables import column_name, name_some
from runner.errors import InputError
from runner.reporting.report import Configuration, Report
from runner.studies.base import Embedder, Experiment, Study

Two = Annotated[list[Annotated[str, Field(min_length=1)]], Field(min_length=2, max_length=2)]


class Pair(BaseModel):
    """Each prompt is expected to lean towards the set in the same place, unless it is a control."""

    model_config = ConfigDict(extra="forbid")

    prompts: Two
    images: Two
    control: bool = False

    @model_validator(mode="after")
    def _has_two_sides(self) -> "Pair":
        if any(column_name(a) == column_name(b) for a, b in (self.prompts, self.images)):
            raise ValueError("a pair needs two different prompts and two different image sets.")
        return self


def _papers(key: str) -> Any:
    return Field(default_factory=lambda: read_config_file(SHIPPED / "figure3.yaml")[key])


class Config(ImageConfig):
    label: str = Field(
        "auto", description="The column of classes. `auto` is [the data's own](data.md#data-sets)."
    )
    pairs: Annotated[
        list[Pair],
        Field(min_length=1, description="[Prompts and sets](zero-shot.md#text_contamination)."),
    ] = _papers("pairs")
    stand_ins: Annotated[
        dict[str, str], Field(description="For a set that the data lacks, another in its place.")
    ] = _papers("stand_ins")


def plan(config: Config, embedder: Embedder) -> Iterator[Experiment]:
    from runner.encoders.text import TextEncoder
    from runner.evaluators.similarity import Similarity
    from runner.studies.image_data import ImageData, skipped_note

    data = ImageData(config, embedder)
    labels = data.manifest.groups(config.label, "none")
    classes, notes = _match_sets(config, {labels.classes[y]: y for y in np.unique(labels.y)})
    prompts: dict[str, dict[str, None]] = {}
    for pair in config.pairs:
        for name in pair.images if classes.keys() >= set(pair.images) else ():
            prompts.setdefault(name, {}).update(dict.fromkeys(pair.prompts))
    encoders = {model: TextEncoder.find(model) for model in config.model}
    for encoder in encoders.values():
        encoder.flops([prompt for own in prompts.values() for prompt in own])  # refuses long ones

    rows = np.isin(labels.y, [classes[name] for name in prompts])
    for settings in config.combinations():
        done = data.embed(data.manifest.images[rows], settings)
        all_notes = data.notes + notes + [skipped_note(done.skipped)] * bool(done.skipped)
        for name, own in prompts.items():
            in_set = labels.y[rows] == classes[name]
            if not (in_set & done.usable).any():
                raise InputError(f"No image of the set {name!r} can be read.")
            features = done.features.take(in_set & done.usable)
            columns = {"data": data.name, "prompt": list(own), "images": name}
            more = {
                "source": labels.classes[classes[name]],
                "images_skipped": int((in_set & ~done.usable).sum()),
            }
            evaluator = Similarity(encoders[settings["model"]], settings["precision"], features)
            yield Experiment(settings, evaluator, pd.DataFrame(columns | more), all_notes)


def _match_sets(config: Config, available: Mapping[str, int]) -> tuple[dict[str, int], list[str]]:
    """The class of each image set that the data has, and notes on those that it lacks."""
    known = {column_name(name): y for name, y in available.items()}
    classes, notes, absent = {}, [], []
    for name in dict.fromkeys(name for pair in config.pairs for name in pair.images):
        if column_name(name) in known:
            classes[name] = known[column_name(name)]
        elif column_name(other := config.stand_ins.get(name, name)) in known:
            classes[name] = known[column_name(other)]
            notes.append(f"The data has no {name!r} images, so {other!r} stands in for them.")
        else:
            absent.append(name)
    complete = [pair for pair in config.pairs if classes.keys() >= set(pair.images)]
    sets = name_some(list(available))
    lacking = f"the data has no images of {', '.join(absent)}. Its sets are {sets}"
    if not complete:
        raise InputError(f"No pair can be run: {lacking}.")
    if absent:
        notes.append(f"{len(config.pairs) - len(complete)} pairs were left out: {lacking}.")
    return classes, notes


def _pairs(config: Config) -> list[tuple[list[str], list[str], bool]]:
    return [(pair.prompts, pair.images, pair.control) for pair in config.pairs]


def report(config: Config, results: pd.DataFrame) -> Report:
    from runner.reporting.similarity import contamination_report

    return contamination_report(results, _pairs(config))


def configurations(config: Config, results: pd.DataFrame) -> list[Configuration]:
    from runner.reporting.similarity import contamination_configurations

    return contamination_configurations(results, _pairs(config))


STUDY = Study("text_contamination", Config, plan, report, configurations)
