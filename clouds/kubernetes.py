"""A cluster's Kubernetes objects, as plain JSON, and the few writes that are made to them."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from accelfleet.clouds.errors import CloudError
from accelfleet.config.data import Json

URL = "ACCELFLEET_KUBERNETES_URL"
"""An authenticating proxy, such as `kubectl proxy`, with `{cluster}` for the cluster's name."""
_CONNECT, _READ = 5, 30
_PAGE = 500


class NotServed(CloudError):
    """The cluster has no such resource, or not in that version."""


class Postponed(CloudError):
    """Not now: a disruption budget forbids the eviction, or the server is overloaded."""


class Kubernetes:
    """One cluster, through a kubeconfig's current context. Threads may share it.

    Nothing is loaded, run or sent before the first read.
    """

    def __init__(self, kubeconfig: Json) -> None:
        self._kubeconfig = kubeconfig
        self._lock = threading.Lock()
        self._client: Any = None

    @property
    def name(self) -> str:
        """The cluster's name in its cloud."""
        return str(self._kubeconfig["clusters"][0]["name"])

    def listed(
        self,
        api_version: str,
        plural: str,
        *,
        namespace: str | None = None,
        labels: Mapping[str, str | None] | None = None,
        fields: Mapping[str, Any] | None = None,
    ) -> list[Json]:
        """Every page, by default across all namespaces. Raises NotServed, or another CloudError.

        A label whose value is None only has to exist. A field's list holds values that it must
        not have.
        """
        with self._translated(f"list {plural}"):
            from lightkube import operators

            selected = {
                key: operators.not_in(value) if isinstance(value, list) else value
                for key, value in (fields or {}).items()
            }
            pages = self._connected().list(
                _resource(api_version, plural, namespaced=bool(namespace)),
                namespace=namespace,
                labels=dict(labels) if labels else None,
                fields=selected or None,
                chunk_size=_PAGE,
            )
            return [dict(item) for item in pages]

    def get(self, api_version: str, plural: str, name: str, namespace: str) -> Json:
        """One object. Raises NotServed if it is not there."""
        with self._translated(f"read {plural}/{name}"):
            resource = _resource(api_version, plural, namespaced=True)
            return dict(self._connected().get(resource, name, namespace=namespace))

    def patch(self, api_version: str, plural: str, name: str, changes: Json) -> None:
        """Merge `changes` into an object that is in no namespace."""
        with self._translated(f"change {plural}/{name}"):
            from lightkube.types import PatchType

            resource = _resource(api_version, plural, namespaced=False)
            self._connected().patch(resource, name, changes, patch_type=PatchType.MERGE)

    def create(self, plural: str, item: Json, *, dry_run: bool = False) -> Json:
        """Make an object, in the namespace that it names if any. Returns it as it was admitted."""
        with self._translated(f"create {plural}/{item['metadata']['name']}"):
            resource = _resource(item["apiVersion"], plural, "namespace" in item["metadata"])
            return dict(self._connected().create(resource(item), dry_run=dry_run))

    def delete(
        self, api_version: str, plural: str, name: str, namespace: str | None = None
    ) -> None:
        """Delete an object if it is there. Kubernetes then deletes what it owns."""
        with suppress(NotServed), self._translated(f"delete {plural}/{name}"):
            from lightkube.types import CascadeType

            resource = _resource(api_version, plural, namespaced=bool(namespace))
            # A Job would otherwise leave its pods running.
            background = CascadeType.BACKGROUND
            self._connected().delete(resource, name, namespace=namespace, cascade=background)

    def log(self, pod: Json, container: str) -> str:
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        with self._translated(f"read the log of {namespace}/{name}"):
            return "".join(self._connected().log(name, namespace=namespace, container=container))

    def evict(self, pod: Json, *, dry_run: bool = False) -> None:
        """Evict a pod.

        The pod gets its own grace period. Raises Held, or NotServed if it is gone.
        """
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        with self._translated(f"evict {namespace}/{name}"):
            eviction = _eviction()(metadata={"name": name, "namespace": namespace})
            self._connected().create(eviction, name, namespace=namespace, dry_run=dry_run)

    def _connected(self) -> Any:
        import httpx2
        from lightkube import Client, KubeConfig
        from lightkube.config.models import Cluster, User

        with self._lock:
            if self._client is None:
                if proxy := os.environ.get(URL):
                    # Without the name, one cluster's nodes could be taken for another's.
                    if "{cluster}" not in proxy:
                        raise CloudError(f"Put {{cluster}} in {URL}, where a cluster's name goes.")
                    server = Cluster(server=proxy.replace("{cluster}", self.name))
                    config = KubeConfig.from_one(cluster=server, user=User())
                else:
                    config = KubeConfig.from_dict(self._kubeconfig)
                self._client = Client(config, timeout=httpx2.Timeout(_READ, connect=_CONNECT))
            return self._client

    @contextmanager
    def _translated(self, what: str) -> Iterator[None]:
        import httpx2
        from lightkube import ApiError, ConfigError

        failed = f"Could not {what} in {self.name}"
        try:
            yield
        except ApiError as error:
            code = error.response.status_code
            cause = str(error.status.message or f"HTTP {code}")[:400].rstrip(".")
            if code == 404:
                raise NotServed(f"{failed}: {cause}.") from None
            if code == 429:
                raise Postponed(f"{failed}: {cause}.") from None
            advice = " Sign in again, as one of the cluster's admins." if code == 401 else ""
            raise CloudError(f"{failed}: {cause}.{advice}") from None
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            cause = str(error).rstrip(".") or type(error).__name__
            raise CloudError(f"{failed}: its API cannot be reached ({cause}).") from None
        except FileNotFoundError as error:
            raise CloudError(f"{failed}: `{error.filename}` is not installed.") from None
        except (ConfigError, OSError, KeyError, ValueError) as error:
            raise CloudError(f"{failed}: {error}") from None


def _eviction() -> Any:
    from lightkube.core.resource import ApiInfo, NamespacedSubResource, ResourceDef
    from lightkube.generic_resource import Generic

    info = ApiInfo(
        resource=ResourceDef("policy", "v1", "Eviction"),
        parent=ResourceDef("", "v1", "Pod"),
        plural="pods",
        verbs=["post"],
        action="eviction",
    )
    return type("Eviction", (NamespacedSubResource, Generic), {"_api_info": info})


def _resource(api_version: str, plural: str, namespaced: bool) -> Any:
    """A type of our own: lightkube's registry is shared with the rest of the process."""
    from lightkube import generic_resource as generic

    group, _, version = api_version.rpartition("/")
    base = generic.GenericNamespacedResource if namespaced else generic.GenericGlobalResource
    info = generic.create_api_info(group, version, plural, plural)
    return type(plural, (base,), {"_api_info": info})
