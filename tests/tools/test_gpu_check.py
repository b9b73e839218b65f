"""The bundle of tools/gpu_check works by itself, and fails when it should."""

import array
import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.checkpoints import ALL_FAMILIES
from tests.support.paths import ROOT, SHARED_DATA, environment, needs_shared_data
from tests.support.server import amoeba
from tools.gpu_check.benchmarks import slowest_kernels

# No environment of ours is on this PATH.
BARE = {"PATH": "/usr/bin:/bin", "CUDA_VISIBLE_DEVICES": ""}
TRACE = SHARED_DATA / "traces" / "olmoe_prose.jsonl"

pytestmark = pytest.mark.skipif(
    not shutil.which("python3", path=BARE["PATH"]), reason="the system has no python3"
)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("another place")
    trace = [TRACE] if TRACE.exists() else []
    subprocess.run(
        [ROOT / "tools/gpu_check/build.sh", "check.tar.xz", *trace], cwd=folder, check=True
    )
    subprocess.run(["tar", "-xf", "check.tar.xz"], cwd=folder, check=True)
    return folder / "amoeba-gpu-check"


def run(bundle, output, *flags, prefix=()):
    """The script's exit status and its report."""
    command = [*prefix, bundle / "run.sh", *flags]
    status = subprocess.run(command, cwd=output, env=BARE).returncode
    return status, (output / "report.md").read_text()


@needs_shared_data
def test_every_stage_passes_on_the_cpu_with_the_checkout_out_of_reach(bundle, tmp_path):
    unshare = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode != 0:
        pytest.skip("cannot make a mount namespace")
    cache = environment("build").resolve().parent.parent
    hide = 'mount -t tmpfs none "$0" && mount -t tmpfs none "$1" && shift && exec "$@"'
    prefix = [*unshare, "sh", "-c", hide, ROOT, cache]

    status, report = run(bundle, tmp_path, "--device", "cpu", prefix=prefix)
    assert status == 0
    assert report.endswith(
        "PASSED on cpu: conformance, parity, same-bits, benchmarks, race, profile, two-ranks, "
        "killed-worker\n"
    )
    assert all(f"| {family} |" in report for family in ALL_FAMILIES)
    assert "no CUDA source ran" in report


def test_it_fails_without_a_device(bundle, tmp_path):
    status, report = run(bundle, tmp_path)
    assert status == 1
    assert report.endswith("FAILED: machine\n")


def test_it_fails_when_the_time_is_up(bundle, tmp_path):
    status, report = run(bundle, tmp_path, "--device", "cpu", "--minutes", "0")
    assert status == 1
    assert "the time is up" in report
    assert "PASSED" not in report


def peer_source(folder, recipe):
    """A project whose llama-completion is what the shell command `recipe` puts in bin/."""
    if not shutil.which("cmake", path=BARE["PATH"]):
        pytest.skip("the system has no cmake")
    (folder / "recipe.sh").write_text(f"mkdir -p bin && {recipe}")
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.14)\nproject(peer NONE)\n"
        "add_custom_target(llama-completion sh ${CMAKE_SOURCE_DIR}/recipe.sh)\n"
    )
    return ["--device", "cpu", "--peer-source", folder]


@needs_shared_data
def test_a_stage_that_hangs_costs_no_other(bundle, tmp_path):
    flags = [*peer_source(tmp_path, "sleep 1000"), "--stage-minutes", "0.15"]
    status, report = run(bundle, tmp_path, *flags, "--stages", "peer-build", "profile")
    assert status == 1
    assert "the time is up" in report
    assert report.endswith("FAILED: peer-build\n")


@needs_shared_data
def test_the_traced_model_routes_as_its_trace_did(bundle, tmp_path):
    make = f"from tools.gpu_check.recipes import *; make_model('traced-cpu', Path('{tmp_path}'))"
    subprocess.run([sys.executable, "-c", make], cwd=bundle, check=True)
    flags = ["--prompt", "\u4e00", "--temperature", 0, "--max-new-tokens", 40, "--no-speculation"]
    result = amoeba(
        "run", tmp_path / "traced-cpu.gguf", *flags, "--trace-routing", tmp_path / "new"
    )
    assert result.stdout.strip() == "".join(chr(0x4E01 + i) for i in range(40))

    def choices(path):
        steps = [json.loads(line)["routed"] for line in path.read_text().splitlines()[1:41]]
        return [[sorted(step[str(layer)]) for layer in range(4)] for step in steps]

    assert choices(tmp_path / "new") == choices(TRACE)


def test_the_profile_adds_up_each_kernels_launches():
    rows = ["==PROF== Connected", '"ID","Kernel Name","Grid Size","Metric Value"']
    rows += ['"0","amoeba::cuda::<unnamed>::Norm(Args)","(1, 1, 1)","2,000"']
    rows += ['"1","void cuda::Attend<8>(Args)","(1, 4, 8)","3,000"'] * 2
    assert list(slowest_kernels(rows))[2:] == [
        "| `Attend<8>(Args)` | (1, 4, 8) | 2 | 3.0 | 75% |",
        "| `Norm(Args)` | (1, 1, 1) | 1 | 2.0 | 25% |",
    ]


@pytest.mark.parametrize("change", [1, float("nan")])
def test_it_fails_on_one_wrong_logit(bundle, tmp_path, change):
    without_models = shutil.ignore_patterns("models")
    copy = shutil.copytree(bundle, tmp_path / "copy", ignore=without_models, copy_function=os.link)
    model = shutil.copytree(bundle / "models" / "llama", copy / "models" / "llama")
    logits = array.array("f", (model / "reference.logits").read_bytes())
    logits[-1] += change
    (model / "reference.logits").write_bytes(logits)

    status, report = run(copy, tmp_path, "--device", "cpu", "--stages", "parity")
    assert status == 1
    assert "logits of llama are off" in report
