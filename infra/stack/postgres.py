"""PostgreSQL, reached over TCP with a password and in no other way."""

import os
import pwd
import signal
import subprocess
from typing import Any

import psycopg

from infra.stack.errors import StackError
from infra.stack.part import Part
from infra.stack.processes import Command
from infra.stack.settings import HOST, Settings, write_private
from infra.stack.tools import tool

USER = "mlflow"


def database_uri(settings: Settings, scheme: str = "postgresql") -> str:
    """Without the password."""
    return f"{scheme}://{USER}@{HOST}:{settings.port('postgres')}/postgres"


def _account() -> dict[str, Any]:
    """PostgreSQL refuses to run as root."""
    if os.geteuid():
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class Postgres(Part):
    def stop(self) -> None:
        # Killed, it would leave its shared memory behind. SIGTERM would wait for its clients.
        self.server.end(ask_first=signal.SIGINT)

    def prepare(self, environment: dict[str, str]) -> Command:
        data, account = self.folder / "data", _account()
        if not data.exists():
            self._create(account)
        options = ["-h", HOST, "-p", str(self.settings.port("postgres")), "-k", ""]
        # It gets none of the caller's variables, since it may run under another account.
        return Command([tool("postgres"), "-D", data, *options], {"LC_ALL": "C"}, data, account)

    def _create(self, account: dict[str, Any]) -> None:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        password = self.folder / "password"
        write_private(password, self.settings.secret("postgres"))
        for path in (self.folder, password):
            os.chown(path, account.get("user", -1), account.get("group", -1))
        initdb = [str(tool("initdb")), f"--pgdata={self.folder / 'data'}", f"--pwfile={password}"]
        initdb += [f"--username={USER}", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale"]
        done = subprocess.run(initdb, cwd="/", env={}, capture_output=True, text=True, **account)
        password.unlink()
        if done.returncode:
            hint = f"It runs as `nobody`, who must be able to reach {self.folder}."
            raise StackError(f"postgres did not start:\n{done.stderr}{hint if account else ''}")

    def works(self) -> bool:
        password = self.settings.secret("postgres")
        try:
            psycopg.connect(
                database_uri(self.settings), password=password, connect_timeout=5
            ).close()
        except psycopg.OperationalError:
            return False
        return True
