"""One run in MLflow: a parent for the study, and a child for each configuration of a sweep.

Every step can be repeated. The parent's `plan` tag names its cells, so an attempt that was cut
short is taken up again. Its `results` tag names the figures, so the same ones add no second run.
"""

import json
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from runner.reporting.report import Configuration
from runner.store.keys import digest
from runner.tracking import server

if TYPE_CHECKING:
    from mlflow.entities import Run

MAX_TABLE_ROWS = 20_000  # the UI loads a table whole; results.parquet has every row
SILENT_SECONDS = 600  # after which a run that says RUNNING is taken to be dead
_LONGEST_VALUE, _LONGEST_NAME = 6000, 250
_REQUESTS_AT_ONCE = 8
_PARENT = "mlflow.parentRunId"
_FILTERED_BY = ("model", "method")


@dataclass(frozen=True)
class Plan:
    study: str
    digest: str
    config: Mapping[str, Any]
    started: float


@dataclass(frozen=True)
class Findings:
    name: str
    digest: str
    provenance: Mapping[str, str]
    metrics: Mapping[str, float]
    configurations: Sequence[Configuration]
    files: Mapping[str, bytes]
    tables: Callable[[], Mapping[str, pd.DataFrame]]
    """Called only if MLflow lacks these findings."""


class StudyRun:
    def __init__(self, plan: Plan, store: str) -> None:
        self._plan = plan
        self._client, self._experiment = server.open_experiment(plan.study, store)
        self._threads = 1 if server.tracking_uri(store).startswith("sqlite") else _REQUESTS_AT_ONCE
        self._parent: str | None = None
        self._finished: set[str] = set()
        self._unfinished: dict[str, str] = {}
        self._close_the_dead()
        # A finished run of these cells is most likely all that is needed. `finish` will know.
        if not any(run.info.status == "FINISHED" for run in self._attempts()):
            self._open_parent()

    def beat(self) -> None:
        if self._parent:
            self._client.set_tag(self._parent, "alive", str(int(time.time())))

    def add(self, configurations: Sequence[Configuration]) -> None:
        """A child for each that has none yet."""
        new = {key: c for c in configurations if (key := _key(c)) not in self._finished}
        if self._parent and new:
            with ThreadPool(min(self._threads, len(new))) as pool:
                for _ in pool.imap_unordered(self._add_child, new.items()):
                    pass

    def finish(self, findings: Findings) -> str:
        same = self._search(
            f"tags.results = '{findings.digest}' AND attributes.status = 'FINISHED'"
        )
        kept = next((run.info.run_id for run in same if _PARENT not in run.data.tags), None)
        kept = kept or self._complete(findings)
        for run in self._attempts():
            if run.info.run_id != kept and run.info.status != "FINISHED":
                for other in [*self._children(run.info.run_id), run]:
                    self._client.delete_run(other.info.run_id)
        return str(kept)

    def abandon(self, status: str) -> None:
        if parent := self._still_open():
            self._client.set_terminated(parent, status)

    def _still_open(self) -> str | None:
        """Another job with the same cells shares the parent, and may have ended it."""
        info = self._parent and self._client.get_run(self._parent).info
        is_open = info and info.status != "FINISHED" and info.lifecycle_stage == "active"
        return self._parent if is_open else None

    def _complete(self, findings: Findings) -> str:
        parent, is_sweep = (
            self._still_open() or self._open_parent(),
            len(findings.configurations) > 1,
        )
        children = findings.configurations if is_sweep else []
        self.add(children)
        wanted = set(map(_key, children))
        if self._finished != wanted or "resumed" in self._client.get_run(parent).data.tags:
            self._keep_only(parent, wanted)

        tags = {"results": findings.digest, "run": findings.name, **findings.provenance}
        tags["mlflow.source.git.commit"] = findings.provenance["commit"]
        for name in _FILTERED_BY:
            values = (
                str(own.settings[name]) for own in findings.configurations if name in own.settings
            )
            if text := ", ".join(dict.fromkeys(values)):
                tags[name] = _as_text(text)
        only = {} if is_sweep else findings.configurations[0].metrics
        self._log(parent, {}, {**findings.metrics, **only}, tags)
        self._upload(parent, findings)
        self._client.update_run(parent, name=f"{findings.name}, {tags['model']}"[:_LONGEST_NAME])
        self._client.set_terminated(parent)
        return parent

    def _keep_only(self, parent: str, wanted: set[str]) -> None:
        """Of children that two jobs both added, each job keeps the same one."""
        found = self._children(parent)
        for child in sorted(
            found, key=lambda run: (run.info.status != "FINISHED", run.info.run_id)
        ):
            if (key := child.data.tags.get("configuration", "")) not in wanted:
                self._client.delete_run(child.info.run_id)
            wanted.discard(key)

    def _upload(self, parent: str, findings: Findings) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            for name, content in findings.files.items():
                Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, name).write_bytes(content)
            with server.time_to_upload(max(map(len, findings.files.values()))):
                self._client.log_artifacts(parent, scratch)
        there = {artifact.path for artifact in self._client.list_artifacts(parent)}
        for name, rows in findings.tables().items():
            if f"{name}.json" not in there:  # or it would be appended to
                self._client.log_table(parent, rows.head(MAX_TABLE_ROWS), f"{name}.json")

    def _open_parent(self) -> str:
        plan, self._finished, self._unfinished = self._plan, set(), {}
        earlier = [run for run in self._attempts() if run.info.status != "FINISHED"]
        # MLflow never lets a parameter change, such as the executor that was asked for.
        params = {key: _as_text(value) for key, value in plan.config.items()}
        if run := next((run for run in earlier if run.data.params.items() <= params.items()), None):
            parent = str(run.info.run_id)
            self._client.update_run(parent, "RUNNING")
            self._client.set_tag(parent, "resumed", "yes")
            for child in self._children(parent):
                key = child.data.tags.get("configuration", "")
                self._unfinished[key] = child.info.run_id
                self._finished |= {key} if child.info.status == "FINISHED" else set()
        else:
            tags = {"study": plan.study, "plan": plan.digest, "alive": str(int(time.time()))}
            tags["mlflow.source.name"] = f"clipskew run {plan.study}"
            started = int(1000 * plan.started)
            parent = self._client.create_run(
                self._experiment, started, tags, plan.study
            ).info.run_id
        self._parent = parent
        self._log(parent, params, {}, {"alive": str(int(time.time()))})
        return parent

    def _add_child(self, item: tuple[str, Configuration]) -> None:
        key, own = item
        if (child := self._unfinished.get(key)) is None:
            tags = {"study": self._plan.study, "configuration": key, _PARENT: self._parent}
            tags |= {name: own.settings[name] for name in _FILTERED_BY if name in own.settings}
            run = self._client.create_run(self._experiment, None, tags, own.name[:_LONGEST_NAME])
            child = self._unfinished[key] = run.info.run_id
        self._log(child, own.settings, own.metrics, {})
        self._client.set_terminated(child)
        self._finished.add(key)

    def _log(
        self,
        run: str,
        params: Mapping[str, Any],
        metrics: Mapping[str, float],
        tags: Mapping[str, str],
    ) -> None:
        from mlflow.entities import Metric, Param, RunTag

        now = int(time.time() * 1000)
        self._client.log_batch(
            run,
            [Metric(key, value, now, 0) for key, value in metrics.items()],
            [Param(key, _as_text(value)) for key, value in params.items()],
            [RunTag(key, value) for key, value in tags.items()],
        )

    def _close_the_dead(self) -> None:
        """A driver that was killed could not say so itself."""
        running = f"tags.study = '{self._plan.study}' AND attributes.status = 'RUNNING'"
        for run in self._search(running):
            heard = float(run.data.tags.get("alive", run.info.start_time / 1000))
            if time.time() - heard > SILENT_SECONDS:
                self._client.set_terminated(run.info.run_id, "KILLED")

    def _attempts(self) -> list["Run"]:
        return list(self._search(f"tags.plan = '{self._plan.digest}'"))

    def _children(self, parent: str) -> list["Run"]:
        return list(self._search(f"tags.`{_PARENT}` = '{parent}'"))

    def _search(self, condition: str) -> Iterator["Run"]:
        token = None
        while True:
            page = self._client.search_runs([self._experiment], condition, page_token=token)
            yield from page
            if not (token := page.token):
                return


def _key(configuration: Configuration) -> str:
    return digest(asdict(configuration))[:16]


def _as_text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 20]}… (config.yaml)"
