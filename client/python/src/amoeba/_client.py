"""The gRPC client."""

import asyncio
import contextlib
import os
import queue
import time
from collections.abc import (
    AsyncGenerator,
    Coroutine,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, cast, overload

import grpc  # type: ignore[import-untyped]

from ._resume import PAUSE_SECONDS, Patience, Received
from ._types import AmoebaError, Chat, Generation, GenerationParams, Prompt
from ._wire import REFLECTION_METHOD, REFLECTION_REQUEST, SERVICE, Schema

_GENERATE = f"/{SERVICE}/Generate"
_GENERATE_STREAM = f"/{SERVICE}/GenerateStream"
_GET_STATUS = f"/{SERVICE}/GetStatus"
# A request that is too large has the same code as one that finds the server busy.
_TRY_LATER = "Try again later"
_CHANNEL_OPTIONS = [
    # The log-probabilities of a long prompt exceed the default of 4 MB.
    ("grpc.max_receive_message_length", -1),
    # A proxy that is set for downloads cannot reach this machine's servers.
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
]

# A str is also a sequence of str, so type checkers need a narrower batch.
_Batch = (
    list[str] | list[Chat] | list[list[int]] | list[Prompt] | tuple[Prompt, ...] | Iterator[Prompt]
)


def _items(values: Any) -> list[Any]:
    """Reads an iterable once, since a generator or a file cannot be read again."""
    if isinstance(values, Mapping):
        raise TypeError("a prompt is text, token ids or a Chat; wrap messages as Chat(messages)")
    if isinstance(values, bytes | bytearray):
        raise TypeError("a prompt is text, token ids or a Chat; decode bytes first")
    return list(values.tolist() if hasattr(values, "tolist") else values)


def _as_batch(prompts: Prompt | _Batch) -> tuple[Sequence[Prompt], bool]:
    """The prompts, and whether they were given as a batch."""
    if isinstance(prompts, str | Chat):
        return [prompts], False
    items = _items(prompts)
    if items and isinstance(items[0], Integral):
        return [cast(Prompt, items)], False
    return [item if isinstance(item, str | Chat) else _items(item) for item in items], True


class LLMClient:
    """A connection to an Amoeba server, made on first use. Safe to use from any thread or loop.

    `api_key` is by default that of AMOEBA_API_KEY. `tls` is True to trust the usual authorities,
    or the path of a PEM file with the certificates to trust. `timeout` limits each call, in
    seconds. Calls raise AmoebaError.

    If a server is lost after it has accepted a request, the call waits for `resume_timeout` seconds
    for one to answer at the address again. A stream then continues after the last part that it
    gave, with the tokens that it would have had.
    """

    def __init__(
        self,
        address: str = "127.0.0.1:50051",
        *,
        api_key: str | None = None,
        tls: bool | str | os.PathLike[str] = False,
        timeout: float | None = None,
        resume_timeout: float = 30,
    ) -> None:
        key = os.environ.get("AMOEBA_API_KEY", "") if api_key is None else api_key
        if not (key.isascii() and key.isprintable()):
            raise ValueError("the API key has a character that is not printable ASCII")
        self.address = address
        self._timeout, self._resume_timeout = timeout, resume_timeout
        self._call_options = {
            "metadata": (("authorization", f"Bearer {key}"),) if key else None,
            "timeout": timeout,
        }
        roots = None if isinstance(tls, bool) else Path(tls).read_bytes()
        self._credentials = None if tls is False else grpc.ssl_channel_credentials(roots)
        self._channel = self._connect(grpc)
        self._schema: Schema | None = None

    @overload
    def generate(
        self,
        prompts: Prompt,
        params: GenerationParams | None = None,
        *,
        stream: Literal[False] = False,
    ) -> Generation: ...
    @overload
    def generate(
        self,
        prompts: _Batch,
        params: GenerationParams | None = None,
        *,
        stream: Literal[False] = False,
    ) -> list[Generation]: ...
    @overload
    def generate(
        self,
        prompts: Prompt | _Batch,
        params: GenerationParams | None = None,
        *,
        stream: Literal[True],
    ) -> Generator[Generation, None, None]: ...
    def generate(
        self,
        prompts: Prompt | _Batch,
        params: GenerationParams | None = None,
        *,
        stream: bool = False,
    ) -> Generation | list[Generation] | Generator[Generation, None, None]:
        """The result of one prompt, or a list of results for any iterable of prompts.

        With `stream`, an iterator over their parts as they are made, in which a batch's prompts
        interleave. Closing or dropping it cancels the request.
        """
        batch, is_batch = _as_batch(prompts)
        if stream:
            return self._stream(batch, params)
        with self._errors():
            schema = self._get_schema()
            call = self._channel.unary_unary(_GENERATE)
            request, patience = schema.request(batch, params), self._patience()
            while True:
                try:
                    results = schema.generations(call(request, **self._options(patience)))
                    return results if is_batch else results[0]
                except grpc.RpcError as error:
                    patience.check(error)
                time.sleep(PAUSE_SECONDS)

    @overload
    def generate_async(
        self,
        prompts: Prompt,
        params: GenerationParams | None = None,
        *,
        stream: Literal[False] = False,
    ) -> Coroutine[Any, Any, Generation]: ...
    @overload
    def generate_async(
        self,
        prompts: _Batch,
        params: GenerationParams | None = None,
        *,
        stream: Literal[False] = False,
    ) -> Coroutine[Any, Any, list[Generation]]: ...
    @overload
    def generate_async(
        self,
        prompts: Prompt | _Batch,
        params: GenerationParams | None = None,
        *,
        stream: Literal[True],
    ) -> AsyncGenerator[Generation, None]: ...
    def generate_async(
        self,
        prompts: Prompt | _Batch,
        params: GenerationParams | None = None,
        *,
        stream: bool = False,
    ) -> Coroutine[Any, Any, Generation | list[Generation]] | AsyncGenerator[Generation, None]:
        """`generate` for asyncio: use it with `await` or, with `stream`, with `async for`."""
        batch, is_batch = _as_batch(prompts)
        if stream:
            return self._stream_async(batch, params)
        return self._generate_async(batch, is_batch, params)

    def generate_each(
        self, requests: Iterable[tuple[Prompt, GenerationParams]], *, at_once: int = 128
    ) -> Generator[tuple[int, Generation | Exception], None, None]:
        """Runs any number of prompts, each as a request of its own and `at_once` at a time.

        Gives each one's index with its result or its error, in the order in which they end. A
        server that is busy is asked again. Closing or dropping it cancels the open requests.
        """
        with self._errors():
            schema = self._get_schema()
        call = self._channel.unary_unary(_GENERATE)
        ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
        running: dict[Any, tuple[int, bytes, Patience]] = {}
        outage = self._patience()

        def send(index: int, request: bytes, patience: Patience) -> None:
            future = call.future(request, **self._call_options)
            running[future] = index, request, patience
            future.add_done_callback(ended.put)

        def await_one() -> Iterator[tuple[int, Generation | Exception]]:
            future = ended.get()
            index, request, patience = running.pop(future)
            error = future.exception()
            if error is None:
                yield index, schema.generations(future.result())[0]
                return
            if error.code().name == "RESOURCE_EXHAUSTED" and _TRY_LATER in error.details():
                time.sleep(PAUSE_SECONDS)
            else:
                try:
                    with self._errors():
                        patience.follow(outage)
                        patience.check(error)
                except AmoebaError as failure:
                    yield index, failure
                    return
                outage.follow(patience)
                time.sleep(PAUSE_SECONDS / (1 + len(running)))
            send(index, request, patience)

        try:
            for index, (prompt, params) in enumerate(requests):
                try:
                    batch = [prompt if isinstance(prompt, str | Chat) else _items(prompt)]
                    request = schema.request(batch, params)
                except (TypeError, ValueError) as error:
                    yield index, error
                    continue
                send(index, request, self._patience())
                while len(running) >= at_once:
                    yield from await_one()
            while running:
                yield from await_one()
        finally:
            for future in running:
                future.cancel()

    def status(self) -> dict[str, Any]:
        """The server's state, workers and caches, as `amoeba status --json` prints them."""
        with self._errors():
            schema = self._get_schema()
            return schema.status(self._channel.unary_unary(_GET_STATUS)(b"", **self._call_options))

    def close(self) -> None:
        """Ends the connection and the open calls of `generate`."""
        self._channel.close()

    def __enter__(self) -> "LLMClient":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _patience(self) -> Patience:
        return Patience(self._resume_timeout, self._timeout)

    def _options(self, patience: Patience) -> dict[str, Any]:
        return {**self._call_options, "timeout": patience.timeout}

    def _connect(self, api: Any) -> Any:
        if self._credentials is None:
            return api.insecure_channel(self.address, _CHANNEL_OPTIONS)
        return api.secure_channel(self.address, self._credentials, _CHANNEL_OPTIONS)

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            code, message = error.code().name, error.details()
            if code == "UNAVAILABLE":
                message = f"the server at {self.address} is unavailable: {message}"
            raise AmoebaError(code, message) from None

    # Reflection takes a stream of requests, but one will do. Sent as a stream, asyncio would
    # report a refusal that overtakes it as an internal error.

    def _get_schema(self) -> Schema:
        if self._schema is None:
            call = self._channel.unary_stream(REFLECTION_METHOD)
            [response] = call(REFLECTION_REQUEST, **self._call_options)
            self._schema = Schema(response)
        return self._schema

    async def _get_schema_async(self, channel: Any) -> Schema:
        if self._schema is None:
            call = channel.unary_stream(REFLECTION_METHOD)
            [response] = [r async for r in call(REFLECTION_REQUEST, **self._call_options)]
            self._schema = Schema(response)
        return self._schema

    def _stream(
        self, batch: Sequence[Prompt], params: GenerationParams | None
    ) -> Generator[Generation, None, None]:
        with self._errors():
            received, patience = Received(self._get_schema(), batch, params), self._patience()
            call = self._channel.unary_stream(_GENERATE_STREAM)
            while True:
                responses = call(received.next_request(), **self._options(patience))
                try:
                    for part in map(received.take, responses):
                        if part.token_ids:
                            patience.note_progress()
                        yield part
                    return
                except grpc.RpcError as error:
                    if received.complete:
                        return
                    patience.check(error)
                finally:
                    responses.cancel()
                time.sleep(PAUSE_SECONDS)

    # An asyncio channel belongs to one event loop, so each call has its own. Closing it cancels
    # the call. gRPC shares one connection among the channels that are open.

    async def _generate_async(
        self, batch: Sequence[Prompt], is_batch: bool, params: GenerationParams | None
    ) -> Generation | list[Generation]:
        with self._errors():
            async with self._connect(grpc.aio) as channel:
                schema = await self._get_schema_async(channel)
                call = channel.unary_unary(_GENERATE)
                request, patience = schema.request(batch, params), self._patience()
                while True:
                    try:
                        results = schema.generations(await call(request, **self._options(patience)))
                        return results if is_batch else results[0]
                    except grpc.RpcError as error:
                        patience.check(error)
                    await asyncio.sleep(PAUSE_SECONDS)

    async def _stream_async(
        self, batch: Sequence[Prompt], params: GenerationParams | None
    ) -> AsyncGenerator[Generation, None]:
        with self._errors():
            async with self._connect(grpc.aio) as channel:
                received = Received(await self._get_schema_async(channel), batch, params)
                call, patience = channel.unary_stream(_GENERATE_STREAM), self._patience()
                while True:
                    try:
                        async for response in call(
                            received.next_request(), **self._options(patience)
                        ):
                            part = received.take(response)
                            if part.token_ids:
                                patience.note_progress()
                            yield part
                        return
                    except grpc.RpcError as error:
                        if received.complete:
                            return
                        patience.check(error)
                    await asyncio.sleep(PAUSE_SECONDS)
