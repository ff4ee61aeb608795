"""Vectors with a planted shortcut."""

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F


def vectors(count, skew, classes=2, width=24, seed=0, signal=2.6, shortcut=7.0):
    """Unit vectors, classes and contexts. The same directions under every seed."""
    directions = torch.randn(2, classes, width, generator=torch.Generator().manual_seed(99))
    directions = F.normalize(directions, dim=2)
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=count)
    context = (y + (rng.random(count) > skew) * rng.integers(1, classes, count)) % classes
    x = torch.tensor(rng.standard_normal((count, width)), dtype=torch.float32) + 4
    x += signal * directions[0][y] + shortcut * directions[1][context]
    return F.normalize(x), torch.tensor(y), torch.tensor(context)


def worst_group(predicted, y, context):
    right = pd.Series(np.asarray(predicted) == np.asarray(y))
    return right.groupby([np.asarray(y), np.asarray(context)]).mean().min()


def write(folder, classes=2, skew=0.93, sizes=(700, 300, 500)):
    """data.csv and vectors.npy, which the tiny model could have made. The test split is even."""
    parts = [
        vectors(n, skew if i < 2 else 1 / classes, classes, seed=i) for i, n in enumerate(sizes)
    ]
    x, y, context = (torch.cat(own).numpy() for own in zip(*parts, strict=True))
    table = pd.DataFrame(
        {
            "path": [f"{i}.png" for i in range(len(y))],
            "split": np.repeat(["train", "val", "test"], sizes),
            "label": np.array(["cat", "dog", "fox"])[y],
            "site": np.array(["snow", "sand", "grass"])[context],
        }
    )
    table.to_csv(folder / "data.csv", index=False)
    np.save(folder / "vectors.npy", x)
    return table
