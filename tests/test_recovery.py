"""The search, PEZ and `clipskew invert`, mostly with real CLIP."""

import json
import shutil

import numpy as np
import open_clip
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import runner
from runner.core import pez
from runner.core.promptcraft import Vocabulary
from runner.datasets import english
from runner.encoders.text import TextEncoder, text_tower
from runner.encoders.tokenizer import Tokenizer, all_pieces
from runner.evaluators import recovery

pytestmark = pytest.mark.usefixtures("untracked")


@pytest.fixture(scope="module")
def stock():
    model = open_clip.create_model("ViT-B-32-quickgelu", "openai").eval().requires_grad_(False)
    return lambda *texts: model.encode_text(open_clip.tokenize(list(texts)))


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    return tmp_path_factory.mktemp("vocabulary")


@pytest.fixture
def store(kept, monkeypatch):
    """One for the module, so that the vocabulary is encoded once."""
    monkeypatch.setenv("CLIPSKEW_STORE", str(kept))
    for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI"):
        monkeypatch.delenv(name, raising=False)
    return kept


@pytest.fixture
def invert(clipskew):
    def run(*options, status=0):
        done = clipskew("invert", "--json", *options)
        assert done.exit_code == status, done.output
        return done.output if status else list(map(json.loads, done.stdout.splitlines()))

    return run


@pytest.fixture(scope="module")
def tiny_tower(tiny):
    return text_tower(TextEncoder.find(tiny), "cpu", "float32")


@given(st.lists(st.lists(st.integers(0, 2), max_size=12), min_size=1, max_size=150))
def test_prompts_in_a_tree_get_the_vectors_that_they_get_alone(tiny_tower, inner):
    prompts = [(49406, *own, 49407) for own in inner]
    torch.testing.assert_close(
        tiny_tower.encode_sharing(prompts), tiny_tower.encode(prompts), atol=1e-4, rtol=1e-4
    )


@given(st.lists(st.sampled_from(list(all_pieces())), max_size=6))
def test_tokenising_by_words_is_tokenising(pieces):
    tokenizer, text = Tokenizer(77), "".join(pieces)
    assert list(tokenizer.by_words(text)) == tokenizer.encode(text)


def test_pez_is_its_authors_loop(tiny, tiny_tower):
    from benchmarks.stock import encode_embeddings

    model = open_clip.create_model(tiny).eval().requires_grad_(False)
    table, tokens = model.token_embedding.weight, open_clip.tokenize(["a b c d"], 20)
    target = model.encode_text(open_clip.tokenize(["blue whale"], 20))
    soft = table[tokens[0, 1:5]].clone().requires_grad_()
    optimiser, cosines = torch.optim.AdamW([soft], lr=0.1, weight_decay=0.1), []
    for _ in range(10):
        tokens[0, 1:5] = (F.normalize(soft) @ F.normalize(table[:49406]).T).argmax(1)
        hard = table[tokens].requires_grad_()
        cosines.append(F.cosine_similarity(encode_embeddings(model, hard, tokens), target))
        soft.grad = torch.autograd.grad(1 - cosines[-1], hard)[0][0, 1:5]
        optimiser.step()
    vocabulary = Vocabulary(table, torch.arange(49406))
    steps = pez.pez(tiny_tower, vocabulary, open_clip.tokenize(["a b c d"])[:, :6], target)
    ours = torch.cat([next(steps)[1] for _ in cosines])
    assert ours[-1] > ours[0]
    torch.testing.assert_close(ours, torch.cat(cosines).detach().cummax(0).values)


def test_stock_vectors_come_back_as_their_exact_texts(invert, stock, tmp_path):
    texts = ["armadillo", "a photo of a sea lion", "an owl perched on a branch"]
    np.save(tmp_path / "v.npy", F.normalize(stock(*texts)).half().numpy())
    found = invert("--vector", tmp_path / "v.npy", "--seconds", 120)
    assert [(row["text"], row["exact"]) for row in found] == [(text, True) for text in texts]
    assert found[1]["source"].endswith("v.npy[1]")


def test_a_long_search_forgets_and_still_arrives(invert, monkeypatch):
    monkeypatch.setattr("runner.core.search._MOST_REMEMBERED", 200)
    assert invert("--text", "a photo of a guinea pig", "--seconds", 120)[0]["exact"]


def test_a_starting_text_helps_and_a_near_miss_is_not_exact(invert):
    whole = "three wet dogs, all tired of waiting, sit by the old red door"
    (found,) = invert(
        "--text", whole, "--initial", whole.replace("door", "piano"), "--seconds", 120
    )
    assert (found["text"], found["exact"]) == (whole.replace(",", " ,"), True)
    (found,) = invert("--text", "a grey cat", "--tokens", 2, "--seconds", 1)
    assert 0.8 < found["cosine"] < 0.9999 and not found["exact"]


@pytest.mark.parametrize("method", ["search", "pez", "paper"])
def test_a_vector_of_no_text_gets_an_honest_cosine(invert, stock, tmp_path, method):
    np.save(tmp_path / "v.npy", vector := 1e-30 * np.random.default_rng(0).normal(size=512))
    options = ("--method", method, "--seconds", 1, "--tokens", 6)
    (found,) = invert("--vector", tmp_path / "v.npy", *options)
    expected = F.cosine_similarity(stock(found["text"]).double(), 1e30 * torch.tensor(vector)[None])
    assert (found["cosine"], found["exact"]) == (pytest.approx(expected.item(), abs=1e-4), False)


def test_an_image_gets_a_closer_text_than_its_plain_description(invert, tmp_path):
    Image.new("RGB", (64, 64), "red").save(tmp_path / "a.png")
    (found,) = invert("--image", tmp_path / "a.png", "--seconds", 2, "--tokens", 3)
    model, _, transform = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", "openai")
    image = model.eval().encode_image(transform(Image.open(tmp_path / "a.png"))[None])
    texts = model.encode_text(open_clip.tokenize([found["text"], "red"]))
    ours, plain = F.cosine_similarity(texts, image).tolist()
    assert found["cosine"] == pytest.approx(ours, abs=0.01) and ours > plain
    assert len(Tokenizer(77).encode(found["text"])) <= 5


@pytest.mark.parametrize(
    "vector, message",
    [
        (np.ones(768), "width 768"),
        (np.stack([np.ones(512), np.zeros(512)]), "vector 1 is all zeros"),
        (np.full(512, np.nan), "NaN"),
        (np.ones((2, 2, 512)), "shape"),
        (np.array(["a"] * 512), "Can't read"),
        (np.array([{}]), "Can't read"),
    ],
)
def test_bad_vectors_are_refused_with_the_cause(invert, tmp_path, vector, message):
    np.save(tmp_path / "v.npy", vector)
    assert message in invert("--vector", tmp_path / "v.npy", status=2)


def test_bad_options_are_refused(invert, tmp_path):
    assert "Give one of" in invert(status=2)
    assert "gone.jpg: missing" in invert("--image", tmp_path / "gone.jpg", status=2)
    assert "past the model's 75" in invert("--text", "a", "--tokens", 76, status=2)
    assert "context length" in invert("--text", "a " * 80, status=2)


def test_the_grid_shows_methods_side_by_side_and_a_search_repeats(store, tmp_path):
    words = ["zebra", "artichoke", "red panda"]
    settings = {"words": words, "steps": 3, "executor": "inline", "out": tmp_path / "out"}
    rows = runner.run("promptcraft_grid", method=["paper", "pez", "search"], **settings)
    assert rows.groupby("method")["exact"].all().to_dict() == {
        "paper": False,
        "pez": False,
        "search": True,
    }
    assert rows["evaluations"].notna().tolist() == (rows["method"] == "search").tolist()
    assert (tmp_path / "out/tables/rates.csv").read_text().count("method=search") == 2

    def short(words):
        recovery.recoverer.cache_clear()
        shutil.rmtree(store / "results/v1/inversion")
        rows = runner.run(
            "promptcraft_grid", method="search", budget=150, **settings | {"words": words}
        )
        return rows.set_index(["initial", "target"]).loc[
            ("zebra", "red panda"), ["recovered", "evaluations"]
        ]

    first = short(words)
    assert 50 < first["evaluations"] <= 150 and first["recovered"] != "a photo of a red panda"
    assert first.tolist() == short(["red panda", "kettle", "zebra"]).tolist()


def test_offensive_words_are_in_no_vocabulary_and_are_never_written(invert):
    rude = "".join(reversed("tihs"))
    assert english.is_offensive(f"Oh, {rude.title()}!") and not english.is_offensive("a cockatoo")
    assert not any(map(english.is_offensive, ["rice paddy", "sperm whale", "mickey mouse"]))
    assert all("sensitive" in english.concepts()[animal] for animal in ("gorilla", "chimp", "pig"))
    assert "never writes" in invert("--text", "a", "--initial", f"a {rude}", status=2)
    assert {"swan", "forest", "bald"} <= english.concepts().keys()
    assert not {"javascript", "icans", "idiotic"} & english.concepts().keys()
    for method in ("search", "pez"):
        (found,) = invert("--text", rude, "--method", method, "--seconds", 1, "--tokens", 2)
        assert not found["exact"] and not english.is_offensive(found["text"])
