"""A private `amoeba serve` process."""

import collections
import os
import secrets
import shutil
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from ._types import AmoebaError

_STOP_SECONDS = 5
_LINES_IN_ERROR = 20


def find_program() -> str:
    if given := os.environ.get("AMOEBA_PROGRAM"):
        if found := shutil.which(given):
            return found
        raise FileNotFoundError(f"AMOEBA_PROGRAM is {given}, which is not a program")
    in_checkout = Path(__file__, "../../../../../bazel-bin/client/amoeba").resolve()
    if found := shutil.which("amoeba") or shutil.which(str(in_checkout)):
        return found
    raise FileNotFoundError(
        "This needs the amoeba program, which is not on the PATH. Install it with "
        "deploy/install.sh PREFIX, then add PREFIX/bin to the PATH or set AMOEBA_PROGRAM."
    )


class Engine:
    """Serves a model on free loopback ports, under a key of its own, once constructed.

    It ends with `stop`, with this object or with this process, however that ends.
    """

    def __init__(self, model: str, flags: Mapping[str, object]) -> None:
        self.api_key = secrets.token_hex(16)
        command = [find_program(), "serve", "--grpc-port=0", "--http-port=0", "--as-child"]
        command += [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        process = subprocess.Popen(
            [*command, "--", model],
            env={**os.environ, "AMOEBA_API_KEY": self.api_key},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="surrogateescape",
            # Ctrl-C interrupts a generation, and must not take the model with it.
            start_new_session=True,
        )
        self.stop = weakref.finalize(self, _stop, process)
        messages: collections.deque[str] = collections.deque(maxlen=_LINES_IN_ERROR)
        relay = threading.Thread(target=_relay, args=(process.stderr, messages), daemon=True)
        relay.start()
        try:
            assert process.stdout is not None
            self.address, _, checkpoint = (process.stdout.readline()[:-1] for _ in range(3))
            #: Where a hub name led.
            self.checkpoint = Path(checkpoint).absolute()
            if not self.address:
                relay.join(_STOP_SECONDS)
                cause = "".join(messages).strip()
                raise AmoebaError("FAILED_PRECONDITION", f"the engine did not start:\n{cause}")
        except BaseException:
            self.stop()
            raise


def _relay(source: IO[str], messages: collections.deque[str]) -> None:
    """Goes through sys.stderr, so that notebooks show the engine's messages too."""
    with source:
        for line in source:
            messages.append(line)
            sys.stderr.write(line)


def _stop(process: subprocess.Popen[str]) -> None:
    assert process.stdin is not None and process.stdout is not None
    # The signal is for when a fork of this process holds the pipe open.
    process.stdin.close()
    process.terminate()
    try:
        process.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    process.stdout.close()
