"""Figures 3 and 6: `python jobs/text_contamination.py [CONFIG.yaml] data=DATA [KEY=VALUE ...]`."""

from runner.cli import job

if __name__ == "__main__":
    job("text_contamination")
