"""Join the user's Ray cluster, or start a private one that listens on loopback alone."""

import logging
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import psutil
import ray
import torch
from ray._private import ray_constants
from ray._private.node import Node as RayNode
from ray._private.utils import get_num_cpus
from ray.exceptions import AuthenticationError

from runner.core.hardware import allowed_cpus
from runner.errors import RunError
from runner.execution import reaper
from runner.execution.slots import Node, local_device

# Only shards' inputs pass through the object store, and Ray's default takes 30% of memory.
OBJECT_STORE_BYTES = 256 << 20


@contextmanager
def connect(private: bool, device: str) -> Iterator[None]:
    """A connection that the caller already had stays open."""
    if ray.is_initialized():
        yield
        return
    with ExitStack() as cleanup:
        on_sigterm = signal.getsignal(signal.SIGTERM)
        try:
            if private:
                _start_private(device)
                cleanup.enter_context(_reaper())
            else:
                _join()
            if callable(on_sigterm) and signal.getsignal(signal.SIGTERM) is not on_sigterm:
                signal.signal(signal.SIGTERM, on_sigterm)  # Ray has put its own in place
            yield
        finally:
            ray.shutdown()


def _join() -> None:
    try:
        ray.init(logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, AuthenticationError) as error:
        raise RunError(f"Can't join the Ray cluster that RAY_ADDRESS names: {error}") from error


def _start_private(device: str) -> None:
    gpus = torch.cuda.device_count() if local_device(device) == "cuda" else 0
    with (
        # Otherwise Ray looks for an outside route and listens on that address.
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        mock.patch.dict(os.environ, {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}),
        # Without a dashboard this process only gathers usage statistics. It probes cloud
        # metadata addresses even when they are switched off, and no setting stops it.
        mock.patch.object(RayNode, "start_api_server"),
    ):
        ray.init(
            address="local",
            num_cpus=max(1, min(allowed_cpus(), int(get_num_cpus(True)))),
            num_gpus=gpus,
            object_store_memory=OBJECT_STORE_BYTES,
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
        )


def _reaper() -> subprocess.Popen[bytes]:
    node: Any = ray._private.worker.global_worker.node
    raylet = psutil.Process(node.all_processes[ray_constants.PROCESS_TYPE_RAYLET][0].process.pid)
    command = [
        sys.executable,
        "-P",
        reaper.__file__,
        *(str(p.pid) for p in raylet.children(recursive=True)),
    ]
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)


def nodes() -> list[Node]:
    resources = (node["Resources"] for node in ray.nodes() if node["Alive"])
    return [Node(int(r.get("CPU", 0)), int(r.get("GPU", 0)), r.get("memory", 0)) for r in resources]
