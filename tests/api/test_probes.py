"""Probes answer within the second that a kubelet gives them, whatever the server is doing."""

import contextlib
import dataclasses
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.server import children, coordinator_alone, serve, wait_until
from tests.support.web import COMPLETIONS, call
from tools.benchmark.random_model import write_model
from tools.benchmark.shapes import SHAPES

ALIVE, READY = (200, {"status": "alive"}), (200, {"status": "ready"})
LOADING = (503, {"status": "loading"})
CONTEXT, BATCH = 4096, 64


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("probes") / "model.gguf"
    write_model(path, dataclasses.replace(SHAPES["tiny"], context=CONTEXT))
    return path


@pytest.fixture(scope="module")
def server(model):
    with serve(model, "--workers", 1, "--max-batch-size", BATCH, "--heartbeat-timeout", 60) as it:
        yield it


def probe(url):
    """What /ready says, once /health has answered."""
    assert call(url, "/health", timeout=1) == ALIVE
    return call(url, "/ready", timeout=1)


def probe_until(url, done):
    """The answers of /ready, without repeats, up to one from after `done()`."""
    answers = []
    while not done():
        answers.append(probe(url))
        time.sleep(0.02)
    return [answer for answer, _ in itertools.groupby([*answers, probe(url)])]


def test_while_loading_the_server_is_alive_but_not_ready(model):
    with (
        coordinator_alone(model) as (_, address, url),
        ThreadPoolExecutor(1) as pool,
        contextlib.ExitStack() as stack,
    ):
        assert probe(url) == LOADING
        status, reply = call(url, COMPLETIONS, {"prompt": "a"})
        assert status == 503
        assert "waiting for 1 of 1 workers" in reply["error"]["message"]
        joining = pool.submit(stack.enter_context, serve(model, "--join", address, "--workers", 1))
        assert probe_until(url, joining.done) in ([LOADING, READY], [READY])
        joining.result()


@pytest.mark.parametrize(
    ("prompts", "new_tokens", "running"),
    [([[5] * (CONTEXT - 1)], 1, 1), ([[5 + i] for i in range(BATCH + 8)], 100, BATCH)],
    ids=["a long prefill", "a full batch"],
)
def test_a_busy_server_is_alive_and_ready(server, prompts, new_tokens, running):
    [worker] = children(server, "worker")
    with ThreadPoolExecutor(1) as pool:
        # The first probe meets the work in any case, however quickly that would end.
        worker.suspend()
        try:
            work = pool.submit(server.generate, prompts, max_new_tokens=new_tokens, ignore_eos=True)
            wait_until(lambda: server.status().running_sequences == running)
            assert probe(server.url) == READY
        finally:
            worker.resume()
        assert probe_until(server.url, work.done) == [READY]
    assert [len(answer.token_ids) for answer in work.result()] == [new_tokens] * len(prompts)
