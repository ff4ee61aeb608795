"""Our default precision against stock open_clip in float32, on Waterbirds' test images."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import open_clip
import pandas as pd
import torch
import torch.nn.functional as F

from benchmarks import stock
from runner import export
from runner.config.images import ImageConfig
from runner.datasets.readers import read_manifest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("waterbirds", type=Path)
    parser.add_argument("--model", default="ViT-B-32")
    parser.add_argument("--a-group", type=int, default=10**9, help="at most this many images")
    parser.add_argument("--reference", help="a .npy of stock float32 vectors, a row an image")
    options = parser.parse_args()
    manifest = read_manifest(str(options.waterbirds.resolve()))
    groups = manifest.groups()
    rows = manifest.images.reset_index(drop=True).assign(y=groups.y, group=groups.group)
    rows = rows.query("split == 'test'").sample(frac=1, random_state=0)
    rows = rows.groupby("group").head(options.a_group)

    with tempfile.TemporaryDirectory() as scratch:
        rows[["path"]].to_csv(f"{scratch}/images.csv", index=False)
        export.embed(
            ImageConfig(data=f"{scratch}/images.csv", model=options.model), f"{scratch}/f.parquet"
        )
        ours = torch.tensor(np.stack(pd.read_parquet(f"{scratch}/f.parquet")["embedding"]))
    clip, transform = stock.load_clip(options.model)
    if options.reference:
        theirs = torch.tensor(np.load(options.reference)[rows.index]).float()
    else:
        theirs = torch.cat(list(stock.embed_files(clip, transform, rows["path"].tolist(), 0, 16)))

    cosines = F.cosine_similarity(ours, theirs)
    print(
        f"{options.model}, {len(rows):,} images: cosine mean {cosines.mean():.5f}, least "
        f"{cosines.min():.5f}"
    )
    prompts = open_clip.tokenize([f"a photo of a {name}" for name in groups.classes])
    head = clip.encode_text(prompts, normalize=True)
    for name, vectors in (("ours", ours), ("stock", theirs)):
        rows[name] = 100.0 * ((vectors @ head.T).argmax(1).numpy() == rows["y"])
    accuracy = rows.groupby("group")[["ours", "stock"]].mean().set_axis(groups.names)
    print(accuracy.assign(moved=accuracy["ours"] - accuracy["stock"]).round(2))


if __name__ == "__main__":
    main()
