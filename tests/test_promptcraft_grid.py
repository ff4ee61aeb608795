"""The study from end to end, in one process."""

import csv
import html

import open_clip
import pandas as pd
import pytest
import torch.nn.functional as F

import runner
from runner.evaluators.inversion import Inversion
from tests.conftest import summary_of, write_model

pytestmark = pytest.mark.usefixtures("untracked")


@pytest.fixture
def run(tiny):
    defaults = {"model": tiny, "words": ["cat", "dog"], "steps": 2, "executor": "inline"}
    return lambda **settings: runner.run("promptcraft_grid", **defaults | settings)


def counts(results):
    return results.attrs["cells_computed"], results.attrs["cells_reused"]


def test_real_clip_recovers_words_and_each_column_means_what_it_says():
    words = ["zebra", "dolphin", "banana", "polar bear"]
    results = runner.run("promptcraft_grid", words=words, executor="inline")
    one_word = results.query("initial != target and target != 'polar bear'")
    assert one_word["contains"].mean() > 0.6

    model = open_clip.create_model("ViT-B-32-quickgelu", "openai").eval().requires_grad_(False)
    prompts = "a photo of a " + results["target"]
    vectors = [
        model.encode_text(open_clip.tokenize(list(t))) for t in (prompts, results["recovered"])
    ]
    assert results["cosine"].tolist() == pytest.approx(
        F.cosine_similarity(*vectors).tolist(), abs=1e-4
    )
    assert results["exact"].tolist() == (results["recovered"] == prompts).tolist()
    assert results["contains"].tolist() == [r.target in r.recovered for r in results.itertuples()]
    assert not results["contains"].all()


def test_punctuation_and_accents_do_not_hide_a_match(run):
    results = run(words=["St. Bernard", "Crème-brûlée", "r2d2"], steps=0, template="The {}!")
    same = (results["initial"] == results["target"]).tolist()
    assert results["contains"].tolist() == results["exact"].tolist() == same


def test_a_rerun_computes_nothing_and_a_grown_grid_only_its_new_cells(run, monkeypatch):
    first = run()
    assert counts(first) == (4, 0)
    assert counts(run(words={"renamed": ["Dog", "owl", "cat"]})) == (5, 4)
    monkeypatch.setattr(Inversion, "compute", None)
    again = run(device="cpu", executor="ray")
    assert counts(again) == (0, 4)
    pd.testing.assert_frame_equal(again, first)


def test_no_edit_is_answered_from_the_store(run, tmp_path, monkeypatch):
    run()
    for edit in [
        {"lr": 0.02},
        {"steps": 3},
        {"cosine_weight": 2},
        {"template": "a {}"},
        {"precision": "float32"},
        {"model": write_model(tmp_path / "other", seed=1)},
    ]:
        assert counts(run(**edit)) == (4, 0), edit
    monkeypatch.setattr(Inversion, "version", Inversion.version + 1)
    assert counts(run()) == (4, 0)


def test_recompute_replaces_the_stored_rows(run):
    first, second = run(), run(recompute=True)
    assert counts(second) == (4, 0)
    assert first["seconds"].tolist() != second["seconds"].tolist() == run()["seconds"].tolist()


def test_each_setting_of_a_sweep_gives_what_it_gives_alone(run, tiny, tmp_path):
    other = write_model(tmp_path / "other", seed=1)
    swept = run(model=[tiny, other], lr=[0.001, 0.3], template=["{}", "a {}"], precision="float32")
    assert len(swept) == 32 and swept["configuration"].nunique() == 8
    assert swept.groupby("configuration")["cosine"].sum().nunique() == 8
    alone = run(model=other, lr=0.3, template="{}", precision="float32", recompute=True)
    part = swept.query("model == @other and lr == 0.3 and template == '{}'")
    assert part["recovered"].tolist() == alone["recovered"].tolist()


def test_batch_size_does_not_change_a_row(run, monkeypatch):
    settings = {"words": ["cat", "dog", "owl", "sea otter"], "precision": "float32"}
    together = run(**settings)
    monkeypatch.setattr("runner.evaluators.inversion.BATCH_TOKENS", {together["device"][0]: 15})
    apart = run(**settings, recompute=True)
    assert apart["recovered"].tolist() == together["recovered"].tolist()
    assert apart["cosine"].tolist() == pytest.approx(together["cosine"].tolist(), abs=1e-5)


def test_the_output_folder_holds_everything_and_its_config_runs_again(run, tmp_path):
    out = tmp_path / "out"
    results = run(words={"animals": ["cat", "dog", "ant", "elephant", "hot"]}, steps=0, out=out)
    pd.testing.assert_frame_equal(pd.read_parquet(out / "results.parquet"), results)
    assert {"model", "data", "precision", "device", "versions"} <= set(results)
    assert (out / "figures/matrix-animals.png").read_bytes().startswith(b"\x89PNG")
    assert "82%" in (out / "report.html").read_text()

    # With no steps a pair returns its initial prompt: right for 5, and by overlap for 5 more.
    flagged = results.query("overlap")
    assert len(flagged) == 7 and set(flagged.query("target != 'hot'")["target"]) == {
        "ant",
        "elephant",
    }
    metrics = summary_of(out)["configurations"][0]["metrics"]
    assert metrics["animals/contains"] == 10 / 25 and metrics["animals/exact"] == 5 / 25
    assert metrics["animals/contains_distinct"] == 5 / 20
    assert metrics["animals/contains_unflagged"] == 0
    starts = pd.read_csv(out / "tables/starts.csv").set_index("target")["successful starts"]
    assert starts.to_dict() == {"cat": 1, "dog": 1, "elephant": 1, "ant": 2, "hot": 5}
    assert counts(runner.run(out / "config.yaml", out=out)) == (0, 25)


def test_words_stay_text_in_html_csv_and_figures(run, tmp_path):
    words, out = ["<img src=x>", "=1+1", "@sum", "$\\frac{$", "猫"], tmp_path / "out"
    run(words={"../<b>": words}, template="{}", steps=0, out=out)
    page = (out / "report.html").read_text()
    assert html.escape(words[0]) in page and words[0] not in page and "<b>" not in page
    with (out / "tables/pairs.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert {"'=1+1", "'@sum", "猫"} <= cells and not any(c.startswith(("=", "@")) for c in cells)
    assert len(list((out / "figures").iterdir())) == 4


def test_out_replaces_only_what_we_wrote(run, tmp_path):
    out = tmp_path / "out"
    run(words={"first": ["cat"]}, out=out)
    (out / "figures/mine.png").write_text("mine")
    run(words={"second": ["cat"]}, out=out)
    names = {file.name for file in (out / "figures").iterdir()}
    assert names == {"mine.png", "rates.png", "rates.pdf", "matrix-second.png", "matrix-second.pdf"}

    with pytest.raises(runner.InputError, match="its own input"):
        runner.run(out / "config.yaml", out=out, steps=5)
    for name in ("figures/rates.png", "report.html"):
        (out / name).write_text("my edit")
        with pytest.raises(runner.InputError, match=name):
            run(out=out)
        assert (out / name).read_text() == "my edit"


def test_a_failed_cell_is_named_and_the_others_are_kept(clipskew, tiny, tmp_path):
    command = [
        "run",
        "promptcraft_grid",
        f"model={tiny}",
        "words=[cat]",
        "steps=3",
        "lr=[0.01,1e30]",
    ]
    failed = clipskew(*command, "--out", tmp_path / "out")
    assert failed.exit_code == 1 and not (tmp_path / "out/summary.json").exists()
    assert "initial='cat', target='cat' (lr=1e+30): the result is not finite" in failed.stderr
    assert clipskew(*command, "--dry-run").stdout.splitlines() == [
        "reuse   initial='cat', target='cat' (lr=0.01)",
        "compute initial='cat', target='cat' (lr=1e+30)",
        "2 cells: 1 to compute, 1 to reuse.",
    ]


@pytest.mark.parametrize(
    "assignment, message",
    [
        ("model=ViT-B-23", "Did you mean"),
        (f"template={'very ' * 80}{{}}", "context length"),
        (f"steps={list(range(3000))}", "limit of 10,000,000"),
    ],
    ids=["model", "long prompt", "too many cells"],
)
def test_bad_input_is_one_line_and_status_2_before_any_compute(
    clipskew, store, assignment, message
):
    refused = clipskew("run", "promptcraft_grid", assignment)
    assert refused.exit_code == 2 and not store.exists()
    assert message in refused.stderr and len(refused.output.splitlines()) == 1


@pytest.mark.parametrize("file", ["demo", "figure4"])
def test_a_dry_run_of_each_shipped_config_writes_nothing(clipskew, store, file):
    shown = clipskew("run", file, "--dry-run")
    assert shown.exit_code == 0 and shown.stdout.endswith(" 0 to reuse.\n") and not store.exists()
