import dataclasses
import hashlib
import io
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from runner.datasets import download
from tests.conftest import write_pictures


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Puts bytes on a loopback server, as the second address of a data set."""
    site = tmp_path / "site"
    site.mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def publish(name, content, **checksums):
        (site / "data.tgz").write_bytes(content)
        urls = tuple(f"http://127.0.0.1:{server.server_port}/{f}" for f in ("gone", "data.tgz"))
        archive = dataclasses.replace(download.ARCHIVES[name], urls=urls, **checksums)
        monkeypatch.setitem(download.ARCHIVES, name, archive)

    yield publish
    server.shutdown()
    server.server_close()


def packed(folder, name):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
        tar.add(folder, name)
    return buffer.getvalue()


def md5(content):
    return f"md5:{hashlib.md5(content).hexdigest()}"


def test_an_archive_is_checked_before_it_appears(clipskew, serve, tmp_path):
    content, out = (
        packed(write_pictures(tmp_path / "in", ["a/b.png"]), "segmentations"),
        tmp_path / "out",
    )
    serve("cub-masks", content)
    refused = clipskew("data", "download", "cub-masks", "--out", out)
    assert refused.exit_code == 1 and "does not match" in refused.stderr and not list(out.iterdir())

    serve("cub-masks", content, checksum=md5(content))
    done = clipskew("data", "download", "cub-masks", "--out", out)
    assert done.stdout.strip() == str(out / "segmentations")
    assert (out / "segmentations/a/b.png").read_bytes() == (tmp_path / "in/a/b.png").read_bytes()


def test_an_archive_cannot_write_outside_its_folder(clipskew, serve, tmp_path):
    content = packed(write_pictures(tmp_path / "in", ["b.png"]), "../../../escaped")
    serve("cub-masks", content, checksum=md5(content))
    assert clipskew("data", "download", "cub-masks", "--out", tmp_path / "out").exit_code == 1
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize("top", [download.waterbirds.FOLDER, "."])
def test_waterbirds_is_checked_by_its_contents(clipskew, serve, store, tmp_path, top):
    folder = write_pictures(tmp_path / "in", ["1.Albatross/a.jpg"])
    (folder / "metadata.csv").write_text("img_filename,y,split,place\n1.Albatross/a.jpg,1,2,0\n")
    content, checksum = packed(folder, top), download.manifest_checksum(folder)
    serve("waterbirds", content)
    assert "not the published ones" in clipskew("data", "download", "waterbirds").stderr
    serve("waterbirds", content[:-8] + bytes(4) + content[-4:], manifest_checksum=checksum)
    assert "CRC check failed" in clipskew("data", "download", "waterbirds").stderr
    serve("waterbirds", content, manifest_checksum=checksum)
    assert clipskew("data", "download", "waterbirds").exit_code == 0
    assert (store / "data" / download.waterbirds.FOLDER / "1.Albatross/a.jpg").exists()


def test_the_waterbirds_checksum_is_that_of_the_published_table(real_data):
    expected = download.ARCHIVES["waterbirds"].manifest_checksum
    assert download.manifest_checksum(real_data / "waterbirds-features") == expected


def test_celeba_says_what_to_get_and_where_to_put_it(clipskew, store):
    told = clipskew("data", "download", "CelebA")
    assert (
        told.exit_code == 2 and "list_attr_celeba.txt" in told.stderr and str(store) in told.stderr
    )
