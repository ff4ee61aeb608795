"""The deployment files, as far as they can be checked without an engine or a cloud."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from tests.conftest import ROOT, shell

INFRA = ROOT / "infra"
SECRETS = ("CLIPSKEW_S3_ID", "CLIPSKEW_S3_KEY", "CLIPSKEW_DATABASE_PASSWORD", "RAY_AUTH_TOKEN")


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program} on the PATH")


def load(name):
    return yaml.safe_load((INFRA / name).read_text())


def compose(*files, secrets=SECRETS):
    options = [f"--file={INFRA / file}" for file in files]
    command = ["docker-compose", f"--env-file={os.devnull}", *options, "config", "--format=json"]
    environment = {"PATH": os.environ["PATH"]} | {name: f"<{name}>" for name in secrets}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@needs("docker-compose")
def test_compose_publishes_on_loopback_and_takes_every_secret_from_the_user():
    services = json.loads(compose("compose.yaml").stdout)["services"].values()
    ports = {(p.get("host_ip"), p["target"]) for s in services for p in s.get("ports", [])}
    assert ports == {("127.0.0.1", port) for port in (5000, 8265, 8333)}
    secrets = {
        value
        for service in services
        for name, value in service["environment"].items()
        if re.search("KEY|PASSWORD|TOKEN", name)
    }
    assert secrets == {f"<{name}>" for name in SECRETS}
    assert not any("<" in word for service in services for word in service["command"] or [])


@needs("docker-compose")
@pytest.mark.parametrize("missing", SECRETS)
def test_compose_has_no_default_secret(missing):
    done = compose("compose.yaml", secrets=set(SECRETS) - {missing})
    assert done.returncode != 0 and missing in done.stderr


@needs("docker-compose")
def test_compose_asks_for_gpus_only_with_the_second_file():
    assert "nvidia" not in compose("compose.yaml").stdout
    ray = json.loads(compose("compose.yaml", "compose.gpu.yaml").stdout)["services"]["ray"]
    assert ray["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]


def test_mlflow_in_compose_answers_ray_and_a_browser_and_no_other_name():
    from mlflow.server.security_utils import is_allowed_host_header

    services = load("compose.yaml")["services"]
    options = dict(word.split("=") for word in services["mlflow"]["command"][2:])
    inside = services["ray"]["environment"]["MLFLOW_TRACKING_URI"].removeprefix("http://")
    hosts = (inside, "localhost:5000", "127.0.0.1:5000", "elsewhere.invalid:5000")
    allowed = [is_allowed_host_header(options["--allowed-hosts"].split(","), h) for h in hosts]
    assert allowed == [True, True, True, False]


def test_the_image_is_not_root_and_has_every_telemetry_switch():
    dockerfile = (INFRA / "Dockerfile").read_text()
    assert re.findall(r"^USER (\S+)", dockerfile, re.MULTILINE)[-1] == "1000:1000"
    report = "import json, os; old = {*os.environ}; import runner; "
    report += "print(json.dumps({k: v for k, v in os.environ.items() if k not in old}))"
    switches = json.loads(shell(sys.executable, "-c", report, env={}, cwd=ROOT).stdout)
    in_image = dict(re.findall(r'^(?:ENV| +) (\w+)="?([^"\s]*)', dockerfile, re.MULTILINE))
    assert switches and switches.items() <= in_image.items()


def test_the_rayjob_is_authenticated_unprivileged_and_scales_from_no_gpu():
    job = load("rayjob.yaml")["spec"]
    cluster = job["rayClusterSpec"]
    assert f"\nray=={cluster['rayVersion']}\n" in (ROOT / "constraints.txt").read_text()
    assert (ROOT / job["entrypoint"].split()[1]).exists() and "device=cuda" in job["entrypoint"]
    assert cluster["authOptions"] == {"mode": "token"}
    head, (gpu,) = cluster["headGroupSpec"], cluster["workerGroupSpecs"]
    assert head["serviceType"] == "ClusterIP"
    assert cluster["enableInTreeAutoscaling"] and gpu["minReplicas"] == 0 < gpu["maxReplicas"]
    pods = (head["template"], gpu["template"], job["submitterPodTemplate"])
    containers = [cluster["autoscalerOptions"], *(c for p in pods for c in p["spec"]["containers"])]
    assert all(container["securityContext"]["runAsNonRoot"] for container in containers)


def test_the_aws_file_fits_rays_schema_and_gets_none_of_its_open_defaults():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(load("aws.yaml"))
    validate_config(config)
    assert config["auth_mode"] == "token"
    assert config["head_setup_commands"] == config["worker_setup_commands"] == []
    assert "0.0.0.0" not in json.dumps(config)
    machines = {name: kind["node_config"] for name, kind in config["available_node_types"].items()}
    assert all({"SecurityGroupIds", "IamInstanceProfile"} <= m.keys() for m in machines.values())
    markets = {name: m.get("InstanceMarketOptions") for name, m in machines.items()}
    assert markets == {"head": None, "gpu": {"MarketType": "spot"}}


@needs("shellcheck")
def test_the_shell_scripts_pass_shellcheck():
    shell("shellcheck", INFRA / "slurm.sh", ROOT / ".ci/run")
