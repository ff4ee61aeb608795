"""Ray's real autoscaler, over its provider of pretend machines, with logical GPUs."""

import json
import subprocess

import pandas as pd
import pytest
from ray.autoscaler._private.fake_multi_node import node_provider
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

from infra.stack import Stack, throwaway

pytestmark = pytest.mark.stack


def run_from_zero(folder, resources):
    """A job that asks for GPUs, on a bare head whose one group of workers has these resources."""
    provider = {
        "type": "external",
        "module": f"{node_provider.__name__}.FakeMultiNodeProvider",
        "head_node_id": FAKE_HEAD_NODE_ID,
        "launch_multiple": True,
    }
    provider |= dict.fromkeys(
        ("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"), True
    )
    (folder / "stack").mkdir()
    provider["gcs_address"] = Stack(folder / "stack", ["head"]).variables["RAY_ADDRESS"]
    config = {"cluster_name": "pretend", "provider": provider, "head_node_type": "ray.head.default"}
    config |= {"max_workers": 2, "auth": {}, "idle_timeout_minutes": 5}
    group = {"resources": resources | {"object_store_memory": 100 << 20}, "max_workers": 2}
    commands = (
        "initialization",
        "setup",
        "head_setup",
        "worker_setup",
        "head_start_ray",
        "worker_start_ray",
    )
    config |= {f"{name}_commands": [] for name in commands} | {
        "file_mounts": {},
        "cluster_synced_files": [],
    }
    config["available_node_types"] = {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "workers": group | {"node_config": {}, "min_workers": 0},
    }
    (file := folder / "cluster.json").write_text(json.dumps(config))
    environment = {
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "RAY_NODE_TYPE_NAME": "ray.head.default",
        **dict.fromkeys(
            ("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"), FAKE_HEAD_NODE_ID
        ),
    }
    options = {"head": [f"--autoscaling-config={file}", "--num-cpus=0", "--num-gpus=0"]}
    with throwaway(
        folder / "stack", ["head"], ray_options=options, environment=environment
    ) as stack:
        job = ["python", "-m", "benchmarks.stand_in", "device=cuda", "cells=400", "shard_seconds=1"]
        command = [*stack.submit, "--", *job, "stall_minutes=2", "--out", folder / "out"]
        return subprocess.run(
            command, env=stack.environment, capture_output=True, text=True, timeout=300
        )


def test_gpus_are_scaled_up_from_none_and_each_new_node_gets_work(tmp_path):
    """The first node finishes several shards while the second's worker is starting."""
    done = run_from_zero(tmp_path, {"CPU": 1, "GPU": 1})
    assert done.returncode == 0, done.stdout
    results = pd.read_parquet(tmp_path / "out/results.parquet")
    assert len(results) == 400 and results["node"].nunique() == 2


def test_an_autoscaler_with_no_gpus_to_give_is_refused(tmp_path):
    done = run_from_zero(tmp_path, {"CPU": 1})
    assert done.returncode != 0 and "no group with GPUs" in done.stdout, done.stdout
