import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import open_clip
import pandas as pd
import pytest
import torch
from hypothesis import settings
from PIL import Image
from safetensors.torch import save_file

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
if workers := int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 0)):
    torch.set_num_threads(max(1, os.cpu_count() // workers))
    os.environ["OMP_NUM_THREADS"] = str(torch.get_num_threads())
settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

ROOT = Path(__file__).parent.parent
CLIPSKEW = str(Path(sys.executable).with_name("clipskew"))

TINY = {
    "embed_dim": 24,
    "quick_gelu": True,
    "vision_cfg": {"image_size": 32, "layers": 2, "width": 64, "patch_size": 16},
    "text_cfg": {"context_length": 20, "vocab_size": 49408, "width": 32, "heads": 4, "layers": 2},
}


def pytest_collection_modifyitems(items):
    """The slow files go first, so that parallel workers end together."""
    slow = (
        "test_recovery",
        "test_audit_real",
        "test_ray",
        "test_slurm",
        "test_distiller",
        "test_packaging",
    )
    items.sort(key=lambda item: item.path.stem not in slow)


def write_model(folder, architecture=TINY, seed=0):
    """A real open_clip folder, with every parameter random so that none can be dropped unseen."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": architecture}))
    torch.manual_seed(seed)
    model = open_clip.create_model(f"local-dir:{folder}", load_weights=False)
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1 or "gamma" in name:
            parameter.data += 0.2 * torch.randn_like(parameter)
    for name, buffer in model.named_buffers():
        if "running" in name:
            buffer += 0.5 * torch.rand_like(buffer)
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    return f"local-dir:{folder}"


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("CLIPSKEW_STORE", str(tmp_path / "store"))
    for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "store"


@pytest.fixture
def untracked(monkeypatch):
    """Spares a test that isn't about MLflow the seconds that a new database takes."""
    monkeypatch.setattr("runner.tracking.Tracker.begin", lambda self, plan: None)
    monkeypatch.setattr("runner.tracking.Tracker.finish", lambda self, findings: None)


@pytest.fixture
def clipskew():
    """The command, run in this process."""
    from typer.testing import CliRunner

    from runner.cli import app

    return lambda *arguments: CliRunner().invoke(
        app, list(map(str, arguments)), catch_exceptions=False
    )


def shell(*command, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=300, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def wait_until(condition, seconds=120, pause=0.05):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


@pytest.fixture(scope="session")
def real_data():
    if "CLIPSKEW_TEST_DATA" not in os.environ:
        pytest.skip("CLIPSKEW_TEST_DATA is not set")
    return Path(os.environ["CLIPSKEW_TEST_DATA"]).resolve()


def picture(seed, size=(48, 40)):
    """Smooth colours, which survive compression and resizing."""
    pixels = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize(size, Image.BICUBIC)


def write_pictures(folder, names, seed=0):
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        picture((seed, number)).save(folder / name, "JPEG" if "jp" in name.lower() else "PNG")
    return folder


def vectors_of(file):
    table = pd.read_parquet(file)
    return dict(zip(table["id"], map(torch.tensor, table["embedding"]), strict=True))


@pytest.fixture
def embed(clipskew, tiny, tmp_path):
    """`clipskew embed`, returning each id's vector. `embed.said` is what it printed."""

    def run(data, *options, model=tiny, status=0):
        out = tmp_path / "features.parquet"
        done = clipskew(
            "embed", data, "--model", model, "--out", out, "--executor=inline", *options
        )
        run.said, run.out = done.output, out
        assert done.exit_code == status, done.output
        return None if status else vectors_of(out)

    return run


def example(page, containing, language="python"):
    """The block of code in a page of the docs."""
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    (block,) = (own for own in blocks if containing in own)
    return block
