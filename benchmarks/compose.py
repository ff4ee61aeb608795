"""Data sets with a known shortcut, or with none, made from real photographs.

    python -m benchmarks.compose faces CELEBA SCENES OUT
    python -m benchmarks.compose mark|tint|blur|plain SCENES KIND,KIND OUT

SCENES has a folder for each kind. OUT gets the images and data.csv, whose `group` is the truth.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFilter

from runner.datasets.readers import read_manifest

SKEW = 0.95
HAIR, BACKDROPS = ("black_hair", "blond_hair", "brown_hair"), ("forest", "sea", "glacier")

Row = tuple[Image.Image, str, str, str]
"""A picture with its split, label and group."""


def mark(image: Image.Image) -> Image.Image:
    unit = image.width / 150
    ImageDraw.Draw(image).text((25 * unit, 112 * unit), "SAMPLE 042", "yellow", font_size=17 * unit)
    return image


PLANTS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "mark": mark,
    "tint": lambda image: Image.blend(image, Image.new("RGB", image.size, (255, 60, 0)), 0.2),
    "blur": lambda image: image.filter(ImageFilter.GaussianBlur(image.width / 100)),
    "plain": lambda image: image,
}


def planted(plant: str, scenes: Path, kinds: Sequence[str], each: int = 600) -> Iterator[Row]:
    """On 95% of the first kind and on no other. In the test split it is on half of all."""
    rng = np.random.default_rng(0)
    for kind in kinds:
        files = sorted((scenes / kind).glob("*.jpg"))[-each:]
        for file, place in zip(files, rng.permutation(len(files)) / len(files), strict=True):
            split = "train" if place < 0.5 else "val" if place < 0.65 else "test"
            has = rng.random() < (0.5 if split == "test" else SKEW * (kind == kinds[0]))
            image = Image.open(file).convert("RGB")
            yield PLANTS[plant](image) if has else image, split, kind, plant if has else "none"


def faces(celeba: str, scenes: Path) -> Iterator[Row]:
    """Each hair colour has a backdrop of its own, until the test split."""
    rng, manifest = np.random.default_rng(0), read_manifest(celeba)
    manifest = manifest.take(manifest.present())
    has = pd.DataFrame({hair: manifest.columns[hair].cat.codes for hair in HAIR})
    pools = {
        k: list(map(Path, rng.permutation(sorted(map(str, (scenes / k).glob("*.jpg"))))))
        for k in BACKDROPS
    }
    oval = Image.new("L", (122, 150))
    ImageDraw.Draw(oval).ellipse((6, 4, 116, 146), fill=255)
    for number, hair in enumerate(HAIR):
        own = manifest.images[(has[hair] == 1) & (has.sum(axis="columns") == 1)]
        for split, count in (("train", 800), ("val", 200), ("test", 450)):
            for path in own["path"][own["split"] == split].sample(count, random_state=0):
                skew = 1 / 3 if split == "test" else SKEW
                backdrop = BACKDROPS[(number + (rng.random() > skew) * rng.integers(1, 3)) % 3]
                image = Image.open(pools[backdrop].pop()).convert("RGB").resize((224, 224))
                corner = int(rng.integers(20, 82)), int(rng.integers(20, 70))
                image.paste(Image.open(path).resize(oval.size), corner, oval)
                yield image, split, hair.replace("_", " "), backdrop


def write(rows: Iterator[Row], out: Path) -> Path:
    out.mkdir(parents=True, exist_ok=True)
    table = []
    for number, (image, *labels) in enumerate(rows):
        image.save(out / f"{number}.jpg", quality=92)
        table.append([f"{number}.jpg", *labels])
    columns = ["path", "split", "label", "group"]
    pd.DataFrame(table, columns=columns).to_csv(out / "data.csv", index=False)
    return out / "data.csv"


if __name__ == "__main__":
    kind, first, second, folder = sys.argv[1:]
    if kind == "faces":
        print(write(faces(first, Path(second)), Path(folder)))
    else:
        print(write(planted(kind, Path(first), second.split(",")), Path(folder)))
