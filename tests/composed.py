"""A small Waterbirds of our own: coloured squares pasted on backgrounds that we keep."""

import numpy as np
import pandas as pd
from PIL import Image

from tests.conftest import picture

KINDS = {
    "f/forest/broadleaf": ("land", (20, 140, 20)),
    "b/bamboo_forest": ("land", (130, 170, 30)),
    "o/ocean": ("water", (10, 40, 170)),
    "l/lake/natural": ("water", (60, 150, 200)),
    "d/desert/sand": (None, (220, 190, 120)),
}
SPLITS = {"train": 160, "val": 48, "test": 80}
SPARE_SCENES = 6


def scene(kind, number):
    texture = picture((list(KINDS).index(kind), number), (32, 32))
    return Image.blend(texture, Image.new("RGB", (32, 32), KINDS[kind][1]), 0.75)


def compose(root):
    """data.csv, images/, masks/ and places/. One image in eight is bald: it has no object."""
    rng, rows, images = np.random.default_rng(0), [], {}
    mask = Image.new("L", (32, 32))
    mask.paste(255, (10, 10, 22, 22))
    for kind in KINDS:
        images |= {
            f"places/{kind}/spare{i}.png": scene(kind, 1000 + i) for i in range(SPARE_SCENES)
        }
    for number, split in enumerate(np.repeat(list(SPLITS), list(SPLITS.values()))):
        y = number % 2
        place = y if rng.random() < (0.85 if split == "train" else 0.5) else 1 - y
        kind = list(KINDS)[2 * place + rng.integers(2)]
        bald, background = rng.random() < 0.125, scene(kind, number)
        colour = np.array([(200, 90, 90), (150, 90, 150)][y]) + rng.integers(-40, 40, 3)
        thing = scene(kind, 2000 + number) if bald else Image.new("RGB", (32, 32), tuple(colour))
        images[f"images/{number}.png"] = Image.composite(thing, background, mask)
        images[f"masks/images/{number}.png"] = mask
        images[f"places/{kind}/{number}.png"] = background
        rows.append(
            {
                "path": f"images/{number}.png",
                "split": split,
                "label": ["duck", "gull"][y],
                "group": KINDS[kind][0],
                "subclass": kind[2:].replace("/", "_"),
                "background_path": f"{kind}/{number}.png",
                "bald": "yes" if bald else "no",
            }
        )
    for name, image in images.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(root / name)
    pd.DataFrame(rows).to_csv(root / "data.csv", index=False)
    return root
