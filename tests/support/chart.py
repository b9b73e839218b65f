"""Renders the Helm chart, and runs its pods as a kubelet would."""

import base64
import json
import re
import signal
import subprocess

import psutil
import yaml

from tests.support.network import running
from tests.support.paths import ROOT, environment
from tests.support.sandbox import sandbox
from tests.support.server import PATIENCE

CHART = ROOT / "deploy" / "chart"
NAMESPACE = "lab"


def helm(*arguments, values=None, env=None):
    """Its output. Raises RuntimeError with its complaint."""
    command = [environment("deploy") / "bin" / "helm", *arguments, "--values=-"]
    text = json.dumps(values or {})
    result = subprocess.run(command, input=text, env=env, capture_output=True, text=True)
    if result.returncode != 0:
        raise RuntimeError(result.stderr)
    return result.stdout


def render(**values):
    text = helm("template", "demo", CHART, "--namespace", NAMESPACE, values=values)
    return list(filter(None, yaml.safe_load_all(text)))


def of_kind(objects, *kinds):
    return [each for each in objects if each["kind"] in kinds]


def selects(labels, workload):
    return labels.items() <= workload["spec"]["template"]["metadata"]["labels"].items()


class Pod:
    """One pod of a workload, on a host of its own. Its container is a sandbox around `image`."""

    def __init__(self, cluster, workload, index):
        self.workload = workload
        self.name = f"{workload['metadata']['name']}-{index}"
        self.spec = workload["spec"]["template"]["spec"]
        [self.container] = self.spec["containers"]
        self._cluster = cluster
        self._host = cluster.hosts[len(cluster.pods) + 1]
        self.ip = f"10.9.0.{len(cluster.pods) + 2}"
        self._fields = {"metadata.labels['apps.kubernetes.io/pod-index']": str(index)}
        values = {each["name"]: self._value(each) for each in self.container["env"]}
        self._env = {name: value for name, value in values.items() if value is not None}

    def _value(self, variable):
        source = variable.get("valueFrom", {})
        if "fieldRef" in source:
            return self._fields[source["fieldRef"]["fieldPath"]]
        if reference := source.get("secretKeyRef"):
            secret = self._cluster.secrets[reference["name"]]
            key = reference["key"]
            return secret.get(key) if reference.get("optional") else secret[key]
        return variable["value"]

    def _mount(self, mount):
        [volume] = [each for each in self.spec["volumes"] if each["name"] == mount["name"]]
        if "emptyDir" in volume:
            return ["--tmpfs", mount["mountPath"]]
        claim = self._cluster.claims[volume["persistentVolumeClaim"]["claimName"]]
        return ["--bind", claim, mount["mountPath"]]

    def _command(self, words):
        def expand(match):
            return "$" if match[0] == "$$" else self._env.get(match[1], match[0])

        # UCX finds the network's devices in /sys.
        own_sys = ["unshare", "--mount", "sh", "-c", 'mount -t sysfs none /sys && exec "$@"', "sh"]
        options = ["--as-pid-1", "--unshare-uts", "--hostname", self.name, "--unshare-user"]
        options += ["--uid", str(self.spec["securityContext"]["runAsUser"]), "--cap-drop", "ALL"]
        options += ["--ro-bind", self._cluster.image, "/opt/amoeba"]
        options += ["--ro-bind", self._cluster.hosts_file, "/etc/hosts"]
        for mount in self.container["volumeMounts"]:
            options += self._mount(mount)
        for name, value in {"PATH": "/opt/amoeba/bin:/usr/bin:/bin", **self._env}.items():
            options += ["--setenv", name, value]
        words = [re.sub(r"\$\$|\$\(([^)]*)\)", expand, word) for word in words]
        return [*self._host.enter, *own_sys, *sandbox(), *options, "--remount-ro", "/", *words]

    def start(self):
        command = self._command(self.container["command"] + self.container["args"])
        self.process = self._cluster.stack.enter_context(running(*command))

    def port(self, name):
        [port] = [each for each in self.container["ports"] if each["name"] == name]
        return port["containerPort"]

    def passes(self, kind):
        """Runs its "startup", "liveness" or "readiness" probe once."""
        probe = self.container[f"{kind}Probe"]
        if get := probe.get("httpGet"):
            command = self._cluster.curl(f"{self.ip}:{self.port(get['port'])}{get['path']}")
        else:
            command = self._command(probe["exec"]["command"])
        return subprocess.run(command, capture_output=True, timeout=PATIENCE).returncode == 0

    def terminate(self):
        [first] = psutil.Process(self.process.pid).children()
        first.send_signal(signal.SIGTERM)

    def workers(self):
        processes = psutil.Process(self.process.pid).children(recursive=True)
        return [process for process in processes if process.name() == "amoeba-worker"]


class Cluster:
    """The pods of rendered objects, yet to be started. The first of `hosts` is for clients.

    `image` is an installed tree, and `claims` maps the names of volume claims to folders.
    """

    def __init__(self, stack, objects, hosts, image, claims, scratch):
        self.stack, self.hosts, self.image, self.claims = stack, hosts, image, claims
        self.secrets = {
            secret["metadata"]["name"]: {
                key: base64.b64decode(value).decode() for key, value in secret["data"].items()
            }
            for secret in of_kind(objects, "Secret")
        }
        self.pods = []
        for workload in of_kind(objects, "Deployment", "StatefulSet"):
            for index in range(workload["spec"]["replicas"]):
                self.pods.append(Pod(self, workload, index))
        # The names that a cluster's DNS has before any pod is ready.
        names = [
            f"{pod.ip} {pod.name}.{service['metadata']['name']}.{NAMESPACE}.svc\n"
            for service in of_kind(objects, "Service")
            if service["spec"].get("publishNotReadyAddresses")
            for pod in self.pods
            if selects(service["spec"]["selector"], pod.workload)
            and pod.workload["spec"]["serviceName"] == service["metadata"]["name"]
        ]
        self.hosts_file = scratch / "hosts"
        self.hosts_file.write_text("".join(names))

    def curl(self, *arguments):
        """A command for the clients' host."""
        curl = [environment("test") / "bin" / "curl", "--silent", "--fail", "--noproxy", "*"]
        return [*self.hosts[0].enter, *curl, *arguments]
