"""One context of the user's own kubeconfig, read as kubectl reads it, and its cluster."""

import base64
import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from accelfleet.catalog.machine import nearest
from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.kubernetes import Kubernetes
from accelfleet.config.data import Json

_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_UNSUPPORTED = ("as", "as-groups", "as-uid", "auth-provider")
_PLUGIN_SECONDS = 60
_CONNECT, _READ = 5, 30


class BadKubeconfig(ValueError):
    """The kubeconfig cannot be read, or lacks the context. The message has the fix."""


class Forbidden(CloudError):
    """The cluster knows the user, who lacks the right."""


@dataclass(frozen=True)
class KubeContext:
    name: str
    cluster_name: str
    """What the kubeconfig calls its cluster."""
    namespace: str
    cluster: Json = field(repr=False)
    user: Json = field(repr=False)


def context_of(name: str, files: Sequence[str | Path] | None = None) -> KubeContext:
    """Find a context in `files`, by default those of KUBECONFIG, or else ~/.kube/config.

    The first file that has a name wins, and a file that is not there is passed over.
    """
    listed = [one for one in os.environ.get("KUBECONFIG", "").split(os.pathsep) if one]
    paths = [Path(one) for one in files or listed or [Path.home() / ".kube" / "config"]]
    known: dict[str, dict[str, Json]] = {"context": {}, "cluster": {}, "user": {}}
    for path in paths:
        for sort, key, entry in _entries(path):
            known[sort].setdefault(key, entry)
    where = ", ".join(map(str, paths))
    again = "`accelfleet outputs` prints the line that signs you in and makes one."
    if name not in known["context"]:
        hint = nearest(name, known["context"]) if known["context"] else ""
        raise BadKubeconfig(
            " ".join(f"There is no context {name!r} in {where}. {hint} {again}".split())
        )
    context = known["context"][name]
    cluster_name, user_name = (str(context.get(key) or "") for key in ("cluster", "user"))
    cluster = known["cluster"].get(cluster_name, {})
    if not cluster.get("server") or (user_name and user_name not in known["user"]):
        lacks = f"user {user_name!r}" if cluster.get("server") else "cluster with a `server`"
        raise BadKubeconfig(f"Context {name!r} is broken: there is no {lacks} in {where}. {again}")
    user = known["user"].get(user_name, {})
    if odd := next((key for key in _UNSUPPORTED if user.get(key)), None):
        raise BadKubeconfig(
            f"The user of context {name!r} has `{odd}`, which accelfleet cannot use. Choose a "
            "context with a token, a client certificate or an `exec` plugin."
        )
    return KubeContext(
        name, cluster_name, str(context.get("namespace") or "default"), cluster, user
    )


def _entries(path: Path) -> Iterator[tuple[str, str, Json]]:
    """Each context, cluster and user of a file. A fault quotes nothing, as the file has secrets."""
    try:
        data = yaml.safe_load(path.read_bytes()) or {}
        for sort in ("context", "cluster", "user"):
            for one in data.get(f"{sort}s") or []:
                yield sort, str(one["name"]), _anchored(one.get(sort) or {}, path.absolute().parent)
    except FileNotFoundError:
        return
    except OSError as error:
        cause = f"{error.strerror}. Check KUBECONFIG, and the file's permissions"
        raise BadKubeconfig(f"Cannot read the kubeconfig {path}: {cause}.") from None
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}:{mark.line + 1}" if mark else path
        fix = "Mend it, or move it away and sign in again."
        raise BadKubeconfig(f"{place}: This is not a kubeconfig. {fix}") from None


def _anchored(entry: Json, folder: Path) -> Json:
    """An entry's paths are relative to the file that has it."""
    moved: Json = {key: str(folder / entry[key]) for key in _PATHS if entry.get(key)}
    plugin = entry.get("exec") or {}
    if os.sep in plugin.get("command", ""):
        moved["exec"] = plugin | {"command": str(folder / plugin["command"])}
    return entry | moved


class OwnKubernetes(Kubernetes):
    """A cluster as the user of a context sees it. A refusal raises Forbidden."""

    def __init__(self, context: KubeContext) -> None:
        super().__init__({"clusters": [{"name": f"context {context.name}"}]})
        self._context = context

    def _connected(self) -> Any:
        import httpx2
        from lightkube import Client, KubeConfig

        with self._lock:
            if self._client is None:
                own = self._context
                config = {
                    "clusters": [{"name": "own", "cluster": own.cluster}],
                    "users": [{"name": "own", "user": _credentials(own)}],
                    "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
                    "current-context": "own",
                }
                self._client = Client(
                    KubeConfig.from_dict(config),
                    timeout=httpx2.Timeout(_READ, connect=_CONNECT),
                    proxy=own.cluster.get("proxy-url"),
                )
            return self._client

    @contextmanager
    def _translated(self, what: str) -> Iterator[None]:
        import httpx2
        from lightkube import ApiError

        with super()._translated(what):
            try:
                yield
            except (ApiError, httpx2.HTTPStatusError) as error:
                name = self._context.name
                if error.response.status_code == 401:
                    raise CloudError(
                        f"The cluster does not accept the sign-in of context {name}. Sign in "
                        "again, as it may have expired. If that does not help, ask an "
                        "administrator to put your role or group in your team's `access`."
                    ) from None
                if error.response.status_code == 403:
                    raise Forbidden(
                        f"Context {name} may not {what}. The next `accelfleet up` gives that "
                        "right to the roles and groups in a team's `access`."
                    ) from None
                raise


def _credentials(context: KubeContext) -> Json:
    """The context's user, with what its plugin gives in place of the plugin.

    lightkube would run that once for each thread, and knows neither version v1 nor certificates.
    """
    if not (plugin := context.user.get("exec")):
        return context.user
    failed = f"Could not sign in with context {context.name}: `{plugin.get('command')}`"
    try:
        done = _run(plugin, context.cluster)
    except FileNotFoundError:
        hint = plugin.get("installHint") or "Install it, and put it on your PATH."
        raise CloudError(f"{failed} is not installed. {hint}") from None
    except subprocess.TimeoutExpired:
        raise CloudError(
            f"{failed} gave no answer. It may want you to sign in, so run a kubectl command first."
        ) from None
    except (AttributeError, KeyError, TypeError):
        raise CloudError(f"{failed} has a broken `exec` entry in the kubeconfig.") from None
    if done.returncode:
        said = done.stderr.strip()[-400:].rstrip(".") or f"exit status {done.returncode}"
        raise CloudError(f"{failed} failed: {said}. If your sign-in has expired, sign in again.")
    try:
        status = json.loads(done.stdout)["status"]
        if status.get("token"):
            return {"token": status["token"]}
        pair = {"certificate": status["clientCertificateData"], "key": status["clientKeyData"]}
        return {f"client-{k}-data": base64.b64encode(v.encode()).decode() for k, v in pair.items()}
    except (AttributeError, KeyError, TypeError, ValueError):
        raise CloudError(f"{failed} printed no credential. Check that kubectl works.") from None


def _run(plugin: Json, cluster: Json) -> "subprocess.CompletedProcess[str]":
    spec: Json = {"interactive": False}
    if plugin.get("provideClusterInfo"):
        shared = ("server", "certificate-authority-data", "insecure-skip-tls-verify", "proxy-url")
        spec["cluster"] = {key: cluster[key] for key in shared if key in cluster}
    asked = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    env = {str(one["name"]): str(one["value"]) for one in plugin.get("env") or []}
    return subprocess.run(
        [plugin["command"], *map(str, plugin.get("args") or [])],
        env=os.environ | env | {"KUBERNETES_EXEC_INFO": json.dumps(asked)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_PLUGIN_SECONDS,
        check=False,
    )
