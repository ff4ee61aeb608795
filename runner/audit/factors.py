"""Groups, however they are known: given in a column, suspected in words, or proposed."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from runner import locations
from runner.audit.config import phrases_of
from runner.audit.given import assessed, filled
from runner.audit.labels import Factor, Labels, Remarks
from runner.core.contexts import LEAST_SKEW, Clue, Guess, guess_contexts, guess_suspected
from runner.core.evidence import Evidence
from runner.datasets import properties
from runner.datasets.tables import column_name
from runner.methods.clues import text_clues
from runner.methods.data import Encode
from runner.methods.phrases import KINDS

_FIRST_MEASURED, _FIRST_MEASURED_A_CLASS = 2000, 40


class Finder:
    """Only the training images' classes have a say."""

    def __init__(self, labels: Labels, x: Tensor, encode: Encode | None, remarks: Remarks) -> None:
        self._labels, self._x, self._encode = labels, x, encode
        self._y = torch.tensor(labels.y).where(torch.tensor(labels.in_split("train")), -1)
        self._evidence = Evidence(x, self._y)
        self._remarks = remarks

    def factors(self, suspects: Sequence[str]) -> list[Factor]:
        """The shortcuts first, and the most skewed of them first."""
        about = self._labels, self._x, self._remarks
        found = [assessed(filled(own, *about), *about) for own in self._labels.factors]
        found += [self._suspected(phrases_of(own)) for own in suspects]
        measured = self._measured()
        said = (
            text_clues(self._x, self._y, self._labels.classes, self._encode) if self._encode else []
        )
        # The pixels tell a tint from a coloured mark, which phrases do not.
        said = [clue for clue in said if clue.name != "tint" or measured is None]
        clues = [*(measured or []), *said]
        known = [torch.tensor(own.codes) for own in found if own.is_shortcut]
        for guess in guess_contexts(self._evidence, clues, known):
            if guess.gap:
                found.append(_factor(guess, *self._names(guess), "proposed"))
            else:
                self._remarks.confounds.append(self._names(guess)[0])
        self._remarks.looked_for.extend([own.name for own in found if own.source != "proposed"])
        self._remarks.looked_for.extend(clue.name for clue in said)
        self._remarks.looked_for.extend(properties.NAMES * (measured is not None))
        taken = {self._labels.column, "path", "split", "prediction", "confidence"}
        for place, factor in enumerate(found):
            while factor.source != "given" and column_name(factor.name) in taken:
                found[place] = factor = dataclasses.replace(factor, name=f"guessed {factor.name}")
            taken.add(column_name(factor.name))
        return sorted(found, key=lambda own: (not own.is_shortcut, -own.skew))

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
            self._remarks.notes.append(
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
