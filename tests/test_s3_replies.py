"""Replies that a real S3 server can't be made to give, from a mock on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from runner import s3
from runner.store.shards import Shelf

LISTING = b"<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>"


@pytest.fixture
def replies(monkeypatch):
    """Each request takes the next status and body. The last is repeated."""
    queue = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body = queue.pop(0) if len(queue) > 1 else queue[0]
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("x-amz-bucket-region", "eu-west-1")
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_PUT = answer

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.setenv(name, "test")
        monkeypatch.setattr("time.sleep", lambda seconds: None)
        monkeypatch.setattr(s3, "known_to_work", threading.Event())
        s3.client.cache_clear()
        yield queue
        s3.client.cache_clear()
        server.shutdown()


@pytest.mark.parametrize("reply", [(404, b"no backend"), (200, b"<html></html>"), (503, b"")])
def test_a_proxys_page_is_never_an_empty_store(replies, reply):
    replies.append(reply)
    with pytest.raises(ConnectionError, match="Check AWS_ENDPOINT_URL"):
        Shelf("s3://bucket/shelf").read()


def test_a_bare_404_is_not_a_missing_file(replies):
    replies[:] = [(404, b"<Error><Code>NoSuchKey</Code></Error>"), (404, b"")]
    for expected in (FileNotFoundError, ConnectionError):
        with pytest.raises(expected):
            s3.get("s3://bucket/file")


def test_an_upload_waits_out_an_outage_and_arrow_gets_the_buckets_region(replies):
    replies[:] = [(200, LISTING), *[(503, b"")] * 9, (200, b"")]
    assert s3.arrow_filesystem("s3://bucket/tune").region == "eu-west-1"
    s3.upload("s3://bucket/file", __file__)
    assert len(replies) == 1


def test_an_endpoint_without_a_scheme_is_named(replies, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "127.0.0.1:9")
    with pytest.raises(ConnectionError, match="must be an address"):
        s3.get("s3://bucket/file")
