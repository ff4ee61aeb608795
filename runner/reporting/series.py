"""Rows of accuracy by group, gathered into series that differ only in their seed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from runner.evaluators.group_scores import SUMMARIES
from runner.intervals import Rate, mean_over_seeds
from runner.reporting.report import Configuration, safe_name

Row = Mapping[str, Any]

SETTINGS = ("model", "resize", "precision_asked", "lr", "epochs", "batch_size", "refit")
_MAX_GROUP_METRICS = 16

SPREAD = "Per cent on the test split: the mean ± the deviation over seeds."
INTERVALS = "A 95% interval allows for both the test images and the seeds."
ONE_CLASS = "A * marks a head that gave every image one class under some seed."
SUPERVISION = (
    "Supervision is the most that a row used: none, class labels, validation groups (to choose the "
    "epoch), training groups, or oracle. Oracle rows use each test image's own group, background "
    "or outline: they are ceilings, not methods."
)


class Series:
    """`series[name]` is a column that its rows share."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows

    def __getitem__(self, name: str) -> Any:
        return self.rows[0].get(name)

    def rates(self, measure: str, group: str | None = None) -> list[Rate]:
        """A rate a seed, or none if the figure does not exist."""
        return [rate for row in self.rows if (rate := rate_of(row, measure, group))]

    def mean(self, measure: str, group: str | None = None) -> Rate | None:
        return mean_over_seeds(rates) if (rates := self.rates(measure, group)) else None

    def average(self, measure: str) -> float:
        """The mean over seeds of a figure that every row has, without an interval."""
        return float(np.mean([row[measure] for row in self.rows]))

    def spread(self, measure: str) -> str:
        return spread_of([rate.value for rate in self.rates(measure)])

    def interval(self, measure: str) -> str:
        rate = self.mean(measure)
        return f"{100 * rate.low:.1f}–{100 * rate.high:.1f}" if rate else ""

    def measures(self) -> dict[str, Any]:
        """Its cells in a table of every measure."""
        others = ("minority_group", "group_mean", "test_mean", "train_weighted")
        return {
            "seeds": len(self.rows),
            "worst_group": self.spread("worst_group"),
            "interval": self.interval("worst_group"),
            **{name: self.spread(name) for name in others},
        }

    def correct(self) -> list[NDArray[np.bool_]]:
        """For each group that has test images, seeds by images."""
        each = [correct_by_group(row) for row in self.rows]
        return [np.stack([own[g] for own in each]) for g, bits in each[0].items() if len(bits)]

    @property
    def one_class(self) -> int:
        """How many of the seeds give every test image the same class."""
        return sum(row.get("one_class", False) for row in self.rows)

    @property
    def headline(self) -> str:
        return self.spread("worst_group") + " *" * bool(self.one_class)

    @property
    def line(self) -> str:
        """The projection, with its number of vectors or its outline."""
        detail = (
            self["outline"] if self["projection"] == "background_removed" else self["n_vectors"]
        )
        return f"{self['projection']} ({detail})" if detail else str(self["projection"])

    def configuration(self, keys: Sequence[str]) -> Configuration:
        metrics: dict[str, float] = {"seeds": len(self.rows), "one_class_seeds": self.one_class}
        for name in (*SUMMARIES, "val_worst_group"):
            if rate := self.mean(name):
                metrics[name] = rate.value
        if worst := self.mean("worst_group"):
            metrics |= {"worst_group_low": worst.low, "worst_group_high": worst.high}
        groups = group_names(self.rows[0])
        for group in groups if len(groups) <= _MAX_GROUP_METRICS else ():
            if rate := self.mean("test_accuracy", group):
                metrics[f"accuracy/{safe_name(group)}"] = rate.value
        names = ["model", "data", "label", "method", "projection", "n_vectors", "supervision"]
        settings = {name: self[name] for name in [*names, *keys]}
        title = [named(self, keys), self["method"], self.line]
        return Configuration(", ".join(filter(None, title)), settings, metrics)


def series_of(results: pd.DataFrame) -> list[Series]:
    found: dict[tuple[str, str], list[Row]] = {}
    # Each label has its own groups' columns, which are empty in the others' rows.
    for _, rows in results.groupby("label", sort=False):
        for row in rows.dropna(axis="columns", how="all").to_dict("records"):
            found.setdefault((row["configuration"], row["series"]), []).append(row)
    return [Series(rows) for rows in found.values()]


def varying(results: pd.DataFrame, names: Sequence[str] = SETTINGS) -> list[str]:
    return [name for name in names if name in results and results[name].nunique() > 1]


def columns_of(swept: Sequence[str]) -> list[str]:
    """The results' columns for the model and the other swept fields."""
    names = ["precision_asked" if name == "precision" else name for name in swept]
    return list(dict.fromkeys(["model", *names]))


def named(series: Series, keys: Sequence[str]) -> str:
    plain = ("model", "label")
    return ", ".join(str(series[key]) if key in plain else f"{key}={series[key]}" for key in keys)


def panels_of(series: Sequence[Series], keys: Sequence[str]) -> dict[str, list[Series]]:
    panels: dict[str, list[Series]] = {}
    for own in series:
        panels.setdefault(named(own, keys), []).append(own)
    return panels


def rate_of(row: Row, measure: str, group: str | None = None) -> Rate | None:
    suffix = "" if group is None else f"[{group}]"
    if pd.isna(row.get(f"{measure}{suffix}")):
        return None
    return Rate(*(row[f"{measure}{end}{suffix}"] for end in ("", "_low", "_high")))


def group_names(row: Row) -> list[str]:
    if "groups" in row:
        return list(row["groups"])
    return [name.removeprefix("test_size[")[:-1] for name in row if name.startswith("test_size[")]


def correct_by_group(row: Row) -> dict[str, NDArray[np.bool_]]:
    """`test_correct` has a bit an image, ordered by group and then as the data lists them."""
    names = group_names(row)
    bits = np.unpackbits(np.frombuffer(row["test_correct"], np.uint8)).astype(bool)
    parts = np.split(bits, np.cumsum([row[f"test_size[{name}]"] for name in names]))
    return dict(zip(names, parts, strict=False))  # the last part is padding


def spread_of(shares: Sequence[float]) -> str:
    """Such as "62.8 ± 1.9", in per cent."""
    values = 100 * np.array(shares, float)
    deviation = f" ± {values.std(ddof=1):.1f}" if len(values) > 1 else ""
    return f"{values.mean():.1f}{deviation}" if len(values) else ""


def points(change: Rate) -> str:
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * value for value in change))
