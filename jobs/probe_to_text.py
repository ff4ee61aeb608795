"""Tables 1, 8, 9: `python jobs/probe_to_text.py [CONFIG.yaml] data=DATA [KEY=VALUE ...]`."""

from runner.cli import job

if __name__ == "__main__":
    job("probe_to_text")
