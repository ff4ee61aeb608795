"""What a command prints, and the status with which it ends."""

import io
import logging
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from runner.errors import InputError, RunError

if TYPE_CHECKING:
    from runner.execution.session import Session
    from runner.execution.work import Work
    from runner.publishing import Finished


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up at each line, since the progress bar replaces the stream while it is shown.
        print(record.getMessage(), file=sys.stderr, flush=True)


def _interrupt_once(*_: object) -> None:
    """Slurm, Kubernetes and `ray job stop` end a job with SIGTERM, and may send several."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt


@contextmanager
def exit_statuses() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal that is not UTF-8
    log = logging.getLogger("runner")
    log.handlers, log.propagate = [_Stderr()], False
    log.setLevel(logging.INFO)
    previous = signal.signal(signal.SIGTERM, _interrupt_once)
    try:
        yield
    except BrokenPipeError:
        raise
    except (InputError, RunError, OSError) as error:
        log.error("Error: %s", error)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except KeyboardInterrupt:
        log.error("Interrupted. Finished shards are stored, and the same command resumes.")
        raise typer.Exit(1) from None
    finally:
        signal.signal(signal.SIGTERM, previous)


def print_plan(works: Sequence["Work"], session: "Session") -> None:
    """A line for each cell, so that it can be searched, and then the totals."""
    from runner.execution.work import count_by_unit

    for work in works:
        for cell, missing in zip(work.describe(work.cells), work.is_missing, strict=True):
            print("compute" if missing else "reuse  ", cell)
    for note in dict.fromkeys(note for work in works for note in work.notes):
        print(note)
    if images := session.images_embedded + session.images_reused:
        print(
            f"{images} images: {session.images_embedded} to read, {session.images_reused} to reuse."
        )
    for unit, (to_compute, to_reuse) in count_by_unit(works).items():
        print(f"{to_compute + to_reuse} {unit}: {to_compute} to compute, {to_reuse} to reuse.")


def print_report(headline: str, notes: Sequence[str], folder: str) -> None:
    print(headline, *notes, f"Report: {folder}/report.html", sep="\n")


def print_result(finished: "Finished") -> None:
    print_report(*(finished.summary[name] for name in ("headline", "notes", "out")))
    if run_id := finished.summary["mlflow_run_id"]:
        print(f"MLflow: run {run_id}; see it with `clipskew ui`")
