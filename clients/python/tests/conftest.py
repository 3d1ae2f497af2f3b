import os
from collections.abc import Iterator
from contextlib import closing

import pytest
from harness import ORDINARY, Host

IS_ROOT = os.geteuid() == 0


@pytest.fixture(params=["root", "ordinary"])
def host(request: pytest.FixtureRequest) -> Iterator[Host]:
    """Runs a test with the server as root, and as an ordinary user."""
    if request.param == "root" and not IS_ROOT:
        assert "CI" not in os.environ, "this test needs root"
        pytest.skip("needs root")
    with closing(Host(ORDINARY if IS_ROOT and request.param == "ordinary" else None)) as host:
        yield host


@pytest.fixture
def one_host() -> Iterator[Host]:
    """For a test in which the user makes no difference."""
    with closing(Host(ORDINARY if IS_ROOT else None)) as host:
        yield host
