"""Find the shortcuts in labelled vectors, and fit a classifier that ignores them.

`examination.examine` is the way in. Everything here is a function of arrays: no files, no store and
no Ray. docs/audit-method.md explains the method.
"""
