"""Runs programs where they see the system's files and what they are given, and nothing else."""

import functools
import os
import subprocess

import pytest

from tests.support.paths import environment
from tests.support.server import amoeba


@functools.cache
def sandbox():
    """The start of a bubblewrap command. Skips the test if the machine forbids that."""
    command = [environment("deploy") / "bin" / "bwrap", "--die-with-parent", "--clearenv"]
    command += ["--setenv", "PATH", "/usr/bin:/bin", "--unshare-pid", "--unshare-ipc"]
    command += ["--proc", "/proc", "--dev", "/dev"]
    for folder in ("/usr", "/bin", "/lib", "/lib64", "/sys"):
        command += ["--ro-bind-try", folder, folder]
    if subprocess.run([*command, "--unshare-net", "true"]).returncode != 0:
        pytest.skip("this user may not make namespaces")
    return tuple(command)


def as_stranger(mounts, *command):
    """Runs to its end in /tmp, not as root and with no network. `mounts` maps paths to places."""
    options = ["--unshare-net", "--perms", "1777", "--tmpfs", "/tmp", "--chdir", "/tmp"]
    options += ["--setenv", "HOME", "/tmp"]
    for path, place in mounts.items():
        options += ["--dir", os.path.dirname(place), "--ro-bind", path, place]
    if os.geteuid() == 0:
        options += ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    program, *common = sandbox()
    return amoeba(*common, *options, *command, program=program)
