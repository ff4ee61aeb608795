"""Figure 1: zero-shot accuracy by group, before and after the background is erased."""

from collections.abc import Iterator

import pandas as pd
from pydantic import Field, model_validator

from runner.config.images import ClassifierConfig, Location
from runner.config.schema import ModelName, Sweep
from runner.datasets.outlines import outlined
from runner.errors import InputError
from runner.reporting.report import Configuration, Report
from runner.studies.base import Embedder, Experiment, Study


class Config(ClassifierConfig):
    model: Sweep[ModelName] = Field(
        ["RN50", "ViT-B-32", "ViT-B-16"],
        description="The encoder, by [its name](running.md#models).",
    )
    masks: Location = Field(
        "", description="A folder with [a mask](zero-shot.md#background_removal) for each image."
    )
    boxes: Location = Field(
        "", description="A table with [a box](zero-shot.md#background_removal) for each image."
    )

    @model_validator(mode="after")
    def _has_outlines(self) -> "Config":
        if self.features:
            raise InputError("this study erases pixels, so it needs images, not features.")
        if bool(self.masks) == bool(self.boxes):
            raise InputError(
                "give either masks=FOLDER or boxes=TABLE. For Waterbirds, "
                "`clipskew data download cub-masks` gets the masks that the paper used."
            )
        return self


def plan(config: Config, embedder: Embedder) -> Iterator[Experiment]:
    from runner.studies.prompted import Prompted

    task = Prompted(config, embedder)
    rows = task.in_splits("test")
    images = task.data.manifest.images[rows]
    erased = outlined(images, config.masks, config.boxes)
    for settings in config.combinations():
        # An image that can't be read fails in both views, and one with a bad mask only here.
        removed = task.data.embed_files(erased, settings)
        original = task.data.embed(images, settings)
        usable = removed.usable & original.usable  # both are scored on the same images
        for background, done in (("original", original), ("removed", removed)):
            yield task.experiment(
                settings,
                done.features,
                rows,
                usable,
                removed.skipped,
                background=background,
                **(
                    {"projection": "background_removed", "supervision": "oracle"}
                    if done is removed
                    else {}
                ),
                outline="masks" if config.masks else "boxes",
            )


def report(config: Config, results: pd.DataFrame) -> Report:
    from runner.reporting.classification import background_report

    return background_report(results)


def configurations(config: Config, results: pd.DataFrame) -> list[Configuration]:
    from runner.reporting.classification import zero_shot_configurations

    return zero_shot_configurations(results, config.swept())


STUDY = Study("background_removal", Config, plan, report, configurations)
