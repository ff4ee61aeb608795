"""Figure 1: `python jobs/background_removal.py [CONFIG.yaml] data=DATA [KEY=VALUE ...]`."""

from runner.cli import job

if __name__ == "__main__":
    job("background_removal")
