"""Ways of fitting a classifier to cached vectors, and what a user's own method imports."""

from runner.core.classifier import Linear
from runner.core.probes import balancing_weights
from runner.methods.base import Candidate, Method, NotApplicable, method
from runner.methods.data import Data

__all__ = ["Candidate", "Data", "Linear", "Method", "NotApplicable", "balancing_weights", "method"]
