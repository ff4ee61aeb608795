"""Data on a real S3 server, reached with only AWS_ENDPOINT_URL and keys."""

import pytest
import torch

from infra.stack import throwaway
from runner.datasets import locations
from tests.conftest import CLIPSKEW, picture, shell, vectors_of, write_pictures
from tests.test_datasets import write_celeba

pytestmark = pytest.mark.stack


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with (
        throwaway(tmp_path_factory.mktemp("s3"), ["s3"]) as stack,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name in ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, stack.variables[name])
        stack.s3.create_bucket(Bucket="data")
        yield stack.s3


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
