"""A key hashes all that decides a result, so a rerun is a resume and an edit is never cached."""

import hashlib
import json
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

_ROWS = 50_000  # as Python's objects at one time
_as_json = json.JSONEncoder(sort_keys=True).encode


def digest(content: Any) -> str:
    """128 bits that name any JSON value."""
    return hashlib.sha256(_as_json(content).encode()).hexdigest()[:32]


def digest_integers(values: ArrayLike) -> str:
    return hashlib.sha256(np.asarray(values, "<i8").tobytes()).hexdigest()


def cell_keys(settings: Any, inputs: pd.DataFrame) -> pd.Series:
    """A key for each row of `inputs`, under the `settings` that the rows share."""
    shared, parts = digest([settings, list(inputs.columns)]), []
    for start in range(0, len(inputs), _ROWS):
        some = inputs.iloc[start : start + _ROWS]
        rows = zip(*(column.tolist() for _, column in some.items()), strict=True)
        parts.append(pd.Series([digest([shared, *row]) for row in rows], some.index, "str"))
    return pd.concat(parts)
