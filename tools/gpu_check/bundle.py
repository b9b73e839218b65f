"""Runs the programs of an unpacked bundle, each stage within its deadline, and into one log."""

import contextlib
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

ROOT = Path(__file__).resolve().parents[2]

Part = dict[str, Any]  # A line from generate.cc.


class CheckError(Exception):
    """A stage has failed."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise CheckError(message)


def find_tool(name: str) -> str:
    program = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/local/cuda/bin"]))
    if program is None:
        raise CheckError(f"{name} is not on the PATH")
    return program


def _library_path() -> str:
    """NCCL and cuBLAS are the host's: from its loader's path, Python packages or toolkit."""
    folders = [os.environ.get("LD_LIBRARY_PATH", "")]
    folders += [str(lib) for site in sys.path for lib in sorted(Path(site).glob("nvidia/*/lib"))]
    return ":".join(filter(None, [*folders, "/usr/local/cuda/lib64"]))


class Bundle:
    """The programs, on "cuda" or "cpu". They write only under `scratch` and `output`.

    Safe from any thread.
    """

    def __init__(self, device: str, scratch: Path, output: Path, log: IO[str]) -> None:
        self.device = device
        self.scratch = scratch
        self.output = output
        self.manifest = json.loads((ROOT / "manifest.json").read_text())
        self.deadline = 0.0  # By time.monotonic, that of the stage in hand.
        self._log = log
        self._env = os.environ | {
            "LD_LIBRARY_PATH": _library_path(),
            "AMOEBA_CACHE": str(scratch),
            "AMOEBA_API_KEY": "",
            "UCX_NET_DEVICES": "lo",
        }

    def program(self, name: str) -> Path:
        return ROOT / "bin" / name

    def seconds_left(self) -> float:
        seconds = self.deadline - time.monotonic()
        require(seconds > 0, "the time is up; --stage-minutes gives more")
        return seconds

    @contextlib.contextmanager
    def start(
        self, *command: object, stdin: str = "", errors: bool = False
    ) -> Iterator[subprocess.Popen[bytes]]:
        """A process whose output, with any `errors`, is an unbuffered pipe.

        It and all that it has started are ended on the way out.
        """
        words = [str(word) for word in command]
        print("$", *words, file=self._log, flush=True)
        pipe = subprocess.PIPE
        with subprocess.Popen(
            words,
            bufsize=0,
            stdin=pipe,
            stdout=pipe,
            stderr=subprocess.STDOUT if errors else self._log,
            env=self._env,
            cwd=ROOT,
            start_new_session=True,
        ) as process:
            try:
                assert process.stdin
                with process.stdin:
                    process.stdin.write(stdin.encode())
                yield process
            finally:
                process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(10)
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    def finish(self, process: subprocess.Popen[bytes]) -> str:
        """The rest of a process's output. It must succeed, or the output goes to the log."""
        assert isinstance(process.args, list)
        output = b""
        try:
            while more := self._output(process).read(1 << 16):
                output += more
            status = process.wait(self.seconds_left())
            require(status == 0, f"{Path(process.args[0]).name} ended with status {status}")
        except CheckError:
            print(output.decode(errors="replace"), file=self._log, flush=True)
            raise
        return output.decode(errors="replace")

    def run(self, *command: object, errors: bool = False) -> str:
        with self.start(*command, errors=errors) as process:
            return self.finish(process)

    def _output(self, process: subprocess.Popen[bytes]) -> IO[bytes]:
        """Its output, once there is some or it has ended."""
        assert process.stdout
        while not select.select([process.stdout], [], [], self.seconds_left())[0]:
            pass
        return process.stdout

    def wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            time.sleep(min(0.05, self.seconds_left()))

    @contextlib.contextmanager
    def serve(self, model: Path, workers: int, *flags: object) -> Iterator["Server"]:
        """A server whose workers are all ready, and on the device that was asked for."""
        command = [self.program("amoeba"), "serve", model, "--device", self.device]
        command += ["--workers", workers, "--grpc-port", 0, "--http-port", 0, *flags]
        with self.start(*command) as process:
            server = Server(self, self._output(process).readline().decode().strip())
            require(server.address, "the server did not start")
            self.wait_until(lambda: len(server.ready_workers()) == workers)
            devices = [worker["device"] for worker in server.ready_workers()]
            require(all(d.startswith(self.device) for d in devices), f"workers are on {devices}")
            yield server


class Server:
    def __init__(self, bundle: Bundle, address: str) -> None:
        self._bundle = bundle
        self.address = address

    def status(self) -> Any:
        amoeba = self._bundle.program("amoeba")
        return json.loads(self._bundle.run(amoeba, "status", "--json", "--server", self.address))

    def ready_workers(self) -> list[Any]:
        return [worker for worker in self.status()["workers"] if worker["state"] == "ready"]

    def start(
        self, prompts: Sequence[Sequence[int]], new_tokens: int, *flags: str
    ) -> contextlib.AbstractContextManager[subprocess.Popen[bytes]]:
        text = "".join(" ".join(map(str, prompt)) + "\n" for prompt in prompts)
        return self._bundle.start(
            self._bundle.program("generate"), self.address, new_tokens, *flags, stdin=text
        )

    def finish(self, client: subprocess.Popen[bytes]) -> list[Part]:
        return [json.loads(line) for line in self._bundle.finish(client).splitlines()]

    def generate(
        self, prompts: Sequence[Sequence[int]], new_tokens: int, *flags: str
    ) -> list[Part]:
        with self.start(prompts, new_tokens, *flags) as client:
            return self.finish(client)
