"""The settings of every study that reads images."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from runner.config.loading import read_config_file
from runner.config.schema import StudyConfig, Sweep, user_path
from runner.datasets.text_files import read_text
from runner.errors import InputError
from runner.locations import S3
from runner.store.feature_files import read_mark

Resize = Literal["crop", "pad", "squash"]
Prompts = dict[str, list[str]]
"""Each class's name, and its prompts. Several are an ensemble."""


def location(value: Any) -> Any:
    if not isinstance(value, str | Path) or value == "":
        return value
    scheme, is_url, rest = str(value).partition("://")
    if is_url and (f"{scheme}://" != S3 or "@" in rest.partition("/")[0]):
        raise ValueError("a location is a local path or s3://BUCKET/PREFIX, without credentials.")
    return str(value).rstrip("/") if is_url else str(user_path(value))


def _one_file(value: Any) -> Any:
    if not isinstance(value, str | Path):
        raise ValueError("features must be one file.")
    return location(value)


Location = Annotated[str, BeforeValidator(location)]


def read_prompts(value: Any) -> Any:
    """A mapping, or a JSON or YAML file of one. A class's one prompt needs no list around it."""
    if isinstance(value, str | Path):
        file = user_path(value)
        try:
            is_json = file.suffix.lower() == ".json"
            value = (
                json.loads(read_text(file, "prompt file")) if is_json else read_config_file(file)
            )
        except json.JSONDecodeError as error:
            raise InputError(f"{file} is not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise ValueError("give each class its prompts, as in {cat: a photo of a cat, dog: a dog}.")
    prompts = {
        str(name): own if isinstance(own, list | tuple) else [own] for name, own in value.items()
    }
    for name, own in prompts.items():
        if not own or not all(isinstance(prompt, str) and prompt.strip() for prompt in own):
            raise ValueError(f"the class {name!r} needs a prompt, or a list of them.")
    return prompts


class ImageConfig(StudyConfig):
    data: Annotated[Location, Field(min_length=1)] = Field(
        description="[A data set, a folder of images or a table](data.md#data-sets)."
    )
    features: Annotated[str, BeforeValidator(_one_file)] = Field(
        "", description="A file of [embeddings made elsewhere](data.md#embeddings-made-elsewhere)."
    )
    resize: Sweep[Resize] = Field(
        ["crop"], description="How an image is [fitted to the model's frame](data.md#embedding)."
    )
    partial: bool = Field(
        False, description="Accept a copy of Waterbirds or CelebA that lacks images or rows."
    )
    skip_unreadable: bool = Field(
        False, description="Leave out images that can't be read, and count them."
    )

    @classmethod
    def spell(cls, key: str, value: str = "true") -> str:
        """A setting as its user would type it."""
        return f"{key}={value}"

    @model_validator(mode="before")
    @classmethod
    def _take_encoder_from_features(cls, settings: dict[str, Any]) -> dict[str, Any]:
        if not settings.get("features") or {"model", "resize"} <= settings.keys():
            return settings
        mark = read_mark(_one_file(settings["features"]))
        if mark:
            return {"model": mark["model"], "resize": mark["resize"]} | settings
        if "model" not in settings:
            raise InputError(
                f"the features do not say which model made them. Add {cls.spell('model', 'NAME')}."
            )
        return settings

    @model_validator(mode="after")
    def _features_are_of_one_encoder(self) -> "ImageConfig":
        swept = [name for name in self.swept() if name in ("model", "resize", "precision")]
        if self.features and swept:
            raise InputError(f"one file of features can't serve a sweep over {swept[0]}.")
        return self


class CommandConfig(ImageConfig):
    """Of a command that takes options, and not KEY=VALUE."""

    @classmethod
    def spell(cls, key: str, value: str = "") -> str:
        return f"--{key.replace('_', '-')} {value}".strip()


class ClassifierConfig(ImageConfig):
    label: str = Field(
        "auto", description="The column of classes. `auto` is [the data's own](data.md#data-sets)."
    )
    group: str = Field(
        "auto",
        description="The column that splits each class into groups, or `none`. `auto` is the "
        "data's own.",
    )
    prompts: list[Prompts] = Field(
        [],
        description="Each class's [prompts](zero-shot.md#zero_shot), or a JSON or YAML file of "
        "them. A list of those compares them.",
    )

    @field_validator("prompts", mode="before")
    @classmethod
    def _read_sets(cls, sets: Any) -> Any:
        read = map(read_prompts, sets if isinstance(sets, list | tuple) else [sets])
        return list({json.dumps(prompts, sort_keys=True): prompts for prompts in read}.values())
