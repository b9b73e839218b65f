"""The chart's own commands, variables and probes, as processes in network namespaces."""

import contextlib
import json
import shutil
import subprocess

import pytest

from tests.support.chart import Cluster, render
from tests.support.network import bridged_hosts, running
from tests.support.server import PATIENCE, wait_until
from tests.support.web import COMPLETIONS, post

# Kubernetes and the shell would each make something else of these.
MODEL = """it's "$(HOME)" $$ `id`; *"""
KEY = "$(HOME)'\"\\"
ASK = {"prompt": "Hi", "max_tokens": 20, "temperature": 0, "ignore_eos": True}


@pytest.fixture
def deploy(unpacked, tiny_moe, tmp_path):
    """Gives a Cluster of `pods` pods for some values."""
    claims = {name: tmp_path / name for name in ("models", "offload")}
    shutil.copytree(tiny_moe, claims["models"] / MODEL)
    claims["offload"].mkdir()
    common = {
        "model": f"/models/{MODEL}",
        "args": ["--threads=1", "--host-memory=512MiB"],
        "volumes": {name: {"persistentVolumeClaim": {"claimName": name}} for name in claims},
        "secrets": {"apiKey": KEY},
    }
    with contextlib.ExitStack() as stack:

        def make(pods, **values):
            hosts = stack.enter_context(bridged_hosts(pods + 1))
            if subprocess.run(
                [*hosts[0].enter, "unshare", "--mount", "mount", "-tsysfs", "none", "/sys"]
            ).returncode:
                pytest.skip("this user may not mount a /sys")
            cluster = Cluster(stack, render(**common | values), hosts, unpacked, claims, tmp_path)
            assert len(cluster.pods) == pods
            return cluster

        yield make


@pytest.fixture(scope="module")
def answer(plain_server):
    return post(plain_server, COMPLETIONS, **ASK)["choices"]


def request(cluster, pod, path, *options, key=KEY):
    url = f"{pod.ip}:{pod.port('http')}{path}"
    return cluster.curl(url, "--header", f"Authorization: Bearer {key}", *options)


def complete(cluster, pod, **options):
    return request(cluster, pod, COMPLETIONS, "--data", json.dumps(ASK), **options)


def metrics(cluster, pod):
    return subprocess.check_output(request(cluster, pod, "/metrics"), text=True)


def wait_until_ready(pods):
    for pod in pods:
        wait_until(lambda pod=pod: pod.passes("readiness") or pod.process.poll() is not None)
        assert pod.passes("startup")
        assert pod.passes("liveness")


def test_one_pod_answers_and_stops(deploy, answer):
    cluster = deploy(1, serverArgs=["--workers=2"])
    [pod] = cluster.pods
    assert not pod.passes("startup")
    pod.start()
    wait_until_ready([pod])
    assert len(pod.workers()) == 2
    reply = json.loads(subprocess.check_output(complete(cluster, pod)))
    assert (reply["model"], reply["choices"]) == (f"/models/{MODEL}", answer)
    assert subprocess.run(complete(cluster, pod, key="another")).returncode != 0
    pod.terminate()
    assert pod.process.wait(PATIENCE) == 0


def test_each_replica_across_nodes_has_its_own_workers_and_drains(deploy, answer):
    cluster = deploy(6, replicas=2, workerPods=2, serverArgs=["--heartbeat-timeout=300"])
    coordinators, workers = cluster.pods[:2], cluster.pods[2:]
    for pod in workers[:3]:
        pod.start()
    assert workers[0].passes("liveness")
    assert not workers[0].passes("startup")

    # The second replica still lacks a worker, which does not hold up the one that it has.
    for pod in coordinators:
        pod.start()
    wait_until_ready([coordinators[0], *workers[:3]])
    assert coordinators[1].passes("liveness")
    assert not coordinators[1].passes("readiness")
    assert not workers[3].passes("liveness")
    workers[3].start()
    wait_until_ready([coordinators[1], workers[3]])

    for coordinator, own in zip(coordinators, (workers[:2], workers[2:]), strict=True):
        assert not coordinator.workers()
        listed = metrics(cluster, coordinator)
        assert [pod for pod in workers if f'worker="{pod.name}:' in listed] == own
        reply = json.loads(subprocess.check_output(complete(cluster, coordinator)))
        assert reply["choices"] == answer

    leaving = coordinators[1]
    [frozen] = workers[3].workers()
    frozen.suspend()
    with running(*complete(cluster, leaving)) as client:
        wait_until(lambda: "\namoeba_running_sequences 1" in metrics(cluster, leaving))
        leaving.terminate()
        wait_until(lambda: not leaving.passes("readiness"))
        assert leaving.passes("liveness")
        frozen.resume()
        assert json.loads(client.communicate(timeout=PATIENCE)[0])["choices"] == answer
    assert [pod.process.wait(PATIENCE) for pod in (leaving, *workers[2:])] == [0, 0, 0]
    assert coordinators[0].passes("readiness")
