"""The kinds of request in a soak. Each raises if its answer is not whole."""

import contextlib
import http.client
import json
import random
from collections.abc import Callable, Iterator
from typing import Any

from tools.serving import Server

# With the longest answer, a prompt stays within 256 tokens even if each is a byte.
WORDS = ["the", "river", "runs", "past", "seven", "old", "mills", "42", "été", "川", "def", "x:"]
MOST_WORDS = 12
MOST_TOKENS = 32


class Client:
    """Sends seeded requests, one at a time."""

    def __init__(self, server: Server, seed: int, timeout: float) -> None:
        self._server = server
        self._random = random.Random(seed)
        self._timeout = timeout

    def _text(self) -> str:
        # Half of the prompts start alike, for the prefix cache.
        start = WORDS * self._random.randrange(2)
        return " ".join(start + self._random.choices(WORDS, k=self._random.randint(1, MOST_WORDS)))

    def _params(self, length_field: str) -> tuple[int, dict[str, Any]]:
        tokens = self._random.randint(1, MOST_TOKENS)
        sampling = {
            "temperature": self._random.choice([0, 0.8]),
            "seed": self._random.getrandbits(31),
        }
        return tokens, {length_field: tokens, "ignore_eos": True, **sampling}

    @contextlib.contextmanager
    def _http(self, path: str, body: object = None) -> Iterator[http.client.HTTPResponse]:
        address = self._server.url.removeprefix("http://")
        connection = http.client.HTTPConnection(address, timeout=self._timeout)
        with contextlib.closing(connection):
            connection.request("POST" if body else "GET", path, json.dumps(body) if body else None)
            with connection.getresponse() as response:
                if response.status != 200:
                    raise RuntimeError(f"status {response.status}: {response.read().decode()}")
                yield response

    def grpc_batch(self) -> None:
        tokens, params = self._params("max_new_tokens")
        answers = self._server.generate([self._text() for _ in range(3)], logprobs=2, **params)
        _expect([len(answer.token_ids) for answer in answers], [tokens] * 3)

    def grpc_stream(self) -> None:
        tokens, params = self._params("max_new_tokens")
        parts = self._server.stream([self._text()], **params)
        _expect(sum(len(part.token_ids) for part in parts), tokens)

    def grpc_disconnect(self) -> None:
        stream = self._server.stream([self._text()], ignore_eos=True)
        if self._random.randrange(2):
            next(stream)
        stream.cancel()

    def http_completion(self) -> None:
        tokens, params = self._params("max_tokens")
        with self._http("/v1/completions", {"prompt": self._text(), "n": 2, **params}) as response:
            _expect(json.load(response)["usage"]["completion_tokens"], 2 * tokens)

    def http_chat_stream(self) -> None:
        tokens, params = self._params("max_tokens")
        params |= {"stream": True, "stream_options": {"include_usage": True}}
        params["messages"] = [{"role": "user", "content": self._text()}]
        with self._http("/v1/chat/completions", params) as response:
            *events, last = (line.removeprefix(b"data: ") for line in response if line.strip())
        _expect(last.strip(), b"[DONE]")
        _expect(json.loads(events[-1])["usage"]["completion_tokens"], tokens)

    def http_disconnect(self) -> None:
        body = {"prompt": self._text(), "max_tokens": 100, "ignore_eos": True, "stream": True}
        with self._http("/v1/completions", body) as response:
            response.readline()

    def http_metrics(self) -> None:
        with self._http("/metrics") as response:
            _expect(b"amoeba_ready" in response.read(), True)

    def shuffled_kinds(self) -> list[Callable[[], None]]:
        kinds = [self.grpc_batch, self.grpc_stream, self.grpc_disconnect, self.http_completion]
        kinds += [self.http_chat_stream, self.http_disconnect, self.http_metrics]
        return self._random.sample(kinds, len(kinds))


def probe(server: Server) -> tuple[int, ...]:
    """The tokens of a fixed request, and the checksums of the logits behind them."""
    params = {"max_new_tokens": 16, "temperature": 0, "ignore_eos": True, "logits_digests": True}
    [answer] = server.generate([" ".join(WORDS * 2)], **params)
    return (*answer.token_ids, *answer.logits_digests)


def _expect(found: object, expected: object) -> None:
    if found != expected:
        raise RuntimeError(f"expected {expected!r}, but got {found!r}")
