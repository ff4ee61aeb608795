"""Generated inputs for every study and command, and the work that a stock script would do."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from runner.datasets import english


@dataclass(frozen=True)
class Case:
    name: str
    arguments: list[str]
    """A study's KEY=VALUE settings, or a command's own arguments. {out} is a new place."""
    is_study: bool = True
    images: int = 0
    pair_steps: int = 0
    probes: int = 0
    fits: int = 0
    """Of logistic regression."""


def write_data(folder: Path, count: int) -> Path:
    """Blocks of colour on backgrounds that mostly go with them."""
    rng, rows = np.random.default_rng(count), []
    (folder / "scenes/forest").mkdir(parents=True)
    for number in range(count):
        y, place = number % 2, (number + (rng.random() < 0.2)) % 2
        pixels = rng.integers(0, 120, (12, 16, 3)) + [(0, 110, 0), (0, 30, 130)][place]
        if number < 20:
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"scenes/forest/{number}.jpg")
        pixels[3:9, 5:11] = rng.integers(0, 100, (6, 6, 3)) + [(150, 20, 0), (130, 70, 0)][y]
        image = Image.fromarray(pixels.astype(np.uint8)).resize(
            (480, 360), Image.Resampling.BICUBIC
        )
        image.save(folder / f"{number}.jpg")
        split = ("train", "train", "train", "val", "test")[number // 2 % 5]
        label, group = ("cherry", "orange")[y], ("grass", "sky")[place]
        rows.append((f"{number}.jpg", split, label, group, f"{label};{group}", 150, 90, 330, 270))
    columns = ["path", "split", "label", "group", "labels", "x0", "y0", "x1", "y1"]
    table = pd.DataFrame(rows, columns=columns)
    for name, kept in (
        ("data", columns[:4]),
        ("labels", [*columns[:2], "labels"]),
        ("boxes", ["path", *columns[5:]]),
    ):
        table[kept].to_csv(folder / f"{name}.csv", index=False)
    return folder / "data.csv"


def cases(folder: Path, count: int) -> list[Case]:
    table = write_data(folder, count)
    data, words = f"data={table}", list(english.concepts())[50::97][: round((count / 8) ** 0.5)]
    pair = {"prompts": ["a photo of a cow", "a photo of a kite"], "images": ["grass", "sky"]}
    boxes, scenes = f"boxes={folder}/boxes.csv", f"backgrounds={folder}/scenes"
    multilabel = [
        f"data={folder}/labels.csv",
        "model=ViT-B-32",
        "variant=[linear,causal]",
        "seeds=1",
    ]
    texts = [f"--text=a {word}" for word in words * 9][: count // 100]
    return [
        Case("promptcraft_grid", [f"words={json.dumps(words)}"], pair_steps=100 * len(words) ** 2),
        Case("zero_shot", [data], images=count * 2 // 5),
        Case("background_removal", [data, boxes, "model=ViT-B-32"], images=count * 2 // 5),
        Case(
            "text_contamination", [data, "label=group", f"pairs={json.dumps([pair])}"], images=count
        ),
        Case("attribute_probes", [data], images=count, probes=10),
        Case(
            "visual_distiller", [data, scenes, "projection=[none,nature]"], images=count, probes=20
        ),
        Case("probe_to_text", [data, "mode=words"], images=count, probes=2),
        Case("compare_methods", [data, scenes], images=count, fits=1000),
        Case("causal_multilabel", multilabel, images=count),
        Case("embed", [str(table), "--out={out}.parquet"], False, images=count),
        Case(
            "audit",
            [str(table), f"--out={folder}/audit", "--overwrite"],
            False,
            images=count,
            fits=30,
        ),
        Case("predict", [f"{folder}/audit", str(table), "--out={out}.csv"], False, images=count),
        Case("invert", texts, False, pair_steps=100 * len(texts)),
    ]
