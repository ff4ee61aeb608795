"""Rates over the whole machine, and the hardware's matrix-product ceiling."""

import multiprocessing
import time
from collections.abc import Callable
from typing import Any

import torch

from runner.core.hardware import allowed_cpus, dedicate_process
from runner.core.linear import FrozenLinear

Task = Callable[[], float]
"""Does some work, and returns how many units of it."""


class Crew:
    """Processes that do the same thing at once, and share the cores between them."""

    def __init__(self, processes: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.size = processes
        self._pool = context.Pool(
            processes, _start, (allowed_cpus() // processes, context.Barrier(processes))
        )

    def rate(self, prepare: Callable[[], Task], seconds: float) -> float:
        """Units a second over all processes, after one run of the task to warm up."""
        return sum(self._pool.starmap(_measure, [(prepare, seconds)] * self.size, chunksize=1))

    def close(self) -> None:
        self._pool.close()
        self._pool.join()


_barrier: Any = None


def _start(threads: int, barrier: Any) -> None:
    global _barrier
    _barrier = barrier
    dedicate_process(threads)


def _measure(prepare: Callable[[], Task], seconds: float) -> float:
    task = prepare()
    task()
    wait_for_device()
    _barrier.wait()
    start, units = time.perf_counter(), 0.0
    while time.perf_counter() - start < seconds:
        units += task()
        wait_for_device()
    return units / (time.perf_counter() - start)


def wait_for_device() -> None:
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()


def matrix_products(device: str, precision: str, rows: int, width: int, packed: bool) -> Task:
    """Nothing but a transformer's widest product, its operands hot in the cache. Units: FLOPs."""
    dtype = getattr(torch, precision)
    x = torch.randn(rows, width, device=device).to(dtype)
    weight = torch.randn(4 * width, width, device=device).to(dtype)
    product = FrozenLinear(weight, None, dtype) if packed else lambda x: x @ weight.T

    def task() -> float:
        for _ in range(20):
            product(x)
        return 20 * 2 * rows * weight.numel()

    return task
