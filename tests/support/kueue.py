"""The real Kueue and JobSet managers, on loopback, with the charts and values that we install."""

import datetime
import ipaddress
import subprocess
from base64 import b64encode

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from support.kube import Refused, eventually, free_port
from support.tools import built, judge, source_of

# Stands in for GKE's definition, so that Kueue starts its provisioning controller.
_PROVISIONING_REQUESTS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "provisioningrequests.autoscaling.x-k8s.io"},
    "spec": {
        "group": "autoscaling.x-k8s.io",
        "scope": "Namespaced",
        "names": {"kind": "ProvisioningRequest", "plural": "provisioningrequests"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
            }
        ],
    },
}


def start_managers(kube, kueue, jobset):
    """Install two Helm releases' inputs, with a process in place of each chart's Deployment.

    Gives the objects of Kueue's chart.
    """
    kube.apply(_PROVISIONING_REQUESTS)
    _install(kube, "jobset", jobset)
    objects = _install(kube, "kueue", kueue, "--feature-gates=VisibilityOnDemand=false")
    flavor = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "ResourceFlavor"}
    eventually(lambda: _webhook_answers(kube, flavor))
    empty = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "spec": {}}
    eventually(lambda: _webhook_answers(kube, empty))
    kube.spawn(
        "kube-controller-manager",
        judge("kube-controller-manager"),
        f"--kubeconfig={kube.kubeconfig}",
        "--controllers=job-controller,garbage-collector-controller,resourceclaim-controller,"
        "ttl-after-finished-controller",
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=1000",
        "--kube-api-burst=1000",
    )
    return objects


def _install(kube, program, release, *flags):
    chart, folder = source_of(program) / "charts" / program, kube.folder / program
    namespace, port = release["namespace"], free_port()
    assert yaml.safe_load((chart / "Chart.yaml").read_text())["version"] == release["version"]
    template = ["template", release["name"], chart, "--include-crds", "-n", namespace, "-f", "-"]
    rendered = subprocess.run(
        [judge("helm"), *template],
        input=yaml.safe_dump(release["values"]),
        env={"HOME": str(kube.folder)},
        capture_output=True,
        text=True,
        check=True,
    )
    objects = [each for each in yaml.load_all(rendered.stdout, yaml.CSafeLoader) if each]
    certificate, key = _self_signed(f"{program}-webhook-service.{namespace}.svc")
    folder.mkdir()
    (folder / "tls.crt").write_bytes(certificate)
    (folder / "tls.key").write_bytes(key)
    encoded = {"crt": b64encode(certificate).decode(), "key": b64encode(key).decode()}

    kube.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    for item in objects:
        conversion = item.get("spec", {}).get("conversion", {})
        for hook in [*item.get("webhooks", []), *filter(None, [conversion.get("webhook")])]:
            url = f"https://127.0.0.1:{port}{hook['clientConfig']['service']['path']}"
            hook["clientConfig"] = {"url": url, "caBundle": encoded["crt"]}
        if item["kind"] == "Secret":
            item["data"] = {
                f"{who}.{part}": encoded[part] for who in ("ca", "tls") for part in encoded
            }
        if item["kind"] == "ConfigMap":
            config = yaml.safe_load(item["data"]["controller_manager_config.yaml"])
        # Nothing here would answer for a Service.
        if item["kind"] != "APIService":
            kube.apply(item)
    for item in objects:
        if item["kind"] == "CustomResourceDefinition":
            spec = item["spec"]
            known = f"{spec['group']}/{spec['versions'][-1]['name']}", spec["names"]["kind"]
            eventually(lambda known=known: kube.path(*known))

    config["webhook"] = {"host": "127.0.0.1", "port": port, "certDir": str(folder)}
    config["health"] = {"healthProbeBindAddress": "0"}
    config["metrics"] = {"bindAddress": "0"}
    # A manager that loses its lease exits, and a busy machine can make it late.
    config["leaderElection"] = {"leaderElect": False}
    if program == "kueue":
        config["namespace"] = namespace
    else:
        config["internalCertManagement"] = {"enable": False}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    kube.spawn(
        program,
        built(program),
        f"--config={folder / 'config.yaml'}",
        "--zap-log-level=error",
        *flags,
        env={"KUBECONFIG": str(kube.kubeconfig)},
    )
    return objects


def _webhook_answers(kube, item):
    try:
        return kube.create(item | {"metadata": {"name": "probe"}}, dry_run=True)
    except Refused:
        return False


def _self_signed(host):
    """Shaped like those that Kueue makes. It would replace any other with its own."""
    key = rsa.generate_private_key(65537, 2048)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "kueue-ca")])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    hosts = [x509.DNSName(host), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + 999 * day)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(
            x509.SubjectAlternativeName([x509.DNSName("kueue-ca"), *hosts]), critical=False
        )
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    return certificate.public_bytes(pem), key.private_bytes(
        pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
