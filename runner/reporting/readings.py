"""The report on probes read as text: their words, the paper's texts, and what they lean on."""

import json
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from runner.reporting.probes import group_table, probe_notes
from runner.reporting.reading_plots import concept_plot, word_count_plot
from runner.reporting.report import Figure, Report, Table, safe_name
from runner.reporting.series import INTERVALS, SPREAD, Series, columns_of, named, series_of, varying

_DROPPED_BELOW = 0.5  # of the plain probe's correlation
_MOST_CASES_DRAWN, _MOST_CLASSES_DRAWN = 6, 6
_TITLES = {"zero_shot": "class names", "erm": "ERM probe", "reweighted": "reweighted probe"}


class Case:
    """One label under one configuration."""

    def __init__(self, series: list[Series], keys: Sequence[str]) -> None:
        self.name, self.keys = named(series[0], keys), {key: series[0][key] for key in keys}
        self.classes: list[str] = json.loads(series[0]["classes"])
        self.words, self.paper = (
            [s for s in series if s["method"] == m] for m in ("words", "paper")
        )
        self.baselines = {s["method"]: s for s in series if s["method"] in _TITLES}

    def texts(self, series: Series) -> dict[str, str]:
        """Under the first seed. Of a template, only the word is shown."""
        before, _, after = series["template"].partition("{}") if series["n_words"] else ("", "", "")
        return {
            f"“{name}”": ", ".join(p.removeprefix(before).removesuffix(after) for p in own)
            for name, own in zip(self.classes, json.loads(series["prompts"]), strict=True)
        }

    def agreement(self, series: Series) -> str:
        ours, probes = (np.hstack(own.correct()) for own in (series, self.baselines["reweighted"]))
        return f"{100 * (ours == probes[: len(ours)]).mean():.1f}"

    def concepts(self, probe: str) -> pd.DataFrame:
        columns = ["probe", "class", "concept", "erm", "reweighted"]
        rows = pd.DataFrame(json.loads(self.baselines["erm"]["concepts"]), columns=columns)
        rows = rows[rows["probe"] == probe].drop(columns="probe")
        return rows.assign(**{"class": [self.classes[c] for c in rows["class"]]})


def readings_report(results: pd.DataFrame, swept: Sequence[str]) -> Report:
    series, keys = series_of(results), [*columns_of(swept), *varying(results, ["label"])]
    grouped: dict[tuple[str, str], list[Series]] = {}
    for own in series:
        grouped.setdefault((own["configuration"], own["label"]), []).append(own)
    cases = [Case(own, keys) for own in grouped.values()]
    compared, by = [s for s in series if s["method"] != "paper"], [*keys, "method", "prompt_set"]
    tables = [*_scores(cases), *_concepts(cases), group_table(compared, by)]
    return Report(
        title="A probe in words",
        introduction=(
            "The ERM probe is trained on the classes alone, and the reweighted probe gives every "
            "group the same weight. The words are chosen so that their plain zero-shot "
            "classifier, with no bias, weights or projection, behaves like the reweighted probe. "
            "They are chosen on the training and validation images, so only their test figures "
            "are fair."
        ),
        tables=[table for table in tables if len(table.rows)],
        figures=[
            figure for case in cases[:_MOST_CASES_DRAWN] for figure in _figures(case, len(cases))
        ],
        notes=probe_notes(compared, by),
    )


def _scores(cases: list[Case]) -> Iterator[Table]:
    def scores(case: Case, own: Series) -> dict[str, str]:
        return {
            "worst group": own.headline,
            "interval": own.interval("worst_group"),
            "group mean": own.spread("group_mean"),
            "train-weighted": own.spread("train_weighted"),
            "as the probe": case.agreement(own),
        }

    def title(own: Series) -> str:
        return _TITLES.get(own["method"]) or f"{own['n_words']} word{'s' * (own['n_words'] > 1)}"

    rows = [
        case.keys | {"classifier": title(own)} | scores(case, own)
        for case in cases
        for own in [*case.baselines.values(), *case.words]
    ]
    agreement = (
        "“As the probe” is the share that it and the reweighted probe both get right or wrong."
    )
    yield Table("accuracy", "Accuracy", f"{SPREAD} {INTERVALS} {agreement}", pd.DataFrame(rows))
    rows = [
        case.keys | {"at most": own["n_words"]} | case.texts(own)
        for case in cases
        for own in case.words
    ]
    caption = (
        "Under the first seed. Each word goes in the template, and the last row is the prompt file."
    )
    yield Table("words", "The words", caption, pd.DataFrame(rows))
    rows = [
        case.keys | {"EOT index": own["eot"]} | scores(case, own) | case.texts(own)
        for case in cases
        for own in case.paper
    ]
    caption = (
        "Algorithm 1 on each class's weights, as in the paper's Tables 1, 8 and 9, and the "
        "zero-shot accuracy that its texts really get. A * marks texts that give every image one "
        "class."
    )
    yield Table("paper", "The paper's method", caption, pd.DataFrame(rows), folded=True)


def _concepts(cases: list[Case]) -> Iterator[Table]:
    erm, robust = (
        pd.concat(
            pd.DataFrame(case.keys, (own := case.concepts(probe)).index).join(own) for case in cases
        )
        for probe in ("erm", "reweighted")
    )
    caption = (
        "Among images of one true class, the correlation between looking like the concept and "
        "being pushed towards the class. The concepts are the model's reading of the images, and "
        "a correlation is no proof of cause."
    )
    dropped = erm.assign(dropped=erm["reweighted"] < _DROPPED_BELOW * erm["erm"])
    rule = " A concept is dropped if the reweighted probe has under half of the correlation."
    yield Table("concepts", "What the ERM probe leans on", caption + rule, dropped, folded=True)
    yield Table(
        "robust-concepts", "What the reweighted probe leans on", caption, robust, folded=True
    )


def _figures(case: Case, cases: int) -> Iterator[Figure]:
    suffix = f"-{safe_name(case.name)}" * (cases > 1)
    if case.words:
        rates = [rate for own in case.words if (rate := own.mean("worst_group"))]
        lines = {_TITLES[name]: own.mean("worst_group") for name, own in case.baselines.items()}
        caption = (
            f"{case.name}. Worst-group test accuracy by the number of words, with 95% intervals."
        )
        yield Figure(f"words{suffix}", caption, word_count_plot(rates, lines))
    by_class = dict(list(case.concepts("erm").groupby("class", sort=False))[:_MOST_CLASSES_DRAWN])
    if by_class:
        caption = (
            f"{case.name}. What the ERM probe leans on for each class, and how far the reweighted "
            "probe still does: the correlation with the probe's score among images of one true "
            "class."
        )
        yield Figure(f"concepts{suffix}", caption, concept_plot(by_class))
