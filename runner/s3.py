"""S3, on AWS or a compatible server, through boto3's own credentials and endpoint settings.

Every call raises FileNotFoundError for a missing object, and ConnectionError if S3 itself fails.
"""

import io
import logging
import os
import random
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import IO, Any, NamedTuple, TypeVar

T = TypeVar("T")

SCHEME = "s3://"
OUTAGE_SECONDS = 180
_CONNECTIONS = 256

_KEYS = "Check the keys or role, and that they may list, read, write and delete there."
_DOWN = "Check AWS_ENDPOINT_URL, and that the server is up."
_ADVICE = {
    "NoSuchBucket": "Create the bucket, or check its name and AWS_ENDPOINT_URL.",
    "NoCredentialsError": "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE.",
    **dict.fromkeys(("AccessDenied", "InvalidAccessKeyId", "SignatureDoesNotMatch", "403"), _KEYS),
}

log = logging.getLogger(__name__)

known_to_work = threading.Event()
"""Once set, a failure to connect is an outage to wait out, and no longer a wrong address."""
_in_outage = threading.Event()


class Object(NamedTuple):
    location: str
    size: int
    etag: str
    modified: float


@contextmanager
def without_waiting() -> Iterator[None]:
    """For tidying up, which is not worth waiting out an outage for."""
    known = known_to_work.is_set()
    known_to_work.clear()
    try:
        yield
    finally:
        if known:
            known_to_work.set()


def get(location: str, **options: str) -> bytes:
    def fetch(client: Any) -> bytes:
        content: bytes = client.get_object(**_address(location), **options)["Body"].read()
        return content

    return _call(location, fetch)


def put(location: str, content: bytes) -> None:
    """One request, so the object appears whole or not at all."""
    _call(location, lambda client: client.put_object(**_address(location), Body=content))


def upload(location: str, file: str) -> None:
    """In parts, which S3 shows only once all are there."""
    _call(location, lambda client: client.upload_file(file, **_address(location)))


def download(location: str, file: str) -> None:
    _call(location, lambda client: client.download_file(**_address(location), Filename=file))


def delete(location: str) -> None:
    _call(location, lambda client: client.delete_object(**_address(location)))


def objects(prefix: str, deep: bool, limit: int = 1000) -> Iterator[Object]:
    """In order of name. A page of at most `limit` is fetched when it is needed."""
    bucket, key = _address(prefix).values()
    request = {"Bucket": bucket, "Prefix": key, "MaxKeys": limit} | (
        {} if deep else {"Delimiter": "/"}
    )
    while True:
        page = _call(prefix, lambda client: client.list_objects_v2(**request))
        if "IsTruncated" not in page:
            raise ConnectionError(f"S3 failed on {prefix}: its reply is no listing. {_DOWN}")
        for item in page.get("Contents", []):
            if not item["Key"].endswith("/"):
                location = f"{SCHEME}{bucket}/{item['Key']}"
                yield Object(location, item["Size"], item["ETag"], item["LastModified"].timestamp())
        if not page.get("IsTruncated"):
            return
        request["ContinuationToken"] = page["NextContinuationToken"]


def open_ranges(location: str, size: int) -> IO[bytes]:
    """A file of which only the parts that are read are fetched."""
    return io.BufferedReader(_Ranges(location, size))


class _Ranges(io.RawIOBase):
    def __init__(self, location: str, size: int) -> None:
        self._location, self._size, self._position = location, size, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._size)
        part = (
            get(self._location, Range=f"bytes={self._position}-{end - 1}")
            if end > self._position
            else b""
        )
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)


def arrow_filesystem(location: str) -> Any:
    """For Ray. Arrow may ignore AWS_ENDPOINT_URL, and follows no redirect to a bucket's region.

    It finds the credentials for itself, since any that it was given would be pickled with it.
    """
    from pyarrow.fs import S3FileSystem

    bucket, prefix = _address(location).values()
    reply = _call(location, lambda s3: s3.list_objects_v2(Bucket=bucket, Prefix=prefix, MaxKeys=1))
    endpoint, region = client().meta.endpoint_url, client().meta.region_name
    region = reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region") or region
    is_default = re.fullmatch(r"https://s3(\.[-\w]+)?\.amazonaws\.com", endpoint)
    return S3FileSystem(
        region=region.replace("aws-global", "us-east-1"),
        endpoint_override=None if is_default else endpoint,
        tls_ca_file_path=os.environ.get("AWS_CA_BUNDLE"),
    )


@cache
def client() -> Any:
    import boto3
    from botocore.config import Config

    config = Config(
        max_pool_connections=_CONNECTIONS,
        connect_timeout=5,
        read_timeout=30,
        retries={"mode": "standard", "total_max_attempts": 2},
        # Not every compatible server takes the newer checksums, and our files carry their own.
        request_checksum_calculation="when_required",
    )
    try:
        return boto3.Session().client("s3", config=config)
    except ValueError:  # whose message repeats the address, which may hold a password
        raise ConnectionError("AWS_ENDPOINT_URL must be an address such as https://HOST.") from None


def _address(location: str) -> dict[str, str]:
    bucket, _, key = location.removeprefix(SCHEME).partition("/")
    return {"Bucket": bucket, "Key": key}


def _call(location: str, request: Callable[[Any], T]) -> T:
    """boto3's own retries end within seconds, and don't cover the reading of a reply's body."""
    from boto3.exceptions import Boto3Error
    from botocore import exceptions

    broken = (
        exceptions.ConnectionError,
        exceptions.HTTPClientError,
        exceptions.IncompleteReadError,
    )
    deadline = time.monotonic() + OUTAGE_SECONDS
    while True:
        try:
            answer = request(client())
        except (exceptions.BotoCoreError, exceptions.ClientError, Boto3Error) as raised:
            error: Any = raised
            if isinstance(raised, Boto3Error):  # a transfer in parts wraps its cause
                error = getattr(raised, "last_exception", None) or raised.__context__ or raised
            reply = getattr(error, "response", None) or {}
            code = reply.get("Error", {}).get("Code", type(error).__name__)
            status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            if code == "NoSuchKey":
                raise FileNotFoundError(2, "No such file or directory", location) from error
            # A 404 with no code of S3's is from a proxy that has lost its server.
            passing = isinstance(error, broken) or status >= 500 or status == 429 or code == "404"
            if not (passing and known_to_work.is_set() and time.monotonic() < deadline):
                advice = _ADVICE.get(code, _DOWN * passing)
                raise ConnectionError(
                    f"S3 failed on {location}: {error}. {advice}".strip()
                ) from error
            if not _in_outage.is_set():
                _in_outage.set()
                log.warning("S3 does not answer. Waiting up to %d seconds for it.", OUTAGE_SECONDS)
            time.sleep(random.uniform(0.5, 3))
        else:
            known_to_work.set()
            _in_outage.clear()
            return answer
