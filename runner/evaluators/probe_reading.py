"""Read trained probes as text. No test image or label comes here."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from runner.core.concepts import Balanced, Concepts
from runner.core.wording import choose_words
from runner.datasets import english
from runner.evaluators.base import TextEvaluator
from runner.evaluators.heads import Linear, ProbeHead, load_heads, prompt_weights
from runner.evaluators.recovery import PAPERS_SETTINGS, recoverer
from runner.evaluators.vectors import load
from runner.evaluators.vocabulary import StoredVocabulary
from runner.store.features import VectorSource

CONCEPTS_SHOWN = 12


@dataclass(frozen=True)
class _Reading(TextEvaluator):
    unit = "readings"

    names: Sequence[Sequence[str]]
    """Each class's own prompts."""
    probes: Mapping[str, ProbeHead] = field(kw_only=True, metadata={"lookup": True})

    def probe(self, key: str) -> Linear:
        (probe,) = load_heads([self.probes[key]], len(self.names))
        if probe is None:
            raise ValueError("its probe has failed, or is no longer in the store")
        return probe


@dataclass(frozen=True)
class ProbeInversion(_Reading):
    """The paper's Tables 1, 8 and 9: Algorithm 1, with each class's weights as the target."""

    name = "probe_inversion"
    version = 1
    inputs = ("probe", "eot")

    english_version: str = english.version()

    def estimate(self, cells: pd.DataFrame) -> pd.DataFrame:
        passes = 2.0 * PAPERS_SETTINGS[0] * len(self.names)
        flops = [passes * self.encoder.shape.forward_flops(eot + 16) for eot in cells["eot"]]
        return pd.DataFrame({"batch": 0, "flops": flops}, cells.index)

    def compute(self, cells: pd.DataFrame, device: str, precision: str) -> pd.DataFrame:
        model, rows = recoverer(self.encoder, device, precision), []
        tokenizer = model.tokenizer
        for key, eot in zip(cells["probe"], cells["eot"], strict=True):
            # Past the initial text lies open_clip's padding, which is the token "!".
            initials = [[*tokenizer.encode(own[0]), *[0] * eot][: eot + 1] for own in self.names]
            targets = self.probe(key).weight.to(device)
            tokens, is_finite = model.paper(
                initials, targets, model.decent_tokens, *PAPERS_SETTINGS
            )
            if not is_finite.all():
                raise ValueError("the result is not finite")
            texts = [[tokenizer.decode(model.decently(own))] for own in tokens]
            rows.append({"prompts": json.dumps([texts])})
        return pd.DataFrame(rows)


@dataclass(frozen=True)
class _OnImages(_Reading):
    features: VectorSource
    labels: NDArray[np.int64]
    """Two rows: each image's class and its group."""
    vocabulary: StoredVocabulary

    @property
    def worker_bytes(self) -> int:
        return super().worker_bytes + 40_000 * len(self.features)

    def estimate(self, cells: pd.DataFrame) -> pd.DataFrame:
        flops = 1e7 * len(self.features) + 1e11 * len(self.names)
        return pd.DataFrame({"batch": 0, "flops": flops}, cells.index)

    def prepare(self) -> tuple[Balanced, Concepts]:
        images = Balanced(load(self.features, "cpu"), *torch.tensor(self.labels))
        return images, self.vocabulary.concepts()

    def logits(self, key: str) -> Tensor:
        probe = self.probe(key)
        return load(self.features, "cpu") @ probe.weight.T + probe.bias


@dataclass(frozen=True)
class Wording(_OnImages):
    """A row's `prompts` has a set for one word a class, then for two, and so on."""

    name = "wording"
    version = 1
    inputs = ("probe",)

    template: str
    most_words: int

    def compute(self, cells: pd.DataFrame, device: str, precision: str) -> pd.DataFrame:
        (images, concepts), words, rows = self.prepare(), list(english.concepts()), []
        names = prompt_weights(self.encoder, [list(own) for own in self.names], device)
        candidates = concepts.describing(images, names)
        for key in cells["probe"]:
            chances = self.logits(key).softmax(1)
            chosen = choose_words(images, chances, concepts.vectors_VE, candidates, self.most_words)
            sets = [
                [[self.template.replace("{}", words[i]) for i in own] for own in ids]
                for ids in chosen
            ]
            rows.append({"prompts": json.dumps(sets)})
        return pd.DataFrame(rows)


@dataclass(frozen=True)
class Explanation(_OnImages):
    """What each of two probes leans on most for each class, and how far the other does."""

    name = "explanation"
    version = 1
    inputs = ("erm", "reweighted")

    def compute(self, cells: pd.DataFrame, device: str, precision: str) -> pd.DataFrame:
        (images, concepts), words, rows = self.prepare(), list(english.concepts()), []
        is_fit = self.vocabulary.fit_for_people()
        for cell in cells.to_dict("records"):
            leanings = {
                name: concepts.leanings(images, self.logits(key)) for name, key in cell.items()
            }
            found = [
                {"probe": name, "class": c, "concept": words[i]}
                | {other: float(own[c, i]) for other, own in leanings.items()}
                for name in leanings
                for c in range(len(self.names))
                for i in concepts.strongest(leanings[name][c] * is_fit, CONCEPTS_SHOWN)
            ]
            rows.append({"concepts": json.dumps(found)})
        return pd.DataFrame(rows)
