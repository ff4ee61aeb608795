"""What a stack keeps between starts: its ports and its secrets."""

import json
import os
import random
import secrets
import socket
from pathlib import Path

HOST = "127.0.0.1"
# Below the range that the kernel hands out, so that no connection takes a stopped part's port.
_PORTS = range(20_000, 32_768)


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
    return True


def free_port() -> int:
    return next(filter(is_free, random.SystemRandom().sample(_PORTS, 1000)))


def write_private(file: Path, text: str) -> None:
    draft = file.with_suffix(".draft")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as stream:
        stream.write(text)
    draft.replace(file)


class Settings:
    """Each value is made when it is first asked for."""

    def __init__(self, file: Path) -> None:
        self._file = file
        saved = json.loads(file.read_text()) if file.exists() else {}
        self.ports: dict[str, int] = saved.get("ports", {})
        self.secrets: dict[str, str] = saved.get("secrets", {})

    def port(self, name: str) -> int:
        while name not in self.ports:
            if (port := free_port()) not in self.ports.values():
                self.ports[name] = port
                self._save()
        return self.ports[name]

    def url(self, name: str) -> str:
        return f"http://{HOST}:{self.port(name)}"

    def secret(self, name: str) -> str:
        if name not in self.secrets:
            self.secrets[name] = secrets.token_hex(24)
            self._save()
        return self.secrets[name]

    def forget_taken_ports(self) -> None:
        self.ports = {name: port for name, port in self.ports.items() if is_free(port)}

    def _save(self) -> None:
        write_private(self._file, json.dumps({"ports": self.ports, "secrets": self.secrets}))
