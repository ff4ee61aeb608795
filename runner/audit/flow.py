"""An audit, from top to bottom: labels → vectors → examination → report and files."""

import time
from typing import TYPE_CHECKING, Any

import yaml

from runner import provenance
from runner.audit import splits
from runner.audit.config import AuditConfig
from runner.audit.labels import Labels, read_labels
from runner.datasets.readers import read_manifest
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

    from runner.encoders.text import TextEncoder
    from runner.examine.vocabulary import Vocabulary
    from runner.studies.image_data import ImageData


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
    if labels.unit_column:
        splits.check_given(labels, manifest.column(labels.unit_column))
    output.check_writable()

    from runner.audit import files
    from runner.audit.findings import investigate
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
        vocabulary = _vocabulary(text_encoder, config, session) if text_encoder else None
        begun = time.perf_counter()
        found = investigate(config, data.name, labels, x, vocabulary, [*data.notes, *notes])
        examining = time.perf_counter() - begun
        report = audit_report(found)

        settings, made_by = config.resolved(), provenance.of_this_code()
        config_yaml = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
        (encoder,), results = (
            data.encoders.values(),
            files.results(found).assign(model=config.model[0]),
        )
        head, calibration = found.examination.model[:2]
        about = {
            "resize": config.resize[0],
            "precision": config.precision[0],
            "method": found.recommended,
        }
        written = {
            RESULTS: results.to_parquet(index=False),
            CONFIG: config_yaml.encode(),
            AUDITED: to_csv(files.image_table(found, manifest.columns, config.predictions)),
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
    return "\n".join([*in_short(found), *found.notes, f"Report: {output.path}/{PAGE}"])


def _text_encoder(config: AuditConfig) -> tuple["TextEncoder | None", list[str]]:
    from runner.encoders.text import TextEncoder

    try:
        return TextEncoder.find(config.model[0]), []
    except InputError as error:
        if config.suspect:
            raise
        return None, [f"{error} So what is found can't be put in words, and less may be found."]


def _vocabulary(encoder: "TextEncoder", config: AuditConfig, session: Session) -> "Vocabulary":
    """The words' vectors are computed once for a model, and kept in the store."""
    from runner.evaluators.fitting import vocabulary_of
    from runner.evaluators.vocabulary import VocabularyVectors

    words = VocabularyVectors(encoder, config.precision[0], "concepts")
    session.fill(Work(vocabulary_stage(words), "default", session.store, recompute=False))
    return vocabulary_of(words.stored(session.store))


def _embedded(config: AuditConfig, data: "ImageData", notes: list[str]) -> tuple[Labels, "Tensor"]:
    import torch

    from runner.store.features import gather
    from runner.studies.image_data import skipped_note

    labels = read_labels(data.manifest, config)
    if config.sample and config.sample < (count := len(labels.y)):
        labels = labels.take(splits.sample(labels, config.sample, config.seed))
        notes.append(f"This is a first look, at {len(labels.y):,} of the {count:,} images.")
    done = data.embed(labels.images, next(config.combinations()))
    if done.skipped:
        notes.append(skipped_note(done.skipped))
    (labels := labels.take(done.usable)).check_sizes()
    x = torch.from_numpy(gather(done.features.take(done.usable)))
    return labels, x.div_(x.norm(dim=1, keepdim=True))


def _logged(
    report: Report, results: Any, files: dict[str, bytes], made_by: dict[str, str]
) -> Logged:
    chosen = results[results["recommended"]].select_dtypes("float").iloc[0].dropna()
    name = digest(results.to_csv())
    only = Configuration("audit", {"model": results["model"][0]}, chosen.to_dict())
    return Logged(f"audit-{name[:10]}", name, made_by, {}, [only], files, lambda: tables_of(report))
