"""Start servers, remember which processes they are, and end those and no others."""

import json
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from infra.stack.errors import StackError

START_SECONDS = 180
STOP_SECONDS = 15


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str | Path]
    environment: Mapping[str, str]
    folder: Path | None = None
    rights: Mapping[str, Any] = field(default_factory=dict)
    """Popen's `user`, `group`, `extra_groups` and `umask`."""


class Server:
    """A process tree, known by a file of ids and start times: an id alone may have been reused."""

    def __init__(self, folder: Path, name: str) -> None:
        self.name = name
        self.log, self._record = folder / f"{name}.log", folder / f"{name}.pids"
        self._child: subprocess.Popen[bytes] | None = None

    def launch(self, command: Command) -> subprocess.Popen[bytes]:
        with self.log.open("wb") as log:
            self._child = subprocess.Popen(
                command.arguments,
                cwd=command.folder,
                env={**command.environment, "PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **command.rights,
            )
        self._deadline = time.monotonic() + START_SECONDS
        self._remember([psutil.Process(self._child.pid)])
        return self._child

    def has_started(self, works: Callable[[], bool]) -> bool:
        """Poll this after `launch`. It raises if the server has ended or is out of time."""
        if not self.running or time.monotonic() > self._deadline:
            ending = "\n".join(self.printed().splitlines()[-25:])
            raise StackError(f"{self.name} did not start. {self.log} ends:\n{ending}")
        started = works()
        self._remember(self.processes())  # so that they are found even if their parent dies
        return started

    def printed(self) -> str:
        return self.log.read_text(errors="replace")

    @property
    def running(self) -> bool:
        return bool(_still_running(self._recorded()[:1]))

    def processes(self) -> list[psutil.Process]:
        found = _still_running(self._recorded())
        for process in found.copy():
            with suppress(psutil.NoSuchProcess):
                found += process.children(recursive=True)
        return list(dict.fromkeys(found))

    def end(self, ask_first: signal.Signals | None = None) -> None:
        processes = self.processes()
        if ask_first and self.running:
            _signal_and_wait(processes[:1], ask_first)
        _signal_and_wait(processes, signal.SIGKILL)
        if self._child:
            self._child.poll()
        self._record.unlink(missing_ok=True)

    def _recorded(self) -> list[tuple[int, float]]:
        return json.loads(self._record.read_text()) if self._record.exists() else []

    def _remember(self, processes: Iterable[psutil.Process]) -> None:
        self._record.write_text(json.dumps([(p.pid, p.create_time()) for p in processes]))


def _still_running(recorded: Iterable[tuple[int, float]]) -> list[psutil.Process]:
    found = []
    for pid, started in recorded:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            # Linux derives a start time from the boot time, which it rounds to a second.
            if abs(process.create_time() - started) < 1.5 and not _has_ended(process):
                found.append(process)
    return found


def _has_ended(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        # A zombie's other threads may still hold its ports.
        is_zombie = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return is_zombie or not process.is_running()
    return True


def _signal_and_wait(processes: Sequence[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
    deadline = time.monotonic() + STOP_SECONDS
    while not all(map(_has_ended, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)


@contextmanager
def process_tree(
    arguments: Sequence[str], ready: str, environment: Mapping[str, str]
) -> Iterator[subprocess.Popen[bytes]]:
    """Run any server until it prints `ready`, and end it and its descendants afterwards."""
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(folder), Path(arguments[0]).name)
        try:
            child = server.launch(Command(arguments, environment))
            while not server.has_started(lambda: ready in server.printed()):
                time.sleep(0.2)
            yield child
        finally:
            server.end()
