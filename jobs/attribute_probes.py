"""Figure 2: `python jobs/attribute_probes.py [CONFIG.yaml] data=DATA [KEY=VALUE ...]`."""

from runner.cli import job

if __name__ == "__main__":
    job("attribute_probes")
