"""Each of our paths beside its baseline. Run a module with `python -m benchmarks.NAME`."""
