"""SeaweedFS: an S3 gateway, and the filer, master and volume servers behind it."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from infra.stack.certificate import self_signed
from infra.stack.part import Part
from infra.stack.processes import Command
from infra.stack.settings import HOST, Settings, write_private
from infra.stack.tools import tool

BUCKET = "clipskew"
REGION = "us-east-1"
# A user's own values would be mixed with the stack's keys, or send those keys elsewhere.
CONFLICTING = ("AWS_ENDPOINT_URL_S3", "AWS_PROFILE", "AWS_SECURITY_TOKEN", "AWS_SESSION_TOKEN")
_SERVERS = ("s3", "filer", "master", "volume")


def s3_client(settings: Settings, **config: Any) -> Any:
    return boto3.Session().client(
        "s3",
        REGION,
        endpoint_url=settings.url("s3"),
        aws_access_key_id=settings.secret("s3.id"),
        aws_secret_access_key=settings.secret("s3.key"),
        config=Config(proxies={}, **config),
    )


class S3(Part):
    def variables(self) -> dict[str, str]:
        return {
            "AWS_ACCESS_KEY_ID": self.settings.secret("s3.id"),
            "AWS_DEFAULT_REGION": REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": self.settings.url("s3"),
            "AWS_SECRET_ACCESS_KEY": self.settings.secret("s3.key"),
            "CLIPSKEW_STORE": f"s3://{BUCKET}/store",
        }

    def prepare(self, environment: dict[str, str]) -> Command:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        arguments = ["server", "-s3", "-dir=.", f"-ip={HOST}", f"-ip.bind={HOST}"]
        for name in _SERVERS:
            arguments.append(f"-{name}.port={self.settings.port(name)}")
            arguments.append(f"-{name}.port.grpc={self.settings.port(f'{name}.grpc')}")
        arguments += [
            "-master.telemetry=false",
            "-master.peers=none",  # no election
            "-master.volumeSizeLimitMB=1024",
            "-volume.max=10000",  # each bucket takes seven, and the default is eight
            "-volume.minFreeSpace=100MiB",
            "-s3.iam=false",
            "-s3.port.iceberg=0",
            "-s3.localSocket=s3.sock",
            "-filer.localSocket=filer.sock",
            "-disableHttp",
        ]
        # SeaweedFS takes its one S3 identity from the AWS keys in its environment.
        locked = environment | self.variables() | self._locks()
        # Its sockets in /tmp have no guard but their mode.
        return Command([tool("weed"), *arguments], locked, self.folder, {"umask": 0o077})

    def stop(self) -> None:
        if not self.server.running:  # the ports may be another server's by now
            return super().stop()
        super().stop()
        for name in _SERVERS:
            socket = f"seaweedfs-{name}-grpc-{self.settings.port(f'{name}.grpc')}.sock"
            Path("/tmp", socket).unlink(missing_ok=True)

    def _locks(self) -> dict[str, str]:
        """The servers behind the gateway ignore S3's keys, and would serve any local user."""
        pem = self.folder / "grpc.pem"
        write_private(pem, self_signed(HOST))
        tokens = ("SIGNING", "SIGNING_READ", "FILER_SIGNING", "FILER_SIGNING_READ")
        locks = {f"WEED_JWT_{name}_KEY": self.settings.secret(name.lower()) for name in tokens}
        for name in (*_SERVERS, "client"):
            locks |= {f"WEED_GRPC_{name.upper()}_{kind}": str(pem) for kind in ("CERT", "KEY")}
        return locks | {"WEED_GRPC_CA": str(pem)}

    @cached_property
    def _client(self) -> Any:
        """It gives up quickly, since the other parts are polled in turn with this one."""
        return s3_client(self.settings, retries={"total_max_attempts": 1}, read_timeout=2)

    def works(self) -> bool:
        with suppress(BotoCoreError, ClientError):
            with suppress(ClientError):  # it exists
                self._client.create_bucket(Bucket=BUCKET)
            for _ in range(2):  # a new server takes one write, and then none until it is 15 s old
                self._client.put_object(Bucket=BUCKET, Key="ready", Body=b"ready")
            self._client.delete_object(Bucket=BUCKET, Key="ready")
            return True
        return False
