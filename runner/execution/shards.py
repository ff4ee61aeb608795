"""Cut missing cells into shards, and put those in order."""

import math
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pandas as pd

from runner.encoders.image import ImageEncoder
from runner.evaluators.base import Evaluator
from runner.execution.slots import Slots
from runner.execution.work import Work
from runner.store.shards import Shelf

SHORTEST_SHARE = 0.2  # of the longest shard: smaller batches multiply less efficiently
# For each minute that a chunk may take. Smaller chunks would leave a GPU waiting between them.
MOST_IMAGES = {"cpu": 4096, "mps": 4096, "cuda": 16384}
MOST_NUMBERS = 1 << 24


@dataclass(frozen=True, eq=False)
class Assignment:
    """What the shards of one experiment share. It is sent to the workers once."""

    evaluator: Evaluator
    shelf: Shelf
    writer: str
    """This run's name, which its shards bear."""
    seen: frozenset[str]
    """The shards that the plan has allowed for."""


@dataclass(frozen=True)
class Shard:
    assignment: Assignment
    cells: pd.DataFrame
    flops: float


def cut_shards(works: Iterable[Work], slots: Slots, writer: str) -> dict[Work, list[Shard]]:
    todo = {work: work.to_compute() for work in works}
    left = sum(cells["flops"].sum() for cells in todo.values())
    shards: dict[Work, list[Shard]] = {work: [] for work in todo}
    for work, missing in todo.items():
        assignment = Assignment(work.evaluator, work.shelf, writer, work.seen)
        for _, cells in sorted(missing.groupby("batch"), key=lambda group: len(group[1])):
            each = cells["flops"].mean()
            for part in _cut(cells, each, left, slots):
                # A slice of Arrow-backed columns would carry the whole grid's buffers along.
                own = pd.DataFrame(part[[*work.evaluator.inputs, "key"]].to_dict("list"))
                shards[work].append(Shard(assignment, own, len(part) * each))
            left -= len(cells) * each
    return shards


def in_order(shards: Iterable[Shard]) -> list[Shard]:
    """Model by model, so that workers seldom load one, and the long ones first.

    Otherwise the order is random: two jobs on one grid then seldom start on the same cells, and
    each can skip what the other has stored.
    """
    models: dict[object, int] = {}
    chance = random.Random()

    def place(shard: Shard) -> tuple[int, int, float]:
        model = models.setdefault(shard.assignment.evaluator.encoder, len(models))
        return model, -round(2 * math.log2(shard.flops)), chance.random()

    return sorted(shards, key=place)


def cut_images(images: pd.DataFrame, encoder: ImageEncoder, slots: Slots) -> list[pd.DataFrame]:
    """However fast the model, a chunk's vectors stay small."""
    most = min(MOST_IMAGES[slots.device], max(1, MOST_NUMBERS // encoder.numbers))
    each = max(encoder.flops, 60 * slots.flops_a_second / most)
    return list(_cut(images, each, len(images) * each, slots))


def _cut(rows: pd.DataFrame, each: float, left: float, slots: Slots) -> Iterator[pd.DataFrame]:
    """Parts shrink as the operations `left` in the run do, so that workers finish together."""
    longest = slots.seconds * slots.flops_a_second
    while len(rows):
        wanted = min(max(left / (2 * slots.count), SHORTEST_SHARE * longest), longest)
        size = -(-len(rows) // max(1, round(len(rows) * each / wanted)))
        yield rows.iloc[:size]
        rows, left = rows.iloc[size:], left - size * each
