"""`clipskew embed`: a data set's vectors, in one Parquet file that names its encoder."""

from pathlib import Path

from runner.config.images import ImageConfig
from runner.datasets.readers import read_manifest, without_absent
from runner.errors import InputError
from runner.execution.session import Session
from runner.store.feature_files import read_mark, write_features
from runner.store.files import local_folder, store_folder


def embed(config: ImageConfig, out: str) -> str:
    """Write the file, and say what was done."""
    above, slash, name = out.rpartition("/")
    file = local_folder(above + slash or ".", "--out") / name
    if file.suffix.lower() != ".parquet":
        raise InputError(f"--out must name a .parquet file, not {out!r}.")
    if file.exists() and not _is_ours(file):
        raise InputError(
            f"{file} was not written by `clipskew embed`. Move it, or choose another --out."
        )
    manifest = without_absent(
        read_manifest(config.data), config.partial, config.skip_unreadable, "--partial"
    )

    from runner.encoders.image import ImageEncoder
    from runner.studies.image_data import embed_or_refuse, skipped_note

    (model,), (resize,), (precision,) = config.model, config.resize, config.precision
    encoder = ImageEncoder.find(model, resize)
    with Session(store_folder(), config) as session:
        done = embed_or_refuse(
            session,
            manifest.images,
            encoder,
            precision,
            "--skip-unreadable",
            config.skip_unreadable,
        )
    features, ids = done.features.take(done.usable), manifest.images["id"][done.usable]
    mark = {
        "model": model,
        "resize": resize,
        "precision": features.precision,
        "encoder": encoder.identity,
    }
    write_features(file, ids, features, encoder.width, mark)
    notes = [f"This is a partial copy, with {manifest.shortfall}."] * bool(manifest.shortfall)
    notes += manifest.notes + [skipped_note(done.skipped)] * bool(done.skipped)
    counts = f"{session.images_embedded:,} embedded, {session.images_reused:,} reused"
    return "\n".join([*notes, f"{file}: {len(ids):,} vectors of width {encoder.width} ({counts})."])


def _is_ours(file: Path) -> bool:
    try:
        return read_mark(file) is not None
    except InputError:
        return False
