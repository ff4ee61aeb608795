"""How many trials fit on some machines, and what each one gets."""

import math
from dataclasses import dataclass

import torch

from runner.core.hardware import best_device
from runner.errors import InputError

RETRIES = 3  # for work whose worker died; work that raised would only raise again
ROUNDS = 3  # Ray retries no work whose worker died while starting, so we hand that in again

# Rough rates that size the shards: operations a second for a CPU thread, or for a whole GPU.
_FLOPS = {"cpu": 2e11, "mps": 2e12, "cuda": 1.5e14}


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int
    memory: float


@dataclass(frozen=True)
class Slots:
    device: str
    count: int
    threads: int
    gpus: float = 0
    on_ray: bool = True
    seconds: float = 60
    """The most that a shard should take, and so that a lost worker should cost."""

    @property
    def flops_a_second(self) -> float:
        share = self.threads if self.device == "cpu" else self.gpus or 1
        return _FLOPS[self.device] * share

    def __str__(self) -> str:
        each = f"{self.gpus:g} GPU" if self.gpus else f"{self.threads} thread"
        return f"{self.count} × {each} ({self.device})"


def local_device(device: str) -> str:
    best = best_device()
    if device not in ("auto", "cpu", best):
        raise InputError(
            f"device={device}, but PyTorch finds no such device here. Use device=auto, or set "
            "RAY_ADDRESS to a cluster that has one."
        )
    return best if device == "auto" else device


def inline_slots(device: str) -> Slots:
    return Slots(local_device(device), count=1, threads=torch.get_num_threads(), on_ray=False)


def cluster_slots(
    nodes: list[Node], device: str, gpus_per_trial: float, worker_bytes: int
) -> Slots:
    """One GPU a trial where there are any. Otherwise one core a trial, as memory allows.

    Single-threaded workers never wait for each other, so they beat one worker with every core.
    """
    gpus = sum(node.gpus for node in nodes)
    if device == "mps" or (device == "auto" and len(nodes) == 1 and best_device() == "mps"):
        return Slots("mps", count=1, threads=max(1, nodes[0].cpus))
    if device == "cuda" or (device == "auto" and gpus):
        a_gpu = int(1 / gpus_per_trial + 1e-9)
        threads = min((node.cpus // (node.gpus * a_gpu) for node in nodes if node.gpus), default=4)
        return Slots("cuda", max(1, gpus) * a_gpu, max(1, threads), gpus_per_trial)
    nodes = [node for node in nodes if node.cpus]
    if not nodes:  # a head without CPUs, whose workers the autoscaler has yet to start
        return Slots("cpu", count=1, threads=1)
    room = [max(1, int(node.memory // worker_bytes)) for node in nodes]
    threads = max(math.ceil(node.cpus / fit) for node, fit in zip(nodes, room, strict=True))
    return Slots("cpu", sum(node.cpus // threads for node in nodes), threads)
