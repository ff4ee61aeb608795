"""Typed settings, and the files and overrides that fill them."""
