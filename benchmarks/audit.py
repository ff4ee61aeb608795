"""An audit's time and memory, and `predict` beside loading the model.

python -m benchmarks.audit images TABLE   # 10,000 labelled images, embedded first
python -m benchmarks.audit vectors        # 20,000 and 200,000 generated ones, in 200 classes
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.processes import timed
from runner.datasets.readers import read_manifest

CLIPSKEW = str(Path(sys.executable).with_name("clipskew"))
STOCK = "import open_clip; open_clip.create_model_and_transforms('ViT-B-32-quickgelu', 'openai')"


def generate(folder: Path, count: int, classes: int = 200, width: int = 512) -> list[str]:
    """Each class favours one of two sites, which moves its vectors. Returns the audit's options."""
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=count)
    site = (y + (rng.random(count) < 0.1)) % 2
    x = rng.standard_normal((count, width), np.float32) + 1
    x += 0.2 * rng.standard_normal((classes, width), np.float32)[y]
    x += 0.2 * rng.standard_normal((2, width), np.float32)[site]
    np.save(vectors := folder / "vectors.npy", x)
    columns = {"path": np.arange(count), "label": y, "site": site}
    pd.DataFrame(columns).to_csv(table := folder / "table.csv", index=False)
    return [str(table), "--features", str(vectors), "--model", "ViT-B-32", "--group", "site"]


def main(kind: str, table: str = "") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        audit = [CLIPSKEW, "audit", "--overwrite", "--out", out := f"{scratch}/audit"]
        for count in (20_000, 200_000) if kind == "vectors" else ():
            usage = timed([*audit, *generate(Path(scratch), count)])
            print(f"{count:,} vectors: {usage.seconds:.0f} s, {usage.driver_bytes / 1e9:.1f} GB")
        if kind == "images":
            timed([*audit, table], quiet=True)
            usage, images = timed([*audit, table]), read_manifest(table).images
            print(
                f"{len(images):,} images: {usage.seconds:.1f} s, {usage.driver_bytes / 1e9:.1f} GB"
            )
            one = [CLIPSKEW, "predict", out, images["path"].iloc[0], "--out", f"{scratch}/one.csv"]
            ours, stock = timed(one, quiet=True), timed([sys.executable, "-c", STOCK])
            print(f"predict: {ours.seconds:.1f} s; loading the model alone: {stock.seconds:.1f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
