"""Image towers and preprocessing against stock open_clip and timm. Needs no Ray or pydantic."""

import open_clip
import pytest
import timm
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms.functional import pil_to_tensor

from runner import InputError
from runner.core import hardware, linear, resnet
from runner.core.resizing import Preprocess
from runner.encoders.image import ImageEncoder, image_tower, stock_image_tower
from tests.conftest import TINY, picture, write_model

VISION = TINY["vision_cfg"]
RESNET = TINY | {
    "vision_cfg": {"image_size": 64, "layers": [1, 2, 1, 1], "width": 8, "patch_size": None}
}
ARCHITECTURES = {
    "vit": TINY,
    "vit, gelu, layer scale": TINY
    | {"quick_gelu": False, "vision_cfg": VISION | {"ls_init_value": 0.5, "head_width": 16}},
    "vit that has no lean form": TINY
    | {"vision_cfg": VISION | {"pool_type": "avg", "no_ln_pre": True}},
    "resnet": RESNET,
}


def ours(encoder, images, precision="float32"):
    frames = torch.stack([encoder.preprocess.fit(pil_to_tensor(image)) for image in images])
    return encoder.load("cpu", precision)(encoder.preprocess.normalise(frames))


@pytest.mark.parametrize("onednn", [True, False])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_towers_equal_stock(tmp_path, monkeypatch, name, onednn):
    if not onednn:  # the path that GPUs and Arm take
        for module in (linear, resnet):
            monkeypatch.setattr(module, "uses_onednn", lambda weight: False)
    model = write_model(tmp_path, ARCHITECTURES[name])
    encoder, stock = ImageEncoder.find(model), open_clip.create_model(model).eval()
    images = torch.randn(3, 3, encoder.preprocess.height, encoder.preprocess.width)
    vectors = encoder.load("cpu", "float32")(images)
    torch.testing.assert_close(vectors, stock.encode_image(images), atol=1e-4, rtol=1e-3)
    assert vectors.shape[1] == encoder.width


@pytest.mark.parametrize("name", ["ViT-B-32", "RN50"])
def test_real_weights_match_stock_in_both_precisions_alone_or_in_a_batch(name, real_data):
    files = sorted((real_data / "waterbirds-sample").glob("*/*.jpg"))[::25]
    images = [Image.open(file).convert("RGB") for file in files]
    model, _, transform = open_clip.create_model_and_transforms(f"{name}-quickgelu", "openai")
    with torch.no_grad():
        theirs = model.eval().encode_image(torch.stack([transform(image) for image in images]))
    encoder = ImageEncoder.find(name)
    assert F.cosine_similarity(ours(encoder, images), theirs).min() > 0.9995
    fast = ours(encoder, images, "bfloat16")
    cosines = F.cosine_similarity(fast, theirs)
    assert cosines.mean() > 0.999 and cosines.min() > 0.995
    assert (fast.norm(dim=1) / theirs.norm(dim=1) - 1).abs().max() < 0.03
    assert F.cosine_similarity(ours(encoder, images[:1], "bfloat16"), fast[:1]) > 0.999


def test_a_timm_model_matches_timm():
    name, images = "resnet18.a1_in1k", [picture(0, (300, 260)), picture(1, (240, 400))]
    model = timm.create_model(name, pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    encoder = ImageEncoder.find(f"timm:{name}")
    theirs = model(torch.stack([transform(image) for image in images]))
    assert encoder.width == 512 and F.cosine_similarity(ours(encoder, images), theirs).min() > 0.999
    with pytest.raises(InputError, match="Did you mean 'resnet18'"):
        ImageEncoder.find("timm:resnt18")


def test_only_checked_weights_default_to_bfloat16(tiny, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    assert ImageEncoder.find("ViT-B-32").resolve_precision("auto", "cpu") == "bfloat16"
    assert ImageEncoder.find(tiny).resolve_precision("auto", "cpu") == "float32"


@given(st.integers(8, 120), st.integers(8, 120), st.sampled_from(["shortest", "longest", "squash"]))
def test_preprocessing_equals_open_clips(width, height, mode):
    image, mean, std = picture(0, (width, height)), (0.4, 0.5, 0.6), (0.2, 0.3, 0.25)
    preprocess = Preprocess(32, 32, mean, std, mode=mode)
    theirs = open_clip.image_transform(32, False, mean, std, resize_mode=mode)(image)
    frame = preprocess.normalise(preprocess.fit(pil_to_tensor(image))[None])[0]
    assert (frame - theirs).abs().max() <= 2.01 / 255 / min(std)


def test_a_long_strip_is_not_scaled_up_whole():
    strip = torch.zeros(3, 1, 5_000_000, dtype=torch.uint8)
    assert Preprocess(224, 224, (0,) * 3, (1,) * 3).fit(strip).shape == (3, 224, 224)


@pytest.mark.skipif(hardware.best_device() == "cpu", reason="needs CUDA or MPS")
@pytest.mark.parametrize("name", ["ViT-B-32", "RN50"])
def test_an_accelerator_gives_the_cpus_vectors(name):
    architecture, device = open_clip.get_model_config(name), hardware.best_device()
    tensors, images = stock_image_tower(architecture).state_dict(), torch.randn(4, 3, 224, 224)
    tensors |= {name: t + 0.2 for name, t in tensors.items() if name.endswith("bn3.weight")}
    expected = image_tower(architecture, tensors, "cpu", "float32")(images)
    tower = image_tower(architecture, tensors, device, hardware.resolve_precision("auto", device))
    assert F.cosine_similarity(tower(images.to(device)).cpu(), expected).min() > 0.999


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_float32_on_cuda_is_the_cpus_float32(tmp_path, name):
    encoder = ImageEncoder.find(write_model(tmp_path, ARCHITECTURES[name]))
    images = torch.randn(3, 3, encoder.preprocess.height, encoder.preprocess.width)
    cpu, gpu = (encoder.load(d, "float32")(images.to(d)).cpu() for d in ("cpu", "cuda"))
    torch.testing.assert_close(gpu, cpu, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("name", [*ARCHITECTURES, "timm:resnet18.a1_in1k"])
def test_spatial_features_are_what_the_stock_model_pools(tmp_path, name):
    if name in ARCHITECTURES:
        name = write_model(tmp_path, ARCHITECTURES[name])
        stock = open_clip.create_model(name).visual.eval()
    else:
        stock = timm.create_model(name[5:], pretrained=True).eval()
    encoder, seen = ImageEncoder.find(name, spatial=True), []
    last = stock.layer4 if hasattr(stock, "layer4") else stock.ln_post
    last.register_forward_hook(lambda module, inputs, output: seen.append(output))
    images = torch.randn(2, 3, encoder.preprocess.height, encoder.preprocess.width)
    stock(images)
    expected = seen[0].flatten(2).mT if seen[0].ndim == 4 else seen[0][:, 1:]
    assert expected[0].numel() == encoder.numbers
    torch.testing.assert_close(
        encoder.load("cpu", "float32")(images), expected, atol=1e-4, rtol=1e-4
    )


def test_the_lean_imagenet_resnet_equals_timms():
    torch.manual_seed(0)
    stock, images = (
        timm.create_model("resnet50", num_classes=0, zero_init_last=False),
        torch.randn(4, 3, 64, 96),
    )
    for _ in range(30):
        stock(images)  # which gives the batch norms their statistics
    for spatial, expected in (
        (False, stock.eval()(images)),
        (True, stock.forward_features(images).flatten(2).mT),
    ):
        tower = image_tower({"timm": "resnet50"}, stock.state_dict(), "cpu", "float32", spatial)
        torch.testing.assert_close(tower(images), expected, atol=1e-2, rtol=1e-3)
