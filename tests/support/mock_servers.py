"""Servers that answer after set delays, and note when they really did."""

import contextlib
import http.server
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import grpc

from tools.serving import message_types

PROMPT_TOKENS = 7


@dataclass
class Exchange:
    request: object
    start: float = field(default_factory=time.monotonic)
    token_times: list = field(default_factory=list)


@dataclass
class Model:
    """Takes `first` seconds for an answer's first token, and `gap` for each of the others."""

    first: float = 0
    gap: float = 0
    exchanges: list = field(default_factory=list)

    def answer(self, request, tokens):
        exchange = Exchange(request)
        self.exchanges.append(exchange)
        for index in range(tokens):
            time.sleep(self.gap if index else self.first)
            exchange.token_times.append(time.monotonic())
            yield index


class OpenAiHandler(http.server.BaseHTTPRequestHandler):
    """The prompts "refuse", "fail" and "hang up" go wrong in those ways."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def reply(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def send_chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def send_event(self, event):
        data = f"data: {json.dumps(event)}\r\n\r\n".encode()
        self.send_chunk(data[:9])
        self.send_chunk(data[9:])

    def do_GET(self):
        self.reply(200 if self.path == "/v1/models" else 404, {"data": [{"id": "mock"}]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = request.get("prompt")
        if prompt == "refuse":
            return self.reply(429, {"error": {"message": "the queue is full"}})
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        chat = self.path == "/v1/chat/completions"
        if chat:
            self.send_event({"choices": [{"delta": {"role": "assistant", "content": ""}}]})
        for _ in self.server.model.answer(request, request["max_tokens"]):
            self.send_event({"choices": [{"delta": {"content": "a"}} if chat else {"text": "a"}]})
        if prompt == "fail":
            self.send_event({"error": {"message": "no worker is left"}})
        elif prompt != "hang up":
            self.send_event({"choices": [{"finish_reason": "length"}]})
            usage = {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": request["max_tokens"]}
            self.send_event({"choices": [], "usage": usage})
            self.send_chunk(b": a comment\n\ndata: [DONE]\n\n")
        self.send_chunk(b"")

    def log_message(self, *_):
        pass


class OpenAiServer(http.server.ThreadingHTTPServer):
    request_queue_size = 64


@contextlib.contextmanager
def openai_mock(model):
    """Yields the address of an OpenAI-compatible server."""
    with OpenAiServer(("127.0.0.1", 0), OpenAiHandler) as server:
        server.model = model
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextlib.contextmanager
def grpc_mock(model):
    """Yields the address of an Inference service."""
    types = message_types()

    def generate(data, _):
        request = types["GenerateRequest"].FromString(data)
        tokens = request.params.max_new_tokens
        for token in model.answer(request, tokens):
            yield types["Generation"](token_ids=[token]).SerializeToString()
        usage = {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": tokens}
        yield types["Generation"](finish_reason=2, usage=usage).SerializeToString()

    def status(*_):
        # Each request hits three times and misses once, after a worse past.
        cache = {"hits": 3 * len(model.exchanges), "misses": 100 + len(model.exchanges)}
        workers = [{"device": "cpu", "cache": cache}]
        return types["StatusResponse"](state="ready", workers=workers).SerializeToString()

    methods = {
        "GenerateStream": grpc.unary_stream_rpc_method_handler(generate),
        "GetStatus": grpc.unary_unary_rpc_method_handler(status),
    }
    handler = grpc.method_handlers_generic_handler("amoeba.v1.Inference", methods)
    server = grpc.server(ThreadPoolExecutor(16), [handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(None).wait()
