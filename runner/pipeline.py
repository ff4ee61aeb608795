"""A run, from top to bottom: config → cells → the missing ones → store → files → MLflow."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from runner import locations
from runner.errors import InputError, RunError
from runner.execution.session import Session
from runner.execution.work import (
    Work,
    count_by_unit,
    count_cells,
    final,
    refresh,
    take_results,
    without_repeats,
)
from runner.output import OutputFolder
from runner.publishing import Computed, Finished, made_by, plan_of, publish
from runner.reporting.files import PAGE
from runner.reporting.report import Configuration
from runner.store.places import store_location
from runner.store.records import CONFIG, RESULTS, SUMMARY
from runner.studies import Request, resolve
from runner.tracking import Tracker

MAX_FAILURES_NAMED = 20

log = logging.getLogger(__name__)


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
    works = [
        Work(experiment, request.config.name_of(experiment.settings), session.store, recompute)
        for experiment in request.study.plan(request.config, session)
    ]
    works = without_repeats(works)
    refresh(works)
    return works


def dry_run(request: Request, recompute: bool = False) -> tuple[list[Work], Session]:
    with Session(store_location(), request.config, dry_run=True) as session:
        return plan(request, session, recompute), session


def execute(request: Request, out: str | Path | None, recompute: bool) -> Finished:
    started, store = time.time(), store_location()
    output = _open_output(out or request.default_folder(store), request)
    counts: dict[str, float] = {}

    def fill_store() -> list[Work]:
        works = plan(request, session, recompute)
        for unit, (missing, stored) in count_by_unit(works).items():
            log.info(
                "%s: %d %s to compute, %d to reuse.", request.study.name, missing, unit, stored
            )
            counts.setdefault(f"{unit}_computed", missing)
            counts.setdefault(f"{unit}_reused", stored)
        if count_cells(works)[0]:
            session.check()
        tracker.begin(plan_of(request, (work.cells["key"] for work in final(works)), started))
        _compute(works, session, _log_as_done(request, works, tracker))
        return works

    with Tracker(store) as tracker:
        checks: list[Callable[[], None]] = [output.check_writable]
        checks.append(partial(tracker.check, request.study.name))
        with Session(store, request.config, checks=checks) as session:
            works = session.healing(fill_store)
        if session.images_embedded or session.images_reused:
            counts["images_embedded"] = session.images_embedded
            counts["images_reused"] = session.images_reused
        if session.nodes_used:
            counts["nodes_used"] = len(session.nodes_used)
        counts["compute_seconds"] = round(session.compute_seconds, 1)
        notes = [note for work in works for note in work.notes]
        results = take_results(works)
        parquet = results.to_parquet(index=False, write_page_checksum=True)
        computed = Computed(
            request, results, parquet, notes, counts, session.executor, made_by(results), started
        )
        return publish(computed, store, output, tracker)


def _open_output(out: str | Path, request: Request) -> OutputFolder:
    output, file = OutputFolder(out), request.file
    is_own = file and str(file) == locations.join(output.path, CONFIG)
    if file and is_own and file.read_bytes() != request.yaml.encode():
        raise InputError(f"This run would replace its own input, {file}. Choose another --out.")
    output.check_no_audit()
    output.check([RESULTS, CONFIG, PAGE, SUMMARY])
    return output


def _log_as_done(
    request: Request, works: Sequence[Work], tracker: Tracker
) -> Callable[[Work], None]:
    """Each configuration of a sweep goes to MLflow once it is whole, while the rest compute."""
    by_name: dict[str, list[Work]] = {}
    for work in final(works):
        by_name.setdefault(work.name, []).append(work)
    waiting = {name: {w for w in own if w.is_missing.any()} for name, own in by_name.items()}

    def configurations(own: list[Work]) -> list[Configuration]:
        refresh(own)
        is_whole = not count_cells(own)[0]
        return (
            request.study.configurations(request.config, take_results([*own])) if is_whole else []
        )

    def on_done(work: Work) -> None:
        if len(by_name) > 1 and work in waiting.get(work.name, ()):
            waiting[work.name].remove(work)
            if not waiting[work.name]:
                tracker.offer(partial(configurations, by_name[work.name]))

    return on_done


def _compute(works: Sequence[Work], session: Session, on_done: Callable[[Work], None]) -> None:
    """Fill the store, which alone says what succeeded."""
    unfinished = [work for work in works if work.is_missing.any()]
    reasons: dict[str, str] = {}
    for stage in sorted({work.stage for work in unfinished}):
        reasons |= session.compute([work for work in unfinished if work.stage == stage], on_done)
    refresh(unfinished)
    if count_cells(unfinished)[0]:
        raise RunError(_name_failures(unfinished, reasons))


def _name_failures(works: Sequence[Work], reasons: dict[str, str]) -> str:
    unseen = "computed, but no longer in the store"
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
