"""A script that ends the given processes once its standard input closes.

The driver holds the other end, which closes however the driver dies. Most of a private Ray dies
with it, but the raylet's agents would live on, trying to report to processes that are gone.
"""

import sys
from contextlib import suppress

import psutil


def main() -> None:
    processes = []
    for pid in sys.argv[1:]:
        with suppress(psutil.NoSuchProcess):
            processes.append(psutil.Process(int(pid)))  # which guards against the id's reuse
    sys.stdin.read()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


if __name__ == "__main__":
    main()
