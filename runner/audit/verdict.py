"""An audit's findings in sentences."""

import numpy as np

from runner.audit.files import WEIGHTS
from runner.audit.findings import Findings
from runner.audit.fixes import BALANCED, PLAIN
from runner.audit.labels import Factor
from runner.audit.measures import FEWEST_RANKED
from runner.core.calibration import RARE_CLASSES
from runner.datasets.tables import name_some
from runner.intervals import Rate

FIXES = {
    PLAIN: "the plain classifier",
    BALANCED: "a classifier that gives every class the same weight",
    "blind": "a classifier that is made blind to these groups",
    "reweighted": "a classifier that gives every group the same weight",
    "group_dro": "a classifier that is trained for its worst group",
}


def percent(rate: Rate | None) -> str:
    return f"{rate.value:.0%} ({100 * rate.low:.0f}–{100 * rate.high:.0f})" if rate else ""


def _moves(change: Rate) -> str:
    value, low, high = (100 * own for own in change)
    verb = "rises by" if value > 0 else "falls by" if value < 0 else "changes by"
    return f"{verb} {abs(value):.1f} points (likely change: {low:+.1f} to {high:+.1f})"


def in_short(found: Findings) -> list[str]:
    lines = [_shortcut(found, own, place) for place, own in enumerate(found.shortcuts)]
    lines += [
        f"Possible shortcut: {name}. In training it tells classes apart almost without exception, "
        "whether by their nature or by where the images came from. It can be neither tested nor "
        "removed until you add some exceptions, and until then the figures may be far too kind."
        for name in found.remarks.confounds
    ]
    if not found.remarks.looked_for:
        lines = ["With no groups, text tower or image files, no shortcut could be looked for."]
    lines = lines or [
        "There is no sign of a shortcut. The end of the report says what was looked at."
    ]
    test, plain = found.test, found.outputs[PLAIN]
    average = f"A plain classifier gets {percent(test.rate(plain))} of the test images right"
    if ranked := test.worst_first(plain):
        worst = percent(test.rate(plain, ranked[0].rows))
        small = sum(len(group.rows) < FEWEST_RANKED for group in test.groups)
        unranked = f" Groups too small to rank: {small:,} of {len(test.groups):,}." * bool(small)
        lines.append(
            f"{average}, and {worst} in its worst ranked group, “{ranked[0].name}”.{unranked}"
        )
    else:
        lines.append(f"{average}. No group has the {FEWEST_RANKED} test images that ranking needs.")
    return [*lines, *recommendation(found), *_rare_classes(found), *against_theirs(found)]


def _shortcut(found: Findings, factor: Factor, place: int) -> str:
    labels = found.labels
    rows = labels.in_split("train") & (factor.codes >= 0)
    sizes = np.zeros((len(labels.classes), len(factor.values)))
    np.add.at(sizes, (labels.y[rows], factor.codes[rows]), 1)
    present = np.flatnonzero(sizes.any(1))
    shares = sizes[present] / sizes[present].sum(1, keepdims=True)
    # Of two values, name the rarer.
    value = int((np.ptp(shares, axis=0) - 1e-3 * shares.mean(0)).argmax())
    most, least = shares[:, value].argmax(), shares[:, value].argmin()
    return (
        f"{'Another' if place else 'Top'} shortcut: {factor.name}. In training, "
        f"“{factor.values[value]}” holds for {shares[most, value]:.0%} of the images of "
        f"“{labels.classes[present[most]]}”, but for {shares[least, value]:.0%} of those of "
        f"“{labels.classes[present[least]]}”. A classifier can go by that, and not by the class."
    ) + " These groups are model-labelled." * bool(factor.is_guessed.any())


def recommendation(found: Findings) -> list[str]:
    test, name = found.test, found.chosen.name
    if name == PLAIN:
        return [f"Recommended: the plain classifier, as it is. {found.reason}"]
    before, after = found.outputs[PLAIN], found.outputs[name]
    line = f"Recommended: {FIXES[name]} (“{name}” in the tables). {found.reason}"
    if test.ranked:
        worst = _moves(test.change(before, after, worst=True))
        line += f" The worst group's accuracy {worst}, to {percent(test.worst(after))}."
    line += f" Average accuracy {_moves(test.change(before, after, worst=False))}."
    if (usual := _on_training_mixture(found)) is not None:
        line += f" On images mixed as in training, it would change by {100 * usual:+.1f} points."
    return [line]


def _rare_classes(found: Findings) -> list[str]:
    labels, test, lines = found.labels, found.test, []
    for split, effect in (("test", "have no figures"), ("val", "had no say in the choice")):
        absent = np.setdiff1d(np.arange(len(labels.classes)), labels.y[labels.in_split(split)])
        if names := [labels.classes[own] for own in absent]:
            lines.append(f"These classes have no {split} images, and {effect}: {name_some(names)}.")
    before, after = (test.right(found.outputs[name]) for name in (PLAIN, found.chosen.name))
    rare = [g for g in test.groups if not (g.factor or g.is_ranked) and len(g.rows)]
    if named := [
        f"“{g.name}” {before[g.rows].sum()} and {after[g.rows].sum()} of {len(g.rows)}"
        for g in sorted(rare, key=lambda g: before[g.rows].mean())
    ]:
        lines.append(
            "Some classes have too few test images to rank. The plain and the recommended "
            f"classifier find: {name_some(named, '; ')}."
        )
    return lines + [RARE_CLASSES] * bool(found.chosen.calibration.offset.any())


def _on_training_mixture(found: Findings) -> float | None:
    """The fix's cost, if the test images have another mixture of the top shortcut's groups."""
    test = found.test
    groups = [g for g in test.groups if g.factor and g.factor is test.labels.factors[0]]
    groups = [g for g in groups if g.trained_on or len(g.rows)]
    if not (found.shortcuts and groups and all(len(g.rows) for g in groups)):
        return None
    trained, tested = (
        np.array(own) / sum(own)
        for own in zip(*((g.trained_on, len(g.rows)) for g in groups), strict=True)
    )
    before, after = (test.right(found.outputs[name]) for name in (PLAIN, found.chosen.name))
    changes = [after[g.rows].mean() - before[g.rows].mean() for g in groups]
    return float(trained @ changes) if np.abs(trained - tested).sum() > 0.2 else None


def against_theirs(found: Findings) -> list[str]:
    if found.labels.theirs is None:
        return []
    if not found.against_theirs:
        return ["Your model has no prediction for any test image, so it could not be compared."]
    test, theirs, ours = found.against_theirs
    change = test.change(theirs, ours, worst=bool(test.ranked))
    average = test.change(theirs, ours, worst=False)
    line = (
        f"Your model gets {percent(test.rate(theirs))} of {len(test.labels.y):,} test images right"
    )
    if ranked := test.worst_first(theirs):
        worst = percent(test.rate(theirs, ranked[0].rows))
        line += f", and {worst} in its worst group, “{ranked[0].name}”"
    measure = "in the worst group" if ranked else "on average"
    if change.high < 0 or (change.low <= 0 and average.high < 0):
        advice = f"Ours is worse than yours. Keep yours, and retrain it with {WEIGHTS}."
    elif change.low > 0:
        advice = f"Ours is better {measure}. To mend yours instead, retrain it with {WEIGHTS}."
    else:
        how = "worse, though within chance" if change.value < 0 else "not clearly better"
        advice = f"Ours is {how}. To improve yours, retrain it with {WEIGHTS}."
    moved = f"From yours to ours, average accuracy {_moves(average)}"
    moved += f", and the worst group's {_moves(change)}" * bool(ranked)
    caution = " If yours was trained on these test images, its figures are too high."
    return [f"{line}. {moved}. {advice}" + caution * ("test" in found.made)]
