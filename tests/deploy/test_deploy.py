"""The scripts in deploy/, and the page on installing."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support.paths import ROOT, environment, examples
from tests.support.sandbox import as_stranger
from tests.support.server import amoeba, children, serve
from tests.support.streams import batch_bits

DEPLOY = ROOT / "deploy"
ASK = ["--prompt", "Why is the sky blue?", "--max-new-tokens", "32"]


def test_launch_answers_from_any_folder_with_a_relative_path(tiny_moe, plain_server):
    assert " " in tiny_moe.name
    ask = ["--prompt", "two words", "--max-new-tokens", 12]
    result = amoeba(tiny_moe.name, *ask, program=DEPLOY / "launch.sh", cwd=tiny_moe.parent)
    assert result.returncode == 0
    assert result.stdout == amoeba("run", "--server", plain_server.address, *ask).stdout


def test_launch_becomes_the_server_so_that_signals_reach_it(tiny_moe):
    # The script supplies the verb itself.
    without_verb = ["sh", "-c", 'shift && exec "$0" "$@"', DEPLOY / "launch.sh"]
    with serve(tiny_moe, "--workers", 2, command=without_verb) as server:
        assert len(server.status().workers) == 2
        assert psutil.Process(server.process.pid).name() == "amoeba"
        assert server.stop() == 0


@pytest.mark.parametrize("says", ["", "echo no space left"])
def test_a_failed_set_up_names_the_step_the_cause_and_the_way_out(tmp_path, says):
    (tmp_path / "micromamba").write_text(f"#!/bin/sh\n{says}\nexit 7\n")
    (tmp_path / "micromamba").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "AMOEBA_CACHE": tmp_path / "cache"}
    result = amoeba(*ASK, program=DEPLOY / "launch.sh", env=env)
    assert (result.returncode, result.stdout) == (1, "")
    for part in ("set up the bazel environment", "status 7", says[5:], "run this again"):
        assert part in result.stderr


@pytest.fixture(scope="module")
def answer(plain_server):
    return amoeba("run", "--server", plain_server.address, *ASK).stdout


@pytest.fixture(scope="module")
def model(tiny_moe, tmp_path_factory):
    """A copy that any user may read."""
    copy = shutil.copytree(tiny_moe, tmp_path_factory.mktemp("public") / "model")
    subprocess.run(["chmod", "-R", "a+rX", copy], check=True)
    return copy


def test_a_stranger_gets_an_answer_from_the_archive_as_the_manual_says(archive, model, answer):
    [script] = [code for _, code in examples("install.md") if code.startswith("tar ")]
    archive.chmod(0o644)
    mounts = {archive: f"/tmp/{archive.name}", model: "/tmp/MODEL"}
    result = as_stranger(mounts, "bash", "-ec", script)
    assert result.returncode == 0
    assert result.stdout == amoeba("--version").stdout + answer


def test_without_hf_a_cached_model_starts_and_a_new_one_says_what_to_do(unpacked, model, answer):
    cached = "/hub/models--lab--tiny"
    (commit := model.parent / "main").write_text("c0ffee")
    commit.chmod(0o644)
    mounts = {unpacked: "/opt", model: f"{cached}/snapshots/c0ffee", commit: f"{cached}/refs/main"}
    run = ["env", "PATH=/nowhere", "HF_HUB_CACHE=/hub", "/opt/bin/amoeba", "run"]
    assert as_stranger(mounts, *run, "lab/tiny", *ASK).stdout == answer
    result = as_stranger(mounts, *run, "lab/other", *ASK)
    assert result.returncode == 1
    assert "pip install huggingface_hub" in result.stderr


def test_unpacked_programs_map_only_their_own_libraries(unpacked, tiny_moe, plain_server):
    left_behind = [ROOT, environment("build").resolve().parent]
    # UCX's last resort is the folder that it was packaged for, as long as that exists.
    gone = {"UCX_MODULE_DIR": str(unpacked / "gone")}
    with serve(tiny_moe, "--workers", 2, command=[unpacked / "bin/amoeba"], env=gone) as server:
        assert batch_bits(server) == batch_bits(plain_server)
        processes = [psutil.Process(server.process.pid), *children(server)]
        mapped = {Path(area.path) for process in processes for area in process.memory_maps()}
    assert not [path for path in mapped if any(map(path.is_relative_to, left_behind))]
    assert unpacked / "bin" / "amoeba-worker" in mapped
    assert unpacked / "lib" / "amoeba" / "ucx" / "libuct_cma.so.0" in mapped


def test_every_library_in_the_archive_has_its_licence(unpacked):
    licences = unpacked / "share" / "licenses" / "amoeba"
    assert (licences / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
    packages = re.findall(r"^(\S+) \d\S*: \S", (licences / "NOTICE").read_text(), re.M)
    assert {"cli11", "cpp-httplib", "indicators", "nlohmann_json"} < set(packages)
    for name in ("xgrammar", "dlpack", "picojson"):
        assert 1000 < (licences / name / "LICENSE").stat().st_size < 20000
    records = ""
    for package in packages:
        assert any(text.stat().st_size > 500 for text in (licences / package).rglob("*"))
        [record] = environment("build").glob(f"conda-meta/{package}-[0-9]*.json")
        records += record.read_text()
    for library in (unpacked / "lib").rglob("*.so*"):
        assert f'/{library.name}"' in records


def test_a_stranger_gets_an_answer_from_what_a_clone_installed(model, answer, tmp_path):
    def git(*arguments):
        author = ["-c", "user.name=Test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *author, *arguments], cwd=tmp_path, text=True)

    # Of the working tree, whose objects Bazel's cache already has.
    git("init", "--quiet", "--bare", "origin")
    origin = ["--git-dir", tmp_path / "origin", "--work-tree", ROOT]
    git(*origin, "add", "--all")
    git(*origin, "commit", "--quiet", "--message=Everything")
    git("clone", "--quiet", (tmp_path / "origin").as_uri(), "clone")
    stale = [tmp_path / "first place/lib/amoeba" / name for name in ("libold.so.1", "ucx/old.so")]
    stale[1].parent.mkdir(parents=True)
    for file in stale:
        file.touch()
    for folder in (tmp_path / "first place").glob("**/"):
        folder.chmod(0o755)
    try:
        install = ["clone/deploy/install.sh", "first place"]
        subprocess.run(install, cwd=tmp_path, check=True, umask=0o077)
    finally:
        subprocess.run([tmp_path / "clone/tools/bazel", "clean", "--expunge"], check=True)
    assert not any(file.exists() for file in stale)
    prefix = (tmp_path / "first place").rename(tmp_path / "moved")

    def installed(*arguments):
        mounts = {prefix: "/some where", model: "/model"}
        return as_stranger(mounts, "env", "HF_HUB_OFFLINE=1", "/some where/bin/amoeba", *arguments)

    assert installed("run", "/model", *ASK).stdout == answer
    assert f"commit: {git(*origin, 'rev-parse', 'HEAD')[:12]}\n" in installed("--version").stdout
    # Only the real `hf` knows of this variable.
    assert "offline" in installed("run", "lab/tiny", *ASK).stderr.lower()
    shutil.rmtree(prefix)
