"""Put the shipped configs and the commit into built distributions."""

import runpy
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ShipWithPackage(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # which finds both in the checkout
            return
        package = Path(self.root, "runner")
        if self.target_name == "wheel":
            build_data["force_include"]["configs"] = "runner/configs"
        commit = runpy.run_path(str(package / "provenance.py"))["commit_of"](package)
        if commit and not (package / "COMMIT").exists():
            self._scratch = tempfile.TemporaryDirectory()
            record = Path(self._scratch.name, "COMMIT")
            record.write_text(commit)
            build_data["force_include"][str(record)] = "runner/COMMIT"
