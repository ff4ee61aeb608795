"""Which code made a result. Standard library only: the build backend runs this file too."""

import hashlib
import json
import platform
import shutil
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

PACKAGE = Path(__file__).resolve().parent


@cache
def versions(*distributions: str) -> dict[str, str]:
    return {"python": platform.python_version()} | {d: metadata.version(d) for d in distributions}


@cache
def source_digest(package: Path = PACKAGE) -> str:
    digest = hashlib.sha256()
    for file in sorted(own for kind in ("py", "html", "csv") for own in package.rglob(f"*.{kind}")):
        digest.update(file.relative_to(package).as_posix().encode() + b"\0" + file.read_bytes())
    return digest.hexdigest()[:16]


def commit() -> str:
    """This code's commit, or "unknown".

    `ray job submit --working-dir` uploads a copy without its history. If that copy equals the
    installed code, it has the installed code's commit.
    """
    if own := commit_of(PACKAGE):
        return own
    installed = _installed_package()
    return (source_digest(installed) == source_digest() and commit_of(installed)) or "unknown"


def commit_of(package: Path) -> str | None:
    """The commit recorded when `package` was built, or that of the checkout which it lies in."""
    if (package / "COMMIT").exists():
        return (package / "COMMIT").read_text()
    if not ((package.parent / ".git").exists() and shutil.which("git")):
        return None
    describe = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    answer = subprocess.run(describe, cwd=package, capture_output=True, text=True)
    return answer.stdout.strip() or None


def _installed_package() -> Path:
    distribution = metadata.distribution("clipskew")
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    if origin.get("dir_info", {}).get("editable"):
        return Path(url2pathname(urlsplit(origin["url"]).path), "runner")
    return Path(str(distribution.locate_file("runner")))


def of_this_code() -> dict[str, str]:
    libraries = ("clipskew", "torch", "open_clip_torch", "ray", "mlflow", "numpy", "pandas")
    numbers = {f"version.{name}": number for name, number in versions(*libraries).items()}
    return {
        "commit": commit(),
        "source_digest": source_digest(),
        "platform": platform.platform(),
    } | numbers
