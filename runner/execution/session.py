"""One run's compute: embed the missing images and run the missing cells, inline or on Ray."""

import dataclasses
import logging
import os
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Self, TypeVar

import pandas as pd

from runner import locations, provenance
from runner.config.images import ImageConfig
from runner.config.schema import StudyConfig
from runner.errors import RunError
from runner.execution.progress import Progress
from runner.execution.site import Site
from runner.execution.stall import patience
from runner.execution.work import Work
from runner.store import spool
from runner.store.features import StoredFeatures
from runner.store.places import marked
from runner.store.shards import Indexes

if TYPE_CHECKING:
    from runner.encoders.image import ImageEncoder
    from runner.execution.images import ImageWork
    from runner.execution.slots import Slots

T = TypeVar("T")

# Starting Ray and its workers takes about 20 s, and estimates are up to three times too long.
RAY_START_SECONDS = 60
DECODE_SECONDS = 0.002  # for a small photograph
_REPAIRS = 3

log = logging.getLogger(__name__)


class Session:
    """Ray starts at most once, when some work first needs it.

    PyTorch is imported only then too, so that bad input is refused quickly.
    """

    def __init__(
        self,
        store: str,
        config: StudyConfig,
        dry_run: bool = False,
        checks: Sequence[Callable[[], None]] = (),
    ) -> None:
        """`checks` run before the first compute, and never if there is none."""
        self.store, self.dry_run, self._config, self._checks = store, dry_run, config, checks
        self.images_embedded = self._images_used = 0
        self.nodes_used: set[str] = set()
        self.compute_seconds = 0.0
        """The workers' time, as if it had been shared out perfectly."""
        self._has_cluster = _has_cluster()
        self._asked = "ray" if config.executor == "auto" and self._has_cluster else config.executor
        self._site: Site | None = None
        self._connected = False
        self._images: list[ImageWork] = []
        self._indexes = Indexes()
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()
        spool.kept.clear()

    @property
    def executor(self) -> str:
        return "ray" if self._asked == "ray" or self._connected else "inline"

    @property
    def images_reused(self) -> int:
        """An image that was embedded before a repair was not reused after it."""
        return max(0, self._images_used - self.images_embedded)

    def check(self) -> Site:
        """That what is computed could be kept."""
        if self._site is None:
            marker = self._cleanup.enter_context(marked(self.store))
            for check in self._checks:
                check()
            self._site = Site(provenance.source_digest(), self.store, marker)
        return self._site

    def healing(self, attempt: Callable[[], T]) -> T:
        """Damage to stored features shows when they are used. A further attempt makes them anew."""
        for _ in range(_REPAIRS):
            try:
                return attempt()
            except RunError:
                if not any(work.lost_shards() for work in self._images):
                    raise
            log.warning("Some stored features were damaged. Making them again.")
            self._images, self._images_used = [], 0
        return attempt()

    def embed(
        self, images: pd.DataFrame, encoder: "ImageEncoder", precision: str
    ) -> tuple[StoredFeatures, pd.Series]:
        from runner.execution.images import ImageWork

        work = ImageWork(images, encoder, precision, self.store, self._indexes)
        embedded = len(todo := work.to_embed())
        if embedded and not self.dry_run:
            log.info("%s: %d of %d images to read.", encoder.model, len(todo), len(images))
            embedded = self._embed(work, todo)
            work.refresh()
            if lost := len(work.to_embed()):
                raise RunError(f"{lost:,} images were embedded, but are no longer in the store.")
        problems = work.problems()
        self._images.append(work)
        self.images_embedded += embedded
        self._images_used += len(images) - len(problems)
        return work.features(), problems

    def _embed(self, work: "ImageWork", todo: pd.DataFrame) -> int:
        from runner.evaluators.embedding import ChunkEmbedder, ChunkOutcome
        from runner.execution.shards import cut_images

        job, outcomes = work.job(), list[int]()
        files = [todo[column].iloc[0] for column in ("path", "mask") if column in todo]
        site = dataclasses.replace(self.check(), files=tuple(files))
        flops, seconds = len(todo) * job.encoder.flops, len(todo) * DECODE_SECONDS
        slots = self._slots(site, self._config.device, flops, job.worker_bytes, seconds)
        chunks = cut_images(todo, job.encoder, slots)
        work.describe_shelf()

        def record(outcome: ChunkOutcome) -> None:
            touch()
            outcomes.append(outcome.embedded)
            self.compute_seconds += outcome.seconds / slots.count
            work.unreadable |= outcome.unreadable
            progress.record(outcome.images, outcome.images, outcome.seconds, outcome.unreadable)

        progress = Progress("images", len(todo), len(todo), min(slots.count, len(chunks)))
        with progress, self._watching(slots) as touch:
            if slots.on_ray:
                from runner.execution.ray_data import embed_chunks

                log.info("Ray Data: %d chunks on %s.", len(chunks), slots)
                self.nodes_used |= embed_chunks(job, chunks, slots, site, self._has_cluster, record)
            else:
                embedder = ChunkEmbedder(job, slots.device, slots.threads)
                for chunk in chunks:
                    record(embedder(chunk))
        return sum(outcomes)

    def fill(self, work: Work) -> None:
        """Compute what the store lacks of one experiment, outside any study."""
        work.refresh()
        if work.is_missing.any() and (failures := self.compute([work], lambda _: None)):
            raise RunError(f"Can't compute the {work.evaluator.name}: {min(failures.values())}")

    def compute(self, works: Sequence[Work], on_done: Callable[[Work], None]) -> dict[str, str]:
        """Fill the store. Returns the key of each cell that failed, and why."""
        from runner.execution.shards import Shard, cut_shards, in_order
        from runner.execution.worker import Outcome, run_shard

        features = self._config.features if isinstance(self._config, ImageConfig) else ""
        site = dataclasses.replace(self.check(), files=(features,) if features else ())
        flops = sum(work.flops_left for work in works)
        device = self._config.device if any(w.evaluator.uses_device for w in works) else "cpu"
        slots = self._slots(site, device, flops, max(work.evaluator.worker_bytes for work in works))
        by_work = cut_shards(works, slots, writer=uuid.uuid4().hex[:8])
        owners = {shard.assignment: work for work, own in by_work.items() for shard in own}
        left = {work: len(own) for work, own in by_work.items()}
        shards = in_order(shard for own in by_work.values() for shard in own)
        locations.in_parallel(Work.describe_shelf, works)

        def record(shard: Shard, outcome: Outcome) -> None:
            if outcome.fatal:
                raise RunError(
                    f"{outcome.fatal}\nWhat is done is stored, and the same command resumes."
                )
            touch()
            self.compute_seconds += outcome.seconds / slots.count
            progress.record(len(shard.cells), shard.flops, outcome.seconds, outcome.failures)
            left[work := owners[shard.assignment]] -= 1
            if not left[work]:
                on_done(work)

        cells = sum(len(shard.cells) for shard in shards)
        units = " and ".join(dict.fromkeys(work.evaluator.unit for work in works))
        progress = Progress(units.replace("_", " "), cells, flops, min(slots.count, len(shards)))
        with progress, self._watching(slots) as touch:
            if slots.on_ray:
                from runner.execution.ray_tune import run_trials

                log.info("Ray Tune: %d trials on %s.", len(shards), slots)
                self.nodes_used |= run_trials(shards, slots, site, record)
            else:
                for shard in shards:
                    record(shard, run_shard(shard.assignment, shard.cells, slots.device))
        return progress.failures

    @contextmanager
    def _watching(self, slots: "Slots") -> Iterator[Callable[[], object]]:
        """Work in this process waits for nobody, however long it takes."""
        if not slots.on_ray:
            yield lambda: None
            return
        from runner.execution.ray_checks import waiting_for

        with patience(self._config.stall_minutes, lambda: waiting_for(slots)) as touch:
            yield touch

    def _slots(
        self, site: Site, device: str, flops: float, worker_bytes: int, other_seconds: float = 0
    ) -> "Slots":
        """`auto` is Ray, unless there is no cluster and starting workers would outlast the work."""
        from runner.execution.slots import cluster_slots, inline_slots

        config = self._config
        if self._asked != "ray":
            inline = inline_slots(device)
            seconds = flops / inline.flops_a_second + other_seconds
            if self._asked == "inline" or seconds < RAY_START_SECONDS:
                return dataclasses.replace(inline, seconds=config.shard_seconds)
        from runner.execution import ray_checks, ray_cluster

        if not self._connected:
            self._cleanup.enter_context(ray_cluster.connect(not self._has_cluster, config.device))
            self._connected = True
        nodes = ray_cluster.nodes()
        slots = cluster_slots(nodes, device, config.gpus_per_trial, worker_bytes)
        if slots.gpus and not any(node.gpus for node in nodes):
            ray_checks.check_gpus_can_join()
            log.info("The cluster has no GPU yet. Waiting for its autoscaler.")
        ray_checks.check_nodes(site)
        return dataclasses.replace(slots, seconds=config.shard_seconds)


def _has_cluster() -> bool:
    """Whether the user named a cluster or connected to one. A Ray job has RAY_ADDRESS set."""
    connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return connected or os.environ.get("RAY_ADDRESS", "local") not in ("", "local")
