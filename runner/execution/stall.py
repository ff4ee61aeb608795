"""End a run that has stopped making progress."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from runner.errors import RunError


@contextmanager
def patience(minutes: float, waiting_for: Callable[[], str]) -> Iterator[Callable[[], object]]:
    """Yields the function to call at each sign of progress. Only the main thread can be woken."""
    if threading.current_thread() is not threading.main_thread():
        yield lambda: None
        return
    reasons = []

    def give_up(*_: object) -> None:
        reasons.append(waiting_for())
        raise KeyboardInterrupt  # the one exception that all of Ray's waits let through

    def touch() -> object:
        return signal.setitimer(signal.ITIMER_REAL, 60 * minutes)

    previous = signal.signal(signal.SIGALRM, give_up)
    try:
        touch()
        yield touch
    except KeyboardInterrupt:
        if not reasons:
            raise
        raise RunError(
            f"Nothing has finished for {minutes:g} minutes. {reasons[0]} What is done is stored, "
            "and the same command resumes. To wait longer, raise stall_minutes."
        ) from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
