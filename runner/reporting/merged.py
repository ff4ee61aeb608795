"""Several runs' results as one table of method by model by data."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from runner.errors import InputError
from runner.reporting.inversion import Grid
from runner.reporting.multilabel import ALL_POINT
from runner.reporting.multilabel_lines import MEASURES
from runner.reporting.multilabel_lines import Line as MultilabelLine
from runner.reporting.report import Report, Table
from runner.reporting.series import (
    INTERVALS,
    ONE_CLASS,
    SETTINGS,
    SPREAD,
    SUPERVISION,
    Series,
)

Line = dict[str, Any]

_INVERSION = ("template", "steps", "lr", "cosine_weight", "budget", "precision_asked")
_MULTILABEL = (
    *("tested_on", "form", "clusters", "resize", "width", "layers", "heads", "lr", "epochs"),
    *("batch_size", "backbone_lr", "precision_asked", "run"),
)


def merged_report(runs: Mapping[str, pd.DataFrame]) -> Report:
    """`runs` has each run's results under its name."""
    kinds = {
        "worst_group": _classification,
        "recovered": _inversion,
        "cosines": _similarity,
        "exclusive_map": _multilabel,
    }
    for name, rows in runs.items():
        if not kinds.keys() & set(rows.columns):
            raise InputError(f"The results in {name} are not of a kind that this clipskew knows.")
    tables = [
        table
        for column, tabulate in kinds.items()
        if (own := {name: rows for name, rows in runs.items() if column in rows})
        for table in tabulate(own)
    ]
    return Report("Runs side by side", f"From {', '.join(runs)}.", tables, [])


def _classification(runs: Mapping[str, pd.DataFrame]) -> list[Table]:
    series = list(_pooled(runs))
    options = ["label", *SETTINGS[1:], "group", "prompt_set", "background", "outline"]
    names = ["method", "projection", "n_vectors", "supervision"]
    lines = [
        {name: own[name] for name in [*names, "model", "data", *options, "run"]}
        | own.measures()
        | {"worst_group": own.headline}
        for own in series
    ]
    wide, long = _arrange(lines, names, [*options, "run"], "worst_group")
    return [
        Table("accuracy", "Worst-group accuracy", f"{SPREAD} {SUPERVISION} {ONE_CLASS}", wide),
        Table("measures", "Every measure", f"{SPREAD} {INTERVALS}", long, folded=True),
    ]


def _pooled(runs: Mapping[str, pd.DataFrame]) -> Iterator[Series]:
    """Runs that differ only in their seeds are pooled, and a cell that two share counts once."""
    found: dict[tuple[str, ...], list[dict[int, dict[str, Any]]]] = {}
    for name, results in runs.items():
        for _, rows in results.groupby("label", sort=False):
            own: dict[tuple[str, ...], dict[int, dict[str, Any]]] = {}
            for row in rows.loc[:, ~rows.columns.str.contains("[", regex=False)].to_dict("records"):
                identity: tuple[str, ...] = (
                    row.get("series", row["key"]),
                    row["model"],
                    row["data"],
                    row["label"],
                )
                if row["method"] == "zero_shot":
                    row |= dict.fromkeys(("lr", "epochs", "batch_size", "refit"))
                own.setdefault(identity, {})[row["seed"]] = row | {"run": name}
            for series, seeds in own.items():
                for earlier in found.setdefault(series, []):
                    if all(earlier.get(s, row)["key"] == row["key"] for s, row in seeds.items()):
                        earlier.update(seeds | earlier)
                        break
                else:
                    found[series].append(seeds)
    return (Series(list(seeds.values())) for pools in found.values() for seeds in pools)


def _inversion(runs: Mapping[str, pd.DataFrame]) -> list[Table]:
    lines = {}
    for name, results in runs.items():
        for (configuration, words), rows in results.groupby(["configuration", "set"], sort=False):
            rates = Grid(configuration, words, list(rows["target"].unique()), rows).subsets["all"]
            settings = rows.iloc[0].reindex(["method", "model", "data", *_INVERSION]).to_dict()
            figures = {"contains": str(rates.contains), "exact": str(rates.exact)}
            lines[frozenset(rows["key"]), words] = settings | {"run": name} | figures
    wide, long = _arrange(list(lines.values()), ["method"], [*_INVERSION, "run"], "contains")
    caption = "The share of all pairs whose decoded text contains the target, with 95% intervals."
    return [
        Table("recovery", "Text recovery", caption, wide),
        Table("recovery-rates", "Every recovery rate", caption, long, folded=True),
    ]


def _similarity(runs: Mapping[str, pd.DataFrame]) -> list[Table]:
    rows = pd.concat(own.assign(run=name) for name, own in runs.items()).drop_duplicates("key")
    names, options = ["prompt", "images"], ["resize", "precision_asked", "run"]
    lines = rows[[*names, "model", "data", *options]].assign(
        cosine=rows["mean"].map("{:.3f}".format)
    )
    wide, _ = _arrange(lines.to_dict("records"), names, options, "cosine")
    return [Table("cosines", "Prompts and images", "The mean cosine.", wide)]


def _multilabel(runs: Mapping[str, pd.DataFrame]) -> list[Table]:
    """Runs that differ only in their seeds are pooled. Different pairs are never."""
    rows = pd.concat(own.assign(run=name) for name, own in runs.items()).drop_duplicates("key")
    lines = []
    for _, own in rows.groupby("series", sort=False):
        line, first = MultilabelLine("", own), own.iloc[0]
        figures = {title: line.spread(measure) for measure, title in MEASURES.items()}
        named = first[["variant", "model", "data", *_MULTILABEL]].to_dict()
        lines.append(named | {"seeds": len(own)} | figures)
    wide, long = _arrange(lines, ["variant"], _MULTILABEL, "exclusive")
    caption = f"{ALL_POINT} The mean ± the deviation over seeds. Each run has its own pairs."
    return [
        Table("exclusive-map", "Exclusive mAP", caption, wide),
        Table("map", "Every mAP", caption, long, folded=True),
    ]


def _arrange(
    lines: Sequence[Line], names: list[str], options: Sequence[str], figure: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A column for each data set and model, and the lines as they are.

    Of the `options`, only those are kept that tell apart lines which would share a place.
    """
    long = pd.DataFrame(lines, dtype=object).fillna("")
    place = [*names, "model", "data"]
    for option in options:
        stated = long[option].where(long[option] != "")
        clashes = stated.groupby([long[name] for name in place]).transform("nunique") > 1
        if option == "run":  # the last resort, shown only where it is needed
            long[option] = long[option].where(clashes, "")
        if clashes.any() or (option != "run" and _differs(long, names, option)):
            names, place = [*names, option], [*place, option]
        elif option != "label":
            del long[option]
    wide: dict[tuple[Any, ...], Line] = {}
    for line in long.to_dict("records"):
        own = {name: line[name] for name in names}
        wide.setdefault(tuple(own.values()), own)[f"{line['data']}: {line['model']}"] = line[figure]
    return pd.DataFrame(wide.values()).fillna(""), long.infer_objects()


def _differs(long: pd.DataFrame, names: list[str], option: str) -> bool:
    """Whether one row of the table would have this setting differ from model to model."""
    stated = long[long[option] != ""]
    return bool((stated.groupby([*names, "data"])[option].nunique() > 1).any())
