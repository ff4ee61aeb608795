"""A Ray head and a second node, which share this machine."""

import sys
from collections.abc import Sequence
from pathlib import Path

from platformdirs import user_data_path

from infra.stack.part import Part, answers
from infra.stack.processes import Command, Server
from infra.stack.settings import HOST, Settings

CHECKOUT = Path(__file__).parents[2]
RAY = (sys.executable, "-P", Path(__file__).with_name("ray_on_loopback.py"))
OBJECT_STORE_BYTES = 512 << 20  # Ray's default is 30% of the memory, for each node


def halves() -> dict[str, list[str]]:
    """Options for two nodes. Left alone, each would claim the whole machine."""
    from ray._common.utils import get_system_memory  # these two know a container's limits
    from ray._private.utils import get_num_cpus

    cpus, memory = int(get_num_cpus(True)), f"--memory={int(0.35 * get_system_memory())}"
    return {
        "head": [f"--num-cpus={cpus - cpus // 2}", memory],
        "node": [f"--num-cpus={max(1, cpus // 2)}", memory, "--num-gpus=0"],
    }


class Node(Part):
    after: tuple[str, ...] = ("head",)

    def __init__(
        self, server: Server, settings: Settings, folder: Path, options: Sequence[str], alone: bool
    ) -> None:
        super().__init__(server, settings, folder)
        self.options, self.alone = options, alone

    def _role(self) -> list[str]:
        return [f"--address={HOST}:{self.settings.port('gcs')}"]

    def prepare(self, environment: dict[str, str]) -> Command:
        options = [
            *self._role(),
            "--block",
            f"--node-ip-address={HOST}",
            f"--temp-dir={self.folder.resolve()}",
            f"--object-store-memory={OBJECT_STORE_BYTES}",
            # The defaults are the same for every node on a machine.
            f"--dashboard-agent-listen-port={self.settings.port(f'{self.server.name}.agent')}",
            "--min-worker-port=0",
            "--max-worker-port=0",
            *([] if self.alone else halves()[self.server.name]),
            *self.options,
        ]
        # A job without a working directory starts where its node did.
        return Command([*RAY, "start", *options], environment, CHECKOUT)

    def works(self) -> bool:
        return "Ray runtime started" in self.server.printed()


class Head(Node):
    after = ()

    def variables(self) -> dict[str, str]:
        return {
            "RAY_ADDRESS": f"{HOST}:{self.settings.port('gcs')}",
            # In `ray job`, RAY_ADDRESS overrides --address, and this overrides both.
            "RAY_API_SERVER_ADDRESS": self.settings.url("dashboard"),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self.settings.secret("ray"),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }

    def _role(self) -> list[str]:
        return [
            "--head",
            "--disable-usage-stats",
            f"--port={self.settings.port('gcs')}",
            f"--dashboard-host={HOST}",
            f"--dashboard-port={self.settings.port('dashboard')}",
            f"--ray-client-server-port={self.settings.port('client')}",
        ]

    def prepare(self, environment: dict[str, str]) -> Command:
        # Even with usage statistics off, the dashboard probes cloud metadata addresses unless it
        # finds this file in its home. The user's home is not ours to write in.
        home = self.folder / "home"
        home.mkdir(parents=True, exist_ok=True)
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        kept = {  # the weights and a folder store stay where they were
            "CLIPSKEW_STORE": str(user_data_path("clipskew")),
            "XDG_CACHE_HOME": str(Path.home() / ".cache"),
        }
        own = {
            "AUTOSCALER_METRIC_PORT": str(self.settings.port("autoscaler.metrics")),
            "DASHBOARD_METRIC_PORT": str(self.settings.port("dashboard.metrics")),
            "HOME": str(home),
        }
        return super().prepare(kept | environment | own)

    def works(self) -> bool:
        token = {"Authorization": f"Bearer {self.settings.secret('ray')}"}
        return super().works() and answers(self.settings.port("dashboard"), "/api/jobs/", token)
