"""In words, what a classifier leans on."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from runner.audit.fixes import Fix
from runner.audit.labels import Labels
from runner.core.classifier import combined
from runner.core.concepts import Balanced
from runner.datasets import english
from runner.evaluators.vocabulary import StoredVocabulary

_WORDS, _MOST_IMAGES, _FEWEST_A_GROUP = 6, 8000, 20


def leanings(
    labels: Labels, x: Tensor, fixes: list[Fix], classes: list[int], vocabulary: StoredVocabulary
) -> dict[str, list[list[str]]]:
    """For each fix and each of these classes. No test image has a say."""
    y, rows = torch.tensor(labels.y), np.flatnonzero(~labels.in_split("test"))
    group = combined(y, *(torch.tensor(own.codes) for own in labels.factors[:1] if own.is_shortcut))
    rows = np.random.default_rng(0).permutation(rows)
    places = pd.Series(rows).groupby(group.numpy()[rows]).cumcount().to_numpy()
    rows = rows[places < max(_FEWEST_A_GROUP, _MOST_IMAGES // (int(group.max()) + 1))]
    images, concepts = Balanced(x[rows], y[rows], group[rows]), vocabulary.concepts()
    names, is_fit, found = list(english.concepts()), vocabulary.fit_for_people(), {}
    for fix in fixes:
        strengths = concepts.leanings(images, fix.classifier(x[rows]))
        found[fix.name] = [
            [names[i] for i in concepts.strongest(strengths[own] * is_fit, _WORDS)]
            for own in classes
        ]
    return found
