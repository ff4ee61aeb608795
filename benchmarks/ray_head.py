"""A throwaway Ray head on loopback, with a token of its own, to submit jobs to."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

BIN = Path(sys.executable).parent


@dataclass(frozen=True)
class Head:
    submit: list[str]
    """`ray job submit`, up to its own options."""
    environment: dict[str, str]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextmanager
def process_tree(
    command: list[str], ready: str, environment: dict[str, str], folder: Path | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a server until it prints `ready`, and end it and its descendants afterwards."""
    with tempfile.NamedTemporaryFile() as log:
        unbuffered = environment | {"PYTHONUNBUFFERED": "1"}
        server = subprocess.Popen(command, cwd=folder, env=unbuffered, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + 120
            while ready not in (printed := Path(log.name).read_text()):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command} did not start:\n{printed}")
                time.sleep(0.2)
            yield server
        finally:
            if server.poll() is None:
                root = psutil.Process(server.pid)
                for process in [root, *root.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
            server.wait()


@contextmanager
def ray_head(folder: Path, *options: str) -> Iterator[Head]:
    """Jobs without a working directory start in `folder`, and inherit this environment."""
    dashboard = free_port()
    environment = os.environ | {
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    # Ray's sockets go in here, and a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as scratch:
        start = [str(BIN / "ray"), "start", "--head", "--block", "--disable-usage-stats"]
        start += [f"--port={free_port()}", f"--dashboard-port={dashboard}", f"--temp-dir={scratch}"]
        with process_tree([*start, *options], "Ray runtime started", environment, folder):
            address = f"--address=http://127.0.0.1:{dashboard}"
            yield Head([str(BIN / "ray"), "job", "submit", address], environment)
