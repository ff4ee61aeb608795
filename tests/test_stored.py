"""What earlier releases stored opens whole."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import runner
from tests.stored.make import STUDIES, inputs

pytestmark = pytest.mark.usefixtures("untracked")

ARCHIVES = Path(__file__).with_name("stored")
CHANGED_METHODS = ["blind_groups"]
"""Their stored runs are rebuilt as they were, and a new run fits them afresh."""


@pytest.mark.parametrize("version", ["0.2.0", "0.3.0"])
def test_a_store_is_reused_and_its_runs_are_rebuilt(version, tmp_path, store, clipskew):
    shutil.unpack_archive(ARCHIVES / f"{version}.zip", tmp_path)
    settings, records = inputs(tmp_path / "inputs"), sorted((store / "records/v1").iterdir())
    assert len(records) >= 2
    for record in records:
        study, kept = record.name.partition("-")[0], pd.read_parquet(record / "results.parquet")
        assert clipskew("store", "rebuild", record.name, "--out", tmp_path / study).exit_code == 0
        assert pd.read_parquet(tmp_path / study / "results.parquet").equals(kept)
        again = runner.run(study, **settings, **STUDIES[study])
        is_refitted = again.get("method", pd.Series("", again.index)).isin(CHANGED_METHODS)
        assert again.attrs["images_embedded"] == 0
        assert again.attrs["cells_computed"] == is_refitted.sum()
        assert again["test_correct"][~is_refitted].equals(kept["test_correct"][~is_refitted])
    given = runner.run("zero_shot", **settings, features=tmp_path / "features.parquet")
    assert given["test_correct"].equals(runner.run("zero_shot", **settings)["test_correct"])


def test_a_saved_classifier_predicts_as_it_did(tmp_path, clipskew):
    shutil.unpack_archive(ARCHIVES / "0.3.0.zip", tmp_path)
    settings, about = inputs(tmp_path / "inputs"), tmp_path / "classifier/model.json"
    about.write_text(json.dumps(json.loads(about.read_text()) | {"model": settings["model"]}))
    options = ["--probabilities", "--out", tmp_path / "now.csv"]
    assert clipskew("predict", about.parent, settings["data"], *options).exit_code == 0
    now, then = (pd.read_csv(tmp_path / name) for name in ("now.csv", "predictions.csv"))
    assert then["prediction"].nunique() == 2
    pd.testing.assert_frame_equal(now, then, atol=1e-3)
