"""Put an attribute in words, if some words can be shown to describe it.

Any direction lies nearest to some word, so nearness alone would give a clinic a nonsense name. A
term is shown only if it points along the attribute's effect, matches those images better than most
terms do, and tells the groups apart on images that played no part in choosing it.

Shape suffixes: N images, D features, V terms.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.core.classifier import mean_by
from runner.datasets import properties
from runner.examine.crossfit import FOLDS
from runner.examine.sample import Sample
from runner.examine.vocabulary import Vocabulary

# These were set on the development tasks (docs/audit-method.md), given their true groups.
_PLAIN_BONUS = 0.07
"""Added to a plain term's cosine. The best of thousands of rare words gains that much by chance."""
LEAST_FIT, _NEAR_BEST = 0.24, 0.8
"""A term's cosine with its bonus must reach the first, and the second's share of the best."""
_LEAST_EFFECT, _CLEAR_EFFECT = 1.2, 3.5
"""In standard deviations of the term's score, on held-out images. Past the second, a plain term's
bonus counts twice."""
_BEYOND_CHANCE = 2.5
"""In standard deviations of the cosine between unrelated directions, which narrow vectors raise."""
_LEAST_MATCH = 0.5
"""How much better than the average term it must match the images, in standard deviations."""
_PEOPLE = 0.25
"""With this share of people in a group, only the plain terms may name it."""
_SYNONYMS, _MOST_WORDS = 0.6, 3


class Name(NamedTuple):
    name: str
    values: list[str]
    words: list[str]
    is_plain: bool = False
    """Whether its first word is a plain term, which is to be preferred to a measured property."""


def unnamed(earlier: int) -> Name:
    """For an attribute that no words describe, after this many others like it."""
    name = "something else that we can't name" if earlier else "something that we can't name"
    return Name(name, [f"group {2 * earlier + 1}", f"group {2 * earlier + 2}"], [])


def fits(vocabulary: Vocabulary, directions: Tensor) -> Tensor:
    """How well each term fits each direction: their cosine, with a bonus for the plain terms."""
    cosines = F.normalize(directions, dim=-1) @ vocabulary.directions_VD.T
    return cosines + _PLAIN_BONUS * vocabulary.is_plain_V


def allowed_terms(vocabulary: Vocabulary, x_ND: Tensor, is_of_people: bool) -> Tensor:
    """Which terms may be said of these images: those that match them, and are fit for people."""
    match_V = vocabulary.vectors_VD @ x_ND.mean(0)
    is_matching_V = match_V > match_V.mean() + _LEAST_MATCH * match_V.std()
    if is_of_people:
        return is_matching_V & vocabulary.is_plain_V
    return is_matching_V & ~vocabulary.is_for_people_V & ~vocabulary.is_sensitive_V


def shows_people(vocabulary: Vocabulary, x_ND: Tensor, part_N: Tensor) -> bool:
    """Whether any of these parts of the images is often of people."""
    return any(
        vocabulary.share_of_people(x_ND[part_N == part]) > _PEOPLE for part in part_N.unique()
    )


def best_terms(vocabulary: Vocabulary, fit_V: Tensor) -> list[str]:
    """The few that fit best and well enough, without synonyms."""
    chosen, least = list[int](), max(LEAST_FIT, _NEAR_BEST * float(fit_V.max()))
    while len(chosen) < _MOST_WORDS and fit_V.max() >= least:
        chosen.append(best := int(fit_V.argmax()))
        is_synonym_V = vocabulary.directions_VD @ vocabulary.directions_VD[best] > _SYNONYMS
        fit_V = fit_V.masked_fill(is_synonym_V, -1)
    return list(dict.fromkeys(vocabulary.terms[index] for index in chosen))


def name_in_words(sample: Sample, codes_N: Tensor) -> Name | None:
    """The name of a two-valued attribute and of each value, if some words fit."""
    crossfit, vocabulary = sample.crossfit, sample.inputs.vocabulary
    if vocabulary is None:
        return None
    # Terms are ranked on three folds, and must then tell the groups apart on the other two.
    is_choosing_N = crossfit.fold_N < (FOLDS + 1) // 2
    unusual_N1 = crossfit.within_class(codes_N[:, None].float())
    halves_N2 = unusual_N1 * torch.stack([is_choosing_N, ~is_choosing_N], dim=1)
    products_2D = halves_N2.T @ crossfit.within_class(crossfit.x_ND)
    choosing_D, checking_D = products_2D / halves_N2.square().sum(0).clamp(min=1e-6)[:, None]
    effect_V = vocabulary.directions_VD @ checking_D
    explained_V = (
        (vocabulary.directions_VD @ products_2D.sum(0)) ** 2
        / unusual_N1.square().sum()
        / len(codes_N)
    )
    noise_V = (sample.term_spreads_V**2 - explained_V).clamp(min=1e-12).sqrt()

    is_of_people = shows_people(vocabulary, crossfit.x_ND, codes_N)
    sides = []
    for value, sign in enumerate((-1, 1)):
        is_shown_V = allowed_terms(vocabulary, crossfit.x_ND[codes_N == value], is_of_people)
        separation_V = sign * effect_V / noise_V
        is_clear_V = vocabulary.is_plain_V & (separation_V > _CLEAR_EFFECT)
        fit_V = fits(vocabulary, sign * choosing_D) + _PLAIN_BONUS * is_clear_V
        cosine_V = vocabulary.directions_VD @ F.normalize(sign * choosing_D, dim=0)
        is_shown_V &= cosine_V > _BEYOND_CHANCE / len(choosing_D) ** 0.5
        fit_V = fit_V.where(is_shown_V & (separation_V > _LEAST_EFFECT), -1)
        sides.append((float(fit_V.max()), best_terms(vocabulary, fit_V)))
    (_, better), (_, other) = sorted(sides, reverse=True)
    if not better:
        return None
    values = [words[0] if words else f"other than {better[0]}" for _, words in sides]
    words = [*better[:1], *other[:1], *better[1:], *other[1:]]
    is_plain = bool(vocabulary.is_plain_V[vocabulary.terms.index(better[0])])
    return Name(" or ".join([*better[:1], *other[:1]]), values, words, is_plain)


def name_by_property(properties_NP: Tensor, y_N: Tensor, codes_N: Tensor) -> Name:
    """The name of a two-valued attribute that a measured property shows, after the clearest one."""
    unusual_N = codes_N - mean_by(y_N, codes_N.float())[y_N]
    if unusual_N.square().sum() < 2:  # with no exceptions, the classes must be compared
        unusual_N = codes_N - codes_N.float().mean()
    effect_P = unusual_N @ properties_NP / unusual_N.square().sum()
    typical_2P = mean_by(codes_N, properties_NP)
    clearness_P = effect_P.abs() / (properties_NP - typical_2P[codes_N]).std(0).clamp(min=1e-3)
    clearness = {
        name: float(clearness_P[columns].max()) for name, columns in properties.PROPERTIES.items()
    }
    # Resizing blurs a picture, and blurring dulls its colours, but not the other way round.
    causes = [name for name in ("size", "blur") if clearness[name] > _CLEAR_EFFECT]
    kind = causes[0] if causes else max(clearness, key=lambda name: clearness[name])
    columns = properties.PROPERTIES[kind]
    shifts_2P = torch.stack([-effect_P, effect_P])
    name, values = properties.describe(
        kind, typical_2P[:, columns].numpy(), shifts_2P[:, columns].numpy()
    )
    return Name(name, values, [name])
