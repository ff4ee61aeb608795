"""Planning again over many unchanged images, and after one edit that keeps size and time.

The images are generated and the model is tiny, since neither affects planning.
"""

import argparse
import io
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import open_clip
from PIL import Image
from safetensors.torch import save_file

from benchmarks.processes import timed

MODEL = {
    "embed_dim": 512,
    "vision_cfg": {"image_size": 16, "layers": 1, "width": 64, "patch_size": 16},
    "text_cfg": {"width": 8, "heads": 1, "layers": 1},
}


def write_images(folder: Path, numbers: range) -> None:
    for number in numbers:
        pixels = np.random.default_rng(number).integers(0, 256, (4, 4, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(buffer := io.BytesIO(), "BMP")
        file = folder / str(number % 100) / f"{number}.bmp"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(buffer.getvalue())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=200_000)
    count = parser.parse_args().images
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "open_clip_config.json").write_text(json.dumps({"model_cfg": MODEL}))
        model = open_clip.create_model(f"local-dir:{scratch}", load_weights=False)
        save_file(model.state_dict(), f"{scratch}/open_clip_model.safetensors")
        folder = Path(scratch, "images")
        command = [str(Path(sys.executable).with_name("clipskew")), "embed", str(folder)]
        command += [f"--model=local-dir:{scratch}", f"--out={scratch}/features.parquet"]

        def run(title: str) -> None:
            usage = timed(command, os.environ | {"CLIPSKEW_STORE": f"{scratch}/store"})
            print(
                f"== {title}: {usage.seconds:.1f} s, driver {usage.driver_bytes / 1e9:.2f} GB",
                flush=True,
            )

        write_images(folder, range(count // 10))
        run("a tenth of the images")
        write_images(folder, range(count // 10, count))
        run("all")
        run("again, unchanged")
        edited = folder / "0/0.bmp"
        before = edited.stat()
        edited.write_bytes(edited.read_bytes()[:-3] + b"new")
        os.utime(edited, ns=(before.st_atime_ns, before.st_mtime_ns))
        write_images(folder, range(count, count + 100))
        run("100 added and one edited")


if __name__ == "__main__":
    main()
