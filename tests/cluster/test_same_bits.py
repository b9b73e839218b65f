"""Logits do not depend on how a model is batched, cached, threaded or sharded."""

import pytest

from tests.support.server import ready_workers, serve
from tests.support.streams import EXACT, GREEDY, PROMPTS, SEEDED, OpenStreams, batch_bits, bits

EXPERTS = 16


@pytest.fixture(scope="module")
def solo(plain_server):
    """What `batch_bits` must give, from prompts that each ran alone."""
    return [
        bits(plain_server.generate([prompt], max_new_tokens=24, **sampling, **EXACT))
        for sampling in (GREEDY, SEEDED)
        for prompt in PROMPTS
    ]


def beginnings(streams, length):
    return [(tokens[:length], digests[:length]) for tokens, digests in streams]


def test_the_digests_tell_logits_apart(solo):
    greedy, seeded = solo[: len(PROMPTS)], solo[len(PROMPTS) :]
    assert len({digest for _, digests in greedy for digest in digests}) == 24 * len(PROMPTS)
    assert [digests[0] for _, digests in greedy] == [digests[0] for _, digests in seeded]
    assert greedy != seeded


def test_a_batch_equals_its_solo_runs(plain_server, solo):
    assert batch_bits(plain_server) == solo


@pytest.mark.parametrize(
    "flags",
    [
        "--max-batch-tokens 1 --max-batch-size 1",
        "--max-batch-tokens 13 --max-batch-size 3",
        "--threads 3",
        "--threads 2 --workers 2 --expert-slots 1 --max-batch-tokens 20 --max-batch-size 8",
    ],
)
def test_chunks_and_threads_change_nothing(tiny_moe, solo, flags):
    with serve(tiny_moe, *flags.split()) as server:
        assert batch_bits(server) == solo


def test_one_expert_slot_equals_all(tiny_moe, plain_server, solo):
    with serve(tiny_moe, "--workers", 1, "--expert-slots", 1) as server:
        assert batch_bits(server) == solo
        assert server.status().workers[0].cache.slots == 1
    assert plain_server.status().workers[0].cache.slots == EXPERTS


def test_preemption_changes_nothing(tiny_moe, undisturbed):
    with serve(tiny_moe, "--workers", 1, "--max-seq-length", 256, "--kv-pages", 12) as server:
        assert OpenStreams(server, new_tokens=150).finish() == beginnings(undisturbed, 150)
        assert server.status().preemptions > 0


@pytest.mark.parametrize("count", [2, 3, 4])
def test_workers_with_equal_budgets_equal_one(tiny_moe, solo, count):
    with serve(tiny_moe, "--workers", count, "--threads", 1) as server:
        assert batch_bits(server) == solo
        shards = [worker.experts for worker in ready_workers(server, count)]
        assert sum(shards) == EXPERTS
        assert max(shards) - min(shards) <= 2


@pytest.mark.parametrize(("joiners", "shards"), [(1, [4, 12]), (3, [8, 8])])
def test_workers_with_unequal_budgets_equal_one(tiny_moe, solo, joiners, shards):
    """One worker has 128 MiB beside one of 384, or 384 MiB beside three of 128."""
    own = "128MiB" if joiners == 1 else "384MiB"
    with serve(tiny_moe, "--workers", 1, "--threads", 1, "--host-memory", own) as server:
        flags = ["--workers", joiners, "--threads", 1, "--host-memory", "384MiB"]
        with serve(tiny_moe, "--join", server.address, *flags):
            first, *others = ready_workers(server, 1 + joiners)
            assert [first.experts, sum(worker.experts for worker in others)] == shards
            assert batch_bits(server) == solo


@pytest.mark.parametrize("count", [2, 3, 4])
def test_a_rebalance_in_mid_stream_changes_nothing(tiny_moe, undisturbed, count):
    eager = ["--rebalance-steps", 1, "--rebalance-skew", 0, "--rebalance-cost", 0]
    with serve(tiny_moe, "--workers", count, "--threads", 1, *eager) as server:
        before = server.status()
        streams = OpenStreams(server, new_tokens=150).finish()
        after = server.status()
    assert streams == beginnings(undisturbed, 150)
    assert after.epoch == before.epoch
    assert after.placement_version > before.placement_version
