"""Multi-label: `python jobs/causal_multilabel.py [CONFIG.yaml] data=DATA [KEY=VALUE ...]`."""

from runner.cli import job

if __name__ == "__main__":
    job("causal_multilabel")
