"""Multi-label rows, gathered into lines that differ only in their seed."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from runner.intervals import Rate, from_draws, mean_over_seeds
from runner.reporting.report import Configuration
from runner.reporting.series import columns_of, spread_of

MEASURES = {
    "exclusive_map": "exclusive",
    "cooccur_map": "co-occurring",
    "unbiased_map": "other objects",
    "map": "all labels",
}


class Line:
    """Rows that differ only in their seed."""

    def __init__(self, name: str, rows: pd.DataFrame) -> None:
        self.name, self.rows, self.first = name, rows, rows.iloc[0]

    def figures(self, measure: str) -> tuple[Any, Any] | None:
        """Each seed's figure and draws, if there is one."""
        if self.rows[measure].isna().any():
            return None
        draws = [np.frombuffer(own, "<f4") for own in self.rows[f"{measure}_draws"]]
        return self.rows[measure].to_numpy(float), np.array(draws, float)

    def mean(self, measure: str) -> Rate | None:
        own = self.figures(measure)
        return Rate(*np.clip(from_draws(*own), 0, 1).tolist()) if own else None

    def change(self, before: "Line", measure: str) -> Rate | None:
        new, old = self.figures(measure), before.figures(measure)
        return from_draws(new[0] - old[0], new[1] - old[1]) if new and old else None

    def spread(self, measure: str) -> str:
        return spread_of(self.rows[measure].dropna().tolist())

    def details(self, column: str) -> list[pd.DataFrame]:
        """Each seed's table of `pairs` or `labels`."""
        return [
            pd.read_json(io.StringIO(own), orient="split", dtype=False) for own in self.rows[column]
        ]

    def each(self, column: str, measure: str) -> list[Rate | None]:
        """For each pair or label, the mean over seeds."""
        ends = [measure + end for end in ("", "_low", "_high")]
        by_seed = np.stack([own[ends].to_numpy(float) for own in self.details(column)], axis=1)
        return [
            None if np.isnan(own).any() else mean_over_seeds([Rate(*rate) for rate in own])
            for own in by_seed
        ]

    def configuration(self, swept: Sequence[str]) -> Configuration:
        metrics: dict[str, float] = {"seeds": len(self.rows)}
        metrics["parameters"] = int(self.first["parameters"])
        for measure in MEASURES:
            if rate := self.mean(measure):
                metrics |= dict(
                    zip((measure + e for e in ("", "_low", "_high")), rate, strict=True)
                )
        names = [*columns_of(swept), "data", "tested_on", "variant", "form", "clusters"]
        settings = self.rows[names].to_dict("records")[0]
        return Configuration(self.name, settings | {"method": settings["variant"]}, metrics)


def lines_of(results: pd.DataFrame) -> list[Line]:
    counts = results.groupby("variant")["clusters"].nunique()
    lines = []
    for _, rows in results.groupby(["configuration", "variant", "clusters"], sort=False):
        configuration, variant, clusters = rows.iloc[0][["configuration", "variant", "clusters"]]
        name = variant + f" ({clusters})" * int(counts[variant] > 1)
        lines.append(Line(name + f", {configuration}" * (configuration != "default"), rows))
    return lines
