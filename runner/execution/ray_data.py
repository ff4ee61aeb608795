"""Ray Data streams chunks of image paths to a pool of embedding actors.

Each actor reads its own files and stores its own shards, so no pixel or vector crosses the object
store, and no core is held back for read tasks.
"""

import logging
import pickle
import warnings
from collections.abc import Callable, Sequence

import pandas as pd
import pyarrow as pa
import ray
import ray.data

from runner.core.hardware import dedicate_process
from runner.errors import RunError
from runner.evaluators.embedding import ChunkOutcome, Embedder, EmbeddingJob
from runner.execution.site import Site
from runner.execution.slots import RETRIES, Slots


class EmbeddingActor:
    def __init__(self, job: EmbeddingJob, slots: Slots, site: Site) -> None:
        self._problem = site.admit()
        # Beside a GPU, the cores go to decoding, one image each.
        dedicate_process(1 if slots.gpus else slots.threads)
        self._embed = Embedder(job, slots.device, slots.threads)

    def __call__(self, chunk: pa.Table) -> pa.Table:
        outcome: ChunkOutcome | Exception
        try:
            outcome = RunError(self._problem) if self._problem else self._embed(chunk.to_pandas())
        except OSError as error:  # the disk or S3, which the driver reports without a traceback
            outcome = error
        node = ray.get_runtime_context().get_node_id()
        return pa.table({"outcome": [pickle.dumps(outcome)], "node": [node]})


def embed_chunks(
    job: EmbeddingJob,
    chunks: Sequence[pd.DataFrame],
    slots: Slots,
    site: Site,
    can_grow: bool,
    record: Callable[[ChunkOutcome], None],
) -> set[str]:
    """Returns the nodes that did the work. A pool that `can_grow` takes those that join."""
    context = ray.data.DataContext.get_current().copy()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.enable_auto_log_stats = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    actors, nodes = min(slots.count, len(chunks)), set[str]()
    with ray.data.DataContext.current(context), warnings.catch_warnings():
        # A chunk that crashes its actor is retried without end by default. The only way to bound
        # that goes in Ray 2.64.
        warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
        blocks = ray.data.from_arrow([pa.table(chunk.to_dict("list")) for chunk in chunks])
        outcomes = blocks.map_batches(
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
        try:
            for batch in outcomes.iter_batches(
                batch_size=None, batch_format="pyarrow", prefetch_batches=0
            ):
                nodes.update(pa.table(batch)["node"].to_pylist())
                for pickled in pa.table(batch)["outcome"].to_pylist():
                    if isinstance(outcome := pickle.loads(pickled), Exception):
                        raise outcome
                    record(outcome)
        except ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise RunError(f"Embedding failed, and what was done is stored: {cause}") from error
    return nodes
