"""A key hashes all that decides a result, so a rerun is a resume and an edit is never cached."""

import hashlib
import json
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

_as_json = json.JSONEncoder(sort_keys=True).encode


def digest(content: Any) -> str:
    """128 bits that name any JSON value."""
    return hashlib.sha256(_as_json(content).encode()).hexdigest()[:32]


def digest_integers(values: ArrayLike) -> str:
    return hashlib.sha256(np.asarray(values, "<i8").tobytes()).hexdigest()


def cell_keys(settings: Any, inputs: pd.DataFrame) -> list[str]:
    """A key for each row of `inputs`, under the `settings` that the rows share."""
    shared = digest([settings, list(inputs.columns)])
    columns = (inputs[column].tolist() for column in inputs.columns)
    return [digest([shared, *row]) for row in zip(*columns, strict=True)]
