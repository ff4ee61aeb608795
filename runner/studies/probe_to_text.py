"""Tables 1, 8 and 9, and past them: a probe as a few real words, and what it leans on."""

import json
from collections.abc import Iterator

import pandas as pd

from runner.config.probes import ReadingConfig
from runner.errors import InputError
from runner.reporting.report import Configuration, Report, safe_name
from runner.studies.base import Embedder, Experiment, Study, check_size

_METHODS = ("zero_shot", "erm", "reweighted")


def plan(config: ReadingConfig, embedder: Embedder) -> Iterator[Experiment]:
    from runner.encoders.text import TextEncoder
    from runner.evaluators.heads import PromptHead
    from runner.studies.probe_readings import Readings
    from runner.studies.probed import Probed, View, plain_line
    from runner.studies.prompted import class_prompts

    task = Probed(config, _METHODS, embedder, every_label=False)
    encoders = {model: TextEncoder.find(model) for model in config.model}
    labels = {groups.label: groups for groups in task.labels}
    cells = len(config.seeds) * (config.n_words + len(_METHODS)) + len(config.eot)
    check_size(config.count_combinations() * len(labels) * cells)
    names = {
        n: class_prompts(config.prompts, g.classes, encoders.values()) for n, g in labels.items()
    }
    for model, encoder in encoders.items():
        if "paper" in config.mode and max(config.eot) >= encoder.context_length:
            raise InputError(
                f"eot must be under {model}'s context length, {encoder.context_length}."
            )
        for template in config.template:
            encoder.tokenizer.encode(template.replace("{}", "x " * 8))  # a long word must fit

    everything = task.in_splits("train", "val", "test")
    for settings in config.combinations():
        view = View.of(everything, task.data.embed(task.data.manifest.images, settings))
        named = {
            label: PromptHead(encoders[settings["model"]], own) for label, own in names.items()
        }
        for experiment in task.experiments(settings, [plain_line(view, config.seeds)], named):
            if experiment.stage == 0:
                yield experiment
                continue
            label = experiment.cells["label"].iloc[0]
            readings = Readings(config, experiment, named[label], embedder.store)
            yield from readings.experiments(view, labels[label])


def report(config: ReadingConfig, results: pd.DataFrame) -> Report:
    from runner.reporting.readings import readings_report

    return readings_report(results, config.swept())


def configurations(config: ReadingConfig, results: pd.DataFrame) -> list[Configuration]:
    from runner.reporting.probes import probe_configurations

    return probe_configurations(results, [*config.swept(), "prompt_set"])


def files(config: ReadingConfig, results: pd.DataFrame, store: str) -> dict[str, bytes]:
    """The most words that were asked for, under the first seed. No test figure has a say."""
    rows = results[(results["n_words"] == config.n_words) & (results["seed"] == config.seeds[0])]
    written = {}
    for row in rows.to_dict("records"):
        own = safe_name(f"{row['label']}, {row['configuration']}")
        prompts = dict(zip(json.loads(row["classes"]), json.loads(row["prompts"]), strict=True))
        text = json.dumps(prompts, indent=2, ensure_ascii=False) + "\n"
        written["prompts.json" if len(rows) == 1 else f"prompts/{own}.json"] = text.encode()
    return written


STUDY = Study("probe_to_text", ReadingConfig, plan, report, configurations, files)
