"""Where a store's runs go: the user's MLflow server, or a database beside the store."""

import logging
import os
import re
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from unittest import mock

from filelock import FileLock

from runner.locations import S3
from runner.store.places import local_part

if TYPE_CHECKING:
    from mlflow import MlflowClient

_TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")


def named_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def tracking_uri(store: str) -> str:
    return named_uri() or f"sqlite:///{local_part(store) / 'mlflow.db'}"


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)\S+@", "", text)


def ui_command(store: str, port: int) -> tuple[list[str], dict[str, str]]:
    """The command and environment that serve the UI, on loopback."""
    local_part(store).mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}"]
    return [*command, "--workers=1", "--no-serve-artifacts"], os.environ | {
        "MLFLOW_BACKEND_STORE_URI": tracking_uri(store),
        "MLFLOW_DEFAULT_ARTIFACT_ROOT": _artifact_root(store),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }


def load_library() -> None:
    """In the main thread: two threads that import at once can each see half a module."""
    # By default, each call to a dead server blocks for minutes. These make it under half of one.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    os.environ.setdefault(_TIMEOUT, "10")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    import mlflow  # noqa: F401

    logging.getLogger("mlflow.store.db.utils").setLevel(logging.WARNING)
    logging.getLogger("urllib3.connectionpool").setLevel(logging.ERROR)


def open_experiment(name: str, store: str) -> tuple["MlflowClient", str]:
    from mlflow import MlflowClient

    uri = tracking_uri(store)
    if not uri.startswith(_DATABASES):
        client = MlflowClient(uri)
        return client, _experiment(client, name, None)
    local_part(store).mkdir(parents=True, exist_ok=True)
    with FileLock(local_part(store) / "mlflow.lock"):  # two that create one database break it
        if not named_uri():
            _create_database(local_part(store) / "mlflow.db")
        client = MlflowClient(uri)
        # Left to itself, a database puts artifacts under the working directory.
        return client, _experiment(client, name, f"{_artifact_root(store)}/{name}")


def _create_database(file: Path) -> None:
    """Under another name at first: MLflow can never open one whose creation was cut short."""
    from mlflow import MlflowClient

    if not file.exists():
        for left_over in file.parent.glob(".mlflow-*.partial*"):
            left_over.unlink()
        partial = file.with_name(f".mlflow-{uuid.uuid4().hex}.partial")
        MlflowClient(f"sqlite:///{partial}").search_experiments()
        partial.rename(file)


@contextmanager
def time_to_upload(size: int) -> Iterator[None]:
    """A server answers an upload only once it has passed the file on, so allow a second a MB."""
    seconds = int(os.environ[_TIMEOUT]) + size // 1_000_000
    with mock.patch.dict(os.environ, {_TIMEOUT: str(seconds)}):
        yield


def _experiment(client: "MlflowClient", name: str, artifacts: str | None) -> str:
    from mlflow.exceptions import MlflowException

    if (experiment := client.get_experiment_by_name(name)) is None:
        try:
            kind = {"mlflow.experimentKind": "custom_model_development"}
            return client.create_experiment(name, artifacts, kind)
        except MlflowException as error:  # another job may have been first
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
            return _experiment(client, name, artifacts)
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    return str(experiment.experiment_id)


def _artifact_root(store: str) -> str:
    return f"{store if store.startswith(S3) else Path(store).as_uri()}/mlflow-artifacts"
