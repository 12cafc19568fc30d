"""The kubeconfig that reaches a GKE cluster."""

from collections.abc import Mapping

from accelfleet.config.data import Json, at
from accelfleet.config.gcp.settings import GcpSettings


def server_in(cluster: Json) -> dict[str, str]:
    """A kubeconfig's `cluster` entry, from GKE's own description. An open DNS endpoint is first."""
    dns = at(cluster, "controlPlaneEndpointsConfig.dnsEndpointConfig") or {}
    if dns.get("allowExternalTraffic"):
        return {"server": f"https://{dns.get('endpoint')}"}
    authority = at(cluster, "masterAuth.clusterCaCertificate") or ""
    return {"server": f"https://{cluster.get('endpoint')}", "certificate-authority-data": authority}


def kubeconfig(name: str, server: Mapping[str, str], gcp: GcpSettings) -> Json:
    """It holds no credential: the plugin fetches a token for the identity that Pulumi uses."""
    # The plugin impersonates only through gcloud, never from application default credentials.
    identity = (
        f"--impersonate_service_account={gcp.impersonate}"
        if gcp.impersonate
        else "--use_application_default_credentials"
    )
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1beta1",
        "command": "gke-gcloud-auth-plugin",
        "args": [identity],
        "installHint": "Run `gcloud components install gke-gcloud-auth-plugin`.",
        "provideClusterInfo": True,
    }
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": server}],
        "users": [{"name": name, "user": {"exec": plugin}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name,
    }
