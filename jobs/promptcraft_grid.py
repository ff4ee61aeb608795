"""Figure 4's grid: `python jobs/promptcraft_grid.py [CONFIG.yaml] [KEY=VALUE ...]`."""

from runner.cli import job

if __name__ == "__main__":
    job("promptcraft_grid")
