"""Fetch the data sets that have a stable public address."""

import hashlib
import logging
import sys
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pooch

from runner.datasets import waterbirds
from runner.datasets.readers import read_manifest
from runner.errors import InputError, RunError, unknown

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Archive:
    urls: tuple[str, ...]
    folder: str
    terms: str
    checksum: str | None = None
    manifest_checksum: str | None = None
    """For publishers who give no checksum: that of the ids, labels and splits inside."""


ARCHIVES = {
    "waterbirds": Archive(
        (
            f"https://nlp.stanford.edu/data/dro/{waterbirds.FOLDER}.tar.gz",
            "https://worksheets.codalab.org/rest/bundles/0x505056d5cdea4e4eaa0e242cbfe2daa4/contents/blob/",
        ),
        waterbirds.FOLDER,
        "Waterbirds (Sagawa et al. 2019) is for non-commercial research and education only.",
        manifest_checksum="739f6c46407c25d867ef4e333669cf5641cb73caf145f03b6e59987ae94d652c",
    ),
    "cub-masks": Archive(
        ("https://data.caltech.edu/records/w9d68-gec53/files/segmentations.tgz?download=1",),
        "segmentations",
        "CUB-200-2011 (Wah et al. 2011) is for non-commercial research and education only.",
        checksum="md5:4d47ba1228eae64f2fa547c47bc65255",
    ),
}

CELEBA = """\
CelebA's terms need your consent, so it can't be downloaded for you. Accept them at
http://mmlab.ie.cuhk.edu.hk/projects/CelebA.html, get these three files, and put them in {folder}:
  Anno/list_attr_celeba.txt
  Eval/list_eval_partition.txt
  Img/img_align_celeba.zip, unzipped to img_align_celeba/000001.jpg and so on
Then run: clipskew data check {folder}"""


def download(name: str, into: Path) -> Path:
    """The data set's folder. It appears whole and checked, or not at all."""
    if name.lower() == "celeba":
        raise InputError(CELEBA.format(folder=into / "celeba"))
    if name.lower() not in ARCHIVES:
        raise unknown("data set", name, [*ARCHIVES, "celeba"])
    archive = ARCHIVES[name.lower()]
    target = into / archive.folder
    if target.exists():
        log.info("%s is already there, and is left as it is.", target)
        return target
    log.info("%s", archive.terms)
    into.mkdir(parents=True, exist_ok=True)
    failures = []
    for url in archive.urls:
        with tempfile.TemporaryDirectory(prefix=".download-", dir=into) as scratch:
            try:
                _unpack(archive, url, Path(scratch)).rename(target)
                return target
            except (OSError, ValueError, EOFError, tarfile.TarError) as error:
                failures.append(f"  {url}: {error}")
    raise RunError("\n".join([f"Can't download {name}:", *failures]))


def manifest_checksum(folder: Path) -> str:
    manifest = read_manifest(str(folder))
    rows = (
        manifest.images[["id", "split"]]
        .join(manifest.columns[[manifest.label, manifest.group]])
        .sort_values("id")
    )
    return hashlib.sha256(rows.to_csv(index=False, lineterminator="\n").encode()).hexdigest()


def _unpack(archive: Archive, url: str, scratch: Path) -> Path:
    log.info("Downloading %s", url)
    pooch.get_logger().setLevel(logging.WARNING)
    fetch = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=60, chunk_size=1 << 20)
    file = pooch.retrieve(url, archive.checksum, "archive", scratch, downloader=fetch)
    unpacked = scratch / "unpacked"
    with tarfile.open(file, "r:gz") as tar:
        for member in tar:  # plain files only; Python's own filter is missing before 3.11.4
            target = (unpacked / member.name).resolve()
            if not target.is_relative_to(unpacked.resolve()):
                raise ValueError(f"it would write {member.name} outside its folder")
            if member.isfile() and (content := tar.extractfile(member)):
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(content.read())
        while tar.fileobj.read(1 << 20):  # gzip checks its CRC only at the very end
            pass
    folder = unpacked / archive.folder if (unpacked / archive.folder).is_dir() else unpacked
    if archive.manifest_checksum:
        if manifest_checksum(folder) != archive.manifest_checksum:
            raise ValueError("its images, labels or splits are not the published ones")
        if not read_manifest(str(folder)).present().all():
            raise ValueError("it lacks some of its images")
    return folder
