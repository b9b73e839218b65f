"""deploy/launch.sh and deploy/install.sh."""

import subprocess
from pathlib import Path

import psutil

from tests.paths import ROOT
from tests.server import amoeba, children, serve
from tests.streams import batch_bits

DEPLOY = ROOT / "deploy"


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


def test_installed_programs_use_nothing_of_the_checkout(tiny_moe, plain_server, tmp_path):
    subprocess.run([DEPLOY / "install.sh", "first place"], cwd=tmp_path, check=True)
    prefix = (tmp_path / "first place").rename(tmp_path / "moved")
    build_env = subprocess.check_output([ROOT / "tools" / "env.sh", "build"], text=True).strip()
    left_behind = [ROOT, Path(build_env).resolve().parent]

    # UCX's last resort is the folder that it was packaged for, as long as that exists.
    gone = {"UCX_MODULE_DIR": str(tmp_path / "gone")}
    with serve(tiny_moe, "--workers", 2, command=[prefix / "bin" / "amoeba"], env=gone) as server:
        assert batch_bits(server) == batch_bits(plain_server)
        processes = [psutil.Process(server.process.pid), *children(server)]
        mapped = {Path(area.path) for process in processes for area in process.memory_maps()}
    assert not [path for path in mapped if any(map(path.is_relative_to, left_behind))]
    assert prefix / "bin" / "amoeba-worker" in mapped
    assert prefix / "lib" / "amoeba" / "ucx" / "libuct_cma.so.0" in mapped
