"""Score probes beside the texts that were read from them, each as a stock script would use it."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import pandas as pd

from runner.encoders.text import TextEncoder
from runner.evaluators.base import lookup
from runner.evaluators.distillation import Distillation
from runner.evaluators.heads import PromptHead
from runner.store.shards import Stored


@dataclass(frozen=True)
class ReadingScores(Distillation):
    """A cell's `head` may name a reading and a place in its list. Its `explained` may be empty."""

    name = "reading_scores"
    inputs = ("head", "span", "explained")  # type: ignore[assignment]

    text_encoder: TextEncoder = lookup()
    readings: Mapping[str, Stored] = lookup()

    def compute(self, cells: pd.DataFrame, device: str, precision: str) -> pd.DataFrame:
        heads, row_of = dict(self.heads), cache(lambda key: self.readings[key].row())
        for name in set(cells["head"]) - heads.keys():
            key, _, place = name.partition("/")
            heads[name] = PromptHead(
                self.text_encoder, json.loads(row_of(key)["prompts"])[int(place)]
            )
        rows = Distillation.compute(
            dataclasses.replace(self, heads=heads), cells, device, precision
        )
        prompts = (getattr(heads[name], "prompts", None) for name in cells["head"])
        return rows.assign(
            prompts=[json.dumps(own, ensure_ascii=False) if own else "" for own in prompts],
            concepts=[key and row_of(key)["concepts"] for key in cells["explained"]],
        )
