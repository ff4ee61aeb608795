"""Whether an audit finds planted shortcuts, and invents none.

    python -m benchmarks.shortcuts SCENES KIND,KIND FOLDER

SCENES has a folder of at least 600 photographs for each kind.
"""

import json
import sys
from pathlib import Path

import pandas as pd

from benchmarks.compose import PLANTS, planted, write
from runner.audit.config import AuditConfig
from runner.audit.flow import audit


def audited(table: pd.DataFrame, folder: Path) -> tuple[pd.DataFrame, list[str]]:
    """The audit's table of images, and what it found. It is not told the groups."""
    table.drop(columns="group").to_csv(data := folder / "untold.csv", index=False)
    audit(
        AuditConfig(data=str(data), overwrite=True, executor="inline"),
        str(out := folder / "audit"),
    )
    found = json.loads((out / "summary.json").read_text())["shortcuts"]
    names = [f"{shortcut['name']} ({shortcut['status']})" for shortcut in found]
    return pd.read_csv(out / "images.csv"), names


def worst_group(table: pd.DataFrame, predicted: pd.Series) -> float:
    test = table[table["split"] == "test"]
    right = predicted[test.index] == test["label"]
    return 100 * float(right.groupby([test["label"], test["group"]]).mean().min())


def main(scenes: Path, kinds: list[str], root: Path) -> None:
    tables = {}
    for plant in PLANTS:
        if not (file := root / plant / "data.csv").exists():
            write(planted(plant, scenes, kinds), file.parent)
        tables[plant] = pd.read_csv(file)

    clean = tables.pop("plain")
    images, names = audited(clean, root / "plain")
    unharmed = worst_group(clean, images["plain_prediction"])
    print(f"Nothing planted: {names}; worst group {unharmed:.1f}")
    for plant, table in tables.items():
        images, names = audited(table, root / plant)
        harmed, fixed = (worst_group(table, images[c]) for c in ("plain_prediction", "prediction"))
        share = (
            f"{(fixed - harmed) / (unharmed - harmed):.0%} back"
            if harmed < unharmed
            else "none lost"
        )
        print(f"{plant}: {names}; worst group {harmed:.1f}, fixed {fixed:.1f} ({share})")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2].split(","), Path(sys.argv[3]))
