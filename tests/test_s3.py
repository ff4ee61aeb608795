"""Data on a real S3 server, reached with only AWS_ENDPOINT_URL and keys."""

import json
import os
import secrets
import shutil
import time
from contextlib import suppress

import boto3
import pytest
import torch
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from benchmarks.ray_head import free_port, process_tree
from runner import locations
from tests.conftest import CLIPSKEW, picture, shell, vectors_of, write_pictures
from tests.test_datasets import write_celeba

pytestmark = pytest.mark.stack


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    assert shutil.which("weed"), "these tests need SeaweedFS's `weed` on the PATH"
    folder, secret = tmp_path_factory.mktemp("s3"), secrets.token_hex(16)
    keys = [{"accessKey": "test", "secretKey": secret}]
    identity = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "List", "Write"]}
    (folder / "keys.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    command = ["weed", "server", "-s3", f"-dir={folder}", f"-s3.config={folder / 'keys.json'}"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += [
        "-master.volumeSizeLimitMB=16",
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with pytest.MonkeyPatch.context() as patch, process_tree(command, "", dict(os.environ), folder):
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports['s3.port']}")
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", secret)
        client = boto3.Session().client("s3", config=Config(retries={"total_max_attempts": 1}))
        for _ in range(90):  # it takes no writes for its first seconds
            with suppress(BotoCoreError, ClientError):
                with suppress(ClientError):
                    client.create_bucket(Bucket="data")
                client.put_object(Bucket="data", Key="ready", Body=b"x")
                break
            time.sleep(1)
        yield client


@pytest.fixture(autouse=True)
def fresh_client():
    locations._client.cache_clear()


def upload(server, folder, prefix):
    for name in locations.walk(str(folder)):
        server.put_object(Bucket="data", Key=f"{prefix}/{name}", Body=(folder / name).read_bytes())


def test_a_folder_and_a_table_on_s3_embed_as_local_ones_do(server, embed, tiny, tmp_path):
    folder = write_pictures(tmp_path / "images", ["cat/a b+猫.png", "cat/b.jpg", "dog/b.jpg"])
    upload(server, folder, "pets")
    out = tmp_path / "ray.parquet"
    shell(CLIPSKEW, "embed", "s3://data/pets/", "--model", tiny, "--out", out, "--executor=ray")
    local = embed(folder)
    assert "0 embedded" in embed.said  # the same content, wherever it lies
    torch.testing.assert_close(vectors_of(out), local)

    picture(9).save(folder / "dog/b.jpg")
    upload(server, folder, "pets")
    server.put_object(
        Bucket="data", Key="lists/t.csv", Body=b"path\n../pets/dog/b.jpg\n../pets/no.png"
    )
    edited = embed("s3://data/lists/t.csv", "--skip-unreadable")
    assert "1 embedded" in embed.said and "no.png: missing" in embed.said
    assert not torch.allclose(edited["../pets/dog/b.jpg"], local["dog/b.jpg"])


def test_celeba_and_listings_past_one_page(server, clipskew, tmp_path):
    write_celeba(tmp_path / "celeba", "official")
    upload(server, tmp_path / "celeba", "celeba")
    assert "3 images listed, 3 present" in clipskew("data", "check", "s3://data/celeba").stdout
    for number in range(1005):
        server.put_object(Bucket="data", Key=f"many/a/{number}.png", Body=b"x")
    assert (
        "1,005 images listed, 1,005 present" in clipskew("data", "check", "s3://data/many").stdout
    )


def test_a_refused_key_is_an_error_and_never_a_skipped_image(server, embed, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-key")
    embed("s3://data/pets", "--skip-unreadable", status=1)
    assert "S3 failed" in embed.said and "not-the-key" not in embed.said
