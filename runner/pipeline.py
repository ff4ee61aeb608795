"""A run, from top to bottom: config → cells → the missing ones → store → files → MLflow."""

import hashlib
import logging
import platform
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from runner import provenance, tracking
from runner.errors import InputError, RunError
from runner.execution.session import Session
from runner.execution.work import Work, count_by_stage, count_cells, final
from runner.output import RESULTS, SUMMARY, OutputFolder
from runner.reporting.files import PAGE, report_files
from runner.reporting.report import Report
from runner.store.files import local_folder, store_folder
from runner.store.keys import digest
from runner.studies import Request, resolve

MAX_FAILURES_NAMED = 20
_CONFIG = "config.yaml"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finished:
    results: pd.DataFrame
    report: Report
    summary: dict[str, Any]


def run(
    study: str | Path,
    /,
    *,
    out: str | Path | None = None,
    recompute: bool = False,
    **settings: Any,
) -> pd.DataFrame:
    """Run a study or a config file, as `clipskew run` does, and return a row for each cell.

    `settings` override the config, and a list where one value is expected is a sweep. The frame's
    `attrs` hold what summary.json does. Raises InputError for bad input, and RunError if any
    cell fails.
    """
    finished = execute(resolve(study, overrides=settings), out, recompute)
    finished.results.attrs = finished.summary
    return finished.results


def plan(request: Request, session: Session, recompute: bool) -> list[Work]:
    """Every cell of the run, and which of them the store lacks.

    A cell's key holds its images' content, so the missing ones are embedded on the way.
    """
    return [
        Work(experiment, request.config.name_of(experiment.settings), session.store, recompute)
        for experiment in request.study.plan(request.config, session)
    ]


def dry_run(request: Request, recompute: bool = False) -> tuple[list[Work], Session]:
    with Session(store_folder(), request.config, dry_run=True) as session:
        return plan(request, session, recompute), session


def execute(request: Request, out: str | Path | None, recompute: bool) -> Finished:
    started, store = time.time(), store_folder()
    config = {"study": request.study.name, **request.config.resolved()}
    config_yaml = yaml.safe_dump(
        config, sort_keys=False, allow_unicode=True, default_flow_style=None
    )
    default = store / "runs" / f"{request.study.name}-{digest(config)[:8]}"
    output = _open_output(out or default, request.file, config_yaml)

    with Session(store, request.config) as session:
        works = plan(request, session, recompute)
        counts: dict[str, int] = {}
        for unit, (missing, stored) in count_by_stage(works).items():
            log.info(
                "%s: %d %s to compute, %d to reuse.", request.study.name, missing, unit, stored
            )
            counts |= {f"{unit}_computed": missing, f"{unit}_reused": stored}
        _compute(works, session)
    if session.images_embedded or session.images_reused:
        counts |= {
            "images_embedded": session.images_embedded,
            "images_reused": session.images_reused,
        }

    results = pd.concat([work.results() for work in final(works)], ignore_index=True)
    report = request.study.report(request.config, results)
    report.notes[:0] = dict.fromkeys(note for work in works for note in work.notes)
    made_by = _provenance(results)
    files = {
        RESULTS: results.to_parquet(index=False, write_page_checksum=True),
        _CONFIG: config_yaml.encode(),
        **report_files(report, config_yaml, made_by),
    }
    output.replace(files)

    configurations = [asdict(configuration) for configuration in report.configurations]
    findings = (content for name, content in files.items() if name.endswith((".parquet", ".csv")))
    record = tracking.RunRecord(
        study=request.study.name,
        digest=digest([hashlib.sha256(content).hexdigest() for content in findings]),
        started=started,
        config=config,
        provenance=made_by | {"executor": session.executor},
        metrics=counts | {"worker_seconds": float(results["seconds"].sum())},
        configurations=configurations,
        files=[output.path / name for name in files],
        folder=output.path,
        tables={table.name: table.rows for table in report.tables},
    )
    summary = {
        "format": 1,
        "study": request.study.name,
        **counts,
        "executor": session.executor,
        "mlflow_run_id": tracking.log_run(record, store),
        "out": str(output.path),
        "seconds": round(time.time() - started, 1),
        "notes": report.notes,
        "provenance": made_by,
        "configurations": configurations,
    }
    output.finish(summary)
    return Finished(results, report, summary)


def _open_output(out: str | Path, config_file: Path | None, config_yaml: str) -> OutputFolder:
    output = OutputFolder(local_folder(out, "--out"))
    if config_file == output.path / _CONFIG and config_file.read_bytes() != config_yaml.encode():
        raise InputError(
            f"This run would replace its own input, {config_file}. Choose another --out."
        )
    output.check([RESULTS, _CONFIG, PAGE, SUMMARY])
    return output


def _compute(works: Sequence[Work], session: Session) -> None:
    """Fill the store, which alone says what succeeded."""
    unfinished = [work for work in works if work.is_missing.any()]
    reasons: dict[str, str] = {}
    for stage in sorted({work.stage for work in unfinished}):
        reasons |= session.compute([work for work in unfinished if work.stage == stage])
    for work in unfinished:
        work.refresh()
    if any(work.is_missing.any() for work in unfinished):
        raise RunError(_name_failures(unfinished, reasons))


def _name_failures(works: Sequence[Work], reasons: dict[str, str]) -> str:
    unseen = "computed, but not in the store; does every node share its folder?"
    named: list[str] = []
    for work in sorted(works, key=lambda work: work.stage):
        failed = work.cells[work.is_missing].head(MAX_FAILURES_NAMED - len(named))
        for name, key in zip(work.describe(failed), failed["key"], strict=True):
            named.append(f"  {name}: {reasons.get(key, unseen)}")
    count, _ = count_cells(works)
    if count > len(named):
        named.append(f"  and {count - len(named):,} more, which --dry-run lists.")
    head = f"{count:,} cells failed. The others are stored, and the same command retries these."
    return "\n".join([head, *named])


def _provenance(results: pd.DataFrame) -> dict[str, str]:
    """This process's code, and the hardware that really computed the rows, whenever that was."""
    libraries = ("clipskew", "torch", "open_clip_torch", "ray", "mlflow", "numpy", "pandas")
    return {
        "commit": provenance.commit(),
        "source_digest": provenance.source_digest(),
        **{name: "; ".join(results[name].unique()) for name in ("hardware", "device", "precision")},
        "platform": platform.platform(),
        **{f"version.{name}": number for name, number in provenance.versions(*libraries).items()},
    }
