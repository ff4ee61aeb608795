"""Find attributes that nobody labelled, one after another.

Each round takes the effects of the shortcuts that are known so far out of the vectors, and searches
what is left. So a strong attribute neither hides a fainter one, nor lends its evidence to a copy.

Shape suffixes: N images, D features, C classes, K candidates, P measured properties, V terms.
"""

import math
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
    Signs,
    clustering_gain,
    exceptions,
    is_one_sided,
    skew_of,
)
from runner.examine.overlap import SAME
from runner.examine.sample import NameLikeness, Sample
from runner.examine.search import Split, sharpen, vector_starts, word_starts

# These were set on the development tasks (docs/audit-method.md).
_CLEAR_PROPERTY, _LEAST_PROPERTY_SKEW = 5.0, 0.55
"""A measured property needs this gap and this skew. Cutting a bell curve gives a gap of 2.5."""
_LEAST_HARM = 0.1
"""A found attribute that supplies less of the probe's margin is not worth a fix."""
_LEAST_CLUSTERING = 0.06
"""In nats an image. Below it the scores are one bell curve, and the split is not weighed."""
_COPY = 0.85
"""Of two splits whose effects have this cosine, only the better clustered one is weighed."""
_CLASS_WORD = 0.33
"""A split is a class itself if its best term is this near what sets that class's name apart."""
_KIN, _KIN_TERMS = 0.22, 6
"""It is a kind of a class if its best few terms are this near the class names, on average."""
_HARM_FIRST, _MIRRORING_FIRST = 3.0, 10.0
"""In choosing among shortcuts, these weigh the log of the harm and the mirroring beside the
strength, so that a whole attribute goes before a part of it or a blend of it with the class."""
_WELL_MIRRORED = 0.8
"""With less mirroring, a split that no plain term fits may be kinds of the classes themselves."""
_LATER_MARGIN, _WELL_NAMED = 1.0, 0.3
"""After the first shortcut no false alarm is at stake, so the threshold falls by this margin for a
split that a plain term fits this well."""

_SEARCHES = 2  # a third found nothing more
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
    mirroring: float = 1.0
    may_follow: bool = True
    """Whether it may be taken after another shortcut. What then still clusters is most often a kind
    of one class, unless a plain term names it, or no word does and it is mirrored."""


def discover(sample: Sample, shortcuts: Sequence[Attribute]) -> list[Attribute]:
    """The shortcuts beside those that are known, and then at most one finding that is less sure."""
    found, measured = list[Attribute](), _measured(sample)
    directions_KD = vector_starts(sample.crossfit, sample.names_CD)
    if vocabulary := sample.inputs.vocabulary:
        words_KD = word_starts(sample.crossfit, vocabulary, sample.term_spreads_V)
        directions_KD = torch.cat([directions_KD, words_KD])
    candidates, searches = list(measured), 0
    while len(found) < MOST_FOUND:
        earlier = [attribute.codes_N for attribute in [*shortcuts, *found]]
        if searches < _SEARCHES:
            candidates += _searched(sample, directions_KD, earlier)
            searches += 1
        candidates = [c for c in candidates if _is_new(sample, c, earlier)]
        if not candidates:
            break
        best = _best(sample, candidates)
        candidates = [candidate for candidate in candidates if candidate is not best]
        attribute = _attribute(sample, best, measured, sum(not other.words for other in found))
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
        merit = candidate.strength + _HARM_FIRST * math.log(max(candidate.harm, _LEAST_HARM))
        merit += _MIRRORING_FIRST * candidate.mirroring
        return candidate.status == "shortcut", candidate.status != "weak", merit

    best = max(candidates, key=rank)
    clearer = [
        candidate
        for candidate in candidates
        if candidate.status == best.status
        and candidate.split.gap > 2 * best.split.gap
        and sample.explained(best.codes_N, [candidate.codes_N]) > SAME / 4
    ]
    return max(clearer, key=lambda candidate: candidate.split.gap, default=best)


def _is_new(sample: Sample, candidate: _Candidate, earlier: Sequence[Tensor]) -> bool:
    """Whether the earlier attributes explain neither its groups nor its effect on the vectors."""
    if not earlier:
        return True
    if not candidate.may_follow:
        return False
    effects_MD = sample.crossfit.cross_products(sample.members(earlier))[-1]
    shared_D = candidate.effect_D @ torch.linalg.pinv(effects_MD, rtol=1e-3) @ effects_MD
    return max(float(shared_D.square().sum()), sample.explained(candidate.codes_N, earlier)) < SAME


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
        if status == "shortcut" and harm < _LEAST_HARM:
            status = "weak"
        if status in ("shortcut", "weak", "no_exceptions"):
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

    splits, effects_KD = _distinct(evidence.crossfit, sharpen(evidence.crossfit, directions_KD))
    terms = _best_terms(sample, effects_KD)
    candidates = []
    for split, effect_D, term in zip(splits, effects_KD, terms, strict=True):
        if term is None:
            continue
        # Without useful class names, nothing rules out that a rare word describes the class itself.
        has_names = evidence.names_FCD is not None
        signs = evidence.signs(split, term.best_fit if has_names else term.plain_fit)
        if signs.harm < _LEAST_HARM:
            continue
        status, strength = evidence.judge(split, signs, has_words=inputs.vocabulary is not None)
        if status == "shortcut" and _may_be_kinds_of_the_classes(y_N, split, signs, term):
            status = "weak"
        is_plain = term.is_plain and term.plain_fit > _WELL_NAMED
        if earlier and is_plain and status == "weak" and strength > -_LATER_MARGIN:
            status = "shortcut"
        may_follow = is_plain or (signs.mirroring > MIRRORED and term.best_fit <= _WELL_NAMED)
        if status != "harmless":
            shifts_M1 = effects_MD @ split.detector.weight.T
            ratios_N1 = split.detector(inputs.x_ND) - members_NM @ shifts_M1
            codes_N = (sample.log_odds(split, ratios_N1) > 0).long()
            candidates.append(
                _Candidate(
                    split,
                    codes_N,
                    effect_D,
                    status,
                    strength,
                    signs.harm,
                    signs.mirroring,
                    may_follow,
                )
            )
    return candidates


def _distinct(crossfit: CrossFit, splits: Sequence[Split]) -> tuple[list[Split], Tensor]:
    """The splits that are worth weighing, without copies, and the directions of their effects."""
    y_N = crossfit.y_N
    gains = [clustering_gain(y_N, split) for split in splits]
    values_NK = torch.stack([split.values_N for split in splits], dim=1)
    effects_KD = F.normalize(crossfit.cross_products(values_NK.float())[-1])
    kept = list[int]()
    for index in sorted(range(len(splits)), key=lambda index: -gains[index]):
        if (
            gains[index] >= _LEAST_CLUSTERING
            and not ((effects_KD[kept] @ effects_KD[index]).abs() > _COPY).any()
            and exceptions(y_N, values_NK[:, index]).sum() >= FEWEST_EXCEPTIONS
            and skew_of(y_N, values_NK[:, index]) >= LEAST_FOUND_SKEW
        ):
            kept.append(index)
    return [splits[index] for index in kept], effects_KD[kept]


class _Term(NamedTuple):
    """How well the best of all the terms fits a split, and the best of the plain ones."""

    best_fit: float
    plain_fit: float

    @property
    def is_plain(self) -> bool:
        return 0 < self.best_fit == self.plain_fit


def _best_terms(sample: Sample, effects_KD: Tensor) -> list[_Term | None]:
    """The term that best fits either side of each effect, or None if the effect is a class."""
    if (vocabulary := sample.inputs.vocabulary) is None:
        return [_Term(0.0, 0.0)] * len(effects_KD)
    fit_KV = naming.fits(vocabulary, torch.cat([effects_KD, -effects_KD]))
    terms = list[_Term | None]()
    for fit_V in fit_KV.view(2, len(effects_KD), len(vocabulary.terms)).amax(0):
        term = _Term(float(fit_V.max()), float(fit_V[vocabulary.is_plain_V].max()))
        best = fit_V.topk(_KIN_TERMS).indices
        is_class = sample.names and _describe_a_class(sample.names, best, term.is_plain)
        terms.append(None if is_class else term)
    return terms


def _may_be_kinds_of_the_classes(y_N: Tensor, split: Split, signs: Signs, term: _Term) -> bool:
    """Species that look like the other class pass for exceptions, and a fix would remove the class.

    They differ from their classes in two unrelated ways, where a shortcut's exceptions mirror each
    other. A mark on one class can't be mirrored, so it passes unless a rare word describes it.
    """
    if term.is_plain or term.plain_fit > _WELL_NAMED or signs.mirroring > _WELL_MIRRORED:
        return False
    return term.best_fit >= naming.LEAST_FIT or not is_one_sided(y_N, split.values_N)


def _describe_a_class(names: NameLikeness, terms: Tensor, is_plain: bool) -> bool:
    """Whether these terms, best first, mean a class or a kind of one, as a finch is a bird."""
    is_kin = not is_plain and names.kinship_CV[:, terms].amax(0).mean() > _KIN
    return bool(is_kin or names.contrast_CV[:, terms[0]].max() > _CLASS_WORD)


def _attribute(
    sample: Sample, candidate: _Candidate, measured: Sequence[_Candidate], unnamed_before: int
) -> Attribute:
    """A measured property that shows the same split names it, unless a plain term fits."""
    y_N, codes_N = sample.crossfit.y_N, candidate.split.values_N
    name = naming.name_in_words(sample, codes_N)
    is_measured = any(
        other is candidate or sample.explained(candidate.codes_N, [other.codes_N]) > SAME
        for other in measured
    )
    if is_measured:
        assert sample.inputs.properties_NP is not None
        by_property = naming.name_by_property(
            sample.inputs.properties_NP[sample.rows], y_N, codes_N
        )
        if name and name.is_plain:
            name = name._replace(words=name.words + by_property.words)
        else:
            name = by_property
    # Where the evidence is weak, a rare word fits by chance too often.
    if name is None or (candidate.status == "weak" and not name.is_plain):
        name = naming.unnamed(unnamed_before)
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
