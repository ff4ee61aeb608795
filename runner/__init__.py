"""clipskew: find, explain and remove the shortcuts that frozen CLIP models take."""

import os
from typing import TYPE_CHECKING, Any

from runner.errors import InputError, RunError

if TYPE_CHECKING:
    from runner.pipeline import run

__all__ = ["InputError", "RunError", "run"]

# Each of these libraries talks to the outside unasked, and reads its switch on import.
for _name, _value in {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "RAY_DATA_USAGE_DISABLED": "1",
    "RAY_GRAFANA_HOST": "DISABLED",
    "RAY_PROMETHEUS_HOST": "DISABLED",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
}.items():
    os.environ.setdefault(_name, _value)


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `runner.core` and `runner.encoders` load on a bare host.
    if name == "run":
        from runner.pipeline import run

        return run
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
