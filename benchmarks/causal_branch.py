"""The causal branch beside its loop over confounders, forward and backward."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from benchmarks.plain_causal import looped
from benchmarks.timing import wait_for_device
from runner.core.causal import CausalBranch
from runner.core.hardware import allowed_cpus, best_device, dedicate_process

LABELS, CONFOUNDERS, WIDTH, HEADS = 171, 80, 256, 4


def step(
    forward: Callable[..., Tensor], inputs: list[Tensor], weights: list[Tensor]
) -> list[Tensor]:
    logits = forward(*inputs)
    wanted = [*inputs[:2], *weights]
    return [logits, *torch.autograd.grad(logits.square().sum(), wanted, materialize_grads=True)]


def seconds(work: Callable[[], object], rounds: int) -> float:
    times = []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        work()
        wait_for_device()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=16)
    images, device = parser.parse_args().images, best_device()
    dedicate_process(allowed_cpus())
    for form in ("literal", "interacting"):
        for dtype in (torch.float64, torch.float32):
            torch.manual_seed(0)
            branch = CausalBranch(LABELS, WIDTH, HEADS, form).to(device, dtype)
            shapes = (images, LABELS, WIDTH), (CONFOUNDERS, WIDTH), (CONFOUNDERS,)
            x, confounders, priors = (torch.randn(s, dtype=dtype, device=device) for s in shapes)
            inputs = [x.requires_grad_(), confounders.requires_grad_(), priors.softmax(0)]
            ours, loop = (
                partial(step, forward, inputs, list(branch.parameters()))
                for forward in (branch, partial(looped, branch))
            )
            gap = max((a - b).abs().max().item() for a, b in zip(ours(), loop(), strict=True))
            fast, slow = seconds(ours, 9), seconds(loop, 2)
            print(
                f"{form:12} {dtype}  {1e3 * fast:6.1f} ms against {1e3 * slow:6.0f} ms, "
                f"{slow / fast:4.0f}×; logits and gradients differ by at most {gap:.0e}"
            )


if __name__ == "__main__":
    main()
