"""The table's other columns: which might be a shortcut, and which marks a patient or a product."""

import re

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from runner.audit.labels import MAX_NUMBERS, MAX_VALUES, NOTHING, Codes, Column, Labels
from runner.core.classifier import mean_by, sample_by
from runner.datasets.manifest import MAX_GROUPS

_RANGES, _MOST_COLUMNS = 4, 60
_FEWEST_UNITS, _LARGEST_UNIT = 10, 0.2
"""A column with fewer values, or with one that has this share of the images, leaves too little to
split. It is more like a site than a patient."""
_CLASS_COLUMN = re.compile(r"label|class|target|category|^y$")
_FLAG = r"\d+|true|false|yes|no"  # which any column may share with the classes
_ALIKE = 0.15
"""Images belong together if those that share a value have this mean cosine, once their classes'
means are taken out. Unrelated ones have 0, and two photographs of one face about 0.5."""


def attribute_columns(labels: Labels) -> list[Column]:
    """Those that sort the images into a few groups. Numbers and dates are put in ranges."""
    columns = []
    for name in labels.others.columns[:_MOST_COLUMNS]:
        cells = _filled(labels.others[name])
        if cells.nunique() > MAX_NUMBERS:
            cells = _in_ranges(cells)
        codes, values = pd.factorize(cells, sort=True)
        most = min(MAX_VALUES, MAX_GROUPS // len(labels.classes), len(cells) // 10)
        if 2 <= len(values) <= most and not _restates_the_class(name, values, codes, labels):
            columns.append(Column(name, list(map(str, values)), codes, np.zeros(len(codes), bool)))
    return columns


def _restates_the_class(name: str, values: pd.Index, codes: Codes, labels: Labels) -> bool:
    """Whether a column holds some model's predictions, the classes' numbers, or their patients."""
    are_class_names = set(values.str.casefold()) <= {text.casefold() for text in labels.classes}
    if are_class_names and not values.str.fullmatch(_FLAG, case=False).all():
        return True
    is_within_classes = pd.Series(labels.y).groupby(codes).nunique().max() == 1
    is_numbering = len(values) == len(labels.classes) and bool(_CLASS_COLUMN.search(name))
    return is_within_classes and (is_numbering or name == labels.unit_column)


def unit_column(labels: Labels, x_ND: Tensor) -> tuple[str, Codes] | None:
    """The column whose values mark sets of images that are alike, and a number for each set.

    Of several, such as a patient and a lesion, it is the one with the fewest values.
    """
    found = []
    for name in labels.others.columns[:_MOST_COLUMNS]:
        codes = pd.factorize(_filled(labels.others[name]).str.casefold())[0]
        sizes = np.bincount(codes[codes >= 0])
        if len(sizes) < _FEWEST_UNITS or not 1 < sizes.max() <= _LARGEST_UNIT * len(codes):
            continue
        unit = np.where(codes >= 0, codes, len(sizes) + np.arange(len(codes)))
        is_within_classes = pd.Series(labels.y).groupby(codes).nunique().median() == 1
        if (len(sizes) > MAX_NUMBERS or is_within_classes) and _likeness(
            x_ND, labels.y, unit
        ) > _ALIKE:
            found.append((len(sizes), name, unit))
    return min(found, key=lambda row: row[0])[1:] if found else None


def _filled(column: pd.Series) -> pd.Series:
    cells = column.astype("str")
    return cells.mask(cells.str.casefold().isin(NOTHING))


def _in_ranges(cells: pd.Series) -> pd.Series:
    """Quartiles of numbers or of ISO dates. Any other cells stay as they are."""
    numbers = pd.to_numeric(cells.str.replace(",", "."), errors="coerce")
    if numbers.count() < cells.count():
        numbers = pd.to_datetime(cells, errors="coerce", format="ISO8601", utc=True)
    if numbers.count() < cells.count():
        return cells
    quartile = np.ceil(numbers.rank(pct=True) * _RANGES)
    ordered = cells[numbers.sort_values().dropna().index].groupby(quartile)
    return quartile.map(ordered.first() + " to " + ordered.last())


def _likeness(x_ND: Tensor, y: Codes, unit: Codes) -> float:
    """The mean cosine between two images of one unit, or 0 if there are too few pairs to tell."""
    y_N, unit_N = torch.tensor(y), torch.tensor(unit)
    rows = sample_by(unit_N, 2)
    rows = rows[unit_N[rows].argsort(stable=True)]
    is_pair = unit_N[rows[1:]] == unit_N[rows[:-1]]
    if is_pair.sum() < _FEWEST_UNITS:
        return 0.0
    means_CD = mean_by(y_N, x_ND)
    first, second = (
        x_ND[side[is_pair]] - means_CD[y_N[side[is_pair]]] for side in (rows[1:], rows[:-1])
    )
    return float(torch.cosine_similarity(first, second).mean())
