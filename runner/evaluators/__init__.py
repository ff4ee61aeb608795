"""Batched programs that turn cells into result rows."""
