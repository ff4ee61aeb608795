"""All that an audit found, from which its report and its files are made."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from runner.audit.fixes import Fix
from runner.audit.labels import Codes, Factor, Labels, Remarks
from runner.audit.measures import Measures, Outputs


@dataclass(frozen=True)
class Findings:
    name: str
    labels: Labels
    x: Tensor
    fixes: list[Fix]
    chosen: Fix
    reason: str
    made: list[str]
    """The splits that the data lacked."""
    duplicates: Codes
    remarks: Remarks

    @property
    def plain(self) -> Fix:
        return self.fixes[0]

    @property
    def shortcuts(self) -> list[Factor]:
        return [factor for factor in self.labels.factors if factor.is_shortcut]

    @cached_property
    def test(self) -> Measures:
        return Measures(self.labels, self.labels.in_split("test"))

    @cached_property
    def outputs(self) -> dict[str, Outputs]:
        """Each fix's, on the test images."""
        x = self.x[torch.tensor(self.labels.in_split("test"))]
        logits = ((fix, fix.classifier(x)) for fix in self.fixes)
        return {f.name: Outputs(z.argmax(1).numpy(), f.calibration(z).numpy()) for f, z in logits}

    @cached_property
    def against_theirs(self) -> tuple[Measures, Outputs, Outputs] | None:
        """The test images that their model has a prediction for, with its outputs and ours."""
        if (theirs := self.labels.theirs) is None:
            return None
        is_test = self.labels.in_split("test")
        if not (rows := is_test & (theirs >= 0)).any():
            return None
        ours = self.outputs[self.chosen.name].predicted[rows[is_test]]
        return Measures(self.labels, rows), Outputs(theirs[rows]), Outputs(ours)

    @cached_property
    def leaks(self) -> pd.DataFrame:
        """The near-duplicates that lie in different splits."""
        images, pairs = self.labels.images, self.duplicates
        split, ids = images["split"].to_numpy(object), images["id"].to_numpy(object)
        first, second = pairs[split[pairs[:, 0]] != split[pairs[:, 1]]].T
        columns = [ids[first], split[first], ids[second], split[second]]
        names = ["image", "split", "its near-duplicate", "that one's split"]
        return pd.DataFrame(np.stack(columns, axis=1), columns=names, dtype="str")
