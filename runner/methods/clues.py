"""Clues to each image's context, from what its vector is like."""

import re
from collections.abc import Sequence

from torch import Tensor

from runner.core.classifier import mean_by
from runner.core.contexts import Clue
from runner.methods.data import Encode
from runner.methods.phrases import KINDS, PEOPLE, THINGS

_LEAST_SUBJECT = 0.58


def text_clues(x_ND: Tensor, y_N: Tensor, classes: Sequence[str], encode: Encode) -> list[Clue]:
    """A place and its weather are context only in pictures of something else, and only people
    have a gender.

    A kind of context is passed over if a class is named after one of its phrases.
    """
    likeness = {name: x_ND @ encode(kind.prompts).T for name, kind in KINDS.items()}
    known, places_NK = y_N >= 0, likeness["background"]
    people_N, things_N = ((x_ND @ encode(own.prompts).T).amax(1) for own in (PEOPLE, THINGS))
    # How like some subject a picture is, from 0 for a place at random to 1 for its own place.
    usual_N = places_NK.median(1).values
    subject_N = (people_N.maximum(things_N) - usual_N) / (places_NK.amax(1) - usual_N + 1e-9)
    shows_subject = mean_by(y_N[known], subject_N[known].clamp(0, 1)).mean() > _LEAST_SUBJECT
    shows_people = shows_subject and (people_N > things_N)[known].float().mean() > 0.5
    unfit = ["background", "lighting"] * (not shows_subject)
    unfit += ["apparent gender", "apparent age"] * (not shows_people)
    named = {_stem(name) for name in classes}
    return [
        Clue(
            name,
            scores_NK - scores_NK.mean(1, True),
            is_never_the_class=name == "background",
            is_added=name == "mark",
        )
        for name, scores_NK in likeness.items()
        if name not in unfit and not named & set(map(_stem, KINDS[name].phrases))
    ]


def _stem(name: str) -> str:
    words = re.findall(r"[^\W_]+", name.casefold())
    return " ".join(w.removesuffix("s") for w in words if w not in ("a", "an", "person", "photo"))
