"""A real etcd, kube-apiserver and kube-scheduler on loopback. There is no kubelet."""

import datetime
import ipaddress
import json
import secrets
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from decimal import Decimal

import requests
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support.tools import GO_SETTINGS, judge

_UNITS = {"m": Decimal("0.001"), "": 1, "k": 1000, "M": 10**6}
_UNITS |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}
_RBAC = "rbac.authorization.k8s.io"
_GROUPS = ("accelfleet:team:red", "accelfleet:team:blue", "red@example.com", "strangers")


class Refused(Exception):
    """The API server's own words."""


def quantity(text):
    number = str(text).rstrip("mkKMGTi")
    return Decimal(number) * _UNITS[str(text).removeprefix(number)]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(check, seconds=120):
    """The first true value of `check()`. The longer that takes, the less often it is asked."""
    start = time.monotonic()
    while not (value := check()):
        waited = time.monotonic() - start
        assert waited < seconds, f"still false after {seconds} s"
        time.sleep(min(0.02 + waited / 4, 0.3))
    return value


def self_signed(host):
    """A certificate for the host and for loopback, and its key."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "tests")])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    hosts = [x509.DNSName(host), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    return certificate.public_bytes(pem), key.private_bytes(
        pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )


class Kube:
    def __init__(self, folder, processes):
        self.folder = folder
        self.url = f"https://127.0.0.1:{free_port()}"
        self.token = secrets.token_hex()
        self.tokens = {group: secrets.token_hex() for group in _GROUPS}
        """For each of these groups, the token of a user who is in no other."""
        self.certificate = folder / "apiserver.crt"
        self.kubeconfig = folder / "kubeconfig"
        self._processes = processes
        self._running = {}
        self._discovered = {}
        self._roles_changed = False
        self._http = processes.enter_context(requests.Session())
        self._http.trust_env = False
        self._http.headers["Authorization"] = f"Bearer {self.token}"

    def spawn(self, name, *argv, env=None):
        log = self._processes.enter_context((self.folder / f"{name}.log").open("w"))
        # A thread each, since six of them on two cores would spend their time waking each other.
        env = GO_SETTINGS | {"GOMAXPROCS": "1"} | (env or {})
        process = subprocess.Popen(argv, stdout=log, stderr=log, env=env)
        self._running[name] = self._processes.enter_context(process)
        self._processes.callback(process.kill)

    def request(self, method, path, body=None, **options):
        for name, process in self._running.items():
            assert process.poll() is None, (self.folder / f"{name}.log").read_text()[-3000:]
        self._roles_changed |= method != "GET" and _RBAC in path
        verify = str(self.certificate)
        return self._http.request(
            method, self.url + path, json=body, verify=verify, timeout=60, **options
        )

    def ready(self):
        try:
            return self.request("GET", "/readyz").ok
        except OSError:
            return False

    def path(self, api_version, kind, namespace=None):
        """None for a kind that the server does not know."""
        root = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
        if (api_version, kind) not in self._discovered:
            reply = self.request("GET", root)
            for entry in reply.json()["resources"] if reply.ok else []:
                if "/" not in entry["name"]:
                    self._discovered[api_version, entry["kind"]] = entry
        if entry := self._discovered.get((api_version, kind)):
            scope = f"/namespaces/{namespace or 'default'}" if entry["namespaced"] else ""
            return f"{root}{scope}/{entry['name']}"
        return None

    def path_of(self, item):
        return self.path(item["apiVersion"], item["kind"], item["metadata"].get("namespace"))

    def create(self, item, *, dry_run=False, groups=None):
        """Unknown fields are refused. With `groups`, it acts as a user who is in them."""
        params = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
        headers = {"Impersonate-User": "someone", "Impersonate-Group": groups} if groups else {}
        if groups:
            self._await_roles()
        return _body(self.request("POST", self.path_of(item), item, params=params, headers=headers))

    def apply(self, item):
        """Create or update, as Pulumi does."""
        reply = self.request(
            "PATCH",
            f"{self.path_of(item)}/{item['metadata']['name']}",
            item,
            params={"fieldValidation": "Strict", "fieldManager": "tests", "force": "true"},
            headers={"Content-Type": "application/apply-patch+yaml"},
        )
        return _body(reply)

    def patch(self, path, changes):
        headers = {"Content-Type": "application/merge-patch+json"}
        return _body(self.request("PATCH", path, changes, headers=headers))

    def get(self, api_version, kind, name, namespace=None):
        """None if there is no such object."""
        reply = self.request("GET", f"{self.path(api_version, kind, namespace)}/{name}")
        return None if reply.status_code == 404 else _body(reply)

    def items(self, api_version, kind, namespace=None, **params):
        path = self.path(api_version, kind, namespace)
        return _body(self.request("GET", path, params=params))["items"]

    def clear(self, api_version, kind, namespace=None):
        options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
        _body(self.request("DELETE", self.path(api_version, kind, namespace), options))

    def define(self, files):
        """Install custom resource definitions."""
        for file in files:
            crd = yaml.load(file.read_bytes(), yaml.CSafeLoader)
            spec = self.apply(crd)["spec"]
            version = next(each["name"] for each in spec["versions"] if each["storage"])
            known = (f"{spec['group']}/{version}", spec["names"]["kind"])
            eventually(lambda known=known: self.path(*known))

    def _await_roles(self):
        """Wait until the authorizer knows every role and binding that was written.

        It follows each of the four kinds in order, so it is enough to see a last one of each.
        """
        if not self._roles_changed:
            return
        name = f"last-{secrets.token_hex(4)}"
        scopes = {"Role": {"namespace": "default"}, "ClusterRole": {}}
        for kind, scope in scopes.items():
            head = {"apiVersion": f"{_RBAC}/v1", "metadata": {"name": name} | scope}
            rule = {"apiGroups": [""], "resources": [kind.lower()], "verbs": ["get"]}
            binding = {"roleRef": {"apiGroup": _RBAC, "kind": kind, "name": name}}
            binding["subjects"] = [{"apiGroup": _RBAC, "kind": "Group", "name": name}]
            self.create(head | {"kind": kind, "rules": [rule]})
            self.create(head | {"kind": f"{kind}Binding"} | binding)
        self._roles_changed = False
        eventually(lambda: all(self.allows(name, "get", k.lower(), "default") for k in scopes))

    def allows(self, group, verb, resource, namespace=None, api_group=""):
        self._await_roles()
        resource, _, subresource = resource.partition("/")
        attributes = {"verb": verb, "group": api_group, "resource": resource}
        attributes |= {"subresource": subresource, "namespace": namespace}
        review = {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SubjectAccessReview",
            "metadata": {},
            "spec": {"user": "someone", "groups": [group], "resourceAttributes": attributes},
        }
        return self.create(review)["status"]["allowed"]

    def submit(self, namespace, spec):
        metadata = {"name": f"pod-{secrets.token_hex(6)}", "namespace": namespace}
        self.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        return metadata["name"]

    def bind(self, namespace, spec):
        """Submit a pod that must fit. Once it has, the scheduler is known to have seen its node."""
        name = self.submit(namespace, spec)
        eventually(lambda: self._verdicts(namespace).get(name, "") is None)

    def schedule(self, namespace, specs):
        """Submit pods. For each, None if it was placed, else the scheduler's reason."""
        names = [self.submit(namespace, spec) for spec in specs]
        eventually(lambda: self._verdicts(namespace).keys() >= set(names))
        verdicts = self._verdicts(namespace)
        return [verdicts[name] for name in names]

    def _verdicts(self, namespace):
        return {
            pod["metadata"]["name"]: None if condition["status"] == "True" else condition["message"]
            for pod in self.items("v1", "Pod", namespace)
            for condition in pod["status"].get("conditions", [])
            if condition["type"] == "PodScheduled"
        }


def _body(reply):
    if not reply.ok:
        raise Refused(reply.json()["message"])
    return reply.json()


@contextmanager
def control_plane(folder, *apiserver_flags):
    with ExitStack() as processes:
        kube = Kube(folder, processes)
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (folder / "accounts.key").write_bytes(key)
        users = [f"{kube.token},admin,admin,system:masters"]
        users += [f"{token},of-{group},{group},{group}" for group, token in kube.tokens.items()]
        (folder / "tokens.csv").write_text("\n".join(users) + "\n")
        etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        kube.spawn(
            "etcd",
            judge("etcd"),
            f"--data-dir={folder / 'etcd'}",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            "--unsafe-no-fsync",
        )
        kube.spawn(
            "kube-apiserver",
            judge("kube-apiserver"),
            f"--etcd-servers={etcd}",
            f"--cert-dir={folder}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={kube.url.rpartition(':')[2]}",
            f"--token-auth-file={folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={folder / 'accounts.key'}",
            f"--service-account-signing-key-file={folder / 'accounts.key'}",
            # These wait for controllers that do not run here.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            *apiserver_flags,
        )
        eventually(kube.ready)
        cluster = {"server": kube.url, "certificate-authority": str(kube.certificate)}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": kube.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        kube.kubeconfig.write_text(json.dumps(config))
        yield kube


def start_scheduler(kube):
    kube.spawn(
        "kube-scheduler",
        judge("kube-scheduler"),
        f"--kubeconfig={kube.kubeconfig}",
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=1000",
        "--kube-api-burst=1000",
    )
