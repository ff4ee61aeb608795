"""The kernel against a literal Algorithm 1 on stock open_clip. Needs no Ray, MLflow or pydantic."""

import copy
import sys

import open_clip
import pytest
import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import stock
from runner.core import hardware, linear, replay
from runner.core.promptcraft import Vocabulary, equation_3, optimise_embeddings
from runner.core.text_tower import TextTower
from runner.encoders.text import TextEncoder, stock_text_tower, text_shape
from tests.conftest import TINY, shell, write_model

PROMPTS = ["a photo of a dog", "a photo of a zebra", "the map of the world"]
TARGETS = ["a photo of a cat", "a photo of a polar bear", "soup"]
ACCELERATOR = hardware.best_device()


def variant(text=None, **top):
    architecture = copy.deepcopy(TINY) | top
    architecture["text_cfg"] |= text or {}
    return architecture


TOWERS = {
    "ViT-B-32": None,
    "RN50": None,
    "gelu": variant(quick_gelu=False),
    "tanh, own eps": variant(
        {"act_kwargs": {"approximate": "tanh"}, "norm_kwargs": {"eps": 1e-3}}, quick_gelu=False
    ),
    "layer scale, biased projection": variant(
        {"ls_init_value": 0.5, "proj_bias": True, "mlp_ratio": 2.5}, custom_text=True
    ),
    "one layer": variant({"layers": 1}),
}


class Pair:
    """One model, as stock open_clip loads it and as we do."""

    def __init__(self, name, stock_name, pretrained=None):
        self.model = open_clip.create_model(stock_name, pretrained).eval().requires_grad_(False)
        self.text = getattr(self.model, "text", self.model)
        self.encoder = TextEncoder.find(name)
        self.tower = TextTower(self.encoder.shape, self.encoder.load("cpu"), torch.float32)
        self.tokenize = open_clip.get_tokenizer(stock_name)
        self.tokens = self.tokenize(PROMPTS)
        self.targets = self.model.encode_text(self.tokenize(TARGETS))
        self.initial = self.tower.embed([self.encoder.tokenizer.encode(p) for p in PROMPTS])


@pytest.fixture(scope="module", params=TOWERS)
def pair(request, tmp_path_factory):
    if TOWERS[request.param] is None:
        return Pair(request.param, f"{request.param}-quickgelu", "openai")
    name = write_model(tmp_path_factory.mktemp("model"), TOWERS[request.param])
    return Pair(name, name)


def relative_error(ours, theirs):
    return float((ours - theirs).norm() / theirs.norm())


def test_vectors_equal_stock_at_every_length(pair):
    prompts = ["", "soup", *PROMPTS, *TARGETS, "word " * (pair.encoder.context_length - 2)]
    ours = pair.tower.encode([pair.encoder.tokenizer.encode(prompt) for prompt in prompts])
    theirs = pair.model.encode_text(pair.tokenize(prompts))
    assert max(map(relative_error, ours, theirs)) < 2e-5


def test_gradients_equal_stock(pair):
    theirs = pair.text.token_embedding(pair.tokens).requires_grad_()
    stock.loss(stock.encode_embeddings(pair.text, theirs, pair.tokens), pair.targets, 30).backward()
    ours = pair.initial.clone().requires_grad_()
    equation_3(pair.tower(ours), pair.targets, 30).sum().backward()
    length = ours.shape[1]
    assert not theirs.grad[:, length:].any()  # which is why those positions can be dropped
    for position in range(length):
        assert relative_error(ours.grad[:, position], theirs.grad[:, position]) < 2e-3


def test_first_steps_equal_algorithm_1_run_on_each_pair_alone(pair):
    settings = {"steps": 4, "lr": 0.01, "cosine_weight": 2.0}
    ours = optimise_embeddings(pair.tower, pair.initial, pair.targets, **settings)
    for i, start in enumerate(pair.initial):
        alone = stock.algorithm_1(pair.text, pair.tokens[[i]], pair.targets[[i]], **settings)
        theirs = alone[0, : len(start)]
        assert relative_error(ours[i] - start, theirs - start) < 0.01
        vocabulary = pair.text.token_embedding.weight
        literal = [int(F.cosine_similarity(row, vocabulary).argmax()) for row in theirs]
        assert Vocabulary(vocabulary).closest_tokens(ours[[i]])[0].tolist() == literal


def test_bfloat16_gradients_point_the_same_way(pair):
    fast = TextTower(pair.encoder.shape, pair.encoder.load("cpu"), torch.bfloat16)
    gradients = []
    for tower in (fast, pair.tower):
        embeddings = pair.initial.clone().requires_grad_()
        equation_3(tower(embeddings), pair.targets, 1).sum().backward()
        gradients.append(embeddings.grad.flatten(1))
    assert not torch.equal(*gradients)
    assert F.cosine_similarity(*gradients).min() > 0.99


def random_tower(architecture, device="cpu", dtype=torch.float32):
    torch.manual_seed(0)
    tensors = stock_text_tower(architecture).to(device).state_dict()
    return TextTower(text_shape(architecture), tensors, dtype)


@pytest.mark.parametrize("device", sorted({"cpu", ACCELERATOR}))
def test_a_diverged_pair_does_not_touch_its_neighbours(device):
    tower, targets = random_tower(TINY, device), torch.randn(3, 24, device=device)
    initial = tower.embed([[1, 2, 3]] * 3)
    clean = optimise_embeddings(tower, initial, targets, steps=6, lr=0.01, cosine_weight=1)
    targets[1] = torch.nan
    mixed = optimise_embeddings(tower, initial, targets, steps=6, lr=0.01, cosine_weight=1)
    assert mixed[1].isnan().all()
    assert torch.equal(mixed[[0, 2]], clean[[0, 2]])


def test_the_portable_product_agrees_and_the_operation_count_is_true(monkeypatch):
    embeddings = torch.randn(1, 7, 32)
    packed = random_tower(TINY)(embeddings)
    monkeypatch.setattr(linear, "uses_onednn", lambda weight: False)
    tower = random_tower(TINY)
    with FlopCounterMode(display=False) as counter:
        torch.testing.assert_close(tower(embeddings), packed, atol=1e-4, rtol=1e-4)
    counts = counter.get_flop_counts()["Global"]
    weight_products = counts[torch.ops.aten.mm] + counts[torch.ops.aten.addmm]
    assert weight_products == text_shape(TINY).forward_flops(7) + 2 * 32 * 24


@pytest.mark.skipif(ACCELERATOR == "cpu", reason="needs CUDA or MPS")
@pytest.mark.parametrize("precision, tolerance", [("float32", 0.02), ("auto", 0.35)])
def test_an_accelerator_takes_the_same_steps_as_the_cpu(precision, tolerance):
    architecture = open_clip.get_model_config("ViT-B-32-quickgelu")
    dtype = getattr(torch, hardware.resolve_precision(precision, ACCELERATOR))
    targets, moves = torch.randn(8, 512), []
    for device, kind in (("cpu", torch.float32), (ACCELERATOR, dtype)):
        tower = random_tower(architecture, device, kind)
        initial = tower.embed([list(range(i, i + 7)) for i in range(8)])
        moved = optimise_embeddings(
            tower, initial, targets.to(device), steps=2, lr=1e-3, cosine_weight=1
        )
        moves.append((moved - initial).cpu())
    assert relative_error(moves[1], moves[0]) < tolerance


@pytest.mark.skipif(ACCELERATOR != "cuda", reason="needs CUDA")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_replayed_graph_takes_the_same_steps_as_python(monkeypatch, dtype):
    tower, targets = random_tower(TINY, "cuda", dtype), torch.randn(5, 24, device="cuda")
    initial = tower.embed([list(range(i, i + 7)) for i in range(5)])
    settings = {"steps": 12, "lr": 0.01, "cosine_weight": 1}
    replays, replay_once = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(replay_once(g)))
    replayed = optimise_embeddings(tower, initial, targets, **settings)
    monkeypatch.setattr(replay, "_FEWEST_REPLAYED", 13)
    assert torch.equal(replayed, optimise_embeddings(tower, initial, targets, **settings))
    assert len(replays) == 11


@pytest.mark.parametrize("native, expected", [(True, "bfloat16"), (False, "float32")])
def test_precision_follows_the_hardware(monkeypatch, native, expected):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: native)
    assert hardware.resolve_precision("auto", "cpu") == expected
    assert hardware.resolve_precision("auto", "cuda") == expected
    assert hardware.resolve_precision("auto", "mps") == "float32"
    assert hardware.resolve_precision("float32", "cpu") == "float32"


def test_the_kernel_and_its_benchmark_import_on_a_bare_host():
    blocked = (
        "import sys; sys.modules.update(dict.fromkeys(['ray', 'mlflow', 'pydantic', 'pandas']))"
    )
    shell(sys.executable, "-c", f"{blocked}; import benchmarks.inversion_kernel")
