"""What the studies that train probes share: labels, a stage that trains, and one that scores."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from runner.config.probes import ProbeConfig
from runner.datasets.manifest import Groups
from runner.errors import InputError
from runner.evaluators.distillation import Distillation
from runner.evaluators.group_scores import Scored
from runner.evaluators.heads import Head, ProbeHead, PromptHead
from runner.evaluators.probing import Probing, Task
from runner.evaluators.spans import Span
from runner.store.features import VectorSource
from runner.store.keys import digest
from runner.studies.base import Embedder, Experiment
from runner.studies.image_data import Embedded, ImageData, skipped_note
from runner.studies.labels import choose_labels
from runner.studies.prompted import prompt_set_names

Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class View:
    """The data's images as vectors: as they are, or with something taken out."""

    usable: Mask
    lost: Mask
    """The images that were asked for, and can't be read."""
    take: Callable[[Mask], VectorSource]
    skipped: list[str]

    @classmethod
    def of(cls, rows: Mask, done: Embedded) -> "View":
        usable = rows.copy()
        usable[rows] = done.usable
        return cls(
            usable, rows & ~usable, lambda wanted: done.features.take(wanted[rows]), done.skipped
        )


@dataclass(frozen=True)
class Draw:
    """What one seed's probes are trained on, and how its heads see the images that they score."""

    trained_on: View
    scored_on: View
    span: Span | None = None
    backgrounds: str = ""


@dataclass(frozen=True)
class Line:
    """A projection and a number of vectors: a line of the paper's tables, for each head."""

    projection: str
    n_vectors: int
    draws: Mapping[int, Draw]
    """By seed."""
    is_oracle: bool = False
    drawn_from: str = ""
    """Names the images that the seed chooses among. Empty if it chooses nothing."""
    columns: Mapping[str, str] = field(default_factory=dict)


class Probed:
    def __init__(
        self, config: ProbeConfig, methods: Sequence[str], embedder: Embedder, every_label: bool
    ) -> None:
        self._store, self.methods = embedder.store, methods
        self.data = ImageData(config, embedder)
        self.labels, self.notes = choose_labels(self.data.manifest, config, every_label)
        self._trained = [method for method in methods if method != "zero_shot"]
        if self._trained and not self.in_splits("train").any():
            raise InputError(
                "The data has no training images, which a probe needs. Give its table a column "
                "`split` of train, val and test, or put the classes under folders of those names."
            )
        chooses = set(self._trained) - {"erm_one_epoch"} and max(config.epochs) > 1
        if chooses and not self.in_splits("val").any():
            raise InputError(
                "The data has no validation images, on which a probe's epoch is chosen. Mark some "
                "as val, or use method=erm_one_epoch."
            )

    def in_splits(self, *splits: str) -> Mask:
        return self.labels[0].in_splits(*splits)

    def experiments(
        self, settings: dict[str, Any], lines: Sequence[Line], prompted: Mapping[str, PromptHead]
    ) -> Iterator[Experiment]:
        """`prompted` has the zero-shot head of each label that has one."""
        seeds: dict[View, dict[int, None]] = {}
        for line in lines if self._trained else ():
            for seed, draw in line.draws.items():
                seeds.setdefault(draw.trained_on, {})[seed] = None
        probes: dict[tuple[View, str, str, int], ProbeHead] = {}
        recipes = {}
        for view, own in seeds.items():
            tasks = {groups.label: Task.of(groups.take(view.usable)) for groups in self.labels}
            yield (training := self._training(settings, view, tasks, list(own)))
            evaluator, cells = training.evaluator, training.cells
            shelf, recipes[view] = evaluator.shelf(self._store), digest(evaluator.identity)
            named = zip(cells["label"], cells["method"], cells["seed"], strict=True)
            for name, key in zip(named, evaluator.keys(cells), strict=True):
                task = tasks[name[0]]
                probes[view, *name] = ProbeHead(shelf, key, task.classes, task.digest)

        held_out = self.in_splits("val", "test")
        for view in dict.fromkeys(draw.scored_on for line in lines for draw in line.draws.values()):
            rows = held_out & view.usable
            if not rows[self.in_splits("test")].any():
                raise InputError(f"No test image can be read. {skipped_note(view.skipped)}")
            features = view.take(rows)
            own_lines = [line for line in lines if _first(line).scored_on is view]
            for groups in self.labels:
                heads = _Heads(groups, settings, prompted.get(groups.label), probes, recipes)
                if cells := heads.cells(own_lines, self.methods):
                    evaluator = Distillation(
                        self.data.encoders[settings["model"], settings["resize"]],
                        settings["precision"],
                        features,
                        Scored(groups.take(rows), groups.take(~view.lost).sizes("train").tolist()),
                        np.flatnonzero(rows),
                        heads.used,
                        {
                            d.span.identity: d.span
                            for n in own_lines
                            for d in n.draws.values()
                            if d.span
                        },
                    )
                    yield self._scoring(settings, evaluator, pd.DataFrame(cells), view)

    def _training(
        self, settings: dict[str, Any], view: View, tasks: Mapping[str, Task], seeds: list[int]
    ) -> Experiment:
        train, val = (view.take(self.in_splits(s) & view.usable) for s in ("train", "val"))
        if not len(train) or (not len(val) and self.in_splits("val").any()):
            split = "validation" if len(train) else "training"
            raise InputError(f"No {split} image can be read. {skipped_note(view.skipped)}")
        names = {label: task.digest for label, task in tasks.items()}
        evaluator = Probing(
            self.data.encoders[settings["model"], settings["resize"]],
            settings["precision"],
            train,
            val,
            settings["lr"],
            settings["batch_size"],
            {names[label]: task for label, task in tasks.items()},
        )
        # A seed's probes share their batches, so they are kept together.
        cells = pd.DataFrame(
            {
                "label": label,
                "method": method,
                "task": task,
                "reweighted": method == "reweighted",
                "epochs": 1 if method == "erm_one_epoch" else settings["epochs"],
                "seed": seed,
            }
            for seed in seeds
            for label, task in names.items()
            for method in self._trained
        )
        return Experiment(settings, evaluator, cells, named_by=("label", "method", "seed"))

    def _scoring(
        self, settings: dict[str, Any], evaluator: Distillation, cells: pd.DataFrame, view: View
    ) -> Experiment:
        groups, scored = evaluator.labels.groups, digest(evaluator.identity)
        cells["series"] = [digest([scored, series]) for series in cells["series"]]
        shared = {
            "data": self.data.name,
            "label": groups.label,
            "group": groups.attribute or "none",
        }
        cells = pd.DataFrame(shared | dict(cells.items())).assign(
            images_skipped=len(view.skipped), groups=[groups.names] * len(cells)
        )
        notes = self.data.notes + self.notes + [skipped_note(view.skipped)] * bool(view.skipped)
        named_by = ("label", "method", "projection", "n_vectors", "seed")
        return Experiment(settings, evaluator, cells, notes, stage=1, named_by=named_by)


@dataclass(frozen=True)
class _Heads:
    """One label's heads, and the cells that pair them with lines."""

    groups: Groups
    settings: Mapping[str, Any]
    prompted: PromptHead | None
    probes: Mapping[tuple[View, str, str, int], ProbeHead]
    recipes: Mapping[View, str]
    used: dict[str, Head] = field(default_factory=dict)

    def cells(self, lines: Sequence[Line], methods: Sequence[str]) -> list[dict[str, Any]]:
        return [
            cell
            for line in lines
            for method in methods
            if method != "zero_shot" or self.prompted
            for cell in self._series(line, method)
        ]

    def _series(self, line: Line, method: str) -> Iterator[dict[str, Any]]:
        """Cells that differ only in their seed."""
        draws, prompts = line.draws, self.prompted if method == "zero_shot" else None
        first = _first(line)
        if prompts:
            trained_as = name = digest([prompts.encoder.identity, prompts.prompts])
            self.used[name] = prompts
            draws = draws if line.drawn_from else {0: first}
        else:
            # Refitting gives each seed its own training vectors, which `drawn_from` stands for.
            refit = self.settings.get("refit", False)
            recipe = [self.settings[name] for name in ("lr", "epochs", "batch_size")]
            vectors = "" if refit and line.drawn_from else self.recipes[first.trained_on]
            task = self.probes[first.trained_on, self.groups.label, method, next(iter(draws))].task
            trained_as = digest([recipe, refit, vectors, task])
        source = line.drawn_from or (first.span and first.span.identity)
        series = digest([method, trained_as, line.projection, line.n_vectors, source])
        for seed, draw in draws.items():
            if not prompts:
                probe = self.probes[draw.trained_on, self.groups.label, method, seed]
                self.used[name := probe.key] = probe
            yield {
                "method": method,
                "projection": line.projection,
                "n_vectors": line.n_vectors,
                "supervision": "oracle" if line.is_oracle else self._supervision(method),
                "seed": seed,
                **line.columns,
                "prompt_set": prompt_set_names([prompts.prompts])[0] if prompts else "",
                "backgrounds": draw.backgrounds,
                "series": series,
                "head": name,
                "span": draw.span.identity if draw.span else "",
            }

    def _supervision(self, method: str) -> str:
        if method == "zero_shot":
            return "none"
        if self.groups.attribute and method == "reweighted":
            return "train_groups"
        chooses = method == "erm" and self.settings["epochs"] > 1
        return "val_groups" if self.groups.attribute and chooses else "class"


def _first(line: Line) -> Draw:
    return next(iter(line.draws.values()))


def plain_line(view: View, seeds: Sequence[int]) -> Line:
    return Line("none", 0, dict.fromkeys(seeds, Draw(view, view)))
