"""Logs beside the compute, on a thread of its own. MLflow's failures never cost a result."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import TracebackType
from typing import Self

from runner.errors import RunError
from runner.reporting.report import Configuration
from runner.tracking import server
from runner.tracking.runs import Findings, Plan, StudyRun

_BEAT_SECONDS = 60
_PAUSE_SECONDS = 15  # after a failure, before the next try
_FAREWELL_SECONDS = 5

log = logging.getLogger(__name__)

Step = Callable[[StudyRun], object]


class Tracker:
    """`begin` comes first, then any `offer`, and `finish` last."""

    def __init__(self, store: str) -> None:
        self._store = store
        self._steps: queue.SimpleQueue[Step | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._last_step: Step | None = None
        self._closing_since = float("inf")
        self._error: Exception | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        status = "KILLED" if kind is KeyboardInterrupt else "FAILED"
        self._close(lambda run: run.abandon(status), _FAREWELL_SECONDS)

    def check(self, study: str) -> None:
        """Refuse to compute for a server that the user named and that does not answer."""
        if uri := server.named_uri():
            server.load_library()
            try:
                server.open_experiment(study, self._store)
            except Exception as error:
                raise RunError(
                    f"MLflow at {server.without_credentials(uri)} does not answer. Start it, check "
                    "MLFLOW_TRACKING_URI and its user and password, or unset that to log beside "
                    f"the store. ({_cause(error)})"
                ) from None

    def begin(self, plan: Plan) -> None:
        if self._thread is None:
            server.load_library()
            self._thread = threading.Thread(target=self._work, args=[plan], daemon=True)
            self._thread.start()

    def offer(self, make: Callable[[], Sequence[Configuration]]) -> None:
        """These may be logged early. `finish` logs any that were not."""
        self._steps.put(lambda run: run.add(make()))

    def finish(self, findings: Findings) -> str | None:
        """The run's id, or None if MLflow failed."""
        ids: list[str] = []
        self._close(lambda run: ids.append(run.finish(findings)), None)
        if not ids:
            log.warning(
                "MLflow did not take this run. The results are stored, and the same command logs "
                "them. (%s)",
                _cause(self._error),
            )
        return ids[0] if ids else None

    def _close(self, step: Step, seconds: float | None) -> None:
        if self._thread and self._last_step is None:
            self._last_step, self._closing_since = step, time.monotonic()
            self._steps.put(None)
            self._thread.join(seconds)

    def _work(self, plan: Plan) -> None:
        run, failed, beaten = None, -float("inf"), time.monotonic()
        step: Step | None = StudyRun.beat
        # A failure after the compute has ended is the last: nobody should wait for a second one.
        while failed < self._closing_since:
            last = self._last_step
            if last or time.monotonic() - failed > _PAUSE_SECONDS:
                try:
                    run = run or StudyRun(plan, self._store)
                    (last or step or StudyRun.beat)(run)
                    if not last and time.monotonic() - beaten > _BEAT_SECONDS:
                        beaten = time.monotonic()
                        run.beat()
                except Exception as error:
                    run, failed, self._error = None, time.monotonic(), error
            if last:
                return
            step = None
            with suppress(queue.Empty):
                step = self._steps.get(timeout=_BEAT_SECONDS)


def _cause(error: Exception | None) -> str:
    return server.without_credentials(str(error))[:300]
