"""`amoeba bench` reports what servers really did, and tools/plot_bench.py draws it."""

import itertools
import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.support.mock_servers import PROMPT_TOKENS, Model, grpc_mock, openai_mock
from tests.support.paths import ROOT
from tests.support.server import amoeba, serve

ENTRIES = [
    {"prompt": "Line one\r\n\n 歪 🦙 ", "max_new_tokens": 3},
    {"prompt": '["quoted", {}]', "source": "ignored"},
    {"prompt": "c", "max_new_tokens": None},
    {"prompt": "d", "max_new_tokens": 1.0},
]
AS_LIST = json.dumps(ENTRIES, indent=1, ensure_ascii=False)
AS_LINES = "\n".join(json.dumps(entry, ensure_ascii=False) for entry in ENTRIES)


def bench(address, *flags, status=0):
    result = amoeba("bench", "--server", address, "--json", *flags)
    assert result.returncode == status
    return json.loads(result.stdout)


@pytest.fixture
def prompts_file(tmp_path):
    def write(text):
        path = tmp_path / "my prompts.json"
        path.write_bytes(text.encode())
        return path

    return write


@pytest.mark.parametrize("front", ["grpc", "completions", "chat"])
def test_agrees_within_5_percent_with_a_mocks_delays(front, prompts_file):
    # A busy machine stretches sleeps, so the truth is what the mock itself measured. It also
    # wakes processes late, so the delays are long enough for 5% to cover that.
    model = Model(first=3, gap=0.6)
    flags = ["--num-prompts", 8, "--concurrency", 4, "--max-new-tokens", 4]
    if front == "chat":
        flags += ["--chat", "--prompts-json", prompts_file('{"prompt": "Hi"}')]
    with (grpc_mock if front == "grpc" else openai_mock)(model) as address:
        report = bench(address, *flags)

    runs = [(each.start, each.token_times) for each in model.exchanges]
    truth = {
        "latency": [times[-1] - start for start, times in runs],
        "time_to_first_token": [times[0] - start for start, times in runs],
        "time_between_tokens": [b - a for _, times in runs for a, b in itertools.pairwise(times)],
        "time_per_output_token": [(times[-1] - times[0]) / 3 for _, times in runs],
    }
    for name, samples in truth.items():
        summary = report["seconds"][name]
        assert summary["mean"] == pytest.approx(np.mean(samples), rel=0.05), name
        assert summary["p50"] == pytest.approx(np.median(samples), rel=0.05), name
        assert summary["p50"] <= summary["p90"] <= summary["p99"] <= summary["max"]
    duration = max(times[-1] for _, times in runs) - min(start for start, _ in runs)
    assert report["duration_seconds"] == pytest.approx(duration, rel=0.05)
    assert report["output_tokens_per_second"] == pytest.approx(32 / duration, rel=0.05)
    assert (report["prompt_tokens"], report["output_tokens"]) == (8 * PROMPT_TOKENS, 32)
    assert max(sum(s <= start < times[-1] for s, times in runs) for start, _ in runs) == 4
    cache = {"host": {"hits": 24, "misses": 8, "hit_rate": 0.75}} if front == "grpc" else {}
    assert report["cache"] == cache


def test_a_request_rate_spreads_requests_and_counts_the_wait_for_a_turn():
    with openai_mock(Model()) as address:
        spread = bench(address, "--request-rate", 100, "--num-prompts", 100, "--max-new-tokens", 1)
    # The sum of 99 random gaps is 0.99 s, give or take 0.1; a busy machine only adds to it.
    assert spread["duration_seconds"] > 0.7

    flags = ["--request-rate", 1e6, "--concurrency", 1, "--num-prompts", 5, "--max-new-tokens", 1]
    with openai_mock(Model(first=0.05)) as address:
        queued = bench(address, *flags)
    assert queued["seconds"]["time_to_first_token"]["max"] > 5 * 0.05 - 0.001


def test_random_prompts_have_the_given_lengths_and_follow_the_seed():
    def prompts(seed):
        with openai_mock(model := Model()) as address:
            bench(address + "/v1/", "--prompt-tokens", 9, "--max-new-tokens", 1, "--seed", seed)
        assert all(each.request["ignore_eos"] for each in model.exchanges)
        return [tuple(each.request["prompt"]) for each in model.exchanges]

    first = prompts(1)
    assert [len(prompt) for prompt in set(first)] == [9] * 16
    assert prompts(1) == first != prompts(2)


@pytest.mark.parametrize("text", [AS_LIST, AS_LINES], ids=["list", "lines"])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text,
        lambda text: "\ufeff" + text + "\n",
        lambda text: text.replace("\n", "\r\n") + "\r\n",
        lambda text: "\ufeff\r\n" + text.replace("\n", "\n\n \t\r\n") + "\n\n",
    ],
    ids=["clean", "byte-order mark", "CRLF", "blank lines"],
)
def test_a_prompts_file_is_read_however_it_was_saved(text, save, prompts_file):
    with openai_mock(model := Model()) as address:
        bench(address, "--prompts-json", prompts_file(save(text)), "--max-new-tokens", 2)
    sent = [(each.request["prompt"], each.request["max_tokens"]) for each in model.exchanges]
    assert sent == list(zip([entry["prompt"] for entry in ENTRIES], [3, 2, 2, 1], strict=True))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"prompt": "a"}\r\n\r\n{"prompt": "b",}\r\n', "line 3, column 16"),
        ('{"prompt": "a"}\n\n\n{"text": "b"}', "line 4: an entry must be an object whose"),
        ('\ufeff[\n{"prompt": "a"}\n{"prompt": "b"}]', "line 3, column 1"),
        ('[{"prompt": "a,\\n]"},\n\n "b"]', "line 3: an entry must be an object whose"),
        ('[\n{"prompt": "a", "max_new_tokens": "5"}]', 'line 2: "max_new_tokens" is "5"'),
        ('{"prompt": "a", "max_new_tokens": 0}', 'line 1: "max_new_tokens" is 0'),
        ("\n", "has no prompts"),
    ],
)
def test_a_malformed_prompts_file_is_named_with_its_line(text, message, prompts_file):
    with openai_mock(model := Model()) as address:
        result = amoeba("bench", "--server", address, "--prompts-json", prompts_file(text))
    assert (result.returncode, result.stdout, model.exchanges) == (1, "", [])
    assert "my prompts.json" in result.stderr
    assert message in result.stderr


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ("refuse", "answered 429: .*the queue is full"),
        ("fail", "no worker is left"),
        ("hang up", "without a finish_reason"),
    ],
)
def test_failed_requests_are_counted_apart_and_explained(prompt, message, prompts_file):
    file = prompts_file(json.dumps([{"prompt": prompt}, {"prompt": "fine"}]))
    with openai_mock(Model()) as address:
        result = amoeba("bench", "--server", address, "--prompts-json", file)
    assert result.returncode == 1
    assert "1 completed, 1 failed" in result.stdout
    assert f"{PROMPT_TOKENS} in, 128 out" in result.stdout
    assert re.search(f"1 of 2 requests failed.*{message}", result.stderr)


def test_a_bad_output_path_is_refused_before_the_run(tmp_path):
    with openai_mock(model := Model()) as address:
        result = amoeba("bench", "--server", address, "--output", tmp_path / "no" / "a.json")
    assert (result.returncode, model.exchanges) == (1, [])
    assert "cannot write" in result.stderr


def test_both_fronts_of_amoeba_give_the_same_counts(tiny_moe, certificate):
    flags = ["--tls-ca", certificate[0], "--num-prompts", 3, "--prompt-tokens", 20]
    flags += ["--max-new-tokens", 6]
    with serve(tiny_moe, "--expert-slots", 6, api_key="k", tls=certificate) as server:
        for address in (server.address, server.url):
            before = server.status().workers[0].cache
            report = bench(address, "--api-key", "k", *flags)
            after = server.status().workers[0].cache
            assert (report["prompt_tokens"], report["output_tokens"]) == (60, 18)
            assert report["cache"]["host"]["hits"] == after.hits - before.hits
            assert report["cache"]["host"]["misses"] == after.misses - before.misses > 0
            assert amoeba("bench", "--server", address, "--api-key", "x", *flags).returncode == 1
            assert amoeba("bench", "--server", address, "--api-key", "k").returncode == 1


def test_reports_are_plotted_unless_their_version_is_unknown(tmp_path):
    def plot(*reports):
        command = [sys.executable, ROOT / "tools/plot_bench.py", *reports, "-o", "plot.svg"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    labels = {"a.json": r"$5 \or <b> $6", "b.json": "one token"}
    for (name, label), mock, tokens in zip(
        labels.items(), (grpc_mock, openai_mock), (2, 1), strict=True
    ):
        with mock(Model()) as address:
            flags = ["--label", label, "--max-new-tokens", tokens, "--output", tmp_path / name]
            report = bench(address, *flags)
        assert json.loads((tmp_path / name).read_text()) == report
    assert plot(*labels).returncode == 0
    texts = set(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
    assert {*labels.values(), "75.0", f"{report['output_tokens_per_second']:.1f}"} <= texts

    (tmp_path / "b.json").write_text(json.dumps({**report, "version": 2}))
    assert "b.json has version 2" in plot(*labels).stderr
