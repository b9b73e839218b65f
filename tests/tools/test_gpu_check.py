"""The bundle of tools/gpu_check works by itself, and fails when it should."""

import array
import os
import shutil
import subprocess

import pytest

from tests.checkpoints import ALL_FAMILIES
from tests.support.paths import ROOT, environment

# No environment of ours is on this PATH.
BARE = {"PATH": "/usr/bin:/bin", "CUDA_VISIBLE_DEVICES": ""}

pytestmark = pytest.mark.skipif(
    not shutil.which("python3", path=BARE["PATH"]), reason="the system has no python3"
)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("another place")
    subprocess.run([ROOT / "tools/gpu_check/build.sh", "check.tar.xz"], cwd=folder, check=True)
    subprocess.run(["tar", "-xf", "check.tar.xz"], cwd=folder, check=True)
    return folder / "amoeba-gpu-check"


def run(bundle, output, *flags, prefix=()):
    """The script's exit status and its report."""
    command = [*prefix, bundle / "run.sh", *flags]
    status = subprocess.run(command, cwd=output, env=BARE).returncode
    return status, (output / "report.md").read_text()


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
        "PASSED on cpu: conformance, parity, same-bits, two-ranks, killed-worker, benchmarks\n"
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
