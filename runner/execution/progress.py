"""A bar with the time left on a terminal, and plain lines anywhere else."""

import logging
import sys
import time
from collections.abc import Mapping
from datetime import timedelta
from typing import Self

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table

SECONDS_BETWEEN_LINES = 10

log = logging.getLogger(__name__)


class Progress:
    """Counts `total` cells or images, of `total_flops` in all, and keeps each failure's reason."""

    def __init__(self, unit: str, total: int, total_flops: float, workers: int) -> None:
        self.failures: dict[str, str] = {}
        self._unit, self._total, self._total_flops, self._workers = (
            unit,
            total,
            total_flops,
            workers,
        )
        self._done, self._flops, self._busy_seconds = 0, 0.0, 0.0
        self._longest = 0.0
        self._last_line = -float("inf")
        self._start = time.monotonic()
        self._first_began: float | None = None
        self._spinner = Spinner("dots")
        self._live = Live(
            console=Console(stderr=True), get_renderable=self._bar, refresh_per_second=2
        )

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def record(self, count: int, flops: float, seconds: float, failures: Mapping[str, str]) -> None:
        now = time.monotonic()
        self._first_began = self._first_began or now - seconds
        self.failures |= failures
        self._done += count
        self._flops += flops
        self._busy_seconds += seconds
        self._longest = max(self._longest, seconds)
        due = now - self._last_line >= SECONDS_BETWEEN_LINES or self._done == self._total
        if due and not self._live.is_started:
            self._last_line = now
            log.info("%s", self._status())

    def _seconds_left(self) -> float | None:
        if self._first_began is None:
            return None
        seconds_a_flop = self._busy_seconds / self._flops / self._workers
        unreported = (self._total_flops - self._flops) * seconds_a_flop
        # Shards in flight are partly done: by the time that finished ones don't account for.
        in_flight = time.monotonic() - self._first_began - self._busy_seconds / self._workers
        in_flight = min(max(in_flight, 0), self._longest)
        return max(unreported - in_flight, 0)

    def _status(self) -> str:
        elapsed = timedelta(seconds=round(time.monotonic() - self._start))
        seconds = self._seconds_left()
        left = "estimating time" if seconds is None else timedelta(seconds=round(seconds))
        failed = f", {len(self.failures):,} failed" if self.failures else ""
        return f"{self._done:,}/{self._total:,} {self._unit}{failed}, {elapsed} gone, {left} left"

    def _bar(self) -> RenderableType:
        row = Table.grid(padding=(0, 1))
        row.add_row(
            self._spinner, ProgressBar(self._total_flops, self._flops, width=24), self._status()
        )
        return row
