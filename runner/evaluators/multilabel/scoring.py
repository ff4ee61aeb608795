"""Score multi-label models: every label, and each biased pair with and without its context."""

import io
import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from runner.datasets.multilabel.labelled import ABSENT, PRESENT
from runner.encoders.image import ImageEncoder
from runner.evaluators.base import WORKER_BYTES, Evaluator, lookup
from runner.evaluators.multilabel.average_precision import Floats, Ranking
from runner.evaluators.multilabel.examples import Examples
from runner.evaluators.multilabel.network import Network
from runner.evaluators.multilabel.pairs import choose, sets_of
from runner.intervals import from_draws
from runner.store.shards import Stored

DRAWS, _DRAWS_AT_ONCE = 1000, 100


@dataclass(frozen=True)
class Pairing:
    """Which pairs are scored: those `given`, or else those that the discovery found."""

    discovery: Stored
    given: Sequence[tuple[int, int]]
    most: int
    least_images: int

    @property
    def identity(self) -> Any:
        return [self.discovery.key, self.given, self.most, self.least_images]


@dataclass(frozen=True)
class Scoring(Evaluator):
    name = "multilabel"
    version = 1
    inputs = ("fitted",)

    encoder: ImageEncoder
    examples: Examples
    """Its truth has the model's labels. One that these images' data set lacks is all ignored."""
    labels: Sequence[str]
    objects: Sequence[bool]
    pairing: Pairing
    models: Mapping[str, Stored] = lookup()
    costs: Mapping[str, float] = lookup()
    """For one image."""

    @property
    def worker_bytes(self) -> int:
        return 2 * WORKER_BYTES

    def estimate(self, cells: pd.DataFrame) -> pd.DataFrame:
        each = cells["fitted"].map(self.costs) + 100.0 * DRAWS * len(self.labels)
        return pd.DataFrame({"batch": 0, "flops": each * len(self.examples)})

    def compute(self, cells: pd.DataFrame, device: str, precision: str) -> pd.DataFrame:
        found = pd.read_json(
            io.StringIO(self.pairing.discovery.row()["candidates"]), orient="split"
        )
        pairs = self.pairing.given or choose(found, self.pairing.most, self.pairing.least_images)
        named = {end: [self.labels[i] for i in found[end]] for end in ("biased", "context")}
        leanings = json.dumps(found.assign(**named).to_dict("list"), ensure_ascii=False)
        rows = []
        for key in cells["fitted"]:
            model = self.models[key].row()
            design = json.loads(model["design"])
            network = Network.load(design, model["weights"], self.encoder, device)
            scores = network.log_odds(self.examples, device, precision).numpy()
            if not np.isfinite(scores).all():
                raise ValueError("its scores are not finite")
            rows.append({"parameters": model["parameters"], **self._measure(scores, pairs)})
        table = pd.DataFrame(rows)
        return table.astype(dict.fromkeys(table.select_dtypes("floating"), "Float64")).assign(
            leanings=leanings
        )

    def _measure(self, scores: Floats, pairs: Sequence[tuple[int, int]]) -> dict[str, Any]:
        truth = self.examples.truth
        sets = [sets_of(truth, b, c) for b, c in pairs]
        by_label = _Precisions(
            [Ranking(s, t == PRESENT, t == ABSENT) for s, t in zip(scores.T, truth.T, strict=True)]
        )
        of_pairs = [(scores[:, b], own) for (b, _), own in zip(pairs, sets, strict=True)]
        exclusive = _Precisions([Ranking(s, own.exclusive, own.negative) for s, own in of_pairs])
        cooccur = _Precisions([Ranking(s, own.cooccur, own.negative) for s, own in of_pairs])
        _draw([by_label, exclusive, cooccur], len(truth))
        unbiased = np.array(self.objects) & ~np.isin(range(len(self.labels)), [b for b, _ in pairs])

        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # an empty set
            bias = [
                expit(s[own.cooccur]).mean() / expit(s[own.exclusive]).mean() for s, own in of_pairs
            ]
        each_pair = {
            "biased": [self.labels[b] for b, _ in pairs],
            "context": [self.labels[c] for _, c in pairs],
            "bias": list(map(float, bias)),
            **{
                f"{n}_images": [int(getattr(s, n).sum()) for s in sets]
                for n in ("exclusive", "cooccur", "negative")
            },
            **exclusive.each("exclusive_ap"),
            **cooccur.each("cooccur_ap"),
        }
        each_label = {
            "label": list(self.labels),
            "positives": (truth == PRESENT).sum(0).tolist(),
            "negatives": (truth == ABSENT).sum(0).tolist(),
            **by_label.each("ap"),
        }
        return {
            **by_label.mean("map"),
            **exclusive.mean("exclusive_map"),
            **cooccur.mean("cooccur_map"),
            **by_label.mean("unbiased_map", unbiased),
            "test_images": len(truth),
            "pairs": _as_json(each_pair),
            "labels": _as_json(each_label),
        }


class _Precisions:
    """Several rankings' AP, as it is and under each draw. NaN where there are no positives."""

    def __init__(self, rankings: list[Ranking]) -> None:
        self.rankings, self.draws = rankings, np.empty((len(rankings), DRAWS))
        self.values = np.array([ranking.all_point()[0] for ranking in rankings])

    def each(self, name: str) -> dict[str, list[float]]:
        rates = [_rate(v, own) for v, own in zip(self.values, self.draws, strict=True)]
        return {name + end: [r[i] for r in rates] for i, end in enumerate(("", "_low", "_high"))}

    def mean(self, name: str, wanted: np.typing.NDArray[np.bool_] | bool = True) -> dict[str, Any]:
        counted = np.flatnonzero(np.isfinite(self.values) & wanted)
        names = [name + end for end in ("", "_low", "_high", "_11_point")]
        if not len(counted):
            return dict.fromkeys(names, np.nan) | {f"{name}_draws": b""}
        draws = self.draws[counted].mean(0)
        eleven = np.mean([self.rankings[i].eleven_point() for i in counted])
        figures = dict(
            zip(names, [*_rate(self.values[counted].mean(), draws), eleven], strict=True)
        )
        return figures | {f"{name}_draws": draws.astype("<f4").tobytes()}


def _draw(families: list[_Precisions], images: int) -> None:
    """A Bayesian bootstrap, which never loses a small set's last positive. Every model meets the
    same weights, so two models' draws can be subtracted."""
    chance = np.random.default_rng(0)
    for start in range(0, DRAWS, _DRAWS_AT_ONCE):
        weights = chance.standard_exponential((images, _DRAWS_AT_ONCE), np.float32) + 1e-20
        for family in families:
            for draws, ranking in zip(family.draws, family.rankings, strict=True):
                draws[start : start + _DRAWS_AT_ONCE] = ranking.all_point(weights)


def _rate(value: float, draws: Floats) -> list[float]:
    return [float(end) for end in np.clip(from_draws(np.array([value]), draws[None]), 0, 1)]


def _as_json(columns: dict[str, Any]) -> str:
    return str(pd.DataFrame(columns).to_json(orient="split", index=False, force_ascii=False))
