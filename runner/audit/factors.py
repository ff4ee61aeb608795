"""Groups, however they are known: given in a column, suspected in words, or proposed."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from runner import locations
from runner.audit.config import phrases_of
from runner.audit.labels import Factor, Labels
from runner.core.classifier import combined, folds_of, mean_by
from runner.core.contexts import LEAST_SKEW, Clue, Guess, guess_contexts, guess_suspected
from runner.core.evidence import Evidence, skew_of
from runner.core.logistic import Logistic
from runner.core.probes import balancing_weights
from runner.datasets import properties
from runner.datasets.tables import column_name
from runner.methods.clues import text_clues
from runner.methods.data import Encode
from runner.methods.phrases import KINDS

_LEAST_SEEN = 1.0  # the gap at which a classifier can tell a given group from the others
_LEAST_RIGHT, _MOST_TO_LEARN_FROM = 0.8, 20_000
_FIRST_MEASURED, _FIRST_MEASURED_A_CLASS = 2000, 40


class Finder:
    """Only the training images' classes have a say."""

    def __init__(self, labels: Labels, x: Tensor, encode: Encode | None) -> None:
        self._labels, self._x, self._encode = labels, x, encode
        self._is_train = torch.tensor(labels.in_split("train"))
        self._y = torch.tensor(labels.y).where(self._is_train, -1)
        self._evidence = Evidence(x, self._y)
        self.notes: list[str] = []

    def factors(self, suspects: Sequence[str]) -> list[Factor]:
        """The shortcuts first, and the most skewed of them first."""
        found = [self._assessed(self._filled(own)) for own in self._labels.factors]
        found += [self._suspected(phrases_of(own)) for own in suspects]
        measured = self._measured()
        said = (
            text_clues(self._x, self._y, self._labels.classes, self._encode) if self._encode else []
        )
        # The pixels tell a tint from a coloured mark, which phrases do not.
        clues = [*(measured or []), *(c for c in said if c.name != "tint" or measured is None)]
        known = [torch.tensor(own.codes) for own in found if own.is_shortcut]
        for guess in guess_contexts(self._evidence, clues, known):
            if guess.gap:
                found.append(_factor(guess, *self._names(guess), "proposed"))
            else:
                self.notes.append(
                    f"The classes differ in {guess.clue.name} almost without exception. That may "
                    "be their nature, or a trace of where the images came from. With no "
                    "exceptions to learn from, it can be neither tested nor removed."
                )
        taken = {self._labels.column, "path", "split", "prediction", "confidence"}
        for place, factor in enumerate(found):
            while factor.source != "given" and column_name(factor.name) in taken:
                found[place] = factor = dataclasses.replace(factor, name=f"guessed {factor.name}")
            taken.add(column_name(factor.name))
        return sorted(found, key=lambda own: (not own.is_shortcut, -own.skew))

    def _filled(self, factor: Factor) -> Factor:
        """Empty cells get a probe's guess, if it is mostly right about the filled ones."""
        codes, generator = torch.tensor(factor.codes), torch.Generator().manual_seed(0)
        known = (codes >= 0).nonzero()[:, 0]
        if len(known) == len(codes):
            return factor
        known = known[torch.randperm(len(known), generator=generator)[:_MOST_TO_LEARN_FROM]]
        x, given = self._x[known], codes[known]
        groups = combined(torch.tensor(self._labels.y)[known], given)
        fold, even = folds_of(groups, 4, generator), balancing_weights(groups)
        weights = [even * (fold != own) for own in range(5)]  # the last has every row
        *heads, whole = Logistic(x, given, len(factor.values)).fit(weights, [1e-3] * 5)
        guessed = torch.stack([head(x).argmax(1) for head in heads])[fold, torch.arange(len(x))]
        right = float(mean_by(combined(given), (guessed == given).float()).mean())
        is_empty = factor.codes < 0
        head = f"{is_empty.sum():,} images have no {factor.name}. "
        head += f"A probe got {right:.0%} of the others"
        if right < _LEAST_RIGHT:
            self.notes.append(f"{head} right, which is too few to guess by. They are in no group.")
            return factor
        self.notes.append(f"{head} right, and guessed these. They are model-labelled.")
        filled = codes.where(codes >= 0, whole(self._x).argmax(1)).numpy()
        return dataclasses.replace(factor, codes=filled, is_guessed=factor.is_guessed | is_empty)

    def _assessed(self, factor: Factor) -> Factor:
        """A shortcut goes with the class, and shows in the vectors."""
        codes = torch.tensor(factor.codes)
        rows = (self._is_train & (codes >= 0)).nonzero()[:, 0]
        if len(rows) < 10:
            return factor
        images, codes = Evidence(self._x[rows], combined(self._y[rows])), codes[rows]
        sizes = images.sizes(codes, len(factor.values))
        skews = torch.tensor(
            [skew_of(torch.stack([own, sizes.sum(1) - own], 1)) for own in sizes.T]
        )
        skewed = [own for own in skews.argsort(descending=True)[:3] if skews[own] >= LEAST_SKEW]
        mixed = [
            own for own in skewed if sizes[:, own].minimum(sizes.sum(1) - sizes[:, own]).sum() >= 4
        ]
        if skewed and not mixed:
            self.notes.append(
                f"In training, {factor.name} gives the class away almost without exception. It can "
                "be neither tested nor removed until some images of a class come from another "
                "group."
            )
        return dataclasses.replace(
            factor,
            skew=max(0.0, float(skews.max())),
            is_shortcut=any(images.gap((codes == own).long()) > _LEAST_SEEN for own in mixed),
            is_sure=bool(factor.is_guessed.mean() < 0.2),
        )

    def _suspected(self, phrases: list[str]) -> Factor:
        """CLIP takes "no ruler" for a ruler, so a denial stands for a plain photo."""
        assert self._encode
        denials = [bool(re.match(r"(no|not|without)\b", own, re.IGNORECASE)) for own in phrases]
        prompts = [
            ["a photo"]
            if denies and sum(denials) == 1
            else [f"a photo {w} {own}" for w in ("of", "with")]
            for own, denies in zip(phrases, denials, strict=True)
        ]
        scores = self._x @ torch.stack([self._encode(own).mean(0) for own in prompts]).T
        clue = Clue(" or ".join(phrases), scores - scores.mean(1, True), is_never_the_class=True)
        guess = guess_suspected(self._evidence, clue)
        if not guess.gap:
            self.notes.append(
                f"The model sees no clear split into {clue.name}, so those groups are a rough "
                "guess, and the fix ignores them. If it matters, fill in a column for --group on "
                "some images."
            )
        return _factor(guess, clue.name, phrases, "suspected")

    def _names(self, guess: Guess) -> tuple[str, list[str]]:
        name, typical = guess.clue.name, guess.typical_MK
        shifts = typical - typical.mean(0)
        if guess.clue.is_measured:
            shifts = (
                self._evidence.effects(guess.clue.scores_NK, guess.context_N)
                if guess.gap
                else shifts
            )
            name, values = properties.describe(name, typical.numpy(), shifts.numpy())
        else:
            kind = KINDS[name]
            tops = shifts[:, : len(kind.phrases)].topk(2).indices.tolist()
            values = [" or ".join(kind.phrases[i] for i in own) for own in tops]
            if kind.plain:
                values[int(shifts[:, -1].argmax())] = kind.plain
        return name, [own + f" ({i + 1})" * (values.count(own) > 1) for i, own in enumerate(values)]

    def _measured(self) -> list[Clue] | None:
        """A sample shows whether any property is worth measuring in all the images."""
        paths, rows = self._labels.images["path"], self._evidence.rows
        most = max(_FIRST_MEASURED // len(self._labels.classes), _FIRST_MEASURED_A_CLASS)
        chances = torch.rand(len(rows), generator=torch.Generator().manual_seed(0))
        rows = rows[chances < most / torch.bincount(self._y[rows])[self._y[rows]]]
        if None in locations.stamps(paths.iloc[rows[:: len(rows) // 20 + 1].tolist()].tolist()):
            self.notes.append(
                "The images are not here, so blur, size and the like were not measured."
            )
            return None
        threads = torch.get_num_threads()
        found = torch.full((len(paths), properties.COLUMNS), torch.nan)

        def measure(some: Tensor) -> None:
            found[some] = torch.tensor(
                properties.measure(paths.iloc[some.tolist()].tolist(), threads)
            )

        def clues(values: Tensor) -> list[Clue]:
            values = values.where(values.isfinite(), values.nanmedian(0).values).nan_to_num()
            return [Clue(name, values[:, own], True) for name, own in properties.PROPERTIES.items()]

        measure(rows)
        if not guess_contexts(Evidence(self._x[rows], self._y[rows]), clues(found[rows])):
            return []
        measure(found[:, 0].isnan().nonzero()[:, 0])
        return clues(found)


def _factor(guess: Guess, name: str, names: list[str], source: str) -> Factor:
    codes, is_shortcut = guess.context_N.numpy(), bool(guess.gap) and guess.skew >= LEAST_SKEW
    everyone = np.ones(len(codes), bool)
    return Factor(
        name,
        names,
        codes,
        everyone,
        source,
        guess.skew,
        is_shortcut,
        guess.context.is_sure,
    )
