"""S3, PostgreSQL, MLflow and two Ray nodes on loopback, without containers."""

from infra.stack.errors import StackError
from infra.stack.lifecycle import Stack, throwaway
from infra.stack.processes import process_tree
from infra.stack.settings import free_port

__all__ = ["Stack", "StackError", "free_port", "process_tree", "throwaway"]
