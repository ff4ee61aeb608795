"""`clipskew report`: finished runs, side by side."""

from collections.abc import Sequence

import yaml

from runner import locations, provenance
from runner.errors import InputError
from runner.output import OutputFolder
from runner.reporting.files import report_files
from runner.reporting.merged import merged_report
from runner.reporting.report import Report
from runner.store.keys import digest
from runner.store.places import store_location
from runner.store.records import RESULTS, Record


def merge(runs: Sequence[str], out: str | None) -> tuple[Report, str]:
    """The report, and the folder that it was written to."""
    store = store_location()
    records = {record.folder: record for record in (Record.find(store, run) for run in runs)}
    output = OutputFolder(out or f"{store}/reports/{digest(list(records))[:8]}")
    if locations.is_file(f"{output.path}/{RESULTS}"):
        raise InputError(f"{output.path} holds a run's results. Choose another --out.")
    names = list(map(locations.name, records))
    names = names if len(set(names)) == len(names) else list(records)
    report = merged_report(
        {n: r.results()[0] for n, r in zip(names, records.values(), strict=True)}
    )
    sources = yaml.safe_dump({"runs": list(records)}, allow_unicode=True)
    output.replace(report_files(report, sources, {"commit": provenance.commit()}))
    return report, output.path
