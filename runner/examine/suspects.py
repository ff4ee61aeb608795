"""Attributes that start from words: those that the user suspects, and those that we do.

Shape suffixes: N images, D features, C classes, K phrases, V terms.
"""

import re
from collections.abc import Sequence

import torch
from torch import Tensor

from runner.core.classifier import mean_by, product
from runner.examine import naming
from runner.examine.attributes import Attribute
from runner.examine.discovery import MOST_FOUND
from runner.examine.evidence import LEAST_FOUND_SKEW, skew_of
from runner.examine.sample import Sample
from runner.examine.search import sharpen
from runner.examine.vocabulary import Vocabulary

# These were set on the development tasks (docs/audit-method.md).
_CLEAR_GAP, _LEAST_AGREEMENT = 3.7, 0.1
"""A sharpened suspect is real if it has this gap, and explains this much of what its words say."""
_LEAST_CLASS_GAP = 1.8
"""A term is suspected if a class stands this many standard deviations from the others along it."""
_RELATED_COSINE, _RELATED_CORRELATION = 0.18, 0.3
"""Unless it is this near what sets the class's name apart or the name itself (twice as near, for a
plain term), or its score is this correlated with the name's."""


def described(sample: Sample, phrases: Sequence[str]) -> Attribute:
    """The attribute whose values the user put in these words.

    Each phrase is set against the others and sharpened. If no clear split comes of it, the groups
    are what the words alone say, and are marked as rough.
    """
    assert sample.inputs.vocabulary
    crossfit, x_ND = sample.crossfit, sample.inputs.x_ND
    directions_KD = _phrase_vectors(phrases, sample.inputs.vocabulary)
    directions_KD = directions_KD - directions_KD.mean(0)
    scores_NK = product(x_ND, directions_KD)
    rough_N = (scores_NK - mean_by(crossfit.y_N, scores_NK[sample.rows]).mean(0)).argmax(1)
    splits = sharpen(crossfit, directions_KD)
    sharp_N = torch.stack([sample.log_odds(s, s.detector(x_ND)) for s in splits], dim=1).argmax(1)

    name, values = " or ".join(phrases), list(phrases)
    is_clear = max(split.gap for split in splits) > _CLEAR_GAP
    if is_clear and sample.explained(rough_N, [sharp_N]) > _LEAST_AGREEMENT:
        status, skew, harm = sample.evidence.test(sharp_N[sample.rows])
        return Attribute(name, values, sharp_N, "suspected", status, values, skew, harm)
    skew = skew_of(crossfit.y_N, rough_N[sample.rows])
    status = "weak" if skew > LEAST_FOUND_SKEW else "harmless"
    return Attribute(name, values, rough_N, "suspected", status, values, skew, is_rough=True)


def unrelated_differences(sample: Sample, shortcuts: Sequence[Attribute]) -> list[Attribute]:
    """What a class differs in that has nothing to do with its name, nor with a known shortcut.

    This is the only trace that a shortcut without exceptions leaves.
    """
    if (vocabulary := sample.inputs.vocabulary) is None:
        return []
    crossfit, attributes = sample.crossfit, list[Attribute]()
    fit_CV = _suspect_fits(sample, vocabulary, shortcuts)
    for label in fit_CV.amax(1).argsort(descending=True)[:MOST_FOUND].tolist():
        x_ND = crossfit.x_ND[crossfit.y_N == label]
        is_of_people = naming.shows_people(vocabulary, x_ND, x_ND.new_zeros(len(x_ND)))
        fit_V = fit_CV[label].where(naming.allowed_terms(vocabulary, x_ND, is_of_people), -1)
        if not (words := naming.best_terms(vocabulary, fit_V)):
            continue
        scores_N = sample.inputs.x_ND @ vocabulary.directions_VD[fit_V.argmax()]
        halfway = mean_by((crossfit.y_N == label).long(), scores_N[sample.rows]).mean()
        codes_N, values = (scores_N > halfway).long(), [f"other than {words[0]}", words[0]]
        skew = skew_of(crossfit.y_N, codes_N[sample.rows])
        attribute = Attribute(
            words[0], values, codes_N, "proposed", "no_exceptions", words, skew, is_rough=True
        )
        if not any(attribute.shares_a_name(other) for other in attributes):
            attributes.append(attribute)
    return attributes


def _suspect_fits(sample: Sample, vocabulary: Vocabulary, shortcuts: Sequence[Attribute]) -> Tensor:
    """C × V: how well each term fits what sets a class apart, or -1 if it is no suspect."""
    crossfit, names_FCD = sample.crossfit, sample.evidence.names_FCD
    scaled_VD = vocabulary.directions_VD / sample.term_spreads_V[:, None]
    means_CD = crossfit.means_FCD[-1] * crossfit.classes / (crossfit.classes - 1)
    fit_CV = naming.fits(vocabulary, means_CD)
    is_suspect_CV = product(means_CD, scaled_VD) > _LEAST_CLASS_GAP

    if sample.names:
        is_suspect_CV &= sample.names.contrast_CV < _RELATED_COSINE
        is_suspect_CV &= sample.names.kinship_CV < _RELATED_COSINE * (1 + vocabulary.is_plain_V)
    if names_FCD is None or shortcuts:  # Any other word is likely to describe the class itself.
        is_suspect_CV &= vocabulary.is_plain_V
    if names_FCD is not None:
        scaled_CD = names_FCD[-1] / crossfit.spread(names_FCD[-1])[:, None]
        is_suspect_CV &= (
            product(scaled_CD @ crossfit.covariance_FDD[-1], scaled_VD) < _RELATED_CORRELATION
        )
        # Some of thousands of words always seem unrelated, so such a word must also fit best.
        is_suspect_CV &= vocabulary.is_plain_V | (fit_CV == fit_CV.amax(1, keepdim=True))
    if shortcuts:
        members_NM = sample.members([attribute.codes_N for attribute in shortcuts])
        scaled_NM = members_NM / members_NM.std(0).clamp(min=1e-6) / len(members_NM)
        correlations_MV = product(crossfit.cross_products(scaled_NM)[-1], scaled_VD)
        is_suspect_CV &= correlations_MV.abs().amax(0) < _RELATED_CORRELATION / 2
    return fit_CV.where(is_suspect_CV, -1)


def _phrase_vectors(phrases: Sequence[str], vocabulary: Vocabulary) -> Tensor:
    """CLIP takes "no ruler" for a ruler, so a lone denial stands for a plain photo."""
    denials = [bool(re.match(r"(no|not|without)\b", phrase, re.IGNORECASE)) for phrase in phrases]
    vectors = []
    for phrase, is_denial in zip(phrases, denials, strict=True):
        prompts = [f"a photo of {phrase}", f"a photo with {phrase}"]
        if is_denial and sum(denials) == 1:
            prompts = ["a photo"]
        vectors.append(vocabulary.encode(prompts).mean(0))
    return torch.stack(vectors)
