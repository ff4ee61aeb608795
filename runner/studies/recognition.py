"""The stages of the multi-label study: pairs and confounders, then models, then their scores."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from runner.config.multilabel import VARIANTS, MultilabelConfig
from runner.core.recogniser import Design
from runner.core.recognition import Recipe
from runner.datasets.multilabel.labelled import PRESENT
from runner.errors import InputError
from runner.evaluators.multilabel.confounders import Confounding
from runner.evaluators.multilabel.examples import Examples
from runner.evaluators.multilabel.fitting import Discovery, Fitting
from runner.evaluators.multilabel.network import Fit
from runner.evaluators.multilabel.scoring import Pairing, Scoring
from runner.store.keys import digest
from runner.studies.base import Experiment
from runner.studies.labelled_data import LabelledData, Splits

_LINEAR_BATCH = 64
# `auto` is this many epochs, or on small data as many as make this many steps.
_AUTO, _AUTO_LINEAR = (4, 250), (30, 1500)
_NAMED_BY = ("variant", "clusters", "seed")


class Recognition:
    """One combination of the swept fields."""

    def __init__(
        self, config: MultilabelConfig, settings: dict[str, Any], data: LabelledData, store: str
    ) -> None:
        self._config, self._settings, self._data, self._store = config, settings, data, store
        self._splits: Splits = data.embed(settings)
        self._shared = (self._splits.train.encoder, settings["precision"])

    def experiments(self) -> Iterator[Experiment]:
        config, splits, settings = self._config, self._splits, self._settings
        baseline = Fit(self._design("linear"), self._linear_recipe(splits.most), config.split_seed)
        fits = {_name(baseline): baseline}
        discovery = Discovery(*self._shared, splits.most, splits.held_out, fits)
        search = pd.DataFrame({"fit": list(fits), "search": "biased pairs"})
        yield Experiment(settings, discovery, search, named_by=["search"])
        (found,) = discovery.rows(self._store, search).values()

        cells = pd.DataFrame(self._cells(splits.train))
        confounding, needed = Confounding(*self._shared, splits.train), cells["source"] != ""
        cells["confounders"], confounders = "", {}
        if needed.any():
            cells.loc[needed, "confounders"] = confounding.keys(cells[needed])
            own = cells[needed].drop_duplicates("confounders")[list(confounding.inputs)]
            confounders = confounding.rows(self._store, own)
            yield Experiment(settings, confounding, own)

        fits = {_name(fit): fit for fit in cells["fit"]}
        cells["fit"] = cells["fit"].map(_name)
        fitting = Fitting(*self._shared, splits.train, fits, confounders)
        yield Experiment(settings, fitting, cells, stage=1, named_by=_NAMED_BY)

        fitted, data = fitting.keys(cells), self._data
        scoring = Scoring(
            *self._shared,
            splits.test,
            data.labels,
            data.objects,
            Pairing(found, data.pairs, config.most_pairs, config.least_images),
            fitting.rows(self._store, cells),
            {
                key: fits[name].forward_flops(splits.test.encoder)
                for key, name in zip(fitted, cells["fit"], strict=True)
            },
        )
        scored = digest([scoring.identity, fitting.identity])
        rows = cells[["variant", "form", "clusters", "seed"]].assign(
            data=data.name,
            tested_on=data.tested_on,
            train_images=len(splits.train),
            series=[digest([scored, own]) for own in cells["series"]],
            fitted=fitted,
            fitted_in=fitting.shelf(self._store).folder.removeprefix(f"{self._store}/"),
        )
        yield Experiment(settings, scoring, rows, splits.notes, stage=2, named_by=_NAMED_BY)

    def _cells(self, train: Examples) -> Iterator[dict[str, Any]]:
        config, settings = self._config, self._settings
        positions = len(train) * train.encoder.numbers // train.encoder.width
        epochs = _epochs(settings["epochs"], len(train), settings["batch_size"], _AUTO)
        shared = (epochs, settings["lr"], settings["batch_size"], settings["backbone_lr"])
        for name in config.variants:
            form, source, plain_branch, merged_loss = VARIANTS[name]
            form = form or config.form
            recipe = Recipe(*shared, merged_loss)
            if form == "linear" and not recipe.backbone_lr:
                recipe = self._linear_recipe(train)
            counts = {"": [0], "labels": [int(np.any(train.truth == PRESENT, 0).sum())]}
            for clusters in counts.get(source, config.clusters):
                if clusters > positions:
                    raise InputError(
                        f"clusters={clusters} is more than the {positions} positions in all the "
                        "training images."
                    )
                design = self._design(form, confounders=clusters, plain_branch=plain_branch)
                series = digest([source, _name(Fit(design, recipe, 0))])
                for seed in config.seeds:
                    fit = Fit(design, recipe, seed)
                    cell = {"variant": name, "form": form, "clusters": clusters, "seed": seed}
                    yield cell | {"source": source, "fit": fit, "series": series}

    def _design(self, form: str, **more: Any) -> Design:
        encoder = self._splits.train.encoder
        assert encoder.grid
        if form != "linear":
            more |= {name: self._settings[name] for name in ("width", "layers", "heads")}
        return Design(form, len(self._data.labels), encoder.width, encoder.grid, **more)

    def _linear_recipe(self, train: Examples) -> Recipe:
        epochs = _epochs(self._config.linear_epochs, len(train), _LINEAR_BATCH, _AUTO_LINEAR)
        return Recipe(epochs, self._config.linear_lr, _LINEAR_BATCH)


def _epochs(asked: int | str, images: int, batch_size: int, least: tuple[int, int]) -> int:
    epochs, steps = least
    enough = max(epochs, math.ceil(steps / math.ceil(images / batch_size)))
    return asked if isinstance(asked, int) else enough


def _name(fit: Fit) -> str:
    return digest(dataclasses.asdict(fit))
