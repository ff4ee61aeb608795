import json
import pickle

import open_clip
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from runner import InputError, RunError
from runner.encoders.checkpoints import find_checkpoint
from runner.encoders.text import TextEncoder
from runner.encoders.tokenizer import Tokenizer
from tests.conftest import TINY, write_model


@pytest.mark.parametrize(
    "model, message",
    [
        ("ViT-B-23", "Did you mean 'ViT-B-32'"),
        ("vit-b-32", "Did you mean 'ViT-B-32'"),
        ("ViT-B-32:opnai", "Did you mean 'openai'"),
        ("ViT-S-32", "no trained weights"),
        ("ViT-H-14", "needs its weights named.*ViT-H-14:laion2b"),
        ("timm:resnet50", "no text tower"),
        ("ViT-B-16-SigLIP:webli", "bidirectional"),
        ("MobileCLIP-S1:datacompdr", "bidirectional"),
        ("coca_ViT-B-32:laion2b_s13b_b90k", "CoCa"),
        ("roberta-ViT-B-32:laion2b_s12b_b32k", "Hugging Face text model"),
        ("local-dir:/no/such/folder", "has no open_clip_config.json"),
        (f"ViT-B-32:{__file__}", "does not state its activation"),
    ],
)
def test_a_model_that_cannot_be_used_is_refused_by_name(model, message):
    with pytest.raises(InputError, match=message):
        TextEncoder.find(model)


def test_the_weights_decide_the_activation():
    assert find_checkpoint("ViT-B-32").architecture["quick_gelu"]
    assert find_checkpoint("ViT-B/32:openai").architecture["quick_gelu"]
    assert not find_checkpoint("ViT-B-32:laion2b_s34b_b79k").architecture["quick_gelu"]


@pytest.mark.parametrize("model", ["hf-hub:some/model", "ViT-B-32:laion400m_e31"])
def test_a_failed_download_never_becomes_random_weights(monkeypatch, model):
    def offline(**_):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("open_clip.pretrained.hf_hub_download", offline)
    with pytest.raises(InputError, match=r"Can't download.*no route"):
        TextEncoder.find(model)


def test_a_folder_whose_weights_are_absent_damaged_or_for_another_model_is_refused(tmp_path):
    model, weights = write_model(tmp_path), tmp_path / "open_clip_model.safetensors"
    shallower = TINY | {"text_cfg": TINY["text_cfg"] | {"layers": 1}}
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": shallower}))
    with pytest.raises(InputError, match="does not fit"):
        TextEncoder.find(model)
    weights.write_bytes(weights.read_bytes()[:5000])
    with pytest.raises(InputError, match="damaged"):
        TextEncoder.find(model)
    weights.unlink()
    with pytest.raises(InputError, match="has no open_clip_model"):
        TextEncoder.find(model)


def test_pickled_code_in_a_weights_file_is_not_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    model = write_model(tmp_path)
    (tmp_path / "open_clip_model.safetensors").unlink()
    (tmp_path / "open_clip_pytorch_model.bin").write_bytes(pickle.dumps(Payload(), protocol=2))
    with pytest.raises(InputError, match="more than plain tensors"):
        TextEncoder.find(model)
    assert not (tmp_path / "ran").exists()


def test_identity_follows_the_weights_and_activation_but_not_the_name(tmp_path):
    first = TextEncoder.find(write_model(tmp_path / "a"))
    assert TextEncoder.find(write_model(tmp_path / "b")).identity == first.identity
    gelu = TextEncoder.find(write_model(tmp_path / "c", TINY | {"quick_gelu": False}))
    assert gelu.weights_digest == first.weights_digest and gelu.identity != first.identity
    assert TextEncoder.find(write_model(tmp_path / "a", seed=1)).identity != first.identity
    with pytest.raises(RunError, match="differs from the driver's"):
        first.load("cpu")


STOCK = open_clip.get_tokenizer("ViT-B-32")


@given(st.text(max_size=15))
def test_tokens_equal_stock_without_the_padding(text):
    ours = Tokenizer(200).encode(text)
    theirs = STOCK(text, context_length=200)[0].tolist()
    assert ours + [0] * (200 - len(ours)) == theirs


@given(st.lists(st.integers(0, 49407), max_size=6))
def test_encoding_again_reads_what_stock_would_of_the_decoded_text(inner):
    tokens = [49406, *inner, 49407]
    theirs = STOCK(Tokenizer(77).decode(tokens))[0]
    assert Tokenizer(77).encode_again(tokens) == theirs[: torch.argmax(theirs) + 1].tolist()


def test_a_prompt_is_never_truncated():
    assert len(Tokenizer(77).encode("word " * 75)) == 77
    with pytest.raises(InputError, match=r"78 tokens.*context length is 77"):
        Tokenizer(77).encode("word " * 76)
    with pytest.raises(InputError, match="reserved"):
        Tokenizer(77).encode("a <end_of_text> b")
