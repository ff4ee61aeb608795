"""The tables and notes that every study of probes has."""

from collections.abc import Sequence

import pandas as pd

from runner.datasets.tables import name_some
from runner.reporting.report import Configuration, Table
from runner.reporting.series import INTERVALS, Series, columns_of, group_names, series_of, varying

SMALL_GROUP = 30


def probe_configurations(results: pd.DataFrame, swept: Sequence[str]) -> list[Configuration]:
    keys = [*columns_of(swept), *varying(results, ["label"])]
    return [series.configuration(keys) for series in series_of(results)]


def group_table(series: Sequence[Series], keys: Sequence[str]) -> Table:
    lines = [
        {key: own[key] for key in keys}
        | {
            "group": group,
            "test accuracy": str(own.mean("test_accuracy", group) or "empty"),
            **{f"{s} images": own[f"{s}_size[{group}]"] for s in ("test", "val", "train")},
        }
        for own in series
        for group in group_names(own.rows[0])
    ]
    caption = f"The mean over seeds. {INTERVALS} A group with no images has no accuracy."
    return Table("groups", "Every group", caption, pd.DataFrame(lines), folded=True)


def smallest_group(series: Series) -> int:
    """The test images in the smallest group that has any."""
    sizes: list[int] = [series[f"test_size[{g}]"] for g in group_names(series.rows[0])]
    return min(filter(None, sizes))


def probe_notes(series: Sequence[Series], keys: Sequence[str]) -> list[str]:
    by_label = {own["label"]: own for own in reversed(series)}
    sizes = {
        split: {
            group if len(by_label) == 1 else f"{label}: {group}": own[f"{split}_size[{group}]"]
            for label, own in reversed(by_label.items())
            for group in group_names(own.rows[0])
        }
        for split in ("train", "val", "test")
    }
    notes = []
    for split, effect in (
        ("test", "count in no test figure"),
        ("val", "had no say in the choice of epoch or settings"),
        ("train", "no probe has seen their like"),
    ):
        empty = [group for group, size in sizes[split].items() if not size]
        if empty and any(sizes[split].values()):
            notes.append(
                f"These groups have no {split} images, and {effect}: {name_some(empty, '; ')}."
            )
    if small := [f"{g} ({n})" for g, n in sizes["test"].items() if 0 < n < SMALL_GROUP]:
        notes.append(
            f"These groups have under {SMALL_GROUP} test images, so mind the intervals: "
            f"{name_some(small, '; ')}."
        )
    if flagged := [own.configuration(keys).name for own in series if own.one_class]:
        notes.append(
            "Under at least one seed, these give every test image the same class: "
            f"{name_some(flagged, '; ')}."
        )
    return notes
