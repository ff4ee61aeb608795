"""Readers of users' data files. No tensors."""
