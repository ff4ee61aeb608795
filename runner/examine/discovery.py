"""Find attributes that nobody labelled, one after another.

Each round takes the effects of the shortcuts that are known so far out of the vectors, and searches
what is left. So a strong attribute neither hides a fainter one, nor lends its evidence to a copy.

Shape suffixes: N images, D features, C classes, K candidates, P measured properties, V terms.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.examine import naming
from runner.examine.attributes import Attribute, Status
from runner.examine.crossfit import CrossFit, one_hot
from runner.examine.evidence import (
    FEWEST_EXCEPTIONS,
    LEAST_FOUND_SKEW,
    MIRRORED,
    Evidence,
    clustering_gain,
    exceptions,
    skew_of,
)
from runner.examine.sample import Sample
from runner.examine.search import Split, sharpen, vector_starts, word_starts

# These were set on the development tasks (docs/audit-method.md).
_CLEAR_PROPERTY, _LEAST_PROPERTY_SKEW = 5.0, 0.55
"""A measured property needs this gap and this skew. Cutting a bell curve gives a gap of 2.5."""
_COPY = 0.85
"""Of two splits whose effects have this cosine, only the better clustered one is weighed."""
_SAME = 0.4
"""An attribute is nothing new if others explain this share of its variance."""
_CLASS_WORD = 0.33
"""A split is a class itself if its best term is this near what sets that class's name apart."""
_KIN, _KIN_TERMS = 0.22, 6
"""It is a kind of a class if its best few terms are this near the class names, on average."""
_HARM_FIRST = 10.0
"""Added to the weight of harm in choosing among shortcuts, so that a whole goes before a part."""
_LATER_MARGIN, _WELL_NAMED = 2.0, 0.3
"""After the first shortcut, the threshold falls by this margin for a split that a plain term fits
this well. It rises by as much for one that other words fit."""

MOST_FOUND = 4  # bounds the time


class _Candidate(NamedTuple):
    split: Split
    codes_N: Tensor
    """Of all the images, and not only the sample's."""
    effect_D: Tensor
    """The direction in which it moves a vector."""
    status: Status
    strength: float
    """How far its evidence is past what a shortcut needs."""
    harm: float


def discover(sample: Sample, shortcuts: Sequence[Attribute]) -> list[Attribute]:
    """The shortcuts beside those that are known, and then at most one finding that is less sure."""
    found, measured = list[Attribute](), _measured(sample)
    directions_KD = vector_starts(sample.crossfit, sample.names_CD)
    if vocabulary := sample.inputs.vocabulary:
        words_KD = word_starts(sample.crossfit, vocabulary, sample.term_spreads_V)
        directions_KD = torch.cat([directions_KD, words_KD])
    candidates = list(measured)
    while len(found) < MOST_FOUND:
        earlier = [attribute.codes_N for attribute in [*shortcuts, *found]]
        if len(found) <= 1:  # Searching yet again found nothing more.
            candidates += _searched(sample, directions_KD, earlier)
        candidates = [c for c in candidates if _is_new(sample, c, earlier)]
        if not candidates:
            break
        best = _best(sample, candidates)
        candidates = [candidate for candidate in candidates if candidate is not best]
        attribute = _attribute(sample, best, measured)
        if best.status == "weak" and earlier:
            break
        if not any(attribute.shares_a_name(other) for other in found):
            found.append(attribute)
        if best.status != "shortcut":
            break
    return found


def _best(sample: Sample, candidates: Sequence[_Candidate]) -> _Candidate:
    """The strongest, unless it is a blend of a much clearer one and something else.

    Then the clearer one is taken, and the next search finds the rest.
    """

    def rank(candidate: _Candidate) -> tuple[bool, bool, float]:
        merit = candidate.strength + _HARM_FIRST * candidate.harm
        return candidate.status == "shortcut", candidate.status != "weak", merit

    best = max(candidates, key=rank)
    clearer = [
        candidate
        for candidate in candidates
        if candidate.status == best.status
        and candidate.split.gap > 2 * best.split.gap
        and sample.explained(best.codes_N, [candidate.codes_N]) > _SAME / 4
    ]
    return max(clearer, key=lambda candidate: candidate.split.gap, default=best)


def _is_new(sample: Sample, candidate: _Candidate, earlier: Sequence[Tensor]) -> bool:
    """Whether the earlier attributes explain neither its groups nor its effect on the vectors."""
    if not earlier:
        return True
    effects_MD = sample.crossfit.cross_products(sample.members(earlier))[-1]
    shared_D = candidate.effect_D @ torch.linalg.pinv(effects_MD, rtol=1e-3) @ effects_MD
    return max(float(shared_D.square().sum()), sample.explained(candidate.codes_N, earlier)) < _SAME


def property_splits(properties_NP: Tensor, y_N: Tensor, fold_N: Tensor) -> list[Split]:
    """The clear splits of the measured properties that go with the class."""
    scale_P = properties_NP.std(0).clamp(min=1e-3)
    crossfit = CrossFit(properties_NP / scale_P, y_N, fold_N)
    each_PP = torch.eye(len(scale_P)).to(scale_P)
    # A property with no exceptions gives sharpening nothing to go by, so it is also tried as it is.
    splits = sharpen(crossfit, each_PP) + sharpen(crossfit, each_PP, rounds=0)
    return [
        split._replace(detector=split.detector.after(each_PP / scale_P))
        for split in splits
        if split.gap > _CLEAR_PROPERTY and skew_of(y_N, split.values_N) > _LEAST_PROPERTY_SKEW
    ]


def _measured(sample: Sample) -> list[_Candidate]:
    """The splits of the measured properties that a probe leans on, or that can't be tested."""
    if (properties_NP := sample.inputs.properties_NP) is None:
        return []
    candidates, crossfit = [], sample.crossfit
    for split in property_splits(properties_NP[sample.rows], crossfit.y_N, crossfit.fold_N):
        status, _, harm = sample.evidence.test(split.values_N)
        if status in ("shortcut", "no_exceptions"):
            codes_N = (sample.log_odds(split, split.detector(properties_NP)) > 0).long()
            effect_D = F.normalize(
                crossfit.cross_products(split.values_N[:, None].float())[-1, 0], dim=0
            )
            candidates.append(
                _Candidate(split, codes_N, effect_D, status, split.gap - _CLEAR_PROPERTY, harm)
            )
    return candidates


def _searched(sample: Sample, directions_KD: Tensor, earlier: Sequence[Tensor]) -> list[_Candidate]:
    """The splits that have some evidence, once the earlier attributes are taken out."""
    inputs, evidence, y_N = sample.inputs, sample.evidence, sample.crossfit.y_N
    members_NM, effects_MD = inputs.x_ND[:, :0], inputs.x_ND[:0]
    if earlier:
        members_NM = torch.cat([one_hot(codes_N, inputs.y_N) for codes_N in earlier], dim=1)
        effects_MD = sample.crossfit.effects(members_NM[sample.rows])[0][-1]
        rest_ND = sample.crossfit.x_ND - members_NM[sample.rows] @ effects_MD
        evidence = Evidence(CrossFit(rest_ND, y_N, sample.crossfit.fold_N), sample.names_CD)

    splits = [
        split
        for split in sharpen(evidence.crossfit, directions_KD)
        if exceptions(y_N, split.values_N).sum() >= FEWEST_EXCEPTIONS
        and skew_of(y_N, split.values_N) >= LEAST_FOUND_SKEW
    ]
    if not splits:
        return []
    splits.sort(key=lambda split: -clustering_gain(y_N, split))
    values_NK = torch.stack([split.values_N for split in splits], dim=1).float()
    effects_KD = F.normalize(evidence.crossfit.cross_products(values_NK)[-1])

    candidates, weighed = [], list[int]()
    for index, (split, effect_D) in enumerate(zip(splits, effects_KD, strict=True)):
        if ((effects_KD[weighed] @ effect_D).abs() > _COPY).any():
            continue
        weighed.append(index)
        if (term := _best_term(sample, effect_D, evidence.names_FCD is not None)) is None:
            continue
        signs = evidence.signs(split, term.fit)
        status, strength = evidence.judge(split, signs, has_words=inputs.vocabulary is not None)
        is_plain = term.is_plain and term.fit > _WELL_NAMED
        if earlier and status != "harmless":
            # No false alarm is at stake any more, so what a plain term names needs less evidence.
            # Anything else may be a kind of one class, unless it is the same on both sides.
            if not is_plain and signs.mirroring < MIRRORED:
                continue
            if is_plain:
                strength += _LATER_MARGIN
            elif term.fit > _WELL_NAMED:
                strength -= _LATER_MARGIN
            status = "shortcut" if strength > 0 else "weak"
        if status != "harmless":
            shifts_M1 = effects_MD @ split.detector.weight.T
            ratios_N1 = split.detector(inputs.x_ND) - members_NM @ shifts_M1
            codes_N = (sample.log_odds(split, ratios_N1) > 0).long()
            candidates.append(_Candidate(split, codes_N, effect_D, status, strength, signs.harm))
    return candidates


class _Term(NamedTuple):
    fit: float
    is_plain: bool


def _best_term(sample: Sample, effect_D: Tensor, has_useful_names: bool) -> _Term | None:
    """The term that best fits either side of an effect.

    None if the terms say that the effect is a class itself, or a kind of one, as a finch is a bird.
    """
    if (vocabulary := sample.inputs.vocabulary) is None:
        return _Term(0.0, False)
    fit_V = naming.fits(vocabulary, torch.stack([effect_D, -effect_D])).amax(0)
    if (names := sample.names) is not None:
        best = fit_V.topk(_KIN_TERMS).indices
        is_kin = (
            names.kinship_CV[:, best].amax(0).mean() > _KIN and not vocabulary.is_plain_V[best[0]]
        )
        if is_kin or names.contrast_CV[:, best[0]].max() > _CLASS_WORD:
            return None
    is_plain = bool(vocabulary.is_plain_V[fit_V.argmax()])
    if not has_useful_names:  # Nothing then rules out that another word describes the class itself.
        fit_V = fit_V[vocabulary.is_plain_V]
    return _Term(float(fit_V.max()), is_plain)


def _attribute(sample: Sample, candidate: _Candidate, measured: Sequence[_Candidate]) -> Attribute:
    """A measured property that shows the same split names it, unless a plain term fits well."""
    y_N, codes_N = sample.crossfit.y_N, candidate.split.values_N
    name = naming.name_in_words(sample, codes_N)
    is_measured = any(
        other is candidate or sample.explained(candidate.codes_N, [other.codes_N]) > _SAME
        for other in measured
    )
    if is_measured and not name.is_plain:
        assert sample.inputs.properties_NP is not None
        name = naming.name_by_property(sample.inputs.properties_NP[sample.rows], y_N, codes_N)
    if candidate.status == "weak" and not name.is_plain:  # A rare word fits by chance too often.
        name = naming.UNNAMED
    return Attribute(
        name.name,
        name.values,
        candidate.codes_N,
        "proposed",
        candidate.status,
        name.words,
        skew_of(y_N, codes_N),
        candidate.harm,
        is_rough=candidate.status == "weak",
    )
