"""Questions to a Ray cluster, before work is sent to it and when none comes back."""

import time
from typing import Any

import ray
from ray.core.generated import autoscaler_pb2
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from runner.errors import RunError
from runner.execution.site import Site
from runner.execution.slots import Slots
from runner.store.places import check_writable

_WORKERS = ("Trainable", "ShardTrial", "EmbeddingActor")
_NODE_SECONDS = 120
_AUTOSCALER_SECONDS = 15  # it decides every five


def check_nodes(site: Site) -> None:
    """A node that joins later, or the only one, is checked as its workers start."""
    if _first_problem(site):
        check_writable(site.store)  # which waits, if S3 is down for everyone
        if problem := _first_problem(site):
            raise RunError(problem)


def _first_problem(site: Site) -> str | None:
    nodes = [n for n in ray.nodes() if n["Alive"] and {"CPU", "GPU"} & n["Resources"].keys()]
    if len(nodes) < 2:
        return None
    check: Any = ray.remote(num_cpus=0, max_retries=0)(lambda site: site.problem())
    asked = {
        node["NodeManagerAddress"] + " " + node["NodeID"][:8]: check.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote(site)
        for node in nodes
    }
    ray.wait(list(asked.values()), num_returns=len(asked), timeout=_NODE_SECONDS)
    for node, answer in asked.items():
        try:
            problem = ray.get(answer, timeout=0)
        except (ray.exceptions.RayTaskError, ray.exceptions.RuntimeEnvSetupError) as error:
            problem = (
                "A node can't run the driver's code. Install one version of clipskew everywhere, "
                "or submit from the checkout with --working-dir . "
                f"({str(error).strip().splitlines()[-1]})"
            )
        except ray.exceptions.RayError:
            continue  # It is leaving, as spot nodes do.
        if problem:
            return f"{problem} (Ray's node {node})"
    return None


def check_gpus_can_join() -> None:
    """For a cluster that has none now."""
    fix = "Add a GPU node, or use device=auto."
    # Only an autoscaler or KubeRay gives its nodes types.
    if not any(
        n.ray_node_type_name not in ("", f"node_{n.node_id.hex()}")
        for n in _status().cluster_resource_state.node_states
    ):
        raise RunError(f"device=cuda, but the cluster has no GPU, and no autoscaler. {fix}")
    request, deadline = placement_group([{"GPU": 1}]), time.monotonic() + _AUTOSCALER_SECONDS
    try:
        while not request.wait(1) and time.monotonic() < deadline:
            state = _status().autoscaling_state
            for refused in state.infeasible_gang_resource_requests:
                if request.id.hex() in refused.details:
                    raise RunError(
                        "device=cuda, but the autoscaler has no group with GPUs that can grow. "
                        f"{fix}"
                    )
            if state.pending_instance_requests or state.pending_instances:
                return
    finally:
        remove_placement_group(request)


def _status() -> Any:
    """The autoscaler's own record, of which Ray's SDK drops the requests that it refused."""
    messages: Any = autoscaler_pb2
    cluster: Any = ray._private.worker.global_worker
    return messages.GetClusterStatusReply.FromString(cluster.gcs_client.get_cluster_status(30))


def waiting_for(slots: Slots) -> str:
    kind, needed = ("GPU", slots.gpus) if slots.gpus else ("CPU", slots.threads)
    sizes = [node["Resources"].get(kind, 0) for node in ray.nodes() if node["Alive"]]
    if max(sizes, default=0) < needed:
        return f"The run waits for a node with {needed:g} {kind} to join. See `ray status`."
    if not (workers := _workers()):
        free = ray.available_resources().get(kind, 0)
        return (
            f"The run waits for a worker to start on {needed:g} {kind}. The cluster has "
            f"{sum(sizes):g}, of which {free:g} are free. `ray status` shows who holds the rest."
        )
    return (
        f"The run waits for {workers} workers that do not answer. Ray's dashboard has their logs."
    )


def _workers() -> int:
    job = ray.JobID.from_hex(ray.get_runtime_context().get_job_id())
    actors = ray._private.state.actors(job_id=job, actor_state_name="ALIVE").values()
    return sum(any(name in a["ActorClassName"] for name in _WORKERS) for a in actors)
