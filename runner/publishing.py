"""From a run's rows to its report, its files, its record in the store, and MLflow."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from runner import provenance
from runner.output import OutputFolder
from runner.reporting.files import report_files
from runner.reporting.report import Configuration, Report
from runner.store import records
from runner.store.keys import digest
from runner.studies import Request
from runner.tracking import Findings, Plan, Tracker


@dataclass(frozen=True)
class Computed:
    """All that a report is made from."""

    request: Request
    results: pd.DataFrame
    parquet: bytes
    notes: Sequence[str]
    counts: Mapping[str, float]
    executor: str
    provenance: dict[str, str]
    started: float


@dataclass(frozen=True)
class Finished:
    results: pd.DataFrame
    summary: dict[str, Any]


@dataclass(frozen=True)
class _Rendered:
    files: Mapping[str, bytes]
    headline: str
    notes: list[str]
    configurations: list[Configuration]
    tables: Callable[[], Mapping[str, pd.DataFrame]]


def plan_of(request: Request, keys: Iterable[pd.Series], started: float) -> Plan:
    """A run is known by its cells, before any is computed."""
    cells = hashlib.sha256()
    for own in keys:
        cells.update("".join(own.tolist()).encode())
    name = digest([request.config.swept(), cells.hexdigest()])
    return Plan(request.study.name, name, request.settings, started)


def _render(run: Computed, store: str, tracker: Tracker) -> _Rendered:
    study, config, results = run.request.study, run.request.config, run.results
    configurations = study.configurations(config, results)
    tracker.offer(lambda: configurations if len(configurations) > 1 else [])
    report = study.report(config, results)
    report.notes[:] = dict.fromkeys([*run.notes, *report.notes])
    files = {
        records.RESULTS: run.parquet,
        records.CONFIG: run.request.yaml.encode(),
        **report_files(report, run.request.yaml, run.provenance),
        **study.files(config, results, store),
    }
    return _Rendered(
        files, report.headline, report.notes, configurations, lambda: tables_of(report)
    )


def _recall(run: Computed, output: OutputFolder, made_from: str) -> _Rendered | None:
    """What the folder holds, if the same code made it of the same rows."""
    last = output.read([records.SUMMARY])
    if not last or (summary := json.loads(last[records.SUMMARY])).get("made_from") != made_from:
        return None
    if not (files := output.read(summary["files"])):
        return None
    return _Rendered(
        files,
        summary["headline"],
        summary["notes"],
        [Configuration(**own) for own in summary["configurations"]],
        lambda: tables_of(run.request.study.report(run.request.config, run.results)),
    )


def tables_of(report: Report) -> dict[str, pd.DataFrame]:
    return {table.name: table.rows for table in report.tables}


def publish(run: Computed, store: str, output: OutputFolder, tracker: Tracker) -> Finished:
    study, results, rows = run.request.study, run.results, hashlib.sha256(run.parquet).hexdigest()
    code = provenance.of_this_code(), provenance.versions("matplotlib")
    made_from = digest([rows, run.request.yaml, sorted(set(run.notes)), run.provenance, code])
    made = _recall(run, output, made_from) or _render(run, store, tracker)
    files, configurations = {**made.files}, made.configurations
    output.replace(files)

    # A cell that two jobs both computed differs in the time that it took, which is no finding.
    findings = [results.drop(columns="seconds").to_parquet(index=False)]
    findings += [content for name, content in files.items() if name.endswith(".csv")]
    found = digest([hashlib.sha256(content).hexdigest() for content in findings])
    name = f"{study.name}-{found[:10]}"
    summary = {
        "format": records.SUMMARY_FORMAT,
        "study": study.name,
        "run": name,
        **run.counts,
        "executor": run.executor,
        "mlflow_run_id": None,
        "out": output.path,
        "started": run.started,
        "seconds": round(time.time() - run.started, 1),
        "headline": made.headline,
        "notes": made.notes,
        "files": list(files),
        "made_from": made_from,
        "provenance": run.provenance,
        "configurations": [asdict(configuration) for configuration in configurations],
    }
    records.keep(store, name, files | {records.SUMMARY: summary_json(summary)})
    logged = Findings(
        name=name,
        digest=found,
        provenance=run.provenance | {"executor": run.executor},
        metrics={**run.counts, "worker_seconds": float(results["seconds"].sum())},
        configurations=configurations,
        files=files,
        tables=made.tables,
    )
    summary["mlflow_run_id"] = tracker.finish(logged)
    output.finish(summary_json(summary))
    return Finished(results, summary)


def made_by(results: pd.DataFrame) -> dict[str, str]:
    """This process's code, and the hardware that really computed the rows, whenever that was."""
    used = {name: "; ".join(results[name].unique()) for name in ("hardware", "device", "precision")}
    return provenance.of_this_code() | used


def summary_json(summary: Mapping[str, Any]) -> bytes:
    return json.dumps(summary, indent=2, ensure_ascii=False, default=float).encode() + b"\n"
