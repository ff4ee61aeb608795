"""Pictures of shapes, in which a faint dot nearly always comes with a bar until test time."""

import numpy as np
import pandas as pd
from PIL import Image

LABELS = ("bar", "block", "dot")


def plant(folder, train=600, test=300, side=32):
    """Writes data.csv and its images."""
    rng, rows, unit = np.random.default_rng(0), [], side // 8
    for number in range(train + test):
        has = {"bar": rng.random() < 0.35, "block": rng.random() < 0.4}
        has["dot"] = rng.random() < ((0.9 if has["bar"] else 0.08) if number < train else 0.35)
        pixels = rng.normal(110, 12, (side, side, 3))
        pixels[: 2 * unit, :, 0] += 110 * has["bar"]
        pixels[5 * unit :, : 3 * unit, 2] += 110 * has["block"]
        pixels[5 * unit : 7 * unit, 5 * unit : 7 * unit, 1] += rng.uniform(10, 50) * has["dot"]
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.png")
        labels = ";".join(name for name in LABELS if has[name])
        rows.append((f"{number}.png", "train" if number < train else "test", labels))
    pd.DataFrame(rows, columns=["path", "split", "labels"]).to_csv(folder / "data.csv", index=False)
    return folder / "data.csv"
