"""Tables 2, 4 and 5: `python jobs/visual_distiller.py [CONFIG.yaml] data=DATA [KEY=VALUE ...]`."""

from runner.cli import job

if __name__ == "__main__":
    job("visual_distiller")
