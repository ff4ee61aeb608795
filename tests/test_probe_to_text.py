"""Probes as words: the search for them, the study, and its prompt file in stock open_clip."""

import itertools
import json

import numpy as np
import open_clip
import pandas as pd
import pytest
import torch
import torch.nn.functional as F

import runner
from runner.core.concepts import Balanced, Concepts
from runner.core.word_beam import beams, class_vectors
from runner.datasets import english
from tests.composed import compose

pytestmark = pytest.mark.usefixtures("untracked")


@pytest.mark.parametrize("classes", [2, 3])
def test_the_beam_finds_what_trying_everything_finds(classes):
    torch.manual_seed(classes)
    x, scores, weights = torch.randn(60, 8) + 1, torch.randn(60, classes), torch.rand(60)
    words = F.pad(F.normalize(torch.randn(classes, 4, 8) + 1, dim=-1), (0, 0, 0, 1))

    def correlations(chosen):
        logits = x @ class_vectors(words, chosen).mT
        logits = logits - logits.mean(-1, keepdim=True)
        products = (weights[:, None] * logits * scores).sum((1, 2))
        return products / (weights[:, None] * logits**2).sum((1, 2)).sqrt()

    *_, found = beams(x, weights, scores, words, 2)
    everything = itertools.product(itertools.combinations(range(5), 2), repeat=classes)
    best = correlations(torch.tensor(list(everything))).topk(5).values
    torch.testing.assert_close(correlations(found[:5]), best)


def test_a_probe_leans_on_a_concept_only_if_it_does_within_a_class():
    torch.manual_seed(0)
    y, place = torch.randint(2, (2, 4000))
    x = (
        0.1 * torch.randn(4000, 16)
        + F.pad(torch.stack([y, place], 1), (0, 14))
        + 3 * torch.eye(16)[15]
    )
    vectors = torch.cat([torch.eye(16), -torch.eye(16)])
    images, concepts = (
        Balanced(x, y, 2 * y + place),
        Concepts(vectors, torch.zeros(32), torch.ones(1, 32).bool()),
    )
    skewed, fair = (
        concepts.leanings(images, F.pad((x[:, 0] + share * x[:, 1])[:, None], (1, 0)))
        for share in (1, 0)
    )
    assert skewed[1, 1] > 0.9 > 0.1 > abs(fair[1, 1])
    assert [concepts.strongest(own, 1) for own in skewed] == [[17], [1]]


def test_waterbirds_in_a_few_words_that_stock_open_clip_can_use(real_data, tmp_path):
    folder = real_data / "waterbirds-features"
    given = {"data": folder, "features": folder / "RN50.npy", "model": "RN50", "executor": "inline"}
    rows = runner.run("probe_to_text", eot=[6, 9], out=tmp_path / "out", **given)
    prompts = json.loads((tmp_path / "out/prompts.json").read_text())
    assert list(prompts) == ["landbird", "waterbird"]
    for own in prompts.values():
        kinds = [english.concepts()[prompt.removeprefix("a photo of a ")] for prompt in own]
        assert 1 <= len(own) <= 4 and all("bird" in kind for kind in kinds)

    model = open_clip.create_model("RN50-quickgelu", "openai").eval().requires_grad_(False)
    table = pd.read_csv(folder / "metadata.csv")

    def worst(prompts):
        vectors = [
            model.encode_text(open_clip.tokenize(own), normalize=True).mean(0) for own in prompts
        ]
        logits = (
            np.load(folder / "RN50.npy").astype("f4") @ F.normalize(torch.stack(vectors)).numpy().T
        )
        right = table.assign(right=logits.argmax(1) == table["y"]).query("split == 2")
        return right.groupby(["y", "place"])["right"].mean().min()

    words = rows.query("n_words == 4").iloc[0]
    assert words["worst_group"] == pytest.approx(worst(prompts.values()), abs=0.004)
    assert (
        words["worst_group"]
        > 0.804
        > 0.4
        > rows.query("method == 'zero_shot'")["worst_group"].item()
    )
    for row in rows.query("method == 'paper'").itertuples():
        assert row.worst_group == pytest.approx(worst(json.loads(row.prompts)), abs=0.004)
    again = runner.run("zero_shot", prompts=tmp_path / "out/prompts.json", **given)
    assert again["worst_group"].item() == pytest.approx(words["worst_group"], abs=0.002)

    leaned_on = pd.read_csv(tmp_path / "out/tables/concepts.csv")
    scenery = leaned_on[
        leaned_on["concept"].isin(["forest", "woodland", "seascape", "harbor", "shore"])
    ]
    assert scenery["class"].nunique() == 2 and scenery["dropped"].all()


def test_any_classes_get_words_and_test_labels_have_no_say(tiny, tmp_path):
    table = pd.read_csv(compose(tmp_path) / "data.csv")
    table["label"] = table["label"].where(table["bald"] == "no", "=nothing <b>")
    settings = {"model": tiny, "n_words": 2, "eot": 12, "epochs": 3, "template": "the {}, outside"}

    def run(name, table):
        table.to_csv(tmp_path / f"{name}.csv", index=False)
        rows = runner.run(
            "probe_to_text", data=tmp_path / f"{name}.csv", out=tmp_path / name, seeds=2, **settings
        )
        return rows, json.loads((tmp_path / name / "prompts.json").read_text())

    rows, prompts = run("first", table)
    assert list(prompts) == ["=nothing <b>", "duck", "gull"]
    assert all(
        p.startswith("the ") and p.endswith(", outside") for own in prompts.values() for p in own
    )
    assert rows.groupby("method").size().to_dict() == {
        "erm": 2,
        "paper": 1,
        "reweighted": 2,
        "words": 4,
        "zero_shot": 1,
    }
    assert "<b>" not in (tmp_path / "first/report.html").read_text()
    table.loc[table["split"] == "test", "label"] = table["label"].iloc[:80].to_numpy()[::-1]
    other, same = run("second", table)
    assert (same, other.attrs["readings_computed"], other.attrs["cells_computed"]) == (
        prompts,
        0,
        10,
    )
    with pytest.raises(runner.InputError, match="context length"):
        runner.run("probe_to_text", data=tmp_path / "first.csv", model=tiny)
