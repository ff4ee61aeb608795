"""One run's compute: embed the missing images and run the missing cells, inline or on Ray."""

import logging
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Self

import pandas as pd

from runner.config.schema import StudyConfig
from runner.errors import RunError
from runner.execution.progress import Progress
from runner.execution.work import Work
from runner.store.features import StoredFeatures

if TYPE_CHECKING:
    from runner.encoders.image import ImageEncoder
    from runner.execution.images import ImageWork
    from runner.execution.slots import Node, Slots

RAY_START_SECONDS = 20
DECODE_SECONDS = 0.002  # for a small photograph

log = logging.getLogger(__name__)


class Session:
    """Ray starts at most once, when some work first needs it.

    PyTorch is imported only then too, so that bad input is refused quickly.
    """

    def __init__(self, store: Path, config: StudyConfig, dry_run: bool = False) -> None:
        self.store, self.dry_run = store, dry_run
        self.images_embedded = self.images_reused = 0
        executor, self._device = config.executor, config.device
        self._gpus_per_trial = config.gpus_per_trial
        self._has_cluster = _has_cluster()
        self._asked = "ray" if executor == "auto" and self._has_cluster else executor
        self._nodes: list[Node] | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def executor(self) -> str:
        return "ray" if self._asked == "ray" or self._nodes is not None else "inline"

    def embed(
        self, images: pd.DataFrame, encoder: "ImageEncoder", precision: str
    ) -> tuple[StoredFeatures, pd.Series]:
        from runner.execution.images import ImageWork

        work = ImageWork(images, encoder, precision, self.store)
        embedded = len(todo := work.to_embed())
        if embedded and not self.dry_run:
            log.info("%s: %d of %d images to read.", encoder.model, len(todo), len(images))
            embedded = self._embed(work, todo)
            work.refresh()
            if lost := len(work.to_embed()):
                raise RunError(
                    f"{lost:,} images were embedded, but are not in the store. Does every node "
                    "share its folder?"
                )
        problems = work.problems()
        self.images_embedded += embedded
        self.images_reused += len(images) - embedded - len(problems)
        return work.features(), problems

    def _embed(self, work: "ImageWork", todo: pd.DataFrame) -> int:
        from runner.evaluators.embedding import ChunkOutcome, Embedder
        from runner.execution.shards import cut_images

        job, outcomes = work.job(), []
        slots = self._slots(
            len(todo) * job.encoder.flops, job.worker_bytes, len(todo) * DECODE_SECONDS
        )
        chunks = cut_images(todo, job.encoder.flops, slots)

        def record(outcome: ChunkOutcome) -> None:
            outcomes.append(outcome.embedded)
            work.unreadable |= outcome.unreadable
            progress.record(outcome.images, outcome.images, outcome.seconds, outcome.unreadable)

        with Progress("images", len(todo), len(todo), min(slots.count, len(chunks))) as progress:
            if slots.on_ray:
                from runner.execution.ray_data import embed_chunks

                log.info("Ray Data: %d chunks on %s.", len(chunks), slots)
                embed_chunks(job, chunks, slots, record)
            else:
                embedder = Embedder(job, slots.device, slots.threads)
                for chunk in chunks:
                    record(embedder(chunk))
        return sum(outcomes)

    def compute(self, works: Sequence[Work]) -> dict[str, str]:
        """Fill the store. Returns the key of each cell that failed, and why."""
        from runner.execution.shards import Outcome, Shard, cut_shards, run_shard

        flops = sum(work.to_compute()["flops"].sum() for work in works)
        slots = self._slots(flops, max(work.evaluator.worker_bytes for work in works))
        shards = cut_shards(works, slots)
        cells = sum(len(shard.cells) for shard in shards)

        def record(shard: Shard, outcome: Outcome) -> None:
            progress.record(len(shard.cells), shard.flops, outcome.seconds, outcome.failures)

        with Progress("cells", cells, flops, min(slots.count, len(shards))) as progress:
            if slots.on_ray:
                from runner.execution.ray_tune import run_trials

                log.info("Ray Tune: %d trials on %s.", len(shards), slots)
                run_trials(shards, slots, record)
            else:
                for shard in shards:
                    record(shard, run_shard(shard, slots.device))
        return progress.failures

    def _slots(self, flops: float, worker_bytes: int, other_seconds: float = 0) -> "Slots":
        """`auto` is Ray, unless there is no cluster and starting workers would outlast the work."""
        from runner.execution.slots import cluster_slots, inline_slots

        if self._asked != "ray":
            inline = inline_slots(self._device)
            seconds = flops / inline.flops_a_second + other_seconds
            if self._asked == "inline" or seconds < RAY_START_SECONDS:
                return inline
        if self._nodes is None:
            from runner.execution.ray_cluster import connect

            self._nodes = self._cleanup.enter_context(connect(not self._has_cluster, self._device))
        slots = cluster_slots(self._nodes, self._device, self._gpus_per_trial, worker_bytes)
        if slots.gpus and not any(node.gpus for node in self._nodes):
            log.info("The cluster has no GPU yet. Waiting for one to join.")
        return slots


def _has_cluster() -> bool:
    """Whether the user named a cluster or connected to one. A Ray job has RAY_ADDRESS set."""
    connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return connected or os.environ.get("RAY_ADDRESS", "local") not in ("", "local")
