"""`clipskew embed`: a data set's vectors, in one Parquet file that names its encoder."""

from pathlib import Path

from runner import locations
from runner.config.images import ImageConfig
from runner.datasets.readers import read_manifest, without_absent
from runner.errors import InputError
from runner.execution.session import Session
from runner.store.feature_files import read_mark, write_features
from runner.store.places import absolute, check_writable, lasting_folder, store_location


def embed(config: ImageConfig, out: str) -> str:
    """Write the file, and say what was done."""
    place = absolute(out, "--out")
    file = locations.join(lasting_folder(locations.parent(place), "--out"), locations.name(place))
    if not file.lower().endswith(".parquet"):
        raise InputError(f"--out must name a .parquet file, not {out!r}.")
    if (locations.is_file(file) or Path(file).is_dir()) and not _is_ours(file):
        raise InputError(
            f"{file} was not written by `clipskew embed`. Move it, or choose another --out."
        )
    manifest = without_absent(
        read_manifest(config.data), config.partial, config.skip_unreadable, config.spell("partial")
    )

    from runner.encoders.image import ImageEncoder
    from runner.studies.image_data import Embedded, embed_or_refuse, skipped_note

    (model,), (resize,), (precision,) = config.model, config.resize, config.precision
    encoder = ImageEncoder.find(model, resize)

    def write() -> tuple[Embedded, int]:
        skip = config.spell("skip_unreadable"), config.skip_unreadable
        done = embed_or_refuse(session, manifest.images, encoder, precision, *skip)
        features, ids = done.features.take(done.usable), manifest.images["id"][done.usable]
        mark = {
            "model": model,
            "resize": resize,
            "precision": features.precision,
            "encoder": encoder.identity,
        }
        write_features(file, ids, features, encoder.width, mark)
        return done, len(ids)

    checks = [lambda: check_writable(locations.parent(file))]
    with Session(store_location(), config, checks=checks) as session:
        done, count = session.healing(write)
    notes = [f"This is a partial copy, with {manifest.shortfall}."] * bool(manifest.shortfall)
    notes += manifest.notes + [skipped_note(done.skipped)] * bool(done.skipped)
    counts = f"{session.images_embedded:,} embedded, {session.images_reused:,} reused"
    return "\n".join([*notes, f"{file}: {count:,} vectors of width {encoder.width} ({counts})."])


def _is_ours(file: str) -> bool:
    try:
        return read_mark(file) is not None
    except InputError:
        return False
