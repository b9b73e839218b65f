"""A server stays within its budget with every part of its plan in use, and under a flood."""

import contextlib
import random
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.support.server import (
    PATIENCE,
    children,
    coordinator_alone,
    ready_workers,
    serve,
    wait_until,
)
from tests.support.streams import EXACT, SEEDED, bits
from tests.support.web import COMPLETIONS, call, connect, receive
from tools import flood
from tools.benchmark.memory import peak_resident_bytes
from tools.benchmark.random_model import write_model
from tools.benchmark.shapes import QWEN3, Shape
from tools.soak.clients import Client
from tools.soak.verdict import Record, Usage, growth

MIB = 1 << 20
# 430 MB. The largest experts take 1.09 MiB, just over a power of two.
SHAPE = Shape(
    QWEN3,
    layers=4,
    vocab=512,
    hidden=768,
    heads=8,
    kv_heads=8,
    head_dim=64,
    experts=96,
    active_experts=4,
    expert_width=768,
    context=1024,
)
FLAGS = ["--workers", 1, "--threads", 2, "--max-seq-length", SHAPE.context]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("memory") / "model.gguf"
    write_model(path, SHAPE)
    yield path
    path.unlink()


def run_longest_prompts(server, count):
    """All but the first meet a full cache."""
    tokens = random.Random(0)
    prompts = [tokens.choices(range(SHAPE.vocab), k=SHAPE.context - 1) for _ in range(count)]
    for generation in server.generate(prompts, max_new_tokens=1):
        assert generation.usage.completion_tokens == 1


def test_experts_and_kv_pages_take_turns_with_memory(model):
    budget = 256 * MIB

    def chat():
        [answer] = server.generate([[1, 2, 3]], max_new_tokens=80, **SEEDED, **EXACT)
        return bits([answer])

    def slots():
        return server.status().workers[0].cache.slots

    with serve(model, *FLAGS, "--host-memory", f"{budget}B", "--no-prefix-cache") as server:
        before, most = chat(), slots()
        run_longest_prompts(server, 6)
        wait_until(lambda: slots() < 0.8 * most)
        assert chat() == before
        wait_until(lambda: slots() > 0.95 * most)
        assert chat() == before
        assert sum(flood.peaks(server).values()) <= budget


@pytest.mark.parametrize("budget", [160 * MIB, 256 * MIB])
def test_a_full_cache_and_the_longest_prompts_fit(model, budget):
    with serve(model, *FLAGS, "--host-memory", f"{budget}B") as server:
        run_longest_prompts(server, 3)
        wait_until(lambda: server.status().workers[0].cache.evictions > 0)
        [worker] = server.status().workers
        assert budget / 4 < peak_resident_bytes(worker.pid)
        assert sum(flood.peaks(server).values()) <= budget


def test_the_whole_server_fits_its_budget_under_a_flood(model):
    with serve(model, *FLAGS, "--host-memory", "256MiB") as server:
        run_longest_prompts(server, 1)
        outcomes = flood.flood(server, http=850, over_grpc=150, unread=100)
        assert sum(flood.peaks(server).values()) <= 256 * MIB
        assert outcomes["429"] > 0 and outcomes["RESOURCE_EXHAUSTED"] > 0
        assert set(outcomes) <= {
            "200",
            "400",
            "408",
            "413",
            "429",
            "INVALID_ARGUMENT",
            "RESOURCE_EXHAUSTED",
        }
        wait_until(lambda: call(server.url, COMPLETIONS, {"prompt": [1]})[0] == 200)
        assert server.status().epoch == 1


def test_unfinished_uploads_keep_no_one_out_and_lose_their_room(tiny_moe):
    largest = b'{"prompt": "a"}'.ljust(4 * MIB)
    with (
        serve(tiny_moe, "--workers", 1, "--host-memory", "256MiB") as server,
        contextlib.ExitStack() as stack,
    ):
        assert call(server.url, COMPLETIONS, largest)[0] == 200
        assert call(server.url, COMPLETIONS, iter([largest]))[0] == 200
        uploads = [stack.enter_context(contextlib.closing(connect(server.url))) for _ in range(400)]
        for upload in uploads:
            upload.request("POST", COMPLETIONS, largest[:-1], {"Content-Length": len(largest)})
        assert call(server.url, COMPLETIONS, {"prompt": "a"})[0] == 200
        assert server.generate(["a"], max_new_tokens=1)
        assert {receive(upload)[0] for upload in uploads} == {408, 429}
        assert call(server.url, COMPLETIONS, largest)[0] == 200

        # Each is small as it is sent, and large once it is parsed or unpacked.
        status, reply = call(server.url, COMPLETIONS, {"prompt": [[]] * 400_000})
        assert (status, "--host-memory" in reply["error"]["message"]) == (413, True)
        generate = server.channel.unary_unary("/amoeba.v1.Inference/Generate")
        with pytest.raises(grpc.RpcError, match="--host-memory"):
            generate(b"\x0a\x00" * MIB)
        with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
            generate(bytes(200 * MIB), compression=grpc.Compression.Gzip)
        with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
            generate(bytes(200 * MIB))
        assert sum(flood.peaks(server).values()) <= 256 * MIB


def test_a_long_generation_with_two_slots_evicts_steadily(tiny_moe, plain_server):
    options = {"max_new_tokens": 600, **SEEDED, **EXACT}
    with serve(tiny_moe, "--workers", 1, "--threads", 1, "--expert-slots", 2) as server:
        assert bits(server.generate([[1]], **options)) == bits(
            plain_server.generate([[1]], **options)
        )

        def settled():
            cache = server.status().workers[0].cache
            return cache.evictions >= 600 and cache.leased == 0 and cache.resident == 2

        wait_until(settled)


def test_memory_stays_flat_over_a_thousand_mixed_requests_under_eviction(tiny_moe):
    def send_every_kind(client):
        for kind in client.shuffled_kinds():
            kind()

    flags = ["--workers", 1, "--threads", 1, "--expert-slots", 2, "--kv-pages", 16]
    with serve(tiny_moe, *flags) as server, ThreadPoolExecutor(8) as pool:
        clients = [Client(server, seed, PATIENCE) for seed in range(8)]
        usage = {process: Usage() for process in children(server)}
        for _ in range(20):  # Of 8 clients and 7 kinds.
            list(pool.map(send_every_kind, clients))
            for process, samples in usage.items():
                samples.resident_bytes.append(process.memory_info().rss)
                samples.descriptors.append(process.num_fds())
        assert growth(Record(usage={p.name(): samples for p, samples in usage.items()})) == []
        assert server.status().workers[0].cache.evictions > 1000


def test_workers_with_budgets_of_one_to_three_each_keep_their_own(model):
    with (
        coordinator_alone(model) as (_, address, _),
        serve(model, *FLAGS, "--host-memory", "128MiB", "--join", address) as server,
        serve(model, *FLAGS, "--host-memory", "384MiB", "--join", address),
    ):
        ready_workers(server, 2)
        run_longest_prompts(server, 4)
        wait_until(lambda: all(worker.cache.evictions > 0 for worker in server.status().workers))
        for worker, budget in zip(server.status().workers, [128 * MIB, 384 * MIB], strict=True):
            assert budget / 3 < peak_resident_bytes(worker.pid) <= budget
