"""From a location to its manifest."""

from runner import locations
from runner.datasets import celeba, own, waterbirds
from runner.datasets.manifest import Manifest
from runner.datasets.tables import name_some
from runner.errors import InputError

# Each looks at a folder, and returns None if it is not its data set.
KNOWN = (waterbirds.read, celeba.read)


def read_manifest(location: str, blank_splits: bool = False) -> Manifest:
    if locations.is_file(location):
        is_image = location.lower().endswith(own.IMAGE_SUFFIXES)
        return own.read_image(location) if is_image else own.read_paths(location, blank_splits)
    for read in KNOWN:
        if manifest := read(location):
            return manifest
    return own.read_folder(location)


def without_absent(manifest: Manifest, partial: bool, skip: bool, how: str) -> Manifest:
    """A known data set less the images that this copy lacks, if a `partial` copy was asked for.

    With `skip` alone they stay, to be counted among the unreadable ones.
    """
    if not manifest.published or (skip and not partial) or (present := manifest.present()).all():
        return manifest
    absent = manifest.images["id"][~present].tolist()
    if not (partial and present.any()):
        advice = f" To use this partial copy as it is, add {how}." * bool(present.any())
        raise InputError(
            f"{len(absent):,} of the {len(present):,} images that {manifest.source} lists are "
            f"missing: {name_some(absent)}.{advice}"
        )
    return manifest.take(present)
