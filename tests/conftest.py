"""Fixtures for the tests that start real processes."""

import functools
import os
import subprocess

import pytest

from tests.support.paths import PROGRAMS, ROOT
from tests.support.server import serve
from tests.support.streams import OpenStreams

# These tests are of the CPU and of the emulated GPU, whatever the machine has.
os.environ["CUDA_VISIBLE_DEVICES"] = "-1"


@pytest.fixture(scope="session")
def tiny_moe(tmp_path_factory):
    """A Mixtral of 2 layers with 8 experts each, whose tokens below 256 are bytes."""
    from tests.checkpoints import make_tiny  # Here, since importing torch is slow.

    return make_tiny("mixtral", tmp_path_factory.mktemp("tiny moe"), max_position_embeddings=1024)


@pytest.fixture(scope="module")
def tiny(request, tmp_path_factory):
    """Gives the folder of one of the module's MODELS, each a family and make_tiny's options."""
    from tests.checkpoints import make_tiny

    @functools.cache
    def make(name):
        family, options = request.module.MODELS[name]
        return make_tiny(family, tmp_path_factory.mktemp(name), **options)

    return make


@pytest.fixture(scope="session")
def plain_server(tiny_moe):
    """One worker with one thread and every expert in memory: what all else must equal."""
    flags = ["--workers", 1, "--threads", 1, "--no-prefix-cache", "--no-speculation"]
    with serve(tiny_moe, *flags) as server:
        yield server


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """A self-signed certificate for localhost and 127.0.0.1, and its key."""
    folder = tmp_path_factory.mktemp("tls")
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=localhost"
    make += " -addext subjectAltName=DNS:localhost,IP:127.0.0.1 -out cert.pem -keyout key.pem"
    subprocess.run([PROGRAMS / "openssl", *make.split()], cwd=folder, check=True)
    return folder / "cert.pem", folder / "key.pem"


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    """What deploy/package.sh makes."""
    folder = tmp_path_factory.mktemp("an archive")
    printed = subprocess.check_output([ROOT / "deploy" / "package.sh"], cwd=folder, text=True)
    return folder / printed.strip()


@pytest.fixture(scope="session")
def unpacked(archive, tmp_path_factory):
    """The tree in the archive."""
    folder = tmp_path_factory.mktemp("unpacked here")
    subprocess.run(["tar", "-xf", archive], cwd=folder, check=True)
    [tree] = folder.iterdir()
    return tree


@pytest.fixture(scope="session")
def undisturbed(plain_server):
    """What `OpenStreams` gives when nothing goes wrong."""
    return OpenStreams(plain_server).finish()
