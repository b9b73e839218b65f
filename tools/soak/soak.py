"""Loads a server, kills its workers and watches its processes."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import grpc  # type: ignore[import-untyped]
import psutil  # type: ignore[import-untyped]

from tools.serving import Server
from tools.soak.clients import Client, probe
from tools.soak.verdict import Record, Usage

# A request or a recovery that takes this long has hung.
PATIENCE = 300
SAMPLES = 400


class Soak:
    """One run against a server with several workers.

    The first worker is never killed, so that a leak in it has the whole run to show.
    """

    def __init__(self, server: Server) -> None:
        self._server = server
        self._over = threading.Event()
        self._record = Record(probes=[probe(server)])
        self._launcher = psutil.Process(server.process.pid)
        self._workers = [worker.pid for worker in server.status().workers]

    def run(self, seconds: float, kill_seconds: float, clients: int) -> Record:
        with ThreadPoolExecutor(clients + 3) as pool:
            try:
                tasks = [pool.submit(self._send, seed) for seed in range(clients)]
                tasks.append(pool.submit(self._repeat, seconds / SAMPLES, self._sample))
                tasks.append(pool.submit(self._repeat, kill_seconds / 12, self._probe))
                tasks.append(pool.submit(self._repeat, kill_seconds, self._kill))
                self._over.wait(seconds)
            finally:
                self._over.set()
        for task in tasks:
            task.result()
        self._attempt(self._settle)
        return self._record

    def _attempt(self, action: Callable[[], None]) -> bool:
        try:
            action()
        except Exception as error:
            cause = error.details() if isinstance(error, grpc.Call) else repr(error)
            self._record.failures.append(f"{action.__name__.lstrip('_')}: {cause}")
            if self._server.process.poll() is not None:
                self._over.set()
            return False
        return True

    def _repeat(self, period: float, action: Callable[[], None]) -> None:
        while not self._over.wait(period):
            self._attempt(action)

    def _send(self, seed: int) -> None:
        client = Client(self._server, seed, PATIENCE)
        while True:
            for kind in client.shuffled_kinds():
                if self._over.is_set():
                    return
                if self._attempt(kind):
                    self._record.answered.append(kind.__name__)

    def _probe(self) -> None:
        self._record.probes.append(probe(self._server))

    def _kill(self) -> None:
        ready = {worker.pid for worker in self._server.status().workers if worker.state == "ready"}
        victims = [
            child for child in self._launcher.children() if child.pid in ready - {self._workers[0]}
        ]
        if victims:
            # The oldest, since a worker that keeps dying young is restarted ever more slowly.
            min(victims, key=psutil.Process.create_time).kill()
            self._record.kills += 1
            print(
                f"{self._record.kills} killed, {len(self._record.answered)} answered",
                file=sys.stderr,
            )

    def _sample(self) -> None:
        names = {self._launcher.pid: "launcher", self._workers[0]: "lasting worker"}
        for process in [self._launcher, *self._launcher.children()]:
            with contextlib.suppress(psutil.Error):
                other = "coordinator" if "coordinator" in process.name() else "restarted workers"
                resident, descriptors = process.memory_info().rss, process.num_fds()
                usage = self._record.usage.setdefault(names.get(process.pid, other), Usage())
                usage.resident_bytes.append(resident)
                usage.descriptors.append(descriptors)

    def _settle(self) -> None:
        """Once the load has ended, every worker is back and nothing is held."""
        deadline = time.monotonic() + PATIENCE
        while True:
            status = self._server.status()
            ready = [worker for worker in status.workers if worker.state == "ready"]
            held = sum(worker.kv_pages_used + worker.cache.leased for worker in ready)
            if len(ready) == len(self._workers) and not held:
                break
            if time.monotonic() > deadline:
                raise RuntimeError(
                    f"{len(ready)} workers are ready, and hold {held} pages or slots"
                )
            time.sleep(0.1)
        if self._workers[0] not in [worker.pid for worker in ready]:
            raise RuntimeError("a worker was lost that nobody killed")
        self._probe()
