"""MLflow: a view of runs, written by the driver alone. The only package that imports it."""

from runner.tracking.runs import Findings, Plan
from runner.tracking.tracker import Tracker

__all__ = ["Findings", "Plan", "Tracker"]
