import machine
import pytest


@pytest.fixture(scope="session")
def stage():
    with machine.stage() as both:
        yield both


@pytest.fixture
def host(stage):
    return machine.Machine(*stage)
