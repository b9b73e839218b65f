"""The Helm chart before a real Kubernetes API server, and what its objects mean together."""

import json
import math
import os
import re
import subprocess

import pytest

from tests.support.chart import CHART, helm, of_kind, render, selects
from tests.support.network import free_ports, running
from tests.support.paths import ROOT, environment, examples
from tests.support.server import amoeba, wait_until
from tests.support.web import is_up

# As YAML, each would be something else.
AWKWARD = {"number": "1e3", "truth": "no", "nothing": "null"}
EVERYTHING = {
    "model": "/models/a: b\n- {c}",
    "gpus": 2,
    "args": ["--max-seq-length", "4096"],
    "env": [{"name": "NCCL_DEBUG", "value": "WARN"}],
    "image": {"tag": "1.10", "pullSecrets": [{"name": "pull"}]},
    "nodeSelector": AWKWARD,
    "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
    "volumes": {
        "models": {"persistentVolumeClaim": {"claimName": "m"}},
        "offload": {"emptyDir": {}},
    },
    "secrets": {"hubToken": "hf_1"},
    "networkPolicy": {"clients": [{"namespaceSelector": {"matchLabels": AWKWARD}}]},
    "autoscaling": {"enabled": True},
    "monitoring": {"dashboard": True, "labels": AWKWARD},
    "podLabels": AWKWARD,
    "podAnnotations": {"note": "a: b\n{{ c }}"},
}


@pytest.fixture(scope="module")
def cluster(certificate, tmp_path_factory):
    """The environment in which kubectl and helm reach an API server that has no nodes."""
    folder = tmp_path_factory.mktemp("kubernetes")
    programs = environment("deploy") / "bin"
    cert, key = certificate
    *ports, port = free_ports(3)
    store, peer = (f"http://127.0.0.1:{each}" for each in ports)
    (folder / "tokens").write_text("sesame,admin,1,system:masters\n")
    config = {
        "clusters": [
            {
                "name": "test",
                "cluster": {
                    "server": f"https://127.0.0.1:{port}",
                    "certificate-authority": str(cert),
                },
            }
        ],
        "users": [{"name": "test", "user": {"token": "sesame"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "config").write_text(json.dumps(config))
    env = {"PATH": f"{programs}:{os.defpath}", "HOME": folder, "KUBECONFIG": folder / "config"}
    etcd = [programs / "etcd", "--data-dir=etcd", f"--initial-cluster=default={peer}"]
    etcd += [f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
    etcd += [f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"]
    flags = {
        "etcd-servers": store,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "secure-port": port,
        "endpoint-reconciler-type": "none",
        "tls-cert-file": cert,
        "tls-private-key-file": key,
        "token-auth-file": "tokens",
        "service-account-issuer": "test",
        "service-account-key-file": cert,
        "service-account-signing-key-file": key,
        "service-cluster-ip-range": "10.0.0.0/24",
        # No controller is there to make the accounts.
        "disable-admission-plugins": "ServiceAccount",
    }
    api = [programs / "kube-apiserver", *(f"--{name}={value}" for name, value in flags.items())]
    with (
        open(folder / "log", "w") as log,
        running(*etcd, cwd=folder, env=env, stderr=log),
        running(*api, cwd=folder, env=env, stderr=log) as server,
    ):

        def started():
            assert server.poll() is None, (folder / "log").read_text()
            return is_up(f"https://127.0.0.1:{port}", "/readyz", key="sesame", ca=cert)

        wait_until(started)
        yield env


def kubectl(cluster, *arguments, manifest=None):
    text = json.dumps(manifest)
    result = subprocess.run(
        ["kubectl", *arguments], input=text, env=cluster, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def stored(cluster, namespace, kinds):
    return json.loads(kubectl(cluster, "get", kinds, "-n", namespace, "-o", "json"))["items"]


@pytest.mark.parametrize("worker_pods", [0, 3])
def test_the_api_server_accepts_both_forms_and_their_pods_are_restricted(cluster, worker_pods):
    namespace = f"form-{worker_pods}"
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    manifest = {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": namespace, "labels": labels},
    }
    kubectl(cluster, "create", "-f", "-", manifest=manifest)
    release = ["1.the-longest-name".ljust(53, "e"), CHART, "-n", namespace]
    helm("install", *release, values={"workerPods": worker_pods}, env=cluster)

    def secrets():
        [secret] = [
            each for each in stored(cluster, namespace, "secrets") if each["type"] == "Opaque"
        ]
        return secret["data"]

    first = secrets()
    assert len({first["api-key"], first["worker-token"]}) == 2
    helm("upgrade", *release, values={"workerPods": worker_pods, **EVERYTHING}, env=cluster)
    assert secrets() == first | {"hub-token": "aGZfMQ=="}

    workloads = stored(cluster, namespace, "deployments,statefulsets")
    assert [each["kind"] for each in workloads] == (
        ["StatefulSet"] * 2 if worker_pods else ["Deployment"]
    )
    for workload in workloads:
        pod = {"apiVersion": "v1", "kind": "Pod", **workload["spec"]["template"]}
        pod["metadata"]["name"] = workload["metadata"]["name"]
        kubectl(cluster, "create", "-n", namespace, "-f", "-", manifest=pod)
        assert AWKWARD.items() < pod["metadata"]["labels"].items()
        assert pod["spec"]["containers"][0]["args"][0] == EVERYTHING["model"]
    requests = [
        pod["spec"]["containers"][0]["resources"]["requests"]
        for pod in stored(cluster, namespace, "pods")
    ]
    assert [each.get("nvidia.com/gpu") for each in requests] == [None, "2"][-len(workloads) :]
    [dashboard] = stored(cluster, namespace, "configmaps")
    assert dashboard["data"] == {"amoeba.json": (CHART / "dashboard.json").read_text()}


def test_the_manuals_commands_install_both_forms(cluster):
    script = "".join(code for _, code in examples("kubernetes.md") if "port-forward" not in code)
    script += 'printf "key: %s" "$AMOEBA_API_KEY"'
    printed = subprocess.check_output(["bash", "-ec", script], cwd=ROOT, env=cluster, text=True)
    assert re.search(r"key: \w{32}$", printed)
    workloads = stored(cluster, "default", "deployments,statefulsets")
    assert {each["metadata"]["name"]: each["spec"]["replicas"] for each in workloads} == {
        "amoeba": 1,
        "amoeba-large-coordinator": 2,
        "amoeba-large-worker": 8,
    }


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"model": "--no-api-key"}, "model"),
        ({"replica": 2}, "replica"),
        ({"gpus": "two"}, "gpus"),
        ({"args": "--threads=2"}, "args"),
        ({"podLabels": {"version": 1}}, "podLabels"),
        ({"secrets": {"apiKey": "key\n"}}, "apiKey"),
        ({"secrets": {"existing": "mine", "hubToken": "hf_1"}}, "secrets.existing"),
        ({"volumes": {"models": {"emptyDir": {}, "nfs": {}}}}, "models"),
        ({"autoscaling": {"enabled": True, "minReplicas": 5}}, "minReplicas"),
        ({"workerPods": 2, "autoscaling": {"enabled": True, "maxReplicas": 10}}, "maxReplicas"),
        ({"workerPods": 16, "autoscaling": {"enabled": True, "maxReplicas": 8}}, "maxReplicas"),
    ],
)
def test_a_wrong_value_is_refused_by_name(values, named):
    with pytest.raises(RuntimeError, match=named):
        render(**values)


@pytest.mark.parametrize(("pods", "most"), [(1, 9), (3, 9), (15, 9), (16, 7)])
def test_the_workers_autoscaler_gives_every_coordinator_its_pods(pods, most):
    objects = render(workerPods=pods, autoscaling={"enabled": True, "maxReplicas": most})
    leader, follower = (each["spec"] for each in of_kind(objects, "HorizontalPodAutoscaler"))
    [metric] = follower["metrics"]
    watched = metric["external"]["metric"]["selector"]["matchLabels"]["statefulset"]
    names = [each["metadata"]["name"] for each in of_kind(objects, "StatefulSet")]
    assert [each["scaleTargetRef"]["name"] for each in (leader, follower)] == names
    assert watched == names[0]
    thousandths = int(metric["external"]["target"]["averageValue"].removesuffix("m"))
    for replicas in range(1, most + 1):
        assert (
            math.ceil(replicas * 1000 / thousandths) == replicas * pods <= follower["maxReplicas"]
        )


def test_only_workers_may_reach_workers_and_only_coordinators_are_served_and_scraped():
    objects = render(workerPods=2, secrets={"existing": "mine"}, monitoring={"podMonitor": True})
    coordinators, workers = of_kind(objects, "StatefulSet")

    def chosen(labels):
        return [each for each in (coordinators, workers) if selects(labels, each)]

    policies = [each["spec"] for each in of_kind(objects, "NetworkPolicy")]
    [policy] = [each for each in policies if workers in chosen(each["podSelector"]["matchLabels"])]
    [[peer]] = [rule["from"] for rule in policy["ingress"]]
    assert chosen(peer["podSelector"]["matchLabels"]) == [workers]
    [service] = [each["spec"] for each in of_kind(objects, "Service") if "ports" in each["spec"]]
    assert chosen(service["selector"]) == [coordinators]
    [monitor] = of_kind(objects, "PodMonitor")
    assert chosen(monitor["spec"]["selector"]["matchLabels"]) == [coordinators]
    [endpoint] = monitor["spec"]["podMetricsEndpoints"]
    assert endpoint["authorization"]["credentials"] == {"name": "mine", "key": "api-key"}
    assert not of_kind(objects, "Secret")


def test_workers_outlast_a_coordinator_that_drains():
    pods = [
        each["spec"]["template"]["spec"]
        for each in of_kind(render(workerPods=1, drainSeconds=300), "StatefulSet")
    ]
    notice, stay = (
        pod["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"] for pod in pods
    )
    assert "--drain-timeout=300" in pods[0]["containers"][0]["args"]
    assert notice + 300 <= stay < min(pod["terminationGracePeriodSeconds"] for pod in pods)


def test_the_chart_names_the_image_that_the_dockerfile_makes():
    version = re.match(r"amoeba (.*)\+", amoeba("--version").stdout)[1]
    dockerfile = (ROOT / "deploy" / "Dockerfile").read_text()
    for gpus, target in enumerate(["cpu", "cuda"]):
        [deployment] = of_kind(render(gpus=gpus), "Deployment")
        pod = deployment["spec"]["template"]["spec"]
        assert pod["containers"][0]["image"] == f"amoeba:{version}-{target}"
        assert f"--target {target} -t amoeba:{version}-{target}" in dockerfile
        stage = dockerfile.partition(f" AS {target}\n")[2].partition("\nFROM")[0]
        assert f"\nUSER {pod['securityContext']['runAsUser']}:" in stage
