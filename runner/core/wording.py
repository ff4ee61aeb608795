"""A few real words for each class, whose plain zero-shot classifier behaves like a probe.

Shape suffixes: N images, C classes, G groups, K candidates, S slots, B choices, E vector size.
"""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.core.concepts import Balanced
from runner.core.word_beam import beams, class_vectors

_EVENNESS = 5.0
_SOFTNESS, _WORST_SHARE = 0.15, 0.5
_MOST_PRODUCTS = 5e10


def choose_words(
    images: Balanced,
    chances_NC: Tensor,
    vectors_VE: Tensor,
    candidates: Sequence[Tensor],
    most: int,
) -> Iterator[list[list[int]]]:
    """For at most one word a class, then two, and so on: each class's words, the aptest first."""
    none = len(vectors_VE)
    ids_CK = F.pad(
        torch.nn.utils.rnn.pad_sequence(list(candidates), True, none), (0, 1), value=none
    )
    words_CKE = F.pad(vectors_VE, (0, 0, 0, 1))[ids_CK]
    for chosen_BCS in beams(*_with_controls(images, chances_NC), words_CKE, most):
        affordable = int(_MOST_PRODUCTS / (images.x_NE.numel() * len(candidates))) + 1
        merits = [_merit(images, own) for own in class_vectors(words_CKE, chosen_BCS[:affordable])]
        best_CS = chosen_BCS[torch.tensor(merits).argmax()].sort(1).values
        yield [[id for id in own if id != none] for own in ids_CK.gather(1, best_CS).tolist()]


def _with_controls(images: Balanced, chances_NC: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Adds vectors that should favour no class: how each group differs from the rest of its class,
    and the mean image. Errors in these hit a whole group at once, so they weigh more."""
    deviations_GE = images.mean_by(images.group_N, images.x_NE - images.class_means_CE[images.y_N])
    controls = torch.cat([deviations_GE, images.class_means_CE.mean(0, keepdim=True)])
    weights = torch.tensor([1 / len(deviations_GE)] * len(deviations_GE) + [1.0]) * _EVENNESS
    return (
        torch.cat([images.x_NE, controls]),
        torch.cat([images.weights_N, weights]),
        F.pad(chances_NC, (0, 0, 0, len(controls))),
    )


def _merit(images: Balanced, classes_CE: Tensor) -> float:
    """Between the worst group's accuracy and the mean one. A near miss counts in part."""
    scores_NC, y_N1 = images.x_NE @ classes_CE.T, images.y_N[:, None]
    margins_N1 = scores_NC.gather(1, y_N1) - scores_NC.scatter(1, y_N1, -2).amax(1, keepdim=True)
    scale = (images.weights_N @ margins_N1.square()).sqrt().clamp(min=1e-9)
    accuracies_G = images.mean_by(images.group_N, (margins_N1 / (_SOFTNESS * scale)).sigmoid())
    return float(_WORST_SHARE * accuracies_G.min() + (1 - _WORST_SHARE) * accuracies_G.mean())
