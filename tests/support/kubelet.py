"""A cluster on loopback that can run the pods of Kueue's and JobSet's charts.

Helm waits for its Deployments, and the API server calls webhooks through Services. So `Kubelet`
runs the real manager for each such pod, with the pod's own settings and service account, and the
API server's calls to Services come back to it through a tunnel, as they do on GKE.
"""

import json
import socket
import socketserver
import subprocess
import tempfile
import threading
import time
from base64 import b64decode, b64encode
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from selectors import EVENT_READ, DefaultSelector

import yaml

from support.kube import control_plane, eventually, free_port, self_signed, start_scheduler
from support.tools import GO_SETTINGS, built, judge

MANAGERS = {"kueue-system": "kueue", "jobset-system": "jobset"}
_CONTROLLERS = ["deployment", "replicaset", "job", "namespace", "garbage-collector"]
_CONTROLLERS += ["persistentvolume-binder", "persistentvolume-protection"]
_CONTROLLERS += ["persistentvolumeclaim-protection", "pod-garbage-collector"]
_CONFIG = "controller_manager_config.yaml"
_ADMISSION = "admissionregistration.k8s.io/v1"


@dataclass
class _Manager:
    process: subprocess.Popen
    folder: Path
    webhook: int
    health: int


class Kubelet:
    def __init__(self, kube, ports, cleanup):
        self.kube = kube
        self.managers = {}
        """By namespace."""
        self.ports = ports
        """The port on loopback for a Service's address."""
        self._cleanup = cleanup

    def add_node(self, name, labels, taints=()):
        size = {"cpu": "4", "memory": "12Gi", "pods": "110"}
        node = {"metadata": {"name": name, "labels": labels}, "spec": {"taints": list(taints)}}
        status = {"status": {"capacity": size, "allocatable": size}}
        self.kube.create({"apiVersion": "v1", "kind": "Node"} | node | status)

    def until(self, check, seconds=480):
        """Keep the pods running, until `check()` gives a true value."""
        deadline = time.monotonic() + seconds
        while not (value := check()):
            assert time.monotonic() < deadline, f"still false after {seconds} s"
            for namespace in MANAGERS:
                self._sync(namespace)
            time.sleep(0.3)
        return value

    def _sync(self, namespace):
        pods = [p for p in self.kube.items("v1", "Pod", namespace) if p["spec"].get("nodeName")]
        for pod in pods:
            path = f"{self.kube.path('v1', 'Pod', namespace)}/{pod['metadata']['name']}"
            if "deletionTimestamp" in pod["metadata"]:
                if stopped := self.managers.pop(namespace, None):
                    stopped.process.kill()
                self.kube.request("DELETE", path, {"gracePeriodSeconds": 0})
                continue
            if namespace not in self.managers:
                self.managers[namespace] = self._start(pod)
            manager = self.managers[namespace]
            assert manager.process.poll() is None, (manager.folder / "log").read_text()[-3000:]
            if pod["status"]["phase"] != "Running":
                self._mount_certificate(pod, manager.folder)
                if _is_ready(manager.health):
                    ready = {
                        "phase": "Running",
                        "conditions": [{"type": "Ready", "status": "True"}],
                    }
                    self.kube.patch(f"{path}/status", {"status": ready})
        for service in self.kube.items("v1", "Service", namespace):
            if "webhook" in service["metadata"]["name"] and namespace in self.managers:
                self.ports[service["spec"]["clusterIP"]] = self.managers[namespace].webhook

    def _start(self, pod):
        namespace, spec = pod["metadata"]["namespace"], pod["spec"]
        name, webhook, health = MANAGERS[namespace], free_port(), free_port()
        folder = self.kube.folder / pod["metadata"]["name"]
        folder.mkdir()
        (volume,) = (each["configMap"] for each in spec["volumes"] if "configMap" in each)
        text = self.kube.get("v1", "ConfigMap", volume["name"], namespace)["data"][_CONFIG]
        config = yaml.safe_load(text)
        config["webhook"] = {"host": "127.0.0.1", "port": webhook, "certDir": str(folder)}
        config["health"] = {"healthProbeBindAddress": f"127.0.0.1:{health}"}
        config["metrics"] = {"bindAddress": "0"}
        config["leaderElection"]["resourceNamespace"] = namespace
        flags = [each for each in spec["containers"][0]["args"] if not each.startswith("--config")]
        if name == "kueue":
            flags.append("--feature-gates=VisibilityOnDemand=false")
            self._drop_visibility()
        else:
            self._issue_certificate(name, namespace, folder, config)
        (folder / _CONFIG).write_text(yaml.safe_dump(config))
        log = self._cleanup.enter_context((folder / "log").open("w"))
        kubeconfig = self._kubeconfig(spec["serviceAccountName"], namespace, folder)
        process = subprocess.Popen(
            [built(name), f"--config={folder / _CONFIG}", *flags],
            env=GO_SETTINGS | {"KUBECONFIG": kubeconfig},
            stdout=log,
            stderr=log,
        )
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return _Manager(process, folder, webhook, health)

    def _kubeconfig(self, account, namespace, folder):
        path = f"{self.kube.path('v1', 'ServiceAccount', namespace)}/{account}/token"
        token = self.kube.request("POST", path, {"spec": {}}).json()["status"]["token"]
        config = json.loads(self.kube.kubeconfig.read_text())
        config["users"][0]["user"] = {"token": token}
        (folder / "kubeconfig").write_text(json.dumps(config))
        return str(folder / "kubeconfig")

    def _mount_certificate(self, pod, folder):
        """Kueue writes its certificate to a Secret, and waits to see it as files."""
        (volume,) = (each["secret"] for each in pod["spec"]["volumes"] if "secret" in each)
        secret = self.kube.get("v1", "Secret", volume["secretName"], pod["metadata"]["namespace"])
        for name in ("tls.key", "tls.crt"):
            if data := secret.get("data", {}).get(name):
                (folder / "draft").write_bytes(b64decode(data))
                (folder / "draft").replace(folder / name)

    def _drop_visibility(self):
        """That part of Kueue needs the folder /visibility. An API that is down stalls deletions."""
        services = self.kube.path("apiregistration.k8s.io/v1", "APIService")
        for version in ("v1beta1", "v1beta2"):
            self.kube.request("DELETE", f"{services}/{version}.visibility.kueue.x-k8s.io")

    def _issue_certificate(self, name, namespace, folder, config):
        """JobSet would look for its own in a fixed folder, which belongs to no test."""
        host = f"{config['internalCertManagement']['webhookServiceName']}.{namespace}.svc"
        config["internalCertManagement"] = {"enable": False}
        certificate, key = self_signed(host)
        (folder / "tls.crt").write_bytes(certificate)
        (folder / "tls.key").write_bytes(key)
        for sort in ("Mutating", "Validating"):
            kind, title = (
                f"{sort}WebhookConfiguration",
                f"{name}-{sort.lower()}-webhook-configuration",
            )
            # Helm makes these after the Deployment.
            hooks = eventually(partial(self.kube.get, _ADMISSION, kind, title))
            for hook in hooks["webhooks"]:
                hook["clientConfig"]["caBundle"] = b64encode(certificate).decode()
            path = f"{self.kube.path(_ADMISSION, kind)}/{title}"
            self.kube.patch(path, {"webhooks": hooks["webhooks"]})


def _is_ready(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 5) as probe:
        probe.sendall(b"GET /readyz HTTP/1.0\r\n\r\n")
        return b" 200 " in probe.recv(64)
    return False


class _Tunnel(socketserver.StreamRequestHandler):
    """An HTTP CONNECT proxy that leads to our managers on loopback, and nowhere else."""

    def handle(self):
        lines = list(iter(lambda: self.rfile.readline().strip(), b""))
        if not lines:
            return
        address = lines[0].split()[1].decode().partition(":")[0]
        with suppress(OSError), self._connect(address) as manager, DefaultSelector() as ends:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            ends.register(manager, EVENT_READ, self.connection)
            ends.register(self.connection, EVENT_READ, manager)
            while data := (source := ends.select()[0][0]).fileobj.recv(65536):
                source.data.sendall(data)

    def _connect(self, address):
        """Connect to a Service. Its pod can be Ready before its port is mapped and open."""
        for _ in range(80):
            with suppress(KeyError, ConnectionRefusedError):
                return socket.create_connection(("127.0.0.1", self.server.ports[address]))
            time.sleep(0.1)
        raise ConnectionRefusedError(address)


@contextmanager
def cluster_with_kubelet(folder):
    with ExitStack() as cleanup:
        # The path of a socket must be short.
        address = f"{cleanup.enter_context(tempfile.TemporaryDirectory())}/tunnel"
        tunnel = cleanup.enter_context(socketserver.ThreadingUnixStreamServer(address, _Tunnel))
        tunnel.daemon_threads, tunnel.ports = True, {}
        threading.Thread(target=tunnel.serve_forever, daemon=True).start()
        cleanup.callback(tunnel.shutdown)
        connection = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": address}}}
        egress = {
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": connection}],
        }
        (folder / "egress.json").write_text(json.dumps(egress))
        flag = f"--egress-selector-config-file={folder / 'egress.json'}"
        kube = cleanup.enter_context(control_plane(folder, flag))
        start_scheduler(kube)
        kube.spawn(
            "kube-controller-manager",
            judge("kube-controller-manager"),
            f"--kubeconfig={kube.kubeconfig}",
            "--controllers=" + ",".join(f"{name}-controller" for name in _CONTROLLERS),
            "--pvclaimbinder-sync-period=1s",
            "--leader-elect=false",
            "--secure-port=0",
        )
        yield Kubelet(kube, tunnel.ports, cleanup)
