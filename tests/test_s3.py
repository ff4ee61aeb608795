"""Data, the store and results on a real S3 server, reached with only AWS_ENDPOINT_URL and keys."""

import json

import pandas as pd
import pytest
import torch

import runner
from infra.stack import free_port, throwaway
from runner import locations, s3
from runner.store.shards import Shelf
from tests.composed import compose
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
        for name in ("XDG_CACHE_HOME", "XDG_DATA_HOME"):  # copies from S3, and MLflow's database
            patch.setenv(name, str(tmp_path_factory.mktemp("home")))
        stack.s3.create_bucket(Bucket="data")
        yield stack.s3


@pytest.fixture(autouse=True)
def fresh_client():
    s3.client.cache_clear()
    s3.known_to_work.clear()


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


def test_a_whole_study_with_nothing_on_a_local_disk(server, clipskew, tiny, tmp_path, monkeypatch):
    upload(server, root := compose(tmp_path / "composed"), "birds")
    settings = {"model": tiny, "projection": ["none", "nature"], "n_vectors": 3, "seeds": 2}
    local = runner.run(
        "visual_distiller", data=root / "data.csv", backgrounds=root / "places", **settings
    )

    monkeypatch.setenv("CLIPSKEW_STORE", "s3://data/store")
    features, data = "s3://data/birds.parquet", "s3://data/birds/data.csv"
    assert clipskew("embed", data, "--model", tiny, "--out", features).exit_code == 0
    given = [f"data={data}", f"features={features}", "backgrounds=s3://data/birds/places"]
    given += [f"{key}={value}" for key, value in settings.items()]
    shell(CLIPSKEW, "run", "visual_distiller", *given, "executor=ray", "--out", "s3://data/out")
    summary = json.loads(locations.read_bytes("s3://data/out/summary.json"))
    results = pd.read_parquet(locations.local_copy("s3://data/out/results.parquet"))
    assert list(results["test_correct"]) == list(local["test_correct"])
    stored = locations.walk("s3://data/store")
    assert {path.split("/")[0] for path in stored} == {
        "contents",
        "features",
        "mlflow-artifacts",
        "records",
        "results",
    }
    assert any(summary["mlflow_run_id"] in path and path.endswith("report.html") for path in stored)

    assert clipskew("report", "s3://data/out", "--out", "s3://data/merged").exit_code == 0
    assert summary["run"] in clipskew("store", "list").stdout
    assert clipskew("store", "remove", "--kind=results", "--yes").exit_code == 0
    assert set(stored) - set(locations.walk("s3://data/store")) == {
        path for path in stored if path.startswith("results/")
    }
    assert summary["mlflow_run_id"] in clipskew("store", "rebuild", summary["run"]).stdout


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:99] + bytes(64) + b[163:]]
)
def test_damaged_shards_are_computed_again_in_the_same_run(
    server, tiny, tmp_path, monkeypatch, untracked, damage
):
    monkeypatch.setenv("CLIPSKEW_STORE", store := f"s3://data/{tmp_path.name}")
    data = write_pictures(
        tmp_path / "images", [f"{c}/{i}.png" for c in ("cat", "dog") for i in range(9)]
    )
    first = runner.run("zero_shot", data=data, model=tiny)
    shards = [
        f"{store}/{path}"
        for path in locations.walk(store)
        if path.startswith(("features", "results")) and path.endswith(".parquet")
    ]
    for shard in shards:
        locations.write_bytes(shard, damage(locations.read_bytes(shard)))
    again = runner.run("zero_shot", data=data, model=tiny)
    assert (again.attrs["cells_computed"], again.attrs["images_embedded"]) == (1, 18)
    assert again["test_correct"].item() == first["test_correct"].item()
    assert sum(path.endswith(".damaged") for path in locations.walk(store)) == len(shards) == 2


def test_a_shelf_past_one_page_of_shards(server):
    shelf = Shelf("s3://data/shelf")
    locations.in_parallel(shelf.add, (pd.DataFrame({"key": [str(i)]}) for i in range(1003)))
    assert len(shelf.read()) == len(shelf.index()) == 1003


def test_a_store_that_cannot_be_used_is_refused_with_its_fix(server, clipskew, tiny, monkeypatch):
    def said():
        s3.client.cache_clear()
        s3.known_to_work.clear()
        done = clipskew("run", "promptcraft_grid", f"model={tiny}", "words=[cat]")
        assert done.exit_code == 1
        return done.stderr

    monkeypatch.setenv("CLIPSKEW_STORE", "s3://absent/store")
    assert "Create the bucket" in said()
    monkeypatch.setenv("CLIPSKEW_STORE", "s3://data/store")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-key")
    assert "Check the keys" in said()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    assert "Check AWS_ENDPOINT_URL" in said()
