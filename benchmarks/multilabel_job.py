"""One causal model's whole job on a tenth of VOC's images and on all, from stored features."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.processes import timed
from runner.datasets.multilabel import read_labelled
from runner.datasets.multilabel.labelled import PRESENT, Reading


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voc", type=Path)
    data = read_labelled(str(parser.parse_args().voc.resolve()), Reading())
    labels = [";".join(np.array(data.labels)[own == PRESENT]) for own in data.truth]
    table = data.images[["path", "split"]].assign(labels=labels)
    with tempfile.TemporaryDirectory() as scratch:
        for step in (10, 1):
            table[::step].to_csv(file := f"{scratch}/{step}.csv", index=False)
            job = [sys.executable, "jobs/causal_multilabel.py", f"data={file}", "seeds=1"]
            job += ["variant=[linear,causal]", "executor=inline", "--out", f"{scratch}/{step}"]
            first, again = timed([*job, "--recompute"]), timed(job, quiet=True)
            print(
                f"{len(table[::step]):,} images: {first.seconds:.0f} s and "
                f"{first.driver_bytes / 1e9:.2f} GB at the peak; again, {again.seconds:.1f} s"
            )


if __name__ == "__main__":
    main()
