"""Real Amoeba processes for tests. tools/serving.py describes what a server offers."""

import contextlib
import os
import re
import subprocess
import sys
import time

import psutil

from tests.support.paths import AMOEBA, BIN
from tools.serving import Server

LOOPBACK_ONLY = {"UCX_NET_DEVICES": "lo"}
# Only a hang takes this long, however busy the machine is.
PATIENCE = 120


@contextlib.contextmanager
def serve(model, *flags, env=None, timeout=PATIENCE, any_layout=False, **options):
    """A ready server on loopback. Its log is shown if the test fails.

    Several workers share the experts, unless `flags` name another layout or `any_layout` is set.
    """
    if not any_layout and not any(re.search("parallel-size|--join", str(it)) for it in flags):
        flags = (*flags, "--tensor-parallel-size=1")
    env = {**LOOPBACK_ONLY, **(env or {})}
    with Server(model, *flags, env=env, timeout=timeout, **options) as server:
        try:
            yield server
        finally:
            sys.stderr.write(server.log())


@contextlib.contextmanager
def coordinator_alone(model, *flags):
    """A coordinator that waits for workers: its process, its gRPC address and its URL."""
    command = [BIN / "coordinator" / "amoeba-coordinator", "--model", model, *map(str, flags)]
    command += ["--grpc-port=0", "--http-port=0"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield process, process.stdout.readline().strip(), process.stdout.readline().strip()
        finally:
            process.kill()
            sys.stderr.write(process.stderr.read())


def amoeba(*arguments, stdin="", env=None, program=AMOEBA, **options):
    """Runs the command to its end. The result's `stdout` and `stderr` are exact text."""
    result = subprocess.run(
        [program, *(a if isinstance(a, bytes) else str(a) for a in arguments)],
        input=stdin if isinstance(stdin, bytes) else stdin.encode(),
        env={**os.environ, **LOOPBACK_ONLY, **(env or {})},
        capture_output=True,
        timeout=PATIENCE,
        **options,
    )
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode(errors="replace")
    sys.stderr.write(result.stderr)
    return result


def wait_until(condition):
    """Returns the first true result of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return result


def children(server, role=""):
    """The server's processes: all of them, or those of "coordinator" or "worker"."""
    processes = psutil.Process(server.process.pid).children()
    return [process for process in processes if process.name().startswith(f"amoeba-{role}"[:15])]


def ready_workers(server, count, without=None):
    """Waits until `count` workers serve, none of them with the pid `without`, and returns them."""

    def look():
        status = server.status()
        ready = [w for w in status.workers if w.state == "ready" and w.pid != without]
        return status.state == "ready" and len(ready) == len(status.workers) == count and ready

    return wait_until(look)


def wait_until_gone(processes):
    """Waits for psutil processes to end. Orphans count as gone even if nothing reaps them."""

    def gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(gone, processes)))
