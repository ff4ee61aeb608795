"""An audit's findings in sentences."""

from collections.abc import Sequence

import numpy as np

from runner.audit.files import WEIGHTS, columns_of
from runner.audit.findings import FIXED, PLAIN, Findings
from runner.audit.measures import FEWEST_RANKED, Group, Outputs
from runner.core.calibration import RARE_CLASSES
from runner.datasets.tables import name_some
from runner.examine.attributes import Attribute
from runner.examine.crossfit import FOLDS
from runner.examine.evidence import ENOUGH_EXCEPTIONS
from runner.examine.examination import FEWEST_IMAGES
from runner.examine.sample import MOST_IMAGES
from runner.intervals import Rate

CLASSIFIERS = {PLAIN: "the plain classifier", FIXED: "a classifier that ignores the shortcut"}
FINDINGS_TOLD = 5
_NEAR_CHANCE = 0.2  # of the way from chance to 100%
_LARGE_FALL = 0.1

_OBSTACLES = {
    "at_chance": (
        "on held-out images a classifier does no better than chance. The labels may be noise or "
        "belong to other rows, or this model may not see what sets the classes apart. Check the "
        "labels, and try a larger model."
    ),
    "few_images": (
        f"under {FEWEST_IMAGES} training images hold too few exceptions to show a shortcut. Add "
        "images, or mark what you suspect in a column for --group."
    ),
    "few_units": (
        "the images come from too few patients, or whatever else they are split by, to show that a "
        "classifier carries over to new ones. Add more of them."
    ),
    "empty_group": (
        "a group that you gave has next to no values outside the test split, so it could not be "
        "tested. Fill it in for some training images."
    ),
    "unlike_test": (
        "a classifier does far worse on the test images than on held-out training images, as it "
        "would if training had a shortcut with no exceptions. Look at what the mistakes share."
    ),
    "unclear_groups": (
        "some images look like another class's, and they may be exceptions to a shortcut or just "
        "hard images. Look at the guessed groups in the report. A column for --group would settle "
        "it."
    ),
    "no_errors": (
        "the classes are told apart almost without error, which a shortcut with no exceptions "
        "would also give. Class names that the model knows, or --group for what you suspect, "
        "would settle it."
    ),
}
_MEANINGS = {
    "shortcut": "A plain classifier goes by that, and does worse on the exceptions.",
    "weak": "The evidence that a classifier goes by that is too weak to act on.",
    "no_exceptions": (
        "There are too few exceptions to tell whether a classifier goes by that, so the figures "
        "may be far too kind. If it is not what the classes mean, add images that break the "
        "pattern."
    ),
    "wrong_labels": (
        "Its exceptions look just like the other class, as wrong labels do. So it can't be told "
        "from the class, and the figures may be far too kind. Look at those images."
    ),
}


def percent(rate: Rate | None) -> str:
    return f"{rate.value:.0%} ({100 * rate.low:.0f}–{100 * rate.high:.0f})" if rate else ""


def in_short(found: Findings) -> list[str]:
    """The verdict, each finding, the plain classifier's figures, and what to use."""
    findings = [pair for pair in columns_of(found) if pair[0].is_finding]
    lines = [_verdict(found)]
    lines += [_finding(found, *pair, place) for place, pair in enumerate(findings[:FINDINGS_TOLD])]
    if rest := [attribute.name for attribute, _ in findings[FINDINGS_TOLD:]]:
        lines.append(f"These also go with the class: {name_some(rest)}.")
    lines += [_plain_figures(found), *_recommendation(found), *_rare_classes(found)]
    if len(found.leaks):
        pairs = "pairs" if len(found.leaks) > 1 else "pair"
        lines.append(
            f"The test split divides {len(found.leaks):,} {pairs} of near-duplicates, "
            "which flatters the figures. tables/duplicates.csv lists them."
        )
    return lines + _against_theirs(found)


def _verdict(found: Findings) -> str:
    examination = found.examination
    if examination.obstacle:
        return f"Cannot tell whether there is a shortcut: {_OBSTACLES[examination.obstacle]}"
    if examination.verdict == "shortcut":
        names = [attribute.name for attribute in found.shortcuts if attribute.status == "shortcut"]
        return f"{'Shortcuts' if len(names) > 1 else 'Shortcut'} found: {'; '.join(names)}."
    if examination.verdict == "suspected":
        return f"Shortcut suspected: {found.shortcuts[0].name}."
    searched = min(int((examination.fold_N >= 0).sum()), MOST_IMAGES)
    unseen = "one with fewer, or one that the model sees only faintly"
    if not examination.has_useful_names:
        unseen += (
            ". The class names tell this model little, so it can also miss one with no exceptions"
        )
    return (
        "No shortcut was found. This much data would usually show one that goes with the class "
        f"in most images and has at least {ENOUGH_EXCEPTIONS} exceptions in {searched:,} images "
        f"({ENOUGH_EXCEPTIONS / searched:.1%}). The audit can miss {unseen}."
    )


def _finding(found: Findings, attribute: Attribute, column: str, place: int) -> str:
    labels, codes = found.labels, attribute.codes_N.numpy()
    rows = ~labels.in_split("test") & (codes >= 0)
    sizes = np.zeros((len(labels.classes), len(attribute.values)))
    np.add.at(sizes, (labels.y[rows], codes[rows]), 1)
    present = np.flatnonzero(sizes.any(1))
    shares = sizes[present] / sizes[present].sum(1, keepdims=True)
    # Of two values, take the one that has words of its own, or else the rarer.
    has_words = np.isin(attribute.values, attribute.words)
    value = int((np.ptp(shares, axis=0) + 1e-2 * has_words - 1e-3 * shares.mean(0)).argmax())
    most, least = shares[:, value].argmax(), shares[:, value].argmin()

    lead = "Possible shortcut"
    if attribute.status == "shortcut":
        lead = "Another shortcut" if place else "Top shortcut"
    sentences = [
        f"{lead}: {attribute.name}. In training, “{attribute.values[value]}” holds for "
        f"{shares[most, value]:.0%} of the images of “{labels.classes[present[most]]}”, but for "
        f"{shares[least, value]:.0%} of those of “{labels.classes[present[least]]}”."
    ]
    if attribute.status != "not_fixed":
        sentences.append(_MEANINGS[attribute.status])
    elif attribute.source == "column":
        sentences.append(
            "A plain classifier does worse on the exceptions. If this column is no part of the "
            f"class, add --group {column} to have it ignored."
        )
    else:
        sentences.append(
            "A plain classifier goes by that, but ignoring it would cost more than it gains."
        )
    if found.is_guessed(attribute).any():
        sentences.append(
            f"These groups are {'a rough guess, and ' if attribute.is_rough else ''}model-labelled."
        )
    return " ".join(sentences)


def _plain_figures(found: Findings) -> str:
    measures, plain = found.measures, found.outputs[PLAIN]
    images = "the test images" if found.has_test_split else "held-out images"
    average = f"A plain classifier gets {percent(measures.rate(plain))} of {images} right"
    if not (ranked := measures.worst_first(plain)):
        return f"{average}. No group has the {FEWEST_RANKED} images that ranking needs."
    line = (
        f"{average}, and {percent(measures.worst(plain))} in its worst group, “{ranked[0].name}”."
    )
    groups = [group for group in measures.groups if group.attribute]
    if small := sum(len(group.rows) < FEWEST_RANKED for group in groups):
        line += f" Groups too small to rank: {small:,} of {len(groups):,}."
    return line


def _moves(change: Rate) -> str:
    value, low, high = (100 * end for end in change)
    verb = "rises by" if value > 0 else "falls by" if value < 0 else "changes by"
    return f"{verb} {abs(value):.1f} points (likely change: {low:+.1f} to {high:+.1f})"


def _recommendation(found: Findings) -> list[str]:
    if found.recommended == PLAIN:
        return ["The saved classifier is the plain one."]
    measures, before, after = found.measures, found.outputs[PLAIN], found.outputs[FIXED]
    sentences = [f"Recommended, and saved: {CLASSIFIERS[FIXED]} (“{FIXED}” in the tables)."]
    if ranked := measures.worst_first(after):
        sentences.append(
            f"The worst group's accuracy {_moves(measures.worst_change(before, after))}, to "
            f"{percent(measures.worst(after))} in “{ranked[0].name}”."
        )
    small = [
        group
        for group in measures.groups
        if group.attribute is found.shortcuts[0] and 0 < len(group.rows) < FEWEST_RANKED
    ]
    if small:
        sentences.append(f"Some groups are too small to rank. {_counts(found, small)}")
    sentences.append(f"Average accuracy {_moves(measures.change(before, after))}.")
    if (usual := _on_training_mixture(found)) is not None:
        sentences.append(
            f"On images mixed as in training, it would change by {100 * usual:+.1f} points."
        )
    if found.folds_agreeing is not None and found.folds_agreeing < FOLDS:
        sentences.append(
            f"Only {found.folds_agreeing} of the {FOLDS} folds found a shortcut by themselves. "
            "These figures count the plain classifier for the others."
        )
    return [" ".join(sentences + _cautions(found))]


def _cautions(found: Findings) -> list[str]:
    """Where the fix leaves a group near chance, or costs a class much of its recall."""
    measures, before, after = found.measures, found.outputs[PLAIN], found.outputs[FIXED]

    def accuracy(outputs: Outputs, group: Group) -> float:
        return float(measures.right(outputs, group.rows).mean())

    cautions, chance = [], 1 / len(found.labels.classes)
    near_chance = [
        f"“{group.name}” ({accuracy(after, group):.0%})"
        for group in measures.worst_first(after)
        if accuracy(after, group) < chance + _NEAR_CHANCE * (1 - chance)
    ]
    if near_chance:
        cautions.append(
            f"Caution: it is still near chance, or under it, in {name_some(near_chance)}."
        )
    fallen = [
        f"“{group.name}” (from {accuracy(before, group):.0%} to {accuracy(after, group):.0%})"
        for group in measures.classes
        if group.is_ranked and accuracy(before, group) - accuracy(after, group) >= _LARGE_FALL
    ]
    if fallen:
        cautions.append(f"Caution: it lowers the recall of {name_some(fallen)}.")
    return cautions


def _counts(found: Findings, groups: Sequence[Group]) -> str:
    """How many images of each group the two classifiers get right, from the saved one's worst."""
    right, named = found.measures.right, []
    before, after = found.outputs[PLAIN], found.outputs[found.recommended]
    for group in sorted(groups, key=lambda group: right(after, group.rows).mean()):
        plain, saved = (right(outputs, group.rows).sum() for outputs in (before, after))
        counts = f"{plain}" if before is after else f"{plain} and {saved}"
        named.append(f"“{group.name}” {counts} of {len(group.rows)}")
    who = "The classifier finds" if before is after else "The plain and the saved classifier find"
    return f"{who}: {name_some(named, '; ')}."


def _rare_classes(found: Findings) -> list[str]:
    measures, lines = found.measures, []
    if absent := [group.name for group in measures.classes if not len(group.rows)]:
        lines.append(
            "These classes have no figures, since they have no test images or none can be held "
            f"out: {name_some(absent)}."
        )
    if rare := [group for group in measures.classes if len(group.rows) and not group.is_ranked]:
        lines.append(f"Some classes have too few images to rank. {_counts(found, rare)}")
    if found.examination.model.calibration.offset.any():
        lines.append(RARE_CLASSES)
    return lines


def _on_training_mixture(found: Findings) -> float | None:
    """The fix's cost, if the test images have another mixture of the top shortcut's groups."""
    measures, before, after = found.measures, found.outputs[PLAIN], found.outputs[FIXED]
    groups = [
        g
        for g in measures.groups
        if g.attribute is found.shortcuts[0] and (g.trained_on or len(g.rows))
    ]
    if not groups or not all(len(group.rows) for group in groups):
        return None
    trained, tested = np.array([[g.trained_on, len(g.rows)] for g in groups], float).T
    trained, tested = trained / trained.sum(), tested / tested.sum()
    changes = [
        measures.right(after, g.rows).mean() - measures.right(before, g.rows).mean() for g in groups
    ]
    return float(trained @ changes) if np.abs(trained - tested).sum() > 0.2 else None


def _against_theirs(found: Findings) -> list[str]:
    if found.labels.theirs is None:
        return []
    if not (measures := found.their_measures):
        return ["Your model has no prediction for any test image, so it could not be compared."]
    theirs, ours = Outputs(found.labels.theirs), found.outputs[found.recommended]
    change = average = measures.change(theirs, ours)
    line = (
        f"Your model gets {percent(measures.rate(theirs))} of {len(measures.rows):,} images right"
    )
    moved = f"From yours to ours, average accuracy {_moves(average)}"
    if ranked := measures.worst_first(theirs):
        change = measures.worst_change(theirs, ours)
        line += f", and {percent(measures.worst(theirs))} in its worst group, “{ranked[0].name}”"
        moved += f", and the worst group's {_moves(change)}"
    if change.high < 0 or (change.low <= 0 and average.high < 0):
        advice = f"Ours is worse than yours. Keep yours, and retrain it with {WEIGHTS}."
    elif change.low > 0:
        where = "in the worst group" if ranked else "on average"
        advice = f"Ours is better {where}. To mend yours instead, retrain it with {WEIGHTS}."
    else:
        how = "worse, though within chance" if change.value < 0 else "not clearly better"
        advice = f"Ours is {how}. To improve yours, retrain it with {WEIGHTS}."
    if not found.has_test_split:
        advice += " If yours was trained on these images, its figures are too high."
    return [f"{line}. {moved}. {advice}"]
