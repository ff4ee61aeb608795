"""`ray job submit` on a real head, and the MLflow UI in a real browser."""

import os
import shutil
import subprocess

import pandas as pd
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

import runner
from infra.stack import free_port, process_tree, throwaway
from runner.provenance import commit
from tests.conftest import CLIPSKEW, ROOT, shell, summary_of

pytestmark = pytest.mark.stack

JOB = ["--", "python", "jobs/promptcraft_grid.py", "words=[zebra, dolphin]", "steps=5"]


def test_ray_job_submit_with_and_without_a_working_directory(tmp_path):
    with throwaway(tmp_path / "stack", ["head"]) as head:
        submit = {"env": head.environment, "cwd": ROOT}
        shell(*head.submit, *JOB, "--out", tmp_path / "plain", **submit)
        uploading = [*head.submit, "--working-dir", ".", *JOB]
        shell(*uploading, "lr=[0.01, 0.02]", "--out", tmp_path / "uploaded", **submit)
        doomed = subprocess.run(
            [*uploading, "--out", "out"], capture_output=True, text=True, **submit
        )

    plain, uploaded = summary_of(tmp_path / "plain"), summary_of(tmp_path / "uploaded")
    assert (plain["executor"], plain["cells_computed"]) == ("ray", 4)
    assert (uploaded["cells_computed"], uploaded["cells_reused"]) == (4, 4)
    assert plain["provenance"]["commit"] == uploaded["provenance"]["commit"] == commit()
    assert pd.read_parquet(tmp_path / "uploaded/results.parquet")["key"].is_unique
    assert doomed.returncode != 0 and "Ray deletes" in doomed.stdout


@pytest.fixture
def page():
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    assert browser, "these tests need Chromium on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=browser).new_page(
            viewport={"width": 1500, "height": 950}
        )


def test_a_person_can_review_a_run_in_the_ui(page, tiny):
    words = {"pets": ["cat", "<i>dog</i>"]}
    summary = runner.run("promptcraft_grid", model=tiny, words=words, template="{}", steps=0).attrs

    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(f"file://{summary['out']}/report.html")
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 2
    assert page.locator("i").count() == 0

    port = free_port()
    command = [CLIPSKEW, "ui", "--port", str(port)]
    with process_tree(command, "Application startup complete", dict(os.environ)) as ui:
        run = f"http://127.0.0.1:{port}/#/experiments/1/runs/{summary['mlflow_run_id']}"
        expect.set_options(timeout=60_000)
        page.goto(run)
        expect(page.get_by_text("pets/contains", exact=True).first).to_be_visible()
        page.goto(f"{run}/artifacts/pairs.json")
        expect(page.get_by_text("<i>dog</i>").first).to_be_visible()
        page.goto(f"{run}/artifacts/figures/matrix-pets.png")
        page.reload()
        expect(page.locator("img[alt='figures/matrix-pets.png']").first).to_be_visible()

        server = psutil.Process(ui.pid)
        addresses = {
            connection.laddr.ip
            for process in [server, *server.children(recursive=True)]
            for connection in process.net_connections()
        }
        assert addresses == {"127.0.0.1"}
        taken = subprocess.run(command, capture_output=True, text=True)
        assert taken.returncode == 2 and "in use" in taken.stderr
