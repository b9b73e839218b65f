"""Servers' processes and ports, and hosts that are network namespaces joined by a bridge."""

import contextlib
import shutil
import socket
import subprocess

import pytest

from tests.support.paths import AMOEBA
from tests.support.server import amoeba


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def free_ports(count):
    """On loopback, for programs that cannot report a port that they pick themselves."""
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


class Host:
    """A network namespace, which lasts as long as the process that made it."""

    def __init__(self, stack, *unshare):
        holder = stack.enter_context(running(*unshare, "sh", "-c", "echo && exec sleep infinity"))
        if not holder.stdout.readline():
            pytest.skip("this user may not make network namespaces")
        self.pid = holder.pid
        self.enter = [
            "nsenter",
            f"--target={self.pid}",
            "--user",
            "--net",
            "--preserve-credentials",
        ]
        self.ip("link set lo up")

    def ip(self, command):
        subprocess.run([*self.enter, "ip", *command.split()], check=True)

    def amoeba(self, *arguments):
        return amoeba(*self.enter[1:], AMOEBA, *arguments, program=self.enter[0])


@contextlib.contextmanager
def bridged_hosts(count):
    """Hosts from 10.9.0.1 on. The first has the bridge, with the ports `to2`, `to3` and so on."""
    if missing := [tool for tool in ("ip", "nsenter", "unshare") if not shutil.which(tool)]:
        pytest.skip(f"network namespaces need {', '.join(missing)} (iproute2 and util-linux)")
    with contextlib.ExitStack() as stack:
        hub = Host(stack, "unshare", "--map-root-user", "--net")
        try:
            hub.ip("link add name switch up type bridge")
            hub.ip("link add name probe type veth")
        except subprocess.CalledProcessError:
            pytest.skip("this kernel has no bridges or no veth devices")
        hub.ip("address add 10.9.0.1/24 dev switch")
        hosts = [hub]
        for number in range(2, count + 1):
            host = Host(stack, *hub.enter, "unshare", "--net")
            hub.ip(f"link add name to{number} type veth peer name eth0 netns {host.pid}")
            hub.ip(f"link set to{number} master switch up")
            host.ip(f"address add 10.9.0.{number}/24 dev eth0")
            host.ip("link set eth0 up")
            hosts.append(host)
        yield hosts
