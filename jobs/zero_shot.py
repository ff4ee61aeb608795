"""Tables 6 and 7: `python jobs/zero_shot.py [CONFIG.yaml] data=DATA [KEY=VALUE ...]`."""

from runner.cli import job

if __name__ == "__main__":
    job("zero_shot")
