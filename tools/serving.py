"""Starts `amoeba serve` and talks to it over gRPC, for tests and benchmarks."""

import functools
import os
import select
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import grpc  # type: ignore[import-untyped]
from google.protobuf import descriptor_pb2, message_factory

ROOT = Path(__file__).resolve().parent.parent
AMOEBA = ROOT / "bazel-bin" / "client" / "amoeba"

# Text to continue, token ids, or chat messages such as {"role": "user", "content": "Hi"}.
Prompt = str | Sequence[int] | Sequence[Mapping[str, str]]


@functools.cache
def message_types() -> dict[str, Any]:
    """The message classes of proto/inference.proto by name, such as "GenerateRequest"."""
    build_env = subprocess.check_output([ROOT / "tools" / "env.sh", "build"], text=True).strip()
    protoc = [f"{build_env}/bin/protoc", "--descriptor_set_out=/dev/stdout"]
    compiled = subprocess.check_output([*protoc, "proto/inference.proto"], cwd=ROOT)
    types = message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(compiled).file)
    return {name.rpartition(".")[2]: kind for name, kind in types.items()}


def make_request(prompts: Sequence[Prompt], **params: Any) -> Any:
    """A GenerateRequest. `params` are the fields of GenerationParams."""

    def fields(prompt: Prompt) -> dict[str, Any]:
        if isinstance(prompt, str):
            return {"text": prompt}
        if prompt and isinstance(prompt[0], Mapping):
            return {"chat": {"messages": prompt}}
        return {"tokens": {"ids": prompt}}

    return message_types()["GenerateRequest"](prompts=map(fields, prompts), params=params)


class Connection:
    """The Inference service at an address. Calls raise grpc.RpcError."""

    def __init__(
        self, address: str, api_key: str = "", timeout: float = 600, tls_ca: Path | None = None
    ) -> None:
        options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
        if tls_ca:
            trust = grpc.ssl_channel_credentials(tls_ca.read_bytes())
            self.channel = grpc.secure_channel(address, trust, options)
        else:
            self.channel = grpc.insecure_channel(address, options)
        self._metadata = [("authorization", f"Bearer {api_key}")] if api_key else []
        self._timeout = timeout

    def call(self, method: str, request: Any) -> Any:
        """Calls Generate, GenerateStream or GetStatus with a message of `message_types`."""
        make_call, reply = {
            "Generate": (self.channel.unary_unary, "GenerateResponse"),
            "GenerateStream": (self.channel.unary_stream, "Generation"),
            "GetStatus": (self.channel.unary_unary, "StatusResponse"),
        }[method]
        rpc = make_call(
            f"/amoeba.v1.Inference/{method}",
            type(request).SerializeToString,
            message_types()[reply].FromString,
        )
        return rpc(request, timeout=self._timeout, metadata=self._metadata)

    def generate(self, prompts: Sequence[Prompt], **params: Any) -> list[Any]:
        """A Generation for each prompt."""
        return list(self.call("Generate", make_request(prompts, **params)).generations)

    def stream(self, prompts: Sequence[Prompt], **params: Any) -> Any:
        """An iterator over the parts of the generations, with a `cancel` method."""
        return self.call("GenerateStream", make_request(prompts, **params))

    def status(self) -> Any:
        return self.call("GetStatus", message_types()["StatusRequest"]())


class Server(Connection):
    """An `amoeba serve` process that is ready, on free ports. Use it in a `with` statement.

    `address` is its gRPC front and `url` its HTTP front. `command` is what comes before `serve`,
    and `tls` a self-signed certificate with its key. With --join among the flags, it is connected
    to the server that it joined, and has no `url`.
    """

    def __init__(
        self,
        model: str | Path,
        *flags: object,
        command: Sequence[str | Path] = (AMOEBA,),
        env: Mapping[str, str] | None = None,
        api_key: str = "",
        timeout: float = 600,
        tls: tuple[Path, Path] | None = None,
    ) -> None:
        arguments = [str(flag) for flag in flags]
        joins = "--join" in arguments
        if not joins:
            arguments += ["--grpc-port", "0", "--http-port", "0"]
        if tls:
            own = [f"--tls-cert={tls[0]}", f"--tls-key={tls[1]}"]
            arguments += [f"--tls-ca={tls[0]}"] if joins else own
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self.process = subprocess.Popen(
            [*command, "serve", model, *arguments],
            env={**os.environ, "AMOEBA_API_KEY": api_key, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )
        output = self.process.stdout
        assert output is not None
        spoke = select.select([output], [], [], timeout)[0]
        self.address = output.readline().strip() if spoke else ""
        if not self.address:
            self.stop()
            raise RuntimeError(f"amoeba serve did not start:\n{self.log()}")
        self.url = "" if joins else output.readline().strip()
        super().__init__(self.address, api_key, timeout, tls[0] if tls else None)

    def log(self) -> str:
        """Its standard error so far."""
        size = os.fstat(self._log.fileno()).st_size
        return os.pread(self._log.fileno(), size, 0).decode(errors="replace")

    def stop(self) -> int:
        """Drains it, or kills it if that takes too long. Returns its exit status."""
        self.process.send_signal(signal.SIGTERM)
        try:
            return self.process.wait(10)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.channel.close()
        self.stop()
        self._log.close()
        self.process.__exit__(None, None, None)
