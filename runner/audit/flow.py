"""An audit, from top to bottom: labels → vectors → splits → groups → fixes → files."""

import dataclasses
import logging
import time
from typing import TYPE_CHECKING, Any

import yaml

from runner import provenance
from runner.audit import splits
from runner.audit.config import AuditConfig
from runner.audit.labels import Labels, Remarks, read_labels
from runner.datasets.manifest import Manifest
from runner.datasets.readers import read_manifest
from runner.datasets.tables import column_name
from runner.errors import InputError
from runner.execution.session import Session
from runner.execution.work import Work
from runner.output import AUDITED, OutputFolder
from runner.publishing import summary_json, tables_of
from runner.reporting.files import PAGE, report_files, to_csv
from runner.reporting.report import Configuration, Report
from runner.store.keys import digest
from runner.store.places import store_location
from runner.store.records import CONFIG, RESULTS, SUMMARY, SUMMARY_FORMAT
from runner.studies.base import vocabulary_stage
from runner.tracking import Findings as Logged
from runner.tracking import Plan, Tracker

if TYPE_CHECKING:
    from torch import Tensor

    from runner.audit.findings import Findings
    from runner.encoders.text import TextEncoder
    from runner.studies.image_data import ImageData

CLASSES_EXPLAINED = 6

log = logging.getLogger(__name__)


def audit(config: AuditConfig, out: str) -> str:
    """Write the report and the classifier, and say what was found."""
    started, store, output = time.time(), store_location(), OutputFolder(out)
    if output.models() and not config.overwrite:
        raise InputError(
            f"{output.path} holds a saved classifier. Choose another --out, or add --overwrite."
        )
    output.check(
        [PAGE, AUDITED, RESULTS, CONFIG, SUMMARY, "model/model.json", "model/model.safetensors"]
    )
    manifest = read_manifest(config.data, blank_splits=True)
    labels = read_labels(manifest, config)
    if config.split_by:
        splits.check_given(labels, manifest.column(column_name(config.split_by)))
    output.check_writable()

    from runner.audit import files
    from runner.audit.report import audit_report
    from runner.audit.verdict import in_short
    from runner.evaluators.saved_classifier import saved_files
    from runner.studies.image_data import ImageData

    with Tracker(store) as tracker, Session(store, config) as session:
        if config.track:
            tracker.check("audit")
        text_encoder, notes = _text_encoder(config)
        data = ImageData(config, session, manifest)
        labels, x = session.healing(lambda: _embedded(config, data, notes))
        begun = time.perf_counter()
        found = _examine(config, data.name, labels, x, text_encoder, [*data.notes, *notes])
        examining = time.perf_counter() - begun
        report = audit_report(found, *_words(found, text_encoder, config, session))

        settings, made_by = config.resolved(), provenance.of_this_code()
        config_yaml = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
        (encoder,), results = (
            data.encoders.values(),
            files.results(found).assign(model=config.model[0]),
        )
        head, calibration = found.chosen.classifier, found.chosen.calibration
        about = {
            "resize": config.resize[0],
            "precision": config.precision[0],
            "method": found.chosen.name,
        }
        written = {
            RESULTS: results.to_parquet(index=False),
            CONFIG: config_yaml.encode(),
            AUDITED: to_csv(files.image_table(found, _kept(manifest, config))),
            **({files.WEIGHTS: to_csv(files.sample_weights(found))} if config.predictions else {}),
            **report_files(report, config_yaml, made_by),
            **saved_files(labels.classes, head, calibration, encoder, about),
        }
        output.replace(written)
        summary: dict[str, Any] = {
            "format": SUMMARY_FORMAT,
            "command": "audit",
            **files.summary(found),
        }
        summary |= {
            "images_embedded": session.images_embedded,
            "images_reused": session.images_reused,
        }
        summary["compute_seconds"] = round(session.compute_seconds + examining, 1)
        summary["mlflow_run_id"] = None
        if config.track:
            tracker.begin(Plan("audit", digest(settings), settings, started))
            summary["mlflow_run_id"] = tracker.finish(_logged(report, results, written, made_by))
    summary |= {"seconds": round(time.time() - started, 1), "provenance": made_by}
    output.finish(summary_json(summary))
    return "\n".join([*in_short(found), *found.remarks.notes, f"Report: {output.path}/{PAGE}"])


def _text_encoder(config: AuditConfig) -> tuple["TextEncoder | None", list[str]]:
    from runner.encoders.text import TextEncoder

    try:
        return TextEncoder.find(config.model[0]), []
    except InputError as error:
        if config.suspect:
            raise
        return None, [
            f"{error} So only plain properties were looked for, and nothing is put in words."
        ]


def _embedded(config: AuditConfig, data: "ImageData", notes: list[str]) -> tuple[Labels, "Tensor"]:
    import torch

    from runner.store.features import gather
    from runner.studies.image_data import skipped_note

    labels = read_labels(data.manifest, config)
    if config.sample and config.sample < (count := len(labels.y)):
        labels = labels.take(splits.sample(labels, config.sample, config.seed))
        notes.append(f"This is a first look, at {len(labels.y):,} of the {count:,} images.")
    done = data.embed(labels.images, next(config.combinations()))
    notes += [skipped_note(done.skipped)] * bool(done.skipped)
    (labels := labels.take(done.usable)).check_sizes()
    x = torch.from_numpy(gather(done.features.take(done.usable)))
    return labels, x.div_(x.norm(dim=1, keepdim=True))


def _examine(
    config: AuditConfig,
    name: str,
    labels: Labels,
    x: "Tensor",
    text_encoder: "TextEncoder | None",
    notes: list[str],
) -> "Findings":
    import torch

    from runner.audit.factors import Finder
    from runner.audit.findings import Findings
    from runner.audit.fixes import fit_fixes
    from runner.core.duplicates import near_duplicates
    from runner.evaluators.fitting import encoding

    duplicates = near_duplicates(
        x, torch.tensor(labels.y), torch.tensor(labels.images["split"].factorize()[0])
    ).numpy()
    labels, made = splits.with_splits(labels, duplicates, config.seed)
    log.info("Looking for shortcuts in %d images.", len(x))
    remarks = Remarks(notes := list(dict.fromkeys(notes)))
    finder = Finder(labels, x, encoding(text_encoder) if text_encoder else None, remarks)
    labels = dataclasses.replace(labels, factors=finder.factors(config.suspect))
    log.info("Fitting classifiers.")
    found = Findings(name, labels, x, *fit_fixes(labels, x, config.seed), made, duplicates, remarks)
    if made:
        kept = f" Each {config.split_by} is on one side." * bool(config.split_by)
        notes.append(
            f"These splits were made, by class and with seed {config.seed}: "
            f"{', '.join(made)}.{kept}"
        )
    if len(found.leaks):
        notes.append(
            f"{len(found.leaks):,} pairs of near-duplicates lie in different splits, which "
            "flatters the figures. tables/duplicates.csv lists them."
        )
    return found


def _words(
    found: "Findings", encoder: "TextEncoder | None", config: AuditConfig, session: Session
) -> tuple[dict[str, list[list[str]]], list[int]]:
    """What the plain and the recommended classifier lean on, for the classes that fail most."""
    from runner.audit.words import leanings
    from runner.evaluators.vocabulary import VocabularyVectors

    if encoder is None:
        return {}, []
    failing = [group.y for group in found.test.worst_first(found.outputs[found.plain.name])]
    classes = list(dict.fromkeys([*failing, *range(len(found.labels.classes))]))[:CLASSES_EXPLAINED]
    vocabulary = VocabularyVectors(encoder, config.precision[0], "concepts")
    session.fill(Work(vocabulary_stage(vocabulary), "default", session.store, recompute=False))
    fixes = [found.plain, *[found.chosen] * (found.chosen is not found.plain)]
    return leanings(
        found.labels, found.x, fixes, classes, vocabulary.stored(session.store)
    ), classes


def _kept(manifest: Manifest, config: AuditConfig) -> Any:
    names = map(column_name, filter(None, (config.predictions, config.split_by)))
    return manifest.columns[list(dict.fromkeys(names))]


def _logged(
    report: Report, results: Any, files: dict[str, bytes], made_by: dict[str, str]
) -> Logged:
    chosen = results[results["recommended"]].select_dtypes("float").iloc[0].dropna()
    name = digest(results.to_csv())
    only = Configuration("audit", {"model": results["model"][0]}, chosen.to_dict())
    return Logged(f"audit-{name[:10]}", name, made_by, {}, [only], files, lambda: tables_of(report))
