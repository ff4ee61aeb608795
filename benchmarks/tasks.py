"""The audit on a folder of tasks whose true groups are known.

    python -m benchmarks.tasks FOLDER [--mode MODE] [--model MODEL]

    labels         the audit gets the classes and their names
    nameless       the classes are renamed c0, c1 and so on
    groups         it also gets the true groups
    false-alarms   how often `shortcut` is claimed in draws that have none

FOLDER has NAME.csv for each task, with the columns `path`, `label`, `split` and `group`. Its
tasks.json gives each NAME a `skew` and `names`. The first is the share of a class that is in its
usual group outside the test split, or null for a control. The second lists the right words for the
group. The audit never sees a test row, and its saved classifier is scored through `predict`.
"""

import argparse
import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegressionCV
from torch import Tensor

from runner.audit.config import AuditConfig
from runner.audit.flow import audit
from runner.config.images import ImageConfig
from runner.datasets import properties
from runner.encoders.text import TextEncoder
from runner.evaluators.fitting import encoding
from runner.examine.attributes import Inputs
from runner.examine.examination import examine
from runner.examine.vocabulary import Vocabulary
from runner.export import embed
from runner.intervals import wilson
from runner.predict import predict

WRONG_LABELS = (0.0, 0.05, 0.1, 0.15, None)
"""The share of wrong labels in each kind of draw. None shuffles them all."""
DRAWS_OF_EACH, SHARE_DRAWN = 3, 0.8


class Tasks:
    """The folder's tables, and their images' vectors, which are embedded into `scratch`."""

    def __init__(self, folder: Path, model: str, scratch: Path) -> None:
        self.model, self.scratch, self.features = model, scratch, str(scratch / "vectors.parquet")
        self.about = json.loads((folder / "tasks.json").read_text())
        self.tables = {}
        for name in self.about:
            table = pd.read_csv(folder / f"{name}.csv", dtype=str)
            self.tables[name] = table.assign(path=[str(folder / path) for path in table["path"]])
        images = pd.concat(self.tables.values())[["path"]].drop_duplicates()
        data = self.written(images, "images")
        embed(ImageConfig(data=data, model=[model], executor="inline"), self.features)
        self._vectors = pd.read_parquet(self.features).set_index("id")["embedding"]

    def written(self, table: pd.DataFrame, name: str) -> str:
        table.to_csv(file := self.scratch / f"{name}.csv", index=False)
        return str(file)

    def vectors(self, table: pd.DataFrame) -> Tensor:
        return F.normalize(torch.tensor(np.stack(self._vectors[table["path"]])).float())


def scored(tasks: Tasks, name: str, mode: str) -> dict[str, Any]:
    """One task's verdict, and its test figures beside those of scikit-learn's logistic probe."""
    table, about = tasks.tables[name], tasks.about[name]
    if mode == "nameless":
        table = table.assign(label=[f"c{code}" for code in pd.factorize(table["label"], True)[0]])
    known, test = table[table["split"] != "test"], table[table["split"] == "test"]
    columns = ["path", "label", "group"] if mode == "groups" else ["path", "label"]
    out, predictions = tasks.scratch / name, tasks.scratch / f"{name}.predictions.csv"
    data = tasks.written(known[columns], "known")
    audit(AuditConfig(data=data, model=[tasks.model], features=tasks.features), str(out))
    predict(str(out), tasks.written(test[["path"]], "new"), str(predictions), tasks.features)

    probe = LogisticRegressionCV(
        Cs=[1, 10, 100],
        l1_ratios=[0],
        cv=3,
        scoring="neg_log_loss",
        class_weight="balanced",
        max_iter=500,
        use_legacy_attributes=False,
    ).fit(tasks.vectors(known), known["label"])
    row: dict[str, Any] = {"task": name}
    row["kind"] = {None: "control", 1.0: "no exceptions"}.get(about["skew"], "skewed")
    for classifier, predicted in (
        ("probe", probe.predict(tasks.vectors(test))),
        ("ours", pd.read_csv(predictions, dtype=str)["prediction"].to_numpy()),
    ):
        accuracies = (test["label"] == predicted).groupby([test["label"], test["group"]]).mean()
        row[f"{classifier} worst"] = 100 * accuracies.min()
        row[f"{classifier} mean"] = 100 * accuracies.mean()

    summary = json.loads((out / "summary.json").read_text())
    first = summary["shortcuts"][:1]
    name_said = " ".join(shortcut["name"] for shortcut in first)
    said = words_of(" ".join([name_said, *(word for s in first for word in s["words"])]))
    is_named = any(words_of(right) <= said for right in about["names"])
    return row | {"named": is_named, "verdict": summary["verdict"], "first": name_said}


def words_of(text: str) -> set[str]:
    return {word.removesuffix("s") for word in re.findall(r"[a-z]+", text.lower())}


def false_alarms(tasks: Tasks) -> Iterator[dict[str, Any]]:
    """The verdicts on even draws from each control, and from each skewed task's test split."""
    rng, vocabulary = np.random.default_rng(0), Vocabulary(encoding(TextEncoder.find(tasks.model)))
    for name, table in tasks.tables.items():
        if tasks.about[name]["skew"] == 1:  # It has a skewed task's test split.
            continue
        if tasks.about[name]["skew"] is not None:
            table = table[table["split"] == "test"]
        table = table.reset_index(drop=True)
        x_ND, (labels, classes) = tasks.vectors(table), pd.factorize(table["label"])
        properties_NP = torch.tensor(properties.measure(table["path"], torch.get_num_threads()))
        groups = table.groupby(["label", "group"])
        size = int(SHARE_DRAWN * groups.size().min())
        for wrong in WRONG_LABELS * DRAWS_OF_EACH:
            rows = groups.sample(size, random_state=rng).index.tolist()
            y = rng.permutation(labels[rows])
            if wrong is not None:
                shift = (rng.random(len(rows)) < wrong) * rng.integers(1, len(classes), len(rows))
                y = (labels[rows] + shift) % len(classes)
            inputs = Inputs(
                x_ND[rows], torch.tensor(y), list(classes), (), (), vocabulary, properties_NP[rows]
            )
            kind = "shuffled" if wrong is None else f"{wrong:.0%} wrong"
            yield {"task": name, "labels": kind, "verdict": examine(inputs).verdict}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    modes = ["labels", "nameless", "groups", "false-alarms"]
    parser.add_argument("--mode", choices=modes, default="labels")
    parser.add_argument("--model", default="ViT-B-32")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        tasks = Tasks(options.folder.resolve(), options.model, Path(scratch))
        if options.mode == "false-alarms":
            draws = pd.DataFrame(false_alarms(tasks))
            for column in ("task", "labels"):
                print(pd.crosstab(draws[column], draws["verdict"]).to_string(), end="\n\n")
            rate = wilson((draws["verdict"] == "shortcut").mean(), len(draws))
            print(f"`shortcut` in {rate} of {len(draws)} draws")
        else:
            rows = pd.DataFrame(scored(tasks, name, options.mode) for name in tasks.tables)
            print(rows.round(1).to_string(index=False), end="\n\n")
            print(rows.groupby("kind").mean(numeric_only=True).round(2).to_string())


if __name__ == "__main__":
    main()
