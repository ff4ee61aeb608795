"""The stack itself: what it exposes, what it keeps, and which processes it ends."""

import json
import os
import socket
import ssl
import subprocess
import sys
from contextlib import suppress
from ipaddress import ip_address

import boto3
import psutil
import psycopg
import pytest
import requests
from botocore.exceptions import ClientError
from mlflow import MlflowClient

from infra.stack import Stack, StackError, throwaway, tools
from infra.stack.postgres import database_uri
from infra.stack.s3 import BUCKET
from infra.stack.settings import HOST
from tests.conftest import ROOT, shell

pytest_plugins = ["tests.stack_fixtures"]
pytestmark = pytest.mark.stack

DESCRIBE_NODES = """
import json, os, ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On

@ray.remote
def describe():
    import huggingface_hub.constants as hub
    names = "CLIPSKEW_STORE", "MLFLOW_TRACKING_URI", "AWS_ENDPOINT_URL", "RAY_USAGE_STATS_ENABLED"
    return [*map(os.environ.get, names), hub.HF_HUB_CACHE]

ray.init()
nodes = [On(node["NodeID"], soft=False) for node in ray.nodes() if node["Alive"]]
answers = ray.get([describe.options(scheduling_strategy=node).remote() for node in nodes])
print("nodes:", json.dumps(answers))
"""


def each_process(stack, read):
    found = []
    for process in stack.processes():
        with suppress(psutil.NoSuchProcess):
            found += read(process)
    return found


def test_a_job_reaches_both_nodes_and_they_know_the_servers(stack):
    from huggingface_hub.constants import HF_HUB_CACHE

    said = shell(*stack.submit, "--", "python", "-c", DESCRIBE_NODES, env=stack.environment).stdout
    (nodes,) = [line[6:] for line in said.splitlines() if line.startswith("nodes:")]
    urls = [stack.settings.url("mlflow"), stack.settings.url("s3")]
    assert json.loads(nodes) == [["s3://clipskew/store", *urls, "0", HF_HUB_CACHE]] * 2


def test_every_listening_socket_is_on_loopback(stack):
    sockets = each_process(stack, lambda process: process.net_connections())
    listening = {s.laddr for s in sockets if s.status == psutil.CONN_LISTEN}
    assert set(stack.settings.ports.values()) <= {address.port for address in listening}
    assert {str(ip_address(a.ip.removeprefix("::ffff:"))) for a in listening} == {HOST}


def test_s3_refuses_a_missing_or_wrong_key(stack):
    url = stack.settings.url("s3")
    assert stack.s3.list_objects_v2(Bucket=BUCKET)["Name"] == BUCKET
    assert requests.get(f"{url}/{BUCKET}").status_code == 403
    guesser = boto3.Session(stack.variables["AWS_ACCESS_KEY_ID"], "wrong")
    with pytest.raises(ClientError, match="SignatureDoesNotMatch"):
        guesser.client("s3", endpoint_url=url).list_objects_v2(Bucket=BUCKET)


def test_the_servers_behind_s3_give_nothing_away(stack):
    stack.s3.put_object(Bucket=BUCKET, Key="private", Body=b"x")
    url = stack.settings.url
    assert requests.get(f"{url('filer')}/buckets/{BUCKET}/private").status_code == 404
    assert requests.get(f"{url('master')}/dir/assign").status_code == 404
    for method in ("GET", "DELETE"):
        assert requests.request(method, f"{url('volume')}/1,0100000000").status_code == 401
    for name in ("s3", "filer", "master", "volume"):
        client = ssl.create_default_context(cafile=stack.folder / "s3/grpc.pem")
        client.verify_flags &= ~ssl.VERIFY_X509_STRICT
        client.set_alpn_protocols(["h2"])
        plain = socket.create_connection((HOST, stack.settings.port(f"{name}.grpc")), timeout=10)
        with (
            pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"),
            client.wrap_socket(plain, server_hostname=HOST) as connection,
        ):
            connection.recv(1)


@pytest.mark.parametrize(
    ("password", "refusal"), [(None, "no password"), ("wrong", "authentication failed")]
)
def test_postgresql_refuses_a_missing_or_wrong_password(stack, password, refusal):
    with pytest.raises(psycopg.OperationalError, match=refusal):
        psycopg.connect(database_uri(stack.settings), password=password)


def test_the_job_api_refuses_a_missing_or_wrong_token(stack):
    def status(token):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return requests.get(
            f"{stack.settings.url('dashboard')}/api/jobs/", headers=headers
        ).status_code

    tokens = (stack.variables["RAY_AUTH_TOKEN"], None, "wrong")
    assert list(map(status, tokens)) == [200, 401, 403]


def test_no_secret_is_in_a_command_line_or_a_log(stack):
    logs = [*stack.folder.glob("run/*.log"), *stack.folder.glob("ray/*/session_latest/logs/*.*")]
    assert {"s3.log", "raylet.out"} <= {log.name for log in logs}
    visible = each_process(stack, lambda process: process.cmdline())
    visible += [log.read_text(errors="replace") for log in logs]
    secrets = {k: v for k, v in stack.settings.secrets.items() if k != "s3.id"}
    assert [name for name, secret in secrets.items() if secret in "".join(visible)] == []


def test_killed_parts_return_with_their_ports_and_data(stack, tmp_path):
    before, client = stack.variables, MlflowClient(stack.settings.url("mlflow"))
    run = client.create_run(client.create_experiment("restarts")).info
    (large := tmp_path / "large.bin").write_bytes(os.urandom(20 << 20))
    client.log_artifact(run.run_id, large)

    for name in ("mlflow", "s3", "postgres"):
        stack.kill(name)
        assert not stack.processes(name)
    with pytest.raises(requests.ConnectionError):
        requests.get(stack.settings.url("s3"))
    stack.start()

    assert stack.variables == before
    assert [artifact.path for artifact in client.list_artifacts(run.run_id)] == [large.name]
    key = f"mlflow/{run.experiment_id}/{run.run_id}/artifacts/{large.name}"
    assert stack.s3.get_object(Bucket=BUCKET, Key=key)["Body"].read() == large.read_bytes()


def test_another_process_finds_the_stack_and_stops_it(tmp_path):
    first = Stack(tmp_path, ["s3"])
    try:
        first.start()
        first.s3.put_object(Bucket=BUCKET, Key="kept", Body=b"x" * 100_000)
        running = first.processes()
        Stack(tmp_path, ["s3"]).start()
        assert first.processes() == running
        shell(sys.executable, "-m", "infra.stack", "down", "--folder", tmp_path, cwd=ROOT)
        assert all(process.status() == psutil.STATUS_ZOMBIE for process in running)

        with socket.create_server((HOST, first.settings.port("s3"))):  # taken in the meantime
            second = Stack(tmp_path, ["s3"])
            second.start()
        assert len(second.s3.get_object(Bucket=BUCKET, Key="kept")["Body"].read()) == 100_000
        assert (tmp_path / "secrets.json").stat().st_mode & 0o777 == 0o600
    finally:
        Stack(tmp_path, ["s3"]).stop()


@pytest.mark.parametrize(("seconds_earlier", "survives"), [(60, True), (0, False)])
def test_a_reused_process_id_is_left_alone(tmp_path, seconds_earlier, survives):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        started = psutil.Process(other.pid).create_time() - seconds_earlier
        (tmp_path / "run").mkdir()
        (tmp_path / "run/head.pids").write_text(json.dumps([[other.pid, started]]))
        Stack(tmp_path).stop()
        assert (other.poll() is None) == survives


def test_a_failed_start_says_why_and_leaves_nothing_running(tmp_path):
    before = set(psutil.Process().children())
    with (
        pytest.raises(StackError, match=r"(?s)head did not start.*--nonsense"),
        throwaway(tmp_path, ["s3", "head"], ray_options={"head": ["--nonsense"]}),
    ):
        pass
    assert (tmp_path / "run/s3.log").exists() and set(psutil.Process().children()) <= before
    assert not (tmp_path / "ray").is_symlink()


def test_a_missing_installer_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(tools, "PREFIX", tmp_path / "tools")
    monkeypatch.setattr(tools, "_INSTALLED", tmp_path / "tools/installed")
    with pytest.raises(StackError, match="micromamba, mamba or conda"):
        tools.install()
