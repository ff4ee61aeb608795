"""Probes a second: the batched trainer beside a plain `nn.Linear` loop, at CelebA's full size.

The features are generated. It needs only torch, and so runs on a bare GPU host.
"""

import argparse
import resource
import time
from functools import cache, partial

import torch

from benchmarks import plain_probes
from benchmarks.timing import Crew, Task
from runner.core.hardware import allowed_cpus, best_device, dedicate_process, device_name
from runner.core.probes import Probes, Training, Validation, balancing_weights, train_probes

VALIDATION_SHARE = 19_867 / 162_770


@cache
def generated(rows: int, width: int, labels: int, device: str) -> list[plain_probes.Split]:
    """Noisy linear labels, each with four unequal groups. Labels and groups have a row a label."""
    torch.manual_seed(0)
    rules, splits = torch.randn(labels + 1, width) / width**0.5, []
    for count in (rows, int(rows * VALIDATION_SHARE)):
        x = torch.randn(count, width).mul_(0.4).add_(0.1)
        scores = rules @ x.T + 0.2 * torch.randn(labels + 1, count)
        y = (scores[1:] + scores[0] > 0.3).long()
        splits.append((x.to(device), y.to(device), (2 * y + (scores[0] > 0)).to(device)))
    return splits


def ours(splits: list[plain_probes.Split], seeds: int) -> tuple[Probes, float]:
    (x, y, groups), val = splits
    start = time.perf_counter()
    training = Training(x, y, torch.stack([balancing_weights(own) for own in groups]))
    probes = train_probes(
        training, Validation(*val), 2, range(seeds), epochs=20, lr=0.01, batch_size=256
    )
    return Probes(*(tensor.cpu() for tensor in probes)), time.perf_counter() - start


def plain(splits: list[plain_probes.Split], epochs: int = 20) -> torch.nn.Linear:
    train, val = ((x, y[0], groups[0]) for x, y, groups in splits)
    return plain_probes.train(train, val, 2, seed=0, reweighted=True, epochs=epochs)[0]


def plain_epochs(rows: int, width: int, device: str) -> Task:
    def task() -> float:
        plain(generated(rows, width, 1, device), epochs=4)
        return 4

    return task


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default=best_device())
    for name, default in {"rows": 162_770, "width": 768, "labels": 34, "seeds": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    device, count = options.device, options.labels * options.seeds
    dedicate_process(allowed_cpus())
    splits = generated(options.rows, options.width, options.labels, device)
    probes, seconds = ours(splits, options.seeds)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    alone = plain(splits).weight.cpu()
    error = (probes.weight_STCD[0, 0] - alone).norm() / alone.norm()

    # The loop gets the better of one process on every core and one process a core.
    rates = []
    for size in sorted({1, allowed_cpus() if device == "cpu" else 1}):
        crew = Crew(size)
        rates.append(crew.rate(partial(plain_epochs, options.rows, options.width, device), 8))
        crew.close()
    loop = 20 * count / max(rates)
    print(f"{count} probes, {options.rows:,} × {options.width}, {device_name(device)}")
    print(f"ours: {seconds:.1f} s, {memory / 1e9:.2f} GB at the peak, with the features")
    print(f"the loop, from its rate: {loop:.0f} s, or {loop / seconds:.1f} times ours")
    print(f"the first probe's weights differ from the loop's by {error:.1e} of their length")


if __name__ == "__main__":
    main()
