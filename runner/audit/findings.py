"""All that an audit found, from which its report and its files are made."""

import dataclasses
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from runner import locations
from runner.audit import columns, splits
from runner.audit.config import AuditConfig, phrases_of
from runner.audit.given import filled
from runner.audit.labels import Codes, Labels
from runner.audit.measures import Measures, Outputs
from runner.core.classifier import sample_by
from runner.core.duplicates import near_duplicates
from runner.datasets import properties
from runner.examine.attributes import Attribute, Inputs
from runner.examine.crossfit import assign_folds
from runner.examine.decision import Model
from runner.examine.discovery import property_splits
from runner.examine.examination import Examination, cross_validate, examine
from runner.examine.vocabulary import Vocabulary
from runner.intervals import wilson

PLAIN, FIXED = "plain", "blind"
"""The two classifiers, as the tables name them."""
_FIRST_MEASURED, _FIRST_MEASURED_A_CLASS = 600, 10
_LARGE_GAP = 0.15

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Findings:
    name: str
    labels: Labels
    examination: Examination
    outputs: dict[str, Outputs]
    """Each classifier's. No scored image's own label had a say in its outputs."""
    folds_agreeing: int | None
    """If the search was cross-validated: in how many folds it found a shortcut."""
    has_words: bool
    has_pixels: bool
    duplicates: Codes
    notes: list[str]

    @property
    def recommended(self) -> str:
        return FIXED if self.examination.fixed else PLAIN

    @property
    def has_test_split(self) -> bool:
        return bool(self.labels.in_split("test").any())

    @property
    def shortcuts(self) -> list[Attribute]:
        """The proven ones first, and then those that are only suspected."""
        return [attribute for attribute in self.examination.attributes if attribute.is_finding]

    @property
    def shown(self) -> list[Attribute]:
        """The attributes whose groups get figures."""
        return [a for a in self.examination.attributes if a.is_finding or a.source != "column"]

    def is_guessed(self, attribute: Attribute) -> NDArray[np.bool_]:
        """Which images got their value from a model."""
        for column in self.labels.groups:
            if attribute.source == "given" and column.name == attribute.name:
                return column.is_guessed
        return np.full(len(self.labels.y), attribute.source != "column")

    @cached_property
    def is_scored(self) -> NDArray[np.bool_]:
        """The user's test split. Without one, every image whose class is in several folds."""
        if self.has_test_split:
            return self.labels.in_split("test")
        folds = pd.Series(self.examination.fold_N.numpy()).groupby(self.labels.y)
        return np.asarray(folds.transform("nunique") > 1)

    @cached_property
    def measures(self) -> Measures:
        return Measures(self.labels, self.shown, self.is_scored)

    @cached_property
    def their_measures(self) -> Measures | None:
        """Of the scored images that the user's own model has a prediction for."""
        if (theirs := self.labels.theirs) is None or not (self.is_scored & (theirs >= 0)).any():
            return None
        return Measures(self.labels, self.shown, self.is_scored & (theirs >= 0))

    @cached_property
    def leaks(self) -> pd.DataFrame:
        """The near-duplicates of which one is a test image, and the other is not."""
        images, pairs, is_test = self.labels.images, self.duplicates, self.labels.in_split("test")
        split, ids = images["split"].to_numpy(object), images["id"].to_numpy(object)
        first, second = pairs[is_test[pairs[:, 0]] != is_test[pairs[:, 1]]].T
        cells = [ids[first], split[first], ids[second], split[second]]
        names = ["image", "split", "its near-duplicate", "that one's split"]
        return pd.DataFrame(np.stack(cells, axis=1), columns=names, dtype="str")


def investigate(
    config: AuditConfig,
    name: str,
    labels: Labels,
    x_ND: Tensor,
    vocabulary: Vocabulary | None,
    notes: Sequence[str],
) -> Findings:
    """Turn the table into arrays, examine them, and get held-out outputs for the figures."""
    notes = list(dict.fromkeys(notes))
    if not config.split_by and (found := columns.unit_column(labels, x_ND)):
        labels = dataclasses.replace(labels, unit_column=found[0], unit=found[1])
        notes.append(_unit_note(labels))
    duplicates = near_duplicates(
        x_ND, torch.tensor(labels.y), torch.tensor(labels.in_split("test"))
    ).numpy()
    labels = splits.settled(labels, duplicates)
    guesses = [filled(column, labels, x_ND) for column in labels.groups]
    labels = dataclasses.replace(labels, groups=[column for column, _ in guesses])
    notes += [note for _, its_notes in guesses for note in its_notes]

    log.info("Looking for shortcuts in %d images.", len(x_ND))
    y_N = torch.tensor(np.where(labels.in_split("test"), -1, labels.y))
    known = [Attribute(c.name, c.values, torch.tensor(c.codes), "given") for c in labels.groups]
    for column in columns.attribute_columns(labels):
        known.append(Attribute(column.name, column.values, torch.tensor(column.codes), "column"))
    paths = labels.images["path"].tolist()
    has_pixels = None not in locations.stamps(paths[:: len(paths) // 20 + 1])
    inputs = Inputs(
        x_ND,
        y_N,
        labels.classes,
        known,
        [phrases_of(suspect) for suspect in dict.fromkeys(config.suspect)],
        vocabulary,
        _properties(paths, y_N) if has_pixels else None,
        torch.tensor(labels.unit),
        config.seed,
    )
    examination = examine(inputs)
    if examination.verdict == "none_found" and _fails_on_test(examination.plain, labels):
        examination = dataclasses.replace(
            examination, verdict="cannot_tell", obstacle="unlike_test"
        )

    outputs, folds_agreeing = {PLAIN: _outputs(examination.plain, inputs)}, None
    if examination.fixed and labels.in_split("test").any():
        outputs[FIXED] = _outputs(examination.fixed, inputs)
    elif examination.fixed:
        log.info("Cross-validating the search and the fix.")
        predicted_N, probabilities_NC, folds_agreeing = cross_validate(inputs, examination)
        outputs[FIXED] = Outputs(predicted_N.numpy(), probabilities_NC.numpy())
    has_words = vocabulary is not None
    return Findings(
        name, labels, examination, outputs, folds_agreeing, has_words, has_pixels, duplicates, notes
    )


def _fails_on_test(model: Model, labels: Labels) -> bool:
    """Whether some class's recall is surely far lower on the test split than in training."""
    is_right, is_test = model.logits_NC.argmax(1).numpy() == labels.y, labels.in_split("test")
    for y in np.unique(labels.y[is_test]):
        trained, tested = (is_right[(labels.y == y) & side] for side in (~is_test, is_test))
        least = wilson(trained.mean(), len(trained)).low
        if wilson(tested.mean(), len(tested)).high < least - _LARGE_GAP:
            return True
    return False


def _outputs(model: Model, inputs: Inputs) -> Outputs:
    """The saved classifier's if there is a test split, and otherwise each image's held-out ones."""
    logits_NC = model.classifier(inputs.x_ND) if (inputs.y_N < 0).any() else model.logits_NC
    return Outputs(logits_NC.argmax(1).numpy(), model.calibration(logits_NC).numpy())


def _unit_note(labels: Labels) -> str:
    note = f"Images with the same {labels.unit_column} look alike, so they are held out together."
    is_test = labels.in_split("test")
    if (
        not is_test.all()
        and np.isin(labels.unit[is_test], labels.unit[~labels.in_split("test", "")]).any()
    ):
        note += (
            f" But the data's own test split shares some {labels.unit_column} with training, which "
            "flatters the figures. Remove or empty the column `split`, and it is made afresh."
        )
    return f"{note} To choose another column, or `none`, use --split-by."


def _properties(paths: list[str], y_N: Tensor) -> Tensor | None:
    """Every image's measured properties, or None if none goes with the class in a sample."""
    measured_NP = torch.full((len(paths), properties.COLUMNS), torch.nan)

    def measure(rows: Tensor) -> None:
        some = [paths[row] for row in rows.tolist()]
        measured_NP[rows] = torch.tensor(properties.measure(some, torch.get_num_threads()))

    labelled = (y_N >= 0).nonzero()[:, 0]
    most = max(_FIRST_MEASURED // (int(y_N.max()) + 1), _FIRST_MEASURED_A_CLASS)
    measure(rows := labelled[sample_by(y_N[labelled], most)])
    medians_P = measured_NP.nanmedian(0).values.nan_to_num()  # for images that can't be read
    sample_NP = measured_NP[rows].where(measured_NP[rows].isfinite(), medians_P)
    if not property_splits(sample_NP, y_N[rows], assign_folds(y_N[rows], rows, seed=0)):
        return None
    measure(measured_NP[:, 0].isnan().nonzero()[:, 0])
    return measured_NP.where(measured_NP.isfinite(), medians_P)
