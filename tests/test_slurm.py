"""infra/slurm.sh under bash, with Slurm's variables and a stand-in for scontrol."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import CLIPSKEW, ROOT, summary_of

# Says what it was given, and takes a moment to store its work when it is told to stop.
SLOW_RUN = f"""#!{sys.executable}
import json, os, signal, sys, time

def stop(*_):
    time.sleep(0.3)
    print("stored")
    sys.exit(1)

signal.signal(signal.SIGTERM, stop)
print(json.dumps([sys.argv[1:], dict(os.environ)]), flush=True)
time.sleep(60) if sys.argv[2] == "long" else sys.exit(int(sys.argv[2]))
"""


@pytest.fixture
def sbatch(tmp_path):
    def submit(*arguments, program=SLOW_RUN, **variables):
        for name, text in {
            "scontrol": '#!/bin/sh\necho "scontrol $*"',
            "clipskew": program,
        }.items():
            if not (tmp_path / name).exists():
                (tmp_path / name).write_text(text)
                (tmp_path / name).chmod(0o755)
        allocation = {"SLURM_JOB_ID": "7", "SLURM_CPUS_ON_NODE": "1", "SLURM_MEM_PER_CPU": "5120"}
        path = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
        return subprocess.Popen(
            ["bash", ROOT / "infra/slurm.sh", *arguments],
            env=os.environ | path | allocation | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    return submit


@pytest.mark.parametrize(
    ("number", "variables", "afterwards"),
    [
        (signal.SIGUSR1, {}, ["scontrol requeue 7"]),
        (
            signal.SIGUSR1,
            {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "3"},
            ["scontrol requeue 7_3"],
        ),
        (signal.SIGUSR1, {"SLURM_RESTART_COUNT": "20"}, []),
        (signal.SIGTERM, {}, []),
    ],
)
def test_a_signal_lets_the_run_store_its_work_and_only_the_time_limit_requeues(
    sbatch, number, variables, afterwards
):
    job = sbatch("long", **variables)
    job.stdout.readline()
    job.send_signal(number)
    assert job.stdout.read().splitlines() == ["stored", *afterwards]
    assert job.wait() == 1


def test_jobs_share_no_ray_and_pass_on_their_arguments_and_status(sbatch, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    jobs = [
        sbatch("0", "words=[a, b]", RAY_ADDRESS="auto"),
        sbatch("2", SLURM_MEM_PER_NODE="0", CUDA_VISIBLE_DEVICES="2,3"),
    ]
    (arguments, one), (_, other) = (json.loads(job.communicate()[0]) for job in jobs)
    assert [job.returncode for job in jobs] == [0, 2]
    assert arguments == ["run", "0", "words=[a, b]"] and one["RAY_ADDRESS"] == "local"
    assert json.loads(one["RAY_OVERRIDE_RESOURCES"]) == {"CPU": 1, "memory": 4 << 30}
    assert json.loads(other["RAY_OVERRIDE_RESOURCES"]) == {"CPU": 1}
    assert (one["CUDA_VISIBLE_DEVICES"], other["CUDA_VISIBLE_DEVICES"]) == ("", "2,3")
    assert all(one[name] != other[name] for name in ("RAY_TMPDIR", "RAY_AUTH_TOKEN"))
    assert not Path(one["RAY_TMPDIR"]).exists()


def test_two_real_jobs_on_one_node_keep_to_one_core_each_and_share_a_store(sbatch, tiny, tmp_path):
    real = f'#!/bin/sh\nexec "{CLIPSKEW}" "$@"'
    grid = ["promptcraft_grid", f"model={tiny}", "words=[cat, dog]", "template={}", "steps=2"]
    jobs = [
        sbatch(*grid, f"lr={lr}", "executor=ray", "--out", tmp_path / lr, program=real)
        for lr in ("0.01", "0.02")
    ]
    for job, said in [(job, job.communicate(timeout=300)[0]) for job in jobs]:
        assert job.returncode == 0 and "on 1 × 1 thread" in said, said
    sbatch(*grid, "lr=[0.01, 0.02]", "--out", tmp_path / "both").communicate(timeout=300)
    both = summary_of(tmp_path / "both")
    assert (both["cells_computed"], both["cells_reused"]) == (0, 8)
