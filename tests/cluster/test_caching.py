"""Prefetching and the prefix cache save work and change no bit, and traces replay."""

import json

import pytest

from tests.support.paths import SHARED_DATA, needs_shared_data
from tests.support.server import amoeba, serve, wait_until
from tests.support.streams import EXACT, GREEDY, PROMPTS, batch_bits, bits
from tests.support.web import metric

REUSED = "amoeba_reused_tokens_total"


def test_a_later_turn_reuses_the_pages_of_the_earlier_one(tiny_moe, plain_server):
    def two_turns(server):
        first = bits(server.generate([PROMPTS[-1]], max_new_tokens=45, **GREEDY, **EXACT))
        history = PROMPTS[-1] + first[0] + [1, 2, 3]
        return first, bits(server.generate([history], max_new_tokens=8, **GREEDY, **EXACT))

    with serve(tiny_moe, "--workers", 2, "--threads", 1) as server:
        assert two_turns(server) == two_turns(plain_server)
        assert metric(server, REUSED) == 128
    assert metric(plain_server, REUSED) == 0


@pytest.mark.parametrize("prefetch", [True, False])
def test_prefetching_changes_nothing(tiny_moe, plain_server, prefetch):
    flags = ["--workers", 1, "--expert-slots", 6, "--max-batch-size", 1]
    with serve(tiny_moe, *flags, *([] if prefetch else ["--no-prefetch"])) as server:
        assert batch_bits(server) == batch_bits(plain_server)

        def read_ahead():
            cache = server.status().workers[0].cache
            return cache.hits and [cache.prefetch_useful_bytes + cache.prefetch_wasted_bytes > 0]

        wait_until(lambda: read_ahead() == [prefetch])


def test_a_recorded_trace_has_every_step_whatever_the_workers(tiny_moe, tmp_path):
    traces = [tmp_path / "one.jsonl", tmp_path / "two.jsonl"]
    for workers, trace in enumerate(traces, 1):
        flags = ["--workers", workers, "--no-speculation", "--trace-routing", trace]
        with serve(tiny_moe, *flags) as server:
            server.generate([PROMPTS[2]], max_new_tokens=20, **GREEDY, **EXACT)
    assert traces[0].read_text() == traces[1].read_text()
    meta, prefill, *decode = map(json.loads, traces[0].read_text().splitlines())
    assert (meta["meta"]["version"], meta["meta"]["n_experts"]) == (1, 8)
    assert sum(prefill["rows"]["0"]) == 2 * len(PROMPTS[2])
    assert [len(step["routed"]["1"]) for step in decode] == [2] * 19

    report = json.loads(amoeba("replay", traces[0], "--cache-fraction", 0.5, "--json").stdout)
    assert (report["steps"], report["slots"]) == (20, 8)
    assert 0 < report["hit_rate"] <= report["optimal_hit_rate"]


def test_a_trace_never_replaces_another_file(tiny_moe):
    config = tiny_moe / "config.json"
    before = config.read_bytes()
    result = amoeba("run", tiny_moe, "--raw", "--prompt", "a", "--trace-routing", config)
    assert result.returncode != 0
    assert "is not a trace of this model" in result.stderr
    assert config.read_bytes() == before


@needs_shared_data
def test_replay_prints_a_table_and_refuses_a_fraction_out_of_range():
    trace = SHARED_DATA / "traces" / "olmoe_prose.jsonl"
    assert "512 steps, 256 slots for 1024 experts" in amoeba("replay", trace).stdout
    assert "at most 1" in amoeba("replay", trace, "--cache-fraction", 25).stderr
