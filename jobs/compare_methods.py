"""Every method: `python jobs/compare_methods.py [CONFIG.yaml] data=DATA [KEY=VALUE ...]`."""

from runner.cli import job

if __name__ == "__main__":
    job("compare_methods")
