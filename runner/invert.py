"""`clipskew invert`: the text of prompts, images or saved vectors, each within a time."""

import logging
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import pandas as pd
from pydantic import Field

from runner.config.images import Location
from runner.config.schema import StudyConfig
from runner.datasets.english import is_offensive
from runner.datasets.tables import name_some
from runner.errors import InputError
from runner.execution.session import Session
from runner.execution.work import Work
from runner.store.feature_files import read_vectors
from runner.store.features import Vectors, gather
from runner.store.places import store_location
from runner.studies.base import vocabulary_stage

log = logging.getLogger(__name__)


class InvertConfig(StudyConfig):
    executor: Literal["inline"] = "inline"
    text: list[str] = []
    image: list[Location] = []
    vector: list[Location] = []
    initial: str = ""
    method: Literal["search", "pez", "paper"] = "search"
    seconds: Annotated[float, Field(gt=0, le=3600)] = 30
    tokens: Annotated[int, Field(ge=1)] | None = None


def invert(config: InvertConfig) -> Iterator[dict[str, Any]]:
    """A result a vector, in order. Every input is checked before the first search."""
    if sum(map(bool, (config.text, config.image, config.vector))) != 1:
        raise InputError("Give one of --text, --image and --vector, as often as you like.")
    for text in filter(is_offensive, config.text):
        log.warning("%r has a word that clipskew never writes, so it can't be recovered.", text)
    saved = [(file, read_vectors(file)) for file in config.vector]

    from runner.core.hardware import dedicate_process
    from runner.encoders.text import TextEncoder
    from runner.evaluators.timed import TimedInversion
    from runner.evaluators.vocabulary import VocabularyVectors
    from runner.execution.slots import inline_slots

    (model,), (precision,), slots = config.model, config.precision, inline_slots(config.device)
    encoder = TextEncoder.find(model)
    dedicate_process(slots.threads)
    inversion = TimedInversion(encoder, slots.device, precision, config.initial, config.tokens)
    targets = [(text, encoder.encode([text], slots.device).numpy()[0]) for text in config.text]
    for file, vectors in saved:
        if vectors.shape[1] != inversion.width:
            raise InputError(
                f"{file} has vectors of width {vectors.shape[1]}, but those of {model} are "
                f"{inversion.width}. Name the model that made them with --model."
            )
        targets += [(file + f"[{i}]" * (len(vectors) > 1), own) for i, own in enumerate(vectors)]
    if config.image:
        targets += zip(config.image, embed_images(config), strict=True)

    if config.method == "search":
        vocabulary = VocabularyVectors(encoder, precision)
        with Session(store := store_location(), config) as session:
            session.fill(Work(vocabulary_stage(vocabulary), "default", store, recompute=False))
        method = inversion.search(vocabulary.stored(store))
    else:
        method = inversion.pez() if config.method == "pez" else inversion.paper()
    for source, target in targets:
        yield inversion.run(method, target, config.seconds) | {"source": source}


def embed_images(config: InvertConfig) -> Vectors:
    from runner.encoders.image import ImageEncoder

    encoder, images = ImageEncoder.find(config.model[0]), pd.DataFrame({"path": config.image})

    def embed() -> Vectors:
        features, problems = session.embed(images, encoder, config.precision[0])
        if named := [f"{config.image[place]}: {problem}" for place, problem in problems.items()]:
            raise InputError(f"These images can't be read: {name_some(named, '; ')}.")
        return gather(features)

    with Session(store_location(), config) as session:
        return session.healing(embed)
