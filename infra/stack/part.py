"""What the stack needs to know about each of its servers."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from infra.stack.processes import Command, Server
from infra.stack.settings import HOST, Settings

BIN = Path(sys.executable).parent


class Part(ABC):
    after: tuple[str, ...] = ()
    """The parts that must work before this one starts."""
    uses: tuple[str, ...] = ()
    """The parts that may start at the same time, but that this one is no use without."""

    def __init__(self, server: Server, settings: Settings, folder: Path) -> None:
        self.server, self.settings, self.folder = server, settings, folder

    def variables(self) -> dict[str, str]:
        """What a client needs to reach this part."""
        return {}

    @abstractmethod
    def prepare(self, environment: dict[str, str]) -> Command:
        """Write the files that the server needs, and say how to run it."""

    @abstractmethod
    def works(self) -> bool: ...

    def stop(self) -> None:
        """Killing loses nothing that was acknowledged, and is much quicker than asking."""
        self.server.end()


def answers(port: int, path: str, headers: Mapping[str, str] = {}) -> bool:
    with closing(HTTPConnection(HOST, port, timeout=5)) as connection:
        try:
            connection.request("GET", path, headers=headers)
            return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False
