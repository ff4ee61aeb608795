"""The programs that pip can't install, from conda-forge."""

import shutil
import subprocess
from pathlib import Path

from platformdirs import PlatformDirs

from infra.stack.errors import StackError

PACKAGES = ("postgresql=18", "seaweedfs=4.18")
# Root gets the system's folders, since PostgreSQL's account can't enter root's home.
FOLDERS = PlatformDirs("clipskew-stack", use_site_for_root=True)
PREFIX = FOLDERS.user_cache_path / "-".join(PACKAGES).replace("=", "")
_INSTALLED = PREFIX / "installed"


def install() -> None:
    if _INSTALLED.exists():
        return
    installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if installer is None:
        raise StackError(
            "SeaweedFS and PostgreSQL come from conda-forge, which needs micromamba, mamba or "
            "conda on the PATH. Install one of them, and run this again."
        )
    if PREFIX.exists():  # an install that was cut short
        shutil.rmtree(PREFIX)
    create = [installer, "create", "--quiet", "--yes", f"--prefix={PREFIX}"]
    create += ["--override-channels", "--channel=conda-forge", *PACKAGES]
    if subprocess.run(create, umask=0o022).returncode:
        raise StackError(f"{installer} could not install {' and '.join(PACKAGES)}.")
    _INSTALLED.touch()


def tool(name: str) -> Path:
    if not _INSTALLED.exists():
        raise StackError(f"{name} is not installed. Run `make stack-tools`.")
    return PREFIX / "bin" / name
