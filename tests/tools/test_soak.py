"""The soak tool finds nothing wrong with a short run, and fails when it should."""

import sys

import pytest

from tests.support.paths import ROOT
from tests.support.server import amoeba, serve
from tools.soak.soak import Soak
from tools.soak.verdict import MIB, Record, Usage, faults, growth


def test_a_short_run_has_no_fault_and_watches_every_process(tiny_moe):
    with serve(tiny_moe, "--workers", 3, "--expert-slots", 2, "--kv-pages", 16) as server:
        record = Soak(server).run(seconds=3, kill_seconds=1, clients=7)
    assert faults(record) == []
    assert record.usage.keys() == {"launcher", "coordinator", "lasting worker", "restarted workers"}


def test_refused_requests_fail_the_run(tiny_moe):
    flags = ["--minutes", 0.02, "--kill-seconds", 0.5, "--clients", 2, "--max-open-prompts", 1]
    result = amoeba("-m", "tools.soak", tiny_moe, *flags, program=sys.executable, cwd=ROOT)
    assert result.returncode == 1
    assert "FAILED: " in result.stdout
    assert "no room for this request" in result.stdout


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"probes": [(1,), (1,), (2,)]}, "2 different answers"),
        ({"kills": 0}, "too short"),
        ({"usage": {"a": Usage([i * MIB // 2 for i in range(20)], [9] * 20)}}, "a: memory grew"),
        ({"usage": {"a": Usage([MIB] * 20, list(range(20)))}}, "a: descriptors grew"),
    ],
)
def test_each_kind_of_trouble_fails_but_warming_up_does_not(change, fault):
    warming = Usage([min(i, 4) * 100 * MIB for i in range(20)], [9, 9, 9, 9, 30] * 4)
    good = {"answered": ["a"], "probes": [(1,), (1,)], "kills": 1, "usage": {"a": warming}}
    assert faults(Record(**good)) + growth(Record(**good)) == []
    bad = Record(**good | change)
    [found] = faults(bad) + growth(bad)
    assert fault in found
