"""A routing trace stays within what `replay` reads, and says where it ends."""

import json
import os
import resource

from tests.support.server import amoeba

LIMIT = 1 << 30


def record(model, trace, tokens, **options):
    flags = ["--raw", "--prompt", "Hi", "--ignore-eos", "--no-speculation", "--threads", 1]
    result = amoeba(
        "run", model, *flags, "--max-new-tokens", tokens, "--trace-routing", trace, **options
    )
    assert result.returncode == 0
    return result.stderr


def test_a_trace_ends_at_its_limit_with_a_warning(tiny_moe, tmp_path):
    trace = tmp_path / "trace.jsonl"
    assert "ends after" not in record(tiny_moe, trace, 1)
    os.truncate(trace, LIMIT - 300)  # A hole, which takes no room.
    with trace.open("a") as file:
        file.write("\n")
    log = record(tiny_moe, trace, 20)
    assert LIMIT - 299 < trace.stat().st_size <= LIMIT
    assert log.count(f"The trace {trace} ends after") == 1 and "limit of 1.0 GiB" in log


def test_a_trace_that_cannot_be_written_further_still_replays(tiny_moe, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    trace = tmp_path / "trace.jsonl"
    log = record(tiny_moe, trace, 20, preexec_fn=limit_files)
    steps = json.loads(amoeba("replay", trace, "--json").stdout)["steps"]
    assert f"ends after {steps} steps, since it cannot be written" in log
