"""Ray Data streams chunks of image paths to a pool of embedding actors.

Each actor reads its own files and stores its own shards, so no pixel or vector crosses the object
store, and no core is held back for read tasks.
"""

import logging
import pickle
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
import ray
import ray.data

from runner.core.hardware import dedicate_process
from runner.errors import RunError
from runner.evaluators.embedding import ChunkEmbedder, ChunkOutcome, EmbeddingJob
from runner.execution.site import Site
from runner.execution.slots import RETRIES, ROUNDS, Slots


class EmbeddingActor:
    def __init__(self, job: EmbeddingJob, slots: Slots, site: Site) -> None:
        self._problem = site.admit()
        # Beside a GPU, the cores go to decoding, one image each.
        dedicate_process(1 if slots.gpus else slots.threads)
        self._embed = ChunkEmbedder(job, slots.device, slots.threads)

    def __call__(self, chunk: pa.Table) -> pa.Table:
        outcome: ChunkOutcome | Exception
        try:
            outcome = RunError(self._problem) if self._problem else self._embed(chunk.to_pandas())
        except OSError as error:  # the disk or S3, which the driver reports without a traceback
            outcome = error
        node = ray.get_runtime_context().get_node_id()
        return pa.table(
            {"chunk": chunk["chunk"][:1], "node": [node], "outcome": [pickle.dumps(outcome)]}
        )


def embed_chunks(
    job: EmbeddingJob,
    chunks: Sequence[pd.DataFrame],
    slots: Slots,
    site: Site,
    can_grow: bool,
    record: Callable[[ChunkOutcome], None],
) -> set[str]:
    """Returns the nodes that did the work. A pool that `can_grow` takes those that join."""
    left, nodes = dict(enumerate(chunks)), set[str]()
    for rounds_left in reversed(range(ROUNDS)):
        try:
            for row in _stream(job, left, slots, site, can_grow):
                if isinstance(outcome := pickle.loads(row["outcome"]), Exception):
                    raise outcome
                del left[row["chunk"]]
                nodes.add(row["node"])
                record(outcome)
        except ray.exceptions.RayError as error:
            if not (rounds_left and isinstance(error, ray.exceptions.RayActorError)):
                cause = str(error).strip().splitlines()[-1]
                raise RunError(f"Embedding failed, and what was done is stored: {cause}") from error
        if not left:
            break
    return nodes


def _stream(
    job: EmbeddingJob, chunks: Mapping[int, pd.DataFrame], slots: Slots, site: Site, can_grow: bool
) -> Iterator[dict[str, Any]]:
    context = ray.data.DataContext.get_current().copy()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.enable_auto_log_stats = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    actors = min(slots.count, len(chunks))
    tables = [pa.table(own.assign(chunk=n).to_dict("list")) for n, own in chunks.items()]
    with ray.data.DataContext.current(context), warnings.catch_warnings():
        # A chunk that crashes its actor is retried without end by default. The only way to bound
        # that goes in Ray 2.64.
        warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
        outcomes = ray.data.from_arrow(tables).map_batches(
            EmbeddingActor,
            fn_constructor_args=(job, slots, site),
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(
                min_size=1,
                initial_size=actors,
                max_size=len(chunks) if can_grow else actors,
                max_tasks_in_flight_per_actor=2,
            ),
            num_cpus=0 if slots.gpus else slots.threads,
            num_gpus=slots.gpus,
            max_task_retries=RETRIES,
        )
        for batch in outcomes.iter_batches(
            batch_size=None, batch_format="pyarrow", prefetch_batches=0
        ):
            yield from pa.table(batch).to_pylist()
