"""Content keys, and the stored results that alone say what is done."""
