"""A test module gets these with `pytest_plugins = ["tests.stack_fixtures"]`."""

import json
import shutil
import subprocess
import uuid
from io import BytesIO

import pandas as pd
import pytest
from mlflow import MlflowClient
from playwright.sync_api import sync_playwright

from infra.stack import throwaway
from tests.conftest import ROOT, wait_until


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    """Every part, shared by all tests. One that kills a part calls `stack.start()` afterwards."""
    with throwaway(tmp_path_factory.mktemp("stack")) as running:
        yield running


@pytest.fixture
def page():
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    assert browser, "these tests need Chromium on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=browser).new_page(
            viewport={"width": 1500, "height": 950}
        )


class Submitted:
    """One job on the stack, through `ray job submit`, by default with a store of its own."""

    def __init__(self, stack, folder, study, *arguments, upload=False, store=None):
        self.stack, self.name = stack, uuid.uuid4().hex[:8]
        self.store, self.log = store or self.name, folder / f"{self.name}.log"
        variables = {"env_vars": {"CLIPSKEW_STORE": f"s3://clipskew/{self.store}"}}
        self.command = [*stack.submit, f"--runtime-env-json={json.dumps(variables)}"]
        self.command += ["--working-dir", "."] * upload
        self.command += ["--", "python", f"jobs/{study}.py", *arguments]
        self.command += ["--out", f"s3://clipskew/out/{self.name}"]

    def start(self):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                self.command, cwd=ROOT, env=self.stack.environment, stdout=log, stderr=log
            )
        return self

    def end(self, succeeds=True):
        assert (self.process.wait(timeout=300) == 0) == succeeds, self.log.read_text()
        assert "Traceback" not in self.log.read_text(), self.log.read_text()
        return self

    def shards(self, kind="results"):
        listed = self.stack.s3.list_objects_v2(Bucket="clipskew", Prefix=f"{self.store}/{kind}/")
        return [
            item["Key"] for item in listed.get("Contents", []) if item["Key"].endswith(".parquet")
        ]

    def wait_for_shards(self, count, kind="results"):
        wait_until(
            lambda: len(self.shards(kind)) >= count or self.process.poll() is not None, pause=0.2
        )
        assert self.process.poll() is None, self.log.read_text()

    def stored_keys(self, kind="results"):
        return pd.concat(pd.read_parquet(self._get(key))["key"] for key in self.shards(kind))

    def results(self):
        return pd.read_parquet(self._get(f"out/{self.name}/results.parquet"))

    def summary(self):
        return json.load(self._get(f"out/{self.name}/summary.json"))

    def _get(self, key):
        return BytesIO(self.stack.s3.get_object(Bucket="clipskew", Key=key)["Body"].read())


@pytest.fixture
def submit(stack, tmp_path):
    yield lambda *arguments, **options: Submitted(stack, tmp_path, *arguments, **options).start()
    stack.start()


@pytest.fixture
def mlflow(stack):
    return MlflowClient(stack.variables["MLFLOW_TRACKING_URI"])
