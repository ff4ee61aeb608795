"""The report and `clipskew ui` in a real browser."""

import os
import subprocess

import psutil
import pytest
from playwright.sync_api import expect

import runner
from infra.stack import free_port, process_tree
from tests.conftest import CLIPSKEW

pytestmark = pytest.mark.stack
pytest_plugins = ["tests.stack_fixtures"]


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
