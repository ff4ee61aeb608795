"""Our method: a discriminant that is blind to context, whether that is guessed or given."""

from collections.abc import Sequence

import torch

from runner.core.classifier import combined, folds_of
from runner.core.contexts import guess_contexts
from runner.core.discriminant import Context, fit_blind
from runner.core.evidence import Evidence
from runner.methods import Candidate, Data, method
from runner.methods.clues import text_clues

GRID = {"shrinkage": [1.0, 0.01, 0.1, 0.3, 3.0, 10.0, 30.0]}
FOLDS, _L2_A_SHRINKAGE = 5, 1e-4


def blind_to(data: Data, contexts: Sequence[Context], shrinkage: list[float]) -> list[Candidate]:
    """With no context, these are plain probes on which each class weighs the same."""
    train = data.train
    if not contexts:
        l2 = [own * _L2_A_SHRINKAGE for own in shrinkage]
        return list(map(Candidate, data.logistic.fit([train.weights("class")] * len(l2), l2)))
    fold_N = folds_of(combined(train.y, *(own.values for own in contexts)), FOLDS, data.generator)
    if train.unit is not None:
        fold_N = folds_of(torch.zeros_like(fold_N), FOLDS, data.generator)[train.unit]
    fits = fit_blind(train.x, train.y, contexts, len(data.classes), shrinkage, fold_N)
    return [Candidate(fit.classifier, score=fit.worst_group) for fit in fits]


@method("class", GRID, needs=["text"], together=True, scores_itself=True)
def blind(data: Data, shrinkage: list[float]) -> list[Candidate]:
    x_ND, y_N = data.train.x, data.train.y
    guesses = guess_contexts(Evidence(x_ND, y_N), text_clues(x_ND, y_N, data.classes, data.encode))
    guesses = [guess for guess in guesses if guess.gap]
    names = ", ".join(guess.clue.name for guess in guesses)
    note = f"guessed: {names}" if names else "found no context, so a plain probe by the worst class"
    found = blind_to(data, [guess.context for guess in guesses], shrinkage)
    return [own._replace(note=note) for own in found]


@method("train_groups", GRID, together=True, scores_itself=True)
def blind_groups(data: Data, shrinkage: list[float]) -> list[Candidate]:
    return blind_to(data, [Context(data.train.context)], shrinkage)
