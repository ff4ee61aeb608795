"""A test module gets these with `pytest_plugins = ["tests.stack_fixtures"]`."""

import pytest

from infra.stack import throwaway


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    """Every part, shared by all tests. One that kills a part calls `stack.start()` afterwards."""
    with throwaway(tmp_path_factory.mktemp("stack")) as running:
        yield running
