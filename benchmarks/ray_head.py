from infra.stack import free_port

__all__ = ["free_port"]
