"""The `ray` command, for several nodes on loopback.

Ray has one switch for two things. Off, it refuses a second node. On, it replaces 127.0.0.1 with
the machine's outside address, even where it was asked for, and listens there.
"""

from unittest import mock

from ray._private import ray_constants, services
from ray.scripts.scripts import main

if __name__ == "__main__":
    with (
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", True),
        mock.patch.object(services, "get_node_ip_address", return_value="127.0.0.1"),
    ):
        main()
