"""MLflow: a view of finished runs, written by the driver alone."""

import json
import logging
import os
import re
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from filelock import FileLock

if TYPE_CHECKING:
    from mlflow import MlflowClient

MAX_TABLE_ROWS = 20_000  # the UI loads a table whole; results.parquet has every row
_LONGEST_VALUE = 6000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunRecord:
    study: str
    digest: str
    """Names the results. Logging the same ones again finds the first run, and adds none."""
    started: float
    config: Mapping[str, Any]
    provenance: Mapping[str, str]
    metrics: Mapping[str, float]
    configurations: Sequence[Mapping[str, Any]]
    """Each has a `name`, `settings` and `metrics`. Where there are several, each is a child run."""
    files: Sequence[Path]
    folder: Path
    tables: Mapping[str, pd.DataFrame]


def tracking_uri(store: Path) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{store / 'mlflow.db'}"


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)\S+@", "", text)


def ui_command(store: Path, port: int) -> tuple[list[str], dict[str, str]]:
    """The command and environment that serve the UI, on loopback."""
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}"]
    return [*command, "--workers=1", "--no-serve-artifacts"], os.environ | {
        "MLFLOW_BACKEND_STORE_URI": tracking_uri(store),
        "MLFLOW_DEFAULT_ARTIFACT_ROOT": (store / "mlflow-artifacts").as_uri(),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }


def log_run(record: RunRecord, store: Path) -> str | None:
    """The run's id, or None if MLflow failed: the results are safe, and a rerun logs them."""
    # By default, each call to a dead server blocks for minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    try:
        client, experiment = _open_experiment(record.study, store)
        return _log(client, experiment, record)
    except Exception as error:
        cause = without_credentials(str(error))[:300]
        log.warning("MLflow did not take this run. The same command logs it again. (%s)", cause)
        return None


def _open_experiment(name: str, store: Path) -> tuple["MlflowClient", str]:
    from mlflow import MlflowClient

    logging.getLogger("mlflow.store.db.utils").setLevel(logging.WARNING)
    uri = tracking_uri(store)
    # Left to itself, a database puts artifacts under the working directory.
    is_database = uri.startswith(("sqlite", "postgresql", "mysql", "mssql"))
    artifacts = (store / "mlflow-artifacts" / name).as_uri() if is_database else None
    store.mkdir(parents=True, exist_ok=True)
    with FileLock(store / "mlflow.lock"):  # two processes that create one database break it
        client = MlflowClient(uri)
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            kind = {"mlflow.experimentKind": "custom_model_development"}
            return client, client.create_experiment(name, artifacts, kind)
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    return client, experiment.experiment_id


def _log(client: "MlflowClient", experiment: str, record: RunRecord) -> str:
    earlier = client.search_runs(
        [experiment], f"tags.results = '{record.digest}'", max_results=50_000
    )
    for run in earlier:
        if run.info.status == "FINISHED" and "mlflow.parentRunId" not in run.data.tags:
            return str(run.info.run_id)
    for run in earlier:  # the remains of an attempt that was cut short
        client.delete_run(run.info.run_id)

    tags = {"study": record.study, "results": record.digest, **record.provenance}
    tags["mlflow.source.git.commit"] = record.provenance["commit"]
    tags["mlflow.source.name"] = f"clipskew run {record.study}"

    def start(
        name: str, params: Mapping[str, Any], metrics: Mapping[str, float], **more: str
    ) -> str:
        from mlflow.entities import Metric, Param

        started = int(record.started * 1000)
        run_id = str(client.create_run(experiment, started, tags | more, name[:250]).info.run_id)
        now = int(time.time() * 1000)
        client.log_batch(
            run_id,
            [Metric(key, value, now, 0) for key, value in metrics.items()],
            [Param(key, _as_text(value)) for key, value in params.items()],
        )
        return run_id

    is_sweep = len(record.configurations) > 1
    only = {} if is_sweep else record.configurations[0]["metrics"]
    parent = start(f"{record.study}-{record.digest[:6]}", record.config, {**record.metrics, **only})
    for child in record.configurations if is_sweep else ():
        link = {"mlflow.parentRunId": parent}
        client.set_terminated(start(child["name"], child["settings"], child["metrics"], **link))
    for file in record.files:
        subfolder = file.parent.relative_to(record.folder).as_posix()
        client.log_artifact(parent, str(file), None if subfolder == "." else subfolder)
    for name, rows in record.tables.items():
        client.log_table(parent, rows.head(MAX_TABLE_ROWS), f"{name}.json")
    client.set_terminated(parent)
    return parent


def _as_text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 20]}… (config.yaml)"
