"""The report on grids of (initial, target) pairs."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from runner.intervals import Rate, grid_rate
from runner.reporting.plots import rate_plot, recovery_matrix
from runner.reporting.report import Configuration, Figure, Report, Table, safe_name

MAX_MATRICES = 12
MAX_RATES_PLOTTED = 60


class Published(NamedTuple):
    pairs: int
    contains: float
    fewest_starts: int


PAPER = {"animals": Published(1936, 0.82, 26), "foods": Published(2601, 0.80, 21)}


class Grid:
    """One configuration's results on one set of words, as initial-by-target matrices."""

    def __init__(
        self, configuration: str, name: str, words: Sequence[str], rows: pd.DataFrame
    ) -> None:
        self.configuration, self.name, self.words = configuration, name, words
        self.label = name if configuration == "default" else f"{name}: {configuration}"
        self.contains, self.exact, self.overlap, self.cosine = (
            rows[column].to_numpy().reshape(len(words), -1)
            for column in ("contains", "exact", "overlap", "cosine")
        )
        self.starts = self.contains.sum(0)
        self.paper = PAPER.get(name)

    @cached_property
    def subsets(self) -> dict[str, "Subset"]:
        distinct = ~np.eye(len(self.words), dtype=bool)
        counted = {"all": np.ones_like(distinct), "distinct": distinct}
        if self.overlap.any():
            counted["unflagged"] = distinct & ~self.overlap
        return {
            name: Subset(
                int(cells.sum()),
                grid_rate(self.contains, cells),
                grid_rate(self.exact, cells),
                float(self.cosine[cells].mean()),
            )
            for name, cells in counted.items()
            if cells.any()
        }


class Subset(NamedTuple):
    pairs: int
    contains: Rate
    exact: Rate
    cosine: float


def _grids(results: pd.DataFrame, words: Mapping[str, Sequence[str]]) -> list[Grid]:
    """`results` holds each grid whole, ordered by initial word and then by target."""
    needed = results[["contains", "exact", "overlap", "cosine"]]
    groups = needed.groupby([results["configuration"], results["set"]], sort=False)
    return [Grid(configuration, name, words[name], rows) for (configuration, name), rows in groups]


def grid_configurations(
    results: pd.DataFrame, words: Mapping[str, Sequence[str]], fields: Sequence[str]
) -> list[Configuration]:
    """`fields` are those of the config that can be swept."""
    firsts = results.drop_duplicates("configuration").set_index("configuration")
    firsts = firsts.drop(columns="precision").rename(columns={"precision_asked": "precision"})
    settings = firsts[[name for name in fields if name in firsts]].to_dict("index")
    metrics = _metrics(_grids(results, words), results)
    return [Configuration(name, settings[name], own) for name, own in metrics.items()]


def grid_report(results: pd.DataFrame, words: Mapping[str, Sequence[str]]) -> Report:
    grids = _grids(results, words)
    return Report(
        title="PromptCraft: recovering text from its vector",
        introduction=(
            "Each pair starts from the prompt of its initial word, moves that prompt's token "
            "embeddings towards the target prompt's vector, and decodes them. A pair counts under "
            "“contains” if the decoded text holds the target word, which is the paper's rule, and "
            "under “exact” if it is the whole target prompt. “Cosine” compares the target's vector "
            "with the decoded text, encoded again."
        ),
        tables=_tables(grids, results),
        figures=_figures(grids),
        notes=_notes(grids),
    )


def _tables(grids: list[Grid], results: pd.DataFrame) -> list[Table]:
    rates = [
        (
            g,
            {
                "pairs": name,
                "count": s.pairs,
                "contains": str(s.contains),
                "exact": str(s.exact),
                "cosine": s.cosine,
            },
        )
        for g in grids
        for name, s in g.subsets.items()
    ]
    beside_paper = [
        (
            g,
            {
                "contains": str(g.subsets["all"].contains),
                "paper's contains": f"{g.paper.contains:.0%}",
                "fewest starts": f"{g.starts.min()} of {len(g.words)}",
                "paper's fewest starts": f"{g.paper.fewest_starts} of {g.paper.pairs**0.5:.0f}",
            },
        )
        for g in grids
        if g.paper
    ]
    starts = [
        (g, {"target": g.words[i], "successful starts": int(g.starts[i]), "of": len(g.words)})
        for g in grids
        for i in np.argsort(g.starts, kind="stable")
    ]
    pairs = ["set", "initial", "target", "recovered", "contains", "exact", "cosine", "overlap"]
    tables = [
        Table(
            "rates",
            "Success rates",
            "“Distinct” leaves out the pairs whose initial word is the target. The 95% intervals "
            "are for other words of the same kind, and allow for pairs that share a word.",
            _frame(rates),
        ),
        Table(
            "paper",
            "Beside the paper",
            "The paper's words and optimiser settings are unpublished, so its grids are not these. "
            "“Fewest starts” is the number of initial words that recover the hardest target.",
            _frame(beside_paper),
        ),
        Table(
            "starts",
            "Successful starts for each target",
            "How many initial words recover each target, hardest first.",
            _frame(starts),
            folded=True,
        ),
        Table(
            "pairs",
            "Every pair",
            "The decoded text is whatever the optimiser reached, and may be nonsense.",
            results[["configuration", *pairs]],
            folded=True,
        ),
    ]
    return [table for table in tables if len(table.rows)]


def _frame(rows: Sequence[tuple[Grid, Mapping[str, object]]]) -> pd.DataFrame:
    return pd.DataFrame({"configuration": g.configuration, "set": g.name, **row} for g, row in rows)


def _figures(grids: list[Grid]) -> list[Figure]:
    matrices = [
        Figure(
            f"matrix-{safe_name(grid.label)}",
            f"{grid.label}. Which initial words (rows) recover which targets (columns), as in the "
            "paper's Figure 4.",
            recovery_matrix(
                f"{grid.label}: contains {grid.contains.mean():.1%}, exact {grid.exact.mean():.1%}",
                grid.words,
                grid.contains,
                grid.exact,
            ),
        )
        for grid in _best(grids, MAX_MATRICES)
    ]
    rates = [
        (grid.label, grid.subsets["all"].contains, grid.paper.contains if grid.paper else None)
        for grid in _best(grids, MAX_RATES_PLOTTED)
    ]
    caption = "The share of all pairs whose decoded text contains the target, with 95% intervals."
    return [Figure("rates", caption, rate_plot("contains", rates)), *matrices]


def _best(grids: list[Grid], count: int) -> list[Grid]:
    """The grids with the highest rates, in their planned order."""
    best = set(sorted(grids, key=lambda grid: -grid.contains.mean())[:count])
    return [grid for grid in grids if grid in best]


def _metrics(grids: list[Grid], results: pd.DataFrame) -> dict[str, dict[str, float]]:
    overall = results.groupby("configuration", sort=False)[["contains", "exact", "cosine"]].mean()
    metrics: dict[str, dict[str, float]] = overall.to_dict("index")
    for grid in grids:
        own: dict[str, float] = {"fewest_starts": int(grid.starts.min())}
        for name, subset in grid.subsets.items():
            suffix = "" if name == "all" else f"_{name}"
            own[f"cosine{suffix}"] = subset.cosine
            for measure, rate in (("contains", subset.contains), ("exact", subset.exact)):
                for end, value in zip(("", "_low", "_high"), rate, strict=True):
                    own[f"{measure}{suffix}{end}"] = value
        metrics[grid.configuration] |= {f"{safe_name(grid.name)}/{k}": v for k, v in own.items()}
    return metrics


def _notes(grids: list[Grid]) -> list[str]:
    notes = []
    if flagged := next((grid for grid in grids if grid.overlap.any()), None):
        initial, target = (flagged.words[i] for i in np.argwhere(flagged.overlap)[0])
        notes.append(
            f"In some pairs, such as {initial!r} to {target!r}, one word lies inside the other or "
            "inside the template, so “contains” may pass without recovering anything. They are "
            "marked “overlap”, and the “unflagged” rates leave them out."
        )
    if len(grids) > MAX_MATRICES:
        notes.append(
            f"Of these {len(grids)} grids, the best {MAX_MATRICES} are drawn as matrices and at "
            f"most {MAX_RATES_PLOTTED} are plotted. The tables have them all."
        )
    return notes
