"""Start the local cloud, and build the environment that points a program at it."""

import configparser
import json
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from accelfleet.sandbox import access, lists, node_calls, prices
from accelfleet.sandbox.aws import account as aws_account
from accelfleet.sandbox.aws import eks_templates
from accelfleet.sandbox.gcp import account as gcp_account
from accelfleet.sandbox.gcp import gke, tpu
from accelfleet.sandbox.kubernetes import api as kubernetes
from accelfleet.sandbox.provider.standin import serve_providers
from accelfleet.sandbox.sagemaker import api as sagemaker
from accelfleet.sandbox.server import Reply, Request, serve
from accelfleet.sandbox.store import Store

# Whatever could lead a client to a real account, cluster or backend.
_WITHHELD = ("AWS_", "BOTO_", "CLOUDSDK_", "GCLOUD_", "GOOGLE_", "KUBE", "PULUMI_")
_DUMMY = "sandbox"


def sandbox_directory() -> Path:
    return Path(os.environ.get("ACCELFLEET_SANDBOX_DIR") or ".accelfleet/sandbox").absolute()


def open_store(directory: Path) -> Store:
    delay = os.environ.get("ACCELFLEET_SANDBOX_DELAY") or "0.01"
    if not delay.replace(".", "", 1).isdecimal():
        raise ValueError(f"ACCELFLEET_SANDBOX_DELAY is {delay!r}. Give it seconds, as in 5 or 0.5.")
    directory.mkdir(parents=True, exist_ok=True)
    return Store(directory, float(delay))


@contextmanager
def rehearse(
    directory: Path | None = None, aws_profiles: Iterable[str] = ()
) -> Iterator[dict[str, str]]:
    """Yield the whole environment for a child process. It replaces the caller's own."""
    directory = directory or sandbox_directory()
    store = open_store(directory)
    (directory / "backend").mkdir(exist_ok=True)
    with (
        serve(partial(_route, store)) as url,
        serve_providers(store) as providers,
        tempfile.TemporaryDirectory(prefix="accelfleet-") as scratch,
    ):
        kept = {key: value for key, value in os.environ.items() if not key.startswith(_WITHHELD)}
        direct = ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy")]))
        yield {
            **kept,
            "ACCELFLEET_KUBERNETES_URL": f"{url}{kubernetes.PREFIX}{{cluster}}",
            "ACCELFLEET_CACHE_DIR": str(directory / "cache"),
            "ACCELFLEET_SANDBOX_DIR": str(directory),
            "ACCELFLEET_SKIP_CHART_DOWNLOAD": "true",  # The stand-in never opens a chart.
            "KUBECONFIG": str(directory / "kubeconfig"),
            "NO_PROXY": direct,
            "no_proxy": direct,
            **_aws(directory, url, aws_profiles),
            **_google(Path(scratch), url),
            **_pulumi(directory, Path(scratch), providers),
        }


def _route(store: Store, request: Request) -> Reply:
    if reply := prices.handle(store, request):
        return reply
    if reply := access.handle(store, request):
        return reply
    if reply := node_calls.handle(store, request):
        return reply
    match request.aws_scope:
        case (_, _) if reply := lists.handle(store, request):
            return reply
        case (_, "ec2") if reply := eks_templates.handle(store, request):
            return reply
        case None if request.path.startswith(kubernetes.PREFIX):
            return kubernetes.handle(store, request)
        case None if reply := gcp_account.handle(store, request):
            return reply
        case None if reply := lists.handle(store, request):
            return reply
        case None if re.match(r"/compute/|/v1/projects/[^/]+/locations/", request.path):
            return gke.handle(store, request)
        case None:
            return tpu.handle(store, request)
        case (_, "sagemaker"):
            return sagemaker.handle(store, request)
        case _:
            return aws_account.handle(store, request)


def _aws(directory: Path, url: str, profiles: Iterable[str]) -> dict[str, str]:
    """A profile, once named, stays defined: the stack's state refers to it."""
    path = directory / "aws-credentials"
    credentials = configparser.RawConfigParser()
    credentials.read(path)
    if new := {"default", *profiles} - set(credentials):
        keys = {"aws_access_key_id": _DUMMY, "aws_secret_access_key": _DUMMY}
        credentials.read_dict(dict.fromkeys(new, keys))
        with path.open("w") as file:
            credentials.write(file)
    return {
        "AWS_ACCESS_KEY_ID": _DUMMY,
        "AWS_SECRET_ACCESS_KEY": _DUMMY,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": str(path),
        "AWS_DEFAULT_REGION": os.environ.get("AWS_DEFAULT_REGION", "us-west-2"),
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": url,
    }


def _google(scratch: Path, url: str) -> dict[str, str]:
    """The variables for Google's clients.

    Default credentials get a token that does not expire, so no client goes to refresh it.
    """
    user = dict.fromkeys(("client_id", "client_secret", "refresh_token", "token"), _DUMMY)
    user["quota_project_id"] = _DUMMY  # As gcloud writes it. It is the default project.
    path = scratch / "google-credentials.json"
    path.write_text(
        json.dumps({"type": "authorized_user", "expiry": "2999-01-01T00:00:00Z"} | user)
    )
    return {
        **{
            f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{api.upper()}": f"{url}/{api}/"
            for api in gcp_account.OWN_ENDPOINTS
        },
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDBILLING": f"{url}/cloudbilling/",
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE": f"{url}/compute/v1/",
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_CONTAINER": f"{url}/",
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_IAMCREDENTIALS": f"{url}/",
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU": f"{url}/",
        "CLOUDSDK_CONFIG": str(scratch / "gcloud"),
        "GOOGLE_APPLICATION_CREDENTIALS": str(path),
        "GOOGLE_OAUTH_ACCESS_TOKEN": _DUMMY,
        "NO_GCE_CHECK": "true",
    }


def _pulumi(directory: Path, scratch: Path, providers: str) -> dict[str, str]:
    """The variables for Pulumi.

    `pulumi` on PATH becomes our wrapper, which keeps the engine off real settings files.
    """
    path = os.environ.get("PATH", os.defpath)
    engine = os.environ.get("ACCELFLEET_SANDBOX_ENGINE") or shutil.which("pulumi")
    if engine:
        wrapper = scratch / "bin" / "pulumi"
        wrapper.parent.mkdir()
        command = [sys.executable, "-P", "-m", "accelfleet.sandbox.projects"]
        wrapper.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        wrapper.chmod(0o755)
        path = f"{wrapper.parent}{os.pathsep}{path}"
    return {
        "ACCELFLEET_OTHER_BACKEND": "true",
        "ACCELFLEET_SANDBOX_ENGINE": engine or "",
        "PATH": path,
        # The language host runs `pip list`, with which an older pip looks for its own upgrade.
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PULUMI_BACKEND_URL": f"file://{directory / 'backend'}",
        "PULUMI_CONFIG_PASSPHRASE": _DUMMY,
        "PULUMI_DEBUG_PROVIDERS": providers,
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
        "PULUMI_HOME": str(directory / "pulumi-home"),
        "PULUMI_PYTHON_CMD": sys.executable,
        "PULUMI_SKIP_UPDATE_CHECK": "true",
    }
