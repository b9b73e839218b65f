"""The page on troubleshooting is true of the programs."""

import os
import re
import subprocess

from tests.support.paths import AMOEBA, BIN, PROGRAMS, ROOT, examples
from tests.support.web import call

PAGE = (ROOT / "docs" / "troubleshooting.md").read_text()


def test_its_commands_run(plain_server):
    [(_, code)] = examples("troubleshooting.md")
    code = code.replace("127.0.0.1:50051", plain_server.address)
    code = code.replace("http://127.0.0.1:8000", plain_server.url)
    env = {"PATH": f"{AMOEBA.parent}:{PROGRAMS}:{os.defpath}"}
    assert subprocess.check_output(["bash", "-ec", code], env=env).endswith(b'{"status":"ready"}')


def test_its_messages_flags_and_metrics_exist(plain_server):
    programs = [AMOEBA, BIN / "coordinator/amoeba-coordinator", BIN / "worker/amoeba-worker"]
    # A build with CUDA lacks this file's message.
    files = [*programs, ROOT / "kernels/cuda/no_toolkit.cc"]
    known = b"".join(file.read_bytes() for file in files)
    messages = re.findall(r"^\| `(.*?)` \|", PAGE, re.M)
    assert messages
    assert [message for message in messages if message.encode() not in known] == []

    flags = subprocess.check_output([AMOEBA, "serve", "--help"], text=True) + "--shm-size"
    metrics = call(plain_server.url, "/metrics")[1]
    names = re.findall(r"`(--[\w-]+|amoeba_\w+)`", PAGE)
    assert [name for name in names if name not in flags + metrics] == []
