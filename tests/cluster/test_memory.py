"""Workers stay within their budgets with every part of their plans in use."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.server import PATIENCE, children, ready_workers, serve, wait_until
from tests.support.streams import EXACT, SEEDED, bits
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


@pytest.mark.parametrize("budget", [128 * MIB, 256 * MIB])
def test_a_full_cache_and_the_longest_prompts_fit(model, budget):
    with serve(model, *FLAGS, "--host-memory", f"{budget}B") as server:
        run_longest_prompts(server, 3)
        wait_until(lambda: server.status().workers[0].cache.evictions > 0)
        [worker] = server.status().workers
        assert budget / 3 < peak_resident_bytes(worker.pid) <= budget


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
        serve(model, *FLAGS, "--host-memory", "128MiB") as server,
        serve(model, *FLAGS, "--host-memory", "384MiB", "--join", server.address),
    ):
        ready_workers(server, 2)
        run_longest_prompts(server, 4)
        wait_until(lambda: all(worker.cache.evictions > 0 for worker in server.status().workers))
        for worker, budget in zip(server.status().workers, [128 * MIB, 384 * MIB], strict=True):
            assert budget / 3 < peak_resident_bytes(worker.pid) <= budget
