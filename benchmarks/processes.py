"""Time a command, and watch the memory of the processes that it uses."""

import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Usage(NamedTuple):
    seconds: float
    driver_bytes: int
    worker_bytes: int
    """The peak resident memory of the largest Ray worker below this process. Linux only."""


def timed(
    command: Sequence[str],
    environment: Mapping[str, str] | None = None,
    quiet: bool = False,
    status: int = 0,
) -> Usage:
    start, driver, worker, looks = time.perf_counter(), 0, 0, 0
    job = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL if quiet else None)
    while True:
        with suppress(subprocess.TimeoutExpired):
            if job.wait(timeout=0.1) != status:
                sys.exit(f"{command} failed with status {job.returncode}.")
            return Usage(time.perf_counter() - start, driver, worker)
        if (looks := looks + 1) % 5:
            continue
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error, OSError, IndexError):
                if process.pid == job.pid or "jobs/" in " ".join(process.cmdline()[1:2]):
                    driver = max(driver, _peak(process))
                elif process.name().startswith("ray::"):
                    worker = max(worker, _peak(process))


def _peak(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])
