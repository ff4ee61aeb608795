"""Pair-steps a second: our kernel, Algorithm 1 as written, and the matrix-product ceiling.

Needs only torch and open_clip, and no download: the weights are random, of the real shapes.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import open_clip
import torch

from benchmarks import stock
from benchmarks.timing import Crew, Task, matrix_products, wait_for_device
from runner.core.hardware import allowed_cpus, best_device, device_name, resolve_precision
from runner.core.promptcraft import BATCH_TOKENS, batches, optimise_embeddings
from runner.core.text_tower import TextTower
from runner.encoders.text import stock_text_tower, text_shape

GRID = {7: 4252, 8: 285}
"""The default grid's pairs, by the tokens in their initial prompt."""
_GRID_STEPS = 100


@cache
def _stock_tower(model: str, device: str) -> Any:
    return stock_text_tower(open_clip.get_model_config(model)).requires_grad_(False).to(device)


def _pairs(text: Any, count: int, length: int) -> tuple[torch.Tensor, torch.Tensor]:
    tokens = torch.zeros(count, text.context_length, dtype=torch.long)
    tokens[:, :length] = torch.randint(1000, 40000, (count, length))
    tokens[:, length - 1] = text.vocab_size - 1
    device = text.positional_embedding.device
    return tokens.to(device), torch.randn(count, text.output_dim, device=device)


@cache
def _our_tower(model: str, device: str, precision: str) -> TextTower:
    shape = text_shape(open_clip.get_model_config(model))
    return TextTower(shape, _stock_tower(model, device).state_dict(), getattr(torch, precision))


def ours(model: str, device: str, precision: str, length: int, pairs: int, steps: int) -> Task:
    text, tower = _stock_tower(model, device), _our_tower(model, device, precision)
    tokens, targets = _pairs(text, pairs, length)
    initial = text.token_embedding(tokens[:, :length])

    def task() -> float:
        optimise_embeddings(tower, initial, targets, steps=steps, lr=0.01, cosine_weight=1)
        return steps * len(tokens)

    return task


def grid_seconds(model: str, device: str, precision: str, rounds: int) -> list[float]:
    """The default grid's batches, again and again. The first time includes every first use."""
    tasks = [
        ours(model, device, precision, length, part.stop - part.start, _GRID_STEPS)
        for length, pairs in GRID.items()
        for part in batches(pairs, length, BATCH_TOKENS[device])
    ]
    seconds = []
    for _ in range(1 + rounds):
        wait_for_device()
        start = time.perf_counter()
        for task in tasks:
            task()
        wait_for_device()
        seconds.append(time.perf_counter() - start)
    return seconds


def as_written(model: str, device: str, length: int, pairs: int, autocast: bool) -> Task:
    text, steps = _stock_tower(model, device), 5 if pairs == 1 else 1
    tokens, targets = _pairs(text, pairs, length)

    def task() -> float:
        stock.algorithm_1(text, tokens, targets, steps, autocast=autocast)
        return steps * pairs

    return task


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="ViT-B-32-quickgelu")
    parser.add_argument("--device", default=best_device())
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--length", type=int, default=7, help="tokens, with start and end")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--grid", action="store_true", help="time the whole grid on a CPU too")
    options = parser.parse_args()
    model, device, length = options.model, options.device, options.length
    precision = resolve_precision(options.precision, device)
    shape = text_shape(open_clip.get_model_config(model))

    # Each baseline gets the better of one process on every core and one process a core.
    crews = [Crew(n) for n in sorted({1, allowed_cpus() if device == "cpu" else 1})]
    product = partial(matrix_products, device, precision, BATCH_TOKENS[device], shape.width)
    stock_loop = partial(as_written, model, device, length)
    batch = 16 if device == "cpu" else 512
    # A graph is recorded once a batch, so on a GPU a task has as many steps as a real one.
    pairs, steps = BATCH_TOKENS[device] // length, _GRID_STEPS if device == "cuda" else 5
    contenders: dict[str, list[tuple[Crew, Callable[[], Task]]]] = {
        "ours": [(crews[-1], partial(ours, model, device, precision, length, pairs, steps))],
        "ceiling": [(crews[-1], partial(product, packed)) for packed in (True, False)],
        "as written": [(crew, partial(stock_loop, 1, False)) for crew in crews],
        "batched, autocast": [(crew, partial(stock_loop, batch, True)) for crew in crews],
    }
    rounds = [
        {
            name: max(crew.rate(prepare, options.seconds) for crew, prepare in ways)
            for name, ways in contenders.items()
        }
        for _ in range(options.rounds)
    ]
    for crew in crews:
        crew.close()

    rates = {name: statistics.median(each[name] for each in rounds) for name in contenders}
    print(f"{model}, {length} tokens, {precision}, {device_name(device)}, {allowed_cpus()} cores")
    print(f"matrix products: {rates['ceiling'] / 1e9:,.0f} GFLOP/s")
    rates["ceiling"] /= 2 * shape.forward_flops(length)
    for name, rate in rates.items():
        print(f"{name:18} {rate:10,.1f} pair-steps/s   ours / this = {rates['ours'] / rate:.2f}")
    if options.grid or device == "cuda":
        first, *later = grid_seconds(model, device, precision, options.rounds)
        print(
            f"the grid, {sum(GRID.values()):,} pairs × {_GRID_STEPS} steps: "
            f"{statistics.median(later):.2f} s, and {first:.2f} s the first time"
        )


if __name__ == "__main__":
    main()
