"""Which of a data set's columns a study probes."""

from runner.config.methods import ComparisonConfig
from runner.config.probes import ProbeConfig
from runner.datasets import celeba
from runner.datasets.manifest import Groups, Manifest
from runner.datasets.tables import column_name, name_some
from runner.errors import InputError
from runner.studies.prompted import check_classifiable

MAX_CLASSES_UNASKED = 50


def choose_labels(
    manifest: Manifest, config: ProbeConfig | ComparisonConfig, every_label: bool
) -> tuple[list[Groups], list[str]]:
    """The groups of each label that was asked for, and a note on the columns that can't be one."""
    asked = list(map(column_name, config.label))
    if every_label and asked == ["auto"]:
        asked = {"celeba": ["table3"], "waterbirds": asked}.get(published_name(manifest), ["all"])
    if "table3" in asked:
        place = asked.index("table3")
        asked[place : place + 1] = celeba.table_3().index
    found = [manifest.groups(label, config.group) for label in asked if label != "all"]
    for groups in found:
        check_classifiable(groups)

    passed_over = []
    attribute = manifest.attribute(config.group)
    for label in (
        manifest.columns.columns.drop(attribute, errors="ignore") if "all" in asked else ()
    ):
        if reason := _why_no_label(manifest, label):
            passed_over.append(f"{label} ({reason})")
        else:
            check_classifiable(groups := manifest.groups(label, config.group))
            found.append(groups)
    notes = [f"These columns were not probed: {name_some(passed_over)}."] * bool(passed_over)
    if not found:
        raise InputError(" ".join([f"{manifest.source} has no column to probe.", *notes]))
    return list({groups.label: groups for groups in found}.values()), notes


def _why_no_label(manifest: Manifest, column: str) -> str | None:
    values = set(manifest.columns[column].unique())
    if not 2 <= len(values) <= MAX_CLASSES_UNASKED:
        return f"{len(values):,} different values"
    if "" in values:
        return "it has empty cells"
    try:
        manifest.categories(column)
    except InputError as error:
        return str(error).removeprefix(f"{manifest.source}: ")
    return None


def published_name(manifest: Manifest) -> str:
    return manifest.name if manifest.published else ""
