"""Write docs/reproduction.md from finished runs of `visual_distiller` and `attribute_probes`."""

import argparse
import shutil
from pathlib import Path

import jinja2
import pandas as pd

from runner.datasets import celeba
from runner.datasets.readers import read_manifest
from runner.store.records import Record

DOCS = Path(__file__).parents[1] / "docs"


def markdown(rows: pd.DataFrame) -> str:
    lines = [list(rows.columns), ["---"] * rows.shape[1], *rows.to_numpy().tolist()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def table(run: Path, name: str) -> pd.DataFrame:
    rows = pd.read_csv(run / f"tables/{name}.csv", dtype=str, keep_default_na=False)
    return rows.apply(lambda column: column.str.removeprefix("'"))


def reason(run: Path, projection: str) -> str:
    """Why the run left this projection out, as it said itself."""
    notes = Record(str(run)).summary()["notes"]
    if not any(note.startswith("Left out") and projection in note for note in notes):
        raise SystemExit(f"{run} lacks rows of {projection} for which it had the data.")
    needs = {"own_background": "Places' originals", "background_removed": "the images, and masks"}
    return f"not run: needs {needs.get(projection, 'other images')}"


def paper_tables(runs: list[Path]) -> dict[str, dict[str, str]]:
    """By the paper's table, and then by model."""
    tables: dict[str, dict[str, str]] = {}
    for run in runs:
        rows = table(run, "paper")
        absent = rows["verdict"] == "not run"
        rows.loc[absent, "verdict"] = [reason(run, name) for name in rows["projection"][absent]]
        for (number, model), own in rows.groupby(["table", "model"], sort=False):
            shown = own.drop(columns=["table", "model"]).rename(columns={"n_vectors": "vectors"})
            tables.setdefault(number, {})[model] = markdown(shown.loc[:, (shown != "").any()])
    return tables


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("table2", "table4", "table5"):
        parser.add_argument(f"--{name}", type=Path, nargs="+", required=True, metavar="RUN")
    parser.add_argument("--figure2", type=Path, required=True, metavar="RUN")
    parser.add_argument("--celeba", required=True, help="a copy with the whole table of attributes")
    options = parser.parse_args()

    manifest, counts = read_manifest(options.celeba), celeba.table_3()
    differing = [
        a for a, own in counts.iterrows() if list(manifest.groups(a).sizes("train")) != list(own)
    ]
    questions = [
        pd.concat(table(run, "image-against-text") for run in runs)
        for runs in (options.table2, options.table4)
    ]
    questions = [own[own["method"] != "erm_one_epoch"] for own in questions]
    shutil.copy(options.figure2 / "figures/attributes.png", DOCS / "figures/figure2.png")
    shutil.copy(options.table2[0] / "figures/projections.png", DOCS / "figures/table2.png")
    page = jinja2.Template(
        Path(__file__).with_name("reproduction.md").read_text(), trim_blocks=True
    )
    text = page.render(
        tables=paper_tables([*options.table2, *options.table4, *options.table5]),
        questions=list(map(markdown, questions)),
        answers=[own.groupby("method", sort=False)["better"].value_counts() for own in questions],
        figure2=table(options.figure2, "counts").iloc[0],
        attributes=markdown(
            table(options.figure2, "summary")
            .iloc[:, 2:]
            .drop(columns=["supervision", "one-class seeds"])
        ),
        differing=differing,
    )
    (DOCS / "reproduction.md").write_text(text + "\n")


if __name__ == "__main__":
    main()
