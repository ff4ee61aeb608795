"""The stage between training probes and scoring them: their words, texts and explanations."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from runner.config.probes import ReadingConfig
from runner.datasets.manifest import Groups
from runner.errors import InputError
from runner.evaluators.base import Evaluator
from runner.evaluators.distillation import Distillation
from runner.evaluators.heads import ProbeHead, PromptHead
from runner.evaluators.probe_reading import Explanation, ProbeInversion, Wording
from runner.evaluators.reading_scores import ReadingScores
from runner.evaluators.vocabulary import VocabularyVectors
from runner.store.keys import digest
from runner.store.shards import Stored
from runner.studies.base import Experiment, vocabulary_stage
from runner.studies.probed import View

_MOST_IMAGES, _FEWEST_A_GROUP = 16_000, 50


class Readings:
    """Extends the experiment that scores one label's probes and class names."""

    def __init__(
        self, config: ReadingConfig, scoring: Experiment, named: PromptHead, store: str
    ) -> None:
        assert isinstance(scoring.evaluator, Distillation)
        self._config, self._scoring, self._named, self._store = config, scoring, named, store
        self._plain, self._readings = scoring.evaluator, dict[str, Stored]()

    def experiments(self, view: View, groups: Groups) -> Iterator[Experiment]:
        config, settings, named = self._config, self._scoring.settings, self._named
        cells = self._scoring.cells.assign(n_words=0, eot=0, explained="")
        erm, robust = (cells[cells["method"] == name] for name in ("erm", "reweighted"))
        probes = {k: head for k, head in self._plain.heads.items() if isinstance(head, ProbeHead)}
        shared = (named.encoder, settings["precision"], named.prompts)
        vocabulary = VocabularyVectors(*shared[:2], "concepts", settings["template"])
        yield vocabulary_stage(vocabulary)
        rows = _sample(groups, view.usable)
        labels = np.stack([groups.y[rows], groups.group[rows]])
        on_images = (*shared, view.take(rows), labels, vocabulary.stored(self._store))

        first = pd.DataFrame(
            {"erm": erm["head"].iloc[:1].tolist(), "reweighted": robust["head"].iloc[0]}
        )
        yield self._stage(explanation := Explanation(*on_images, probes=probes), first)
        cells.loc[erm.index[0], "explained"] = explanation.keys(first).iloc[0]
        parts = [cells]
        if "words" in config.mode:
            wording = Wording(*on_images, settings["template"], config.n_words, probes=probes)
            yield self._stage(wording, own := pd.DataFrame({"probe": robust["head"]}))
            for n in range(1, config.n_words + 1):
                heads = wording.keys(own) + f"/{n - 1}"
                parts.append(
                    _lines(robust, wording, "words", f"n_words={n}", head=heads, n_words=n)
                )
        if "paper" in config.mode:
            inversion = ProbeInversion(*shared, probes=probes)
            own = pd.DataFrame({"probe": robust["head"].iloc[0], "eot": config.eot})
            yield self._stage(inversion, own)
            for key, eot in zip(inversion.keys(own), config.eot, strict=True):
                parts.append(
                    _lines(robust[:1], inversion, "paper", f"eot={eot}", head=f"{key}/0", eot=eot)
                )

        fields = {f.name: getattr(self._plain, f.name) for f in dataclasses.fields(self._plain)}
        yield dataclasses.replace(
            self._scoring,
            evaluator=ReadingScores(**fields, text_encoder=named.encoder, readings=self._readings),
            cells=pd.concat(parts, ignore_index=True).assign(classes=json.dumps(groups.classes)),
            stage=2,
            named_by=("label", "method", "prompt_set", "seed"),
        )

    def _stage(self, evaluator: Evaluator, cells: pd.DataFrame) -> Experiment:
        self._readings |= evaluator.rows(self._store, cells)
        named = cells.assign(reading=evaluator.name, label=self._scoring.cells["label"].iloc[0])
        named_by = ["label", "reading", *["eot"] * ("eot" in cells)]
        return Experiment(self._scoring.settings, evaluator, named, stage=1, named_by=named_by)


def _lines(
    probes: pd.DataFrame, reading: Evaluator, method: str, name: str, **columns: Any
) -> pd.DataFrame:
    series = digest([probes["series"].iloc[0], reading.identity, name])
    return probes.assign(method=method, prompt_set=name, series=series, **columns)


def _sample(groups: Groups, usable: np.typing.NDArray[np.bool_]) -> np.typing.NDArray[np.bool_]:
    """The training and validation images, less some of each large group's."""
    is_known = usable & ~groups.in_splits("test")
    if unseen := set(range(len(groups.classes))) - set(groups.y[is_known].tolist()):
        raise InputError(f"The class {groups.classes[min(unseen)]!r} has only test images.")
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(is_known))
    places = pd.Series(shuffled).groupby(groups.group[shuffled]).cumcount().to_numpy()
    most = max(_FEWEST_A_GROUP, _MOST_IMAGES // len(groups.names))
    return np.isin(np.arange(len(usable)), shuffled[places < most])
