"""Write what a release stores, for later ones to open: `python -m tests.stored.make VERSION`.

Run it once for a release that adds a format, and never replace an older archive.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import open_clip
import pandas as pd
from safetensors.numpy import save_file

from tests.conftest import TINY

STUDIES = {
    "zero_shot": {},
    "attribute_probes": {"seeds": 1, "epochs": 2, "label": "label"},
    "compare_methods": {"seeds": 1, "method": ["reweighted", "blind_groups"]},
}


def inputs(folder):
    """The same bytes under any version of any library: a model, images and their table."""
    rng, model = np.random.RandomState(0), folder / "model"
    model.mkdir(parents=True)
    (model / "open_clip_config.json").write_text(json.dumps({"model_cfg": TINY}))
    shapes = open_clip.create_model(f"local-dir:{model}", load_weights=False).state_dict()
    tensors = {
        k: np.float32(rng.uniform(-0.3, 0.3, own.shape)) for k, own in sorted(shapes.items())
    }
    save_file(
        {k: np.asarray(own) for k, own in tensors.items()}, model / "open_clip_model.safetensors"
    )
    rows = []
    for number in range(80):
        y, site = number % 2, int(number % 2 != (number % 7 == 0))
        pixels = rng.randint(0, 120, (32, 32, 3)) + np.array([90 * y, 0, 90 * site])
        (folder / f"{number}.ppm").write_bytes(b"P6 32 32 255\n" + np.uint8(pixels).tobytes())
        split = ("train", "train", "val", "test")[number // 2 % 4]
        rows.append((f"{number}.ppm", split, ("cat", "dog")[y], ("snow", "sand")[site]))
    pd.DataFrame(rows, columns=["path", "split", "label", "group"]).to_csv(
        folder / "data.csv", index=False
    )
    return {"data": folder / "data.csv", "model": f"local-dir:{model}", "precision": "float32"}


def main(version):
    import runner
    from runner.cli import app
    from runner.studies import STUDIES as KNOWN

    shutil.rmtree(root := Path("/tmp/clipskew"), ignore_errors=True)
    settings, kept = inputs(root / "inputs"), root / "kept"
    os.environ["CLIPSKEW_STORE"] = str(kept / "store")
    for name in STUDIES.keys() & KNOWN.keys():
        runner.run(name, **settings, **STUDIES[name], out=root / name)
    options = [str(settings["data"]), f"--model={settings['model']}", "--precision=float32"]
    app(["embed", *options, f"--out={kept}/features.parquet"], standalone_mode=False)
    if "compare_methods" in KNOWN:
        app(["audit", *options, "--group=group", f"--out={root}/audit"], standalone_mode=False)
        shutil.copytree(root / "audit/model", kept / "classifier")
        predict = ["predict", f"{kept}/classifier", options[0], "--probabilities"]
        app([*predict, f"--out={kept}/predictions.csv"], standalone_mode=False)
    shutil.rmtree(kept / "store/results/v1/vocabulary", ignore_errors=True)  # large
    shutil.rmtree(kept / "store/mlflow-artifacts")
    for file in kept.glob("store/mlflow.*"):
        file.unlink()
    shutil.make_archive(str(Path(__file__).with_name(version)), "zip", kept)


if __name__ == "__main__":
    main(sys.argv[1])
