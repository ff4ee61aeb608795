"""Installed copies, run away from the checkout. Dependencies come from this environment."""

import os
import sys

import pytest

from runner.provenance import commit
from tests.conftest import ROOT, shell, summary_of

needs_git = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=needs_git)])
def test_an_installed_copy_has_its_configs_and_knows_its_commit(source, tiny, tmp_path):
    site, requirement = tmp_path / "site", f"git+file://{ROOT}"
    if source == "wheel":
        shell(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
        (requirement,) = tmp_path.glob("*.whl")
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    shell(sys.executable, "-m", "pip", "install", *offline, "--target", site, requirement)

    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in shell(sys.executable, "-c", "import runner; print(runner)", **away).stdout
    settings = [f"model={tiny}", "steps=0"]
    shell(site / "bin/clipskew", "run", "figure4", *settings, "--out", "out", **away)
    summary = summary_of(tmp_path / "out")
    assert summary["cells_computed"] == 4537
    assert summary["provenance"]["commit"][:40] == commit()[:40]
