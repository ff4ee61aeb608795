"""The parts together: start them in order, stop them, and say how to reach them."""

import os
import shutil
import stat
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil

import runner  # noqa: F401  (switches telemetry off in the environment that the servers inherit)
from infra.stack.part import BIN, Part
from infra.stack.postgres import Postgres
from infra.stack.processes import Server
from infra.stack.ray_nodes import Head, Node
from infra.stack.s3 import CONFLICTING, S3, s3_client
from infra.stack.settings import Settings
from infra.stack.tracking_server import TrackingServer

# Each comes after those that it needs.
KINDS: dict[str, type[Part]] = {
    "s3": S3,
    "postgres": Postgres,
    "mlflow": TrackingServer,
    "head": Head,
    "node": Node,
}


class Stack:
    """All that it knows is in `folder`, so one process can stop what another started.

    `parts` bring along those that they need. `ray_options` maps "head" or "node" to more options
    for `ray start`. `environment` is added to every part's but PostgreSQL's, and to clients'.
    """

    def __init__(
        self,
        folder: Path,
        parts: Collection[str] = tuple(KINDS),
        *,
        ray_options: Mapping[str, Sequence[str]] = {},
        environment: Mapping[str, str] = {},
        database: Path | None = None,
    ) -> None:
        self.folder = folder.resolve()
        self.settings = Settings(self.folder / "secrets.json")
        wanted = {each for name in parts for each in (name, *KINDS[name].after, *KINDS[name].uses)}
        self._servers = {
            name: Server(self.folder / "run", name) for name in KINDS if name in wanted
        }
        self._ray_options, self._extra = ray_options, environment
        self._database = database or self.folder / "postgres"
        self._scratch = (
            self.folder / "ray"
        )  # a link, since the paths of Ray's sockets must be short
        self._parts = {name: self._part(name) for name in self._servers}

    @property
    def variables(self) -> dict[str, str]:
        """What a client sets to use this stack. Some are secrets."""
        own = {k: v for part in self._parts.values() for k, v in part.variables().items()}
        return {**own, **self._extra}

    @property
    def conflicting(self) -> tuple[str, ...]:
        """What a client unsets."""
        return CONFLICTING if "s3" in self._servers else ()

    @property
    def environment(self) -> dict[str, str]:
        """This process's environment, pointed at the stack."""
        inherited = {k: v for k, v in os.environ.items() if k not in self.conflicting}
        return inherited | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | self.variables

    @property
    def submit(self) -> list[str]:
        """`ray job submit`, up to its own options. Run it with `environment`."""
        return [str(BIN / "ray"), "job", "submit", f"--address={self.settings.url('dashboard')}"]

    @cached_property
    def s3(self) -> Any:
        """A boto3 client."""
        return s3_client(self.settings)

    def processes(self, *names: str) -> list[psutil.Process]:
        return [p for name in names or self._servers for p in self._servers[name].processes()]

    def start(self, *names: str) -> None:
        """Start those of these parts, or of all, that aren't running. Returns once they work."""
        self._lay_out()
        waiting = [name for name in names or self._servers if not self._servers[name].running]
        if "head" in waiting and "node" in self._servers:  # a node can't join a new head
            waiting.append("node")
        for name in waiting:
            self.kill(name)  # what a crash left behind
        if not self.processes():
            self.settings.forget_taken_ports()
        try:
            self._launch_in_order({name: self._parts[name] for name in waiting})
        except BaseException:
            self._stop(waiting)
            raise

    def kill(self, name: str) -> None:
        """End a part's processes with no warning."""
        self._servers[name].end()

    def stop(self) -> None:
        """Stop every part. S3's and PostgreSQL's data stay."""
        self._stop(self._servers)

    def _lay_out(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        if os.geteuid() == 0:  # PostgreSQL's account has to pass through
            self.folder.chmod(self.folder.stat().st_mode | stat.S_IXOTH)
        (self.folder / "run").mkdir(mode=0o700, exist_ok=True)
        if not self._scratch.exists():
            self._scratch.unlink(missing_ok=True)
            self._scratch.symlink_to(tempfile.mkdtemp(prefix="ray", dir="/tmp"))

    def _part(self, name: str) -> Part:
        kind, server = KINDS[name], self._servers[name]
        if issubclass(kind, Node):
            options, alone = self._ray_options.get(name, ()), "node" not in self._servers
            return kind(server, self.settings, self._scratch / name, options, alone)
        folder = self._database if kind is Postgres else self.folder / name
        return kind(server, self.settings, folder)

    def _launch_in_order(self, unready: dict[str, Part]) -> None:
        launched: set[str] = set()
        while unready:
            for name, part in list(unready.items()):
                if name in launched:
                    if part.server.has_started(part.works):
                        del unready[name]
                elif unready.keys().isdisjoint(part.after):
                    part.server.launch(part.prepare(self.environment))
                    launched.add(name)
            time.sleep(0.2)

    def _stop(self, names: Collection[str]) -> None:
        for name in reversed(self._servers):
            if name in names:
                self._parts[name].stop()
        if not self.processes():
            if self._scratch.exists():
                shutil.rmtree(self._scratch.resolve())
            self._scratch.unlink(missing_ok=True)


@contextmanager
def throwaway(
    folder: Path,
    parts: Collection[str] = tuple(KINDS),
    *,
    ray_options: Mapping[str, Sequence[str]] = {},
    environment: Mapping[str, str] = {},
) -> Iterator[Stack]:
    """A running stack on free ports, with secrets of its own."""
    # PostgreSQL's account can't enter a private folder, which temporary ones are.
    with tempfile.TemporaryDirectory(prefix="postgres", dir="/tmp") as database:
        stack = Stack(
            folder, parts, ray_options=ray_options, environment=environment, database=Path(database)
        )
        try:
            stack.start()
            yield stack
        finally:
            stack.stop()
