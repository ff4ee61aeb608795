"""`clipskew predict`: a saved model on new images, with no Ray, MLflow or store."""

import numpy as np
import pandas as pd

from runner import locations
from runner.datasets.readers import read_manifest
from runner.datasets.tables import name_some
from runner.errors import InputError
from runner.reporting.files import to_csv
from runner.store.places import absolute, check_writable

THRESHOLD = 0.5


def predict(folder: str, data: str, out: str, device: str, skip_unreadable: bool) -> str:
    """Write the table, and say what was done. `folder` may be the run's, or its model's."""
    file, folder = absolute(out, "--out"), absolute(folder, "DIR")
    if not file.lower().endswith(".csv"):
        raise InputError(f"--out must name a .csv file, not {out!r}.")
    if locations.is_file(file):
        raise InputError(f"{file} exists. Move it, or choose another --out.")
    images = read_manifest(absolute(data, "DATA")).images
    check_writable(locations.parent(file))

    from runner.evaluators.multilabel.saved import ABOUT, SavedModel
    from runner.execution.slots import local_device

    if several := [n for n in locations.walk(f"{folder}/models") if n.endswith(ABOUT)]:
        named = name_some([f"{folder}/models/{locations.parent(name)}" for name in several])
        raise InputError(f"This run saved several models. Name one of: {named}.")
    inner = f"{folder}/model"
    model = SavedModel(
        inner if locations.is_file(f"{inner}/{ABOUT}") else folder, local_device(device)
    )
    chances = np.zeros((len(images), len(model.labels)), np.float32)
    problems = {}
    for place, own in enumerate(model.chances(images["path"].tolist())):
        if isinstance(own, str):
            problems[place] = f"{images['id'].iloc[place]}: {own}"
        else:
            chances[place] = own
    unread = f"{len(problems):,} images can't be read: {name_some(list(problems.values()), '; ')}."
    if problems and (not skip_unreadable or len(problems) == len(images)):
        raise InputError(f"{unread} Mend them, or leave them out with --skip-unreadable.")

    labels = np.array(model.labels)
    table = pd.DataFrame(
        {
            "id": images["id"].tolist(),
            "prediction": [";".join(labels[own >= THRESHOLD]) for own in chances],
            "confidence": np.maximum(chances, 1 - chances).min(1),
            **{f"p[{label}]": own for label, own in zip(labels, chances.T, strict=True)},
        }
    ).drop(index=list(problems))
    locations.write_bytes(file, to_csv(table))
    return "\n".join([unread] * bool(problems) + [f"{file}: {len(table):,} images."])
