"""Fixtures for the tests that start real processes."""

import pytest

from tests.server import serve
from tests.streams import OpenStreams


@pytest.fixture(scope="session")
def tiny_moe(tmp_path_factory):
    """A Mixtral of 2 layers with 8 experts each, whose tokens below 256 are bytes."""
    from tests.checkpoints import make_tiny  # Here, since importing torch is slow.

    return make_tiny("mixtral", tmp_path_factory.mktemp("tiny moe"), max_position_embeddings=1024)


@pytest.fixture(scope="session")
def plain_server(tiny_moe):
    """One worker with one thread and every expert in memory: what all else must equal."""
    with serve(tiny_moe, "--workers", 1, "--threads", 1) as server:
        yield server


@pytest.fixture(scope="session")
def undisturbed(plain_server):
    """What `OpenStreams` gives when nothing goes wrong."""
    return OpenStreams(plain_server).finish()
