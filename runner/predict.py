"""`clipskew predict`: a saved model on new images, with no Ray, MLflow or store."""

import logging
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from runner import locations
from runner.datasets.readers import read_manifest
from runner.datasets.tables import name_some
from runner.errors import InputError
from runner.reporting.files import to_csv
from runner.store.features import Batch, Vectors
from runner.store.places import absolute, check_writable

if TYPE_CHECKING:
    from runner.evaluators.saved import Saved

THRESHOLD, _ROWS = 0.5, 1024

log = logging.getLogger(__name__)


def predict(
    folder: str,
    data: str,
    out: str,
    features: str = "",
    probabilities: bool = False,
    device: str = "auto",
    skip_unreadable: bool = False,
) -> str:
    """Write the table, and say what was done. `folder` may be the run's, or its model's."""
    file, folder = absolute(out, "--out"), absolute(folder, "DIR")
    if not file.lower().endswith(".csv"):
        raise InputError(f"--out must name a .csv file, not {out!r}.")
    if locations.is_file(file):
        raise InputError(f"{file} exists. Move it, or choose another --out.")
    images = read_manifest(absolute(data, "DATA"), blank_splits=True).images
    check_writable(locations.parent(file))

    from runner.execution.slots import local_device

    saved, problems = _find(folder), dict[int, str]()
    if saved.kind == "classifier":
        given = features and absolute(features, "--features")
        parts = _classify(saved, local_device(device), images, given, probabilities, problems)
    elif features:
        raise InputError(
            "A multi-label model needs the images themselves, and takes no --features."
        )
    else:
        parts = _recognise(saved, local_device(device), images, problems)
    tables = list(parts)

    named = [f"{images['id'].iloc[place]}: {problem}" for place, problem in problems.items()]
    unread = f"{len(problems):,} images can't be read: {name_some(named, '; ')}."
    if problems and (not skip_unreadable or not tables):
        raise InputError(f"{unread} Mend them, or leave them out with --skip-unreadable.")
    table = pd.concat(tables).sort_index()
    table.insert(0, "id", images["id"].iloc[table.index].tolist())
    locations.write_bytes(file, to_csv(table))
    return "\n".join(
        [unread] * bool(problems) + [f"{file}: {len(table):,} image{'s' * (len(table) > 1)}."]
    )


def _find(folder: str) -> "Saved":
    from runner.evaluators.saved import ABOUT, Saved

    if several := [n for n in locations.walk(f"{folder}/models") if n.endswith(ABOUT)]:
        named = name_some([f"{folder}/models/{locations.parent(name)}" for name in several])
        raise InputError(f"This run saved several models. Name one of: {named}.")
    return Saved(f"{folder}/model" if locations.is_file(f"{folder}/model/{ABOUT}") else folder)


def _in_batches(outputs: Iterable[Vectors | str], problems: dict[int, str]) -> Iterator[Batch]:
    numbered = enumerate(outputs)
    while some := list(islice(numbered, _ROWS)):
        problems |= {place: own for place, own in some if isinstance(own, str)}
        if good := {place: own for place, own in some if not isinstance(own, str)}:
            yield np.array(list(good)), np.stack(list(good.values()))


def _each(names: list[str], chances: Vectors) -> dict[str, Any]:
    return {f"p[{name}]": own for name, own in zip(names, chances.T, strict=True)}


def _classify(
    saved: "Saved",
    device: str,
    images: pd.DataFrame,
    features: str,
    probabilities: bool,
    problems: dict[int, str],
) -> Iterator[pd.DataFrame]:
    from runner.core.calibration import RARE_CLASSES
    from runner.evaluators.saved_classifier import SavedClassifier

    model = SavedClassifier(saved, device)
    if model.allows_for_rarity:
        log.info(RARE_CLASSES)
    if features:
        given = model.open_features(features, images)
        problems |= dict.fromkeys(np.flatnonzero(given.rows < 0).tolist(), "not in the features")
        batches = given.batches()
    else:
        batches = _in_batches(model.embed(images["path"].tolist()), problems)
    for places, vectors in batches:
        best, chances = model(vectors)
        columns = {
            "prediction": [model.classes[own] for own in best],
            "confidence": chances[np.arange(len(best)), best],
        }
        yield pd.DataFrame(
            columns | (_each(model.classes, chances) if probabilities else {}), places
        )


def _recognise(
    saved: "Saved", device: str, images: pd.DataFrame, problems: dict[int, str]
) -> Iterator[pd.DataFrame]:
    from runner.evaluators.multilabel.saved import SavedModel

    model = SavedModel(saved, device)
    labels = np.array(model.labels)
    for places, exact in _in_batches(model.chances(images["path"].tolist()), problems):
        chances = exact.astype(np.float32)
        columns = {
            "prediction": [";".join(labels[own >= THRESHOLD]) for own in chances],
            "confidence": np.maximum(chances, 1 - chances).min(1),
        }
        yield pd.DataFrame(columns | _each(model.labels, chances), places)
