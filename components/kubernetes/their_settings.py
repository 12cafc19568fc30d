"""How a Kueue that someone else installed is set up, and what that means for our queues."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import yaml

from accelfleet.catalog import gce
from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.kubernetes import Kubernetes
from accelfleet.components.kubernetes.kueue import NIC_CLASSES, QueueSpecs
from accelfleet.config.data import Json, at, items_at
from accelfleet.config.gke.labels import NETWORK_PROFILE_LABEL
from accelfleet.config.kueue import OWNER, TEAM_LABEL
from accelfleet.config.outputs import PoolOutputs
from accelfleet.config.teams import Sharing, hosts_per_slice
from accelfleet.kinds.occupants import manager, some

_JOBSET = "jobset.x-k8s.io/jobset"
_NEWEST = (0, 19)
"""The release whose defaults stand in where an image's tag gives no version."""
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_PATIENT = 24 * 3600

Drawback = tuple[bool, str]
"""Whether it keeps the teams' queues from working, and its cause and fix."""


@dataclass(frozen=True)
class Settings:
    """What Kueue's controller is started with."""

    version: tuple[int, int]
    config: Json
    gates: Mapping[str, bool]
    """The feature gates that are stated."""
    where: str
    """Where to change them."""

    @classmethod
    def read(cls, api: Kubernetes, deployment: Json) -> Self:
        """Raises CloudError, also for a configuration that is in no ConfigMap."""
        container = manager(deployment, "kueue") or {}
        words = " ".join(map(str, [*container.get("command", []), *container.get("args", [])]))
        config, where = _configuration(api, deployment, container, _flags(words, "config"))
        pairs = ",".join(_flags(words, "feature-gates")).split(",")
        gates = {
            k: v.lower() in ("true", "t", "1") for k, _, v in (p.partition("=") for p in pairs)
        }
        tag = re.search(r":v?(\d+)\.(\d+)\.", str(container.get("image")).rpartition("/")[2])
        version = (int(tag[1]), int(tag[2])) if tag else _NEWEST
        return cls(version, config, gates | (config.get("featureGates") or {}), where)

    @property
    def are_accelfleets(self) -> bool:
        terms = items_at(self.config, "managedJobsNamespaceSelector.matchExpressions")
        return [one.get("key") for one in terms] == [TEAM_LABEL]

    def section(self, key: str) -> Json | None:
        """None if it is off. The older format has an `enable`, where the newer has the section."""
        found = self.config.get(key)
        older = str(self.config.get("apiVersion")).endswith("v1beta1")
        return found if isinstance(found, dict) and (found.get("enable") or not older) else None

    @property
    def ignores_undeclared(self) -> bool:
        chosen = at(self.config, "resources.quotaCheckStrategy") == "IgnoreUndeclared"
        return chosen and self.gates.get("QuotaCheckStrategy", self.version >= (0, 19))

    @property
    def to_ignore(self) -> str:
        """How to have it ignore the resources that a queue does not cover."""
        upgrade = "upgrade Kueue to 0.19 and " * (self.version < (0, 19))
        return f"{upgrade}set `resources.quotaCheckStrategy: IgnoreUndeclared` in {self.where}"

    @property
    def readiness(self) -> Json | None:
        """`waitForPodsReady` as it takes effect. From 0.19 it is on unless a gate turns it off."""
        stated = self.section("waitForPodsReady")
        if self.version < (0, 19):
            return None if stated is None else {"timeout": "5m"} | stated
        off = self.gates.get("DisableWaitForPodsReady")
        return None if off else {"timeout": "30m"} | (stated or {})


def _flags(words: str, name: str) -> list[str]:
    return re.findall(rf"(?<!\S)--?{name}[= ](\S+)", words)


def _configuration(
    api: Kubernetes, deployment: Json, container: Json, paths: list[str]
) -> tuple[Json, str]:
    namespace = at(deployment, "metadata.namespace")
    own = f"the Deployment {namespace}/{at(deployment, 'metadata.name')}"
    if not paths:
        return {}, own
    path, volumes = paths[-1], items_at(deployment, "spec.template.spec.volumes")
    maps = {one.get("name"): at(one, "configMap.name") for one in volumes}
    for mount in items_at(container, "volumeMounts"):
        mounted = f"{path}/".startswith(f"{str(mount.get('mountPath')).rstrip('/')}/")
        if mounted and (name := maps.get(mount.get("name"))):
            data = api.get("v1", "configmaps", name, namespace).get("data") or {}
            try:
                config = yaml.safe_load(data.get(mount.get("subPath") or path.split("/")[-1], ""))
            except yaml.YAMLError:
                break
            if isinstance(config, dict):
                return config, f"the ConfigMap {namespace}/{name}"
    raise CloudError(f"Could not find the settings of {own} in {api.name}, in any ConfigMap.")


def drawbacks(
    settings: Settings,
    sharing: Sharing,
    queues: QueueSpecs,
    namespaces: Mapping[str, Json],
    prefix: str,
    *,
    has_jobset: bool,
) -> Iterator[Drawback]:
    """What fails, or works worse than with our own Kueue.

    `namespaces` has the labels of each team's namespace, by its name.
    """
    yield from _of_frameworks(settings, queues, has_jobset)
    yield from _of_scope(settings, namespaces, prefix)
    yield from _of_gates(settings, sharing, queues)
    yield from _of_resources(settings, queues)
    yield from _of_claims(settings, queues)
    yield from _of_readiness(settings, queues)
    if len(namespaces) > 1 and settings.section("fairSharing") is None:
        text = (
            "Fair sharing is off, so idle capacity goes to the oldest job, whatever the teams' "
            f"weights. To use them, add `fairSharing` to {settings.where}."
        )
        yield False, text


def _of_frameworks(settings: Settings, queues: QueueSpecs, has_jobset: bool) -> Iterator[Drawback]:
    enabled = set(at(settings.config, "integrations.frameworks") or ["batch/job"])
    sliced = any(hosts_per_slice(pool) > 1 for pool in queues.pools.values())
    lacking = [("batch/job", "Jobs", True)]
    lacking += [(_JOBSET, "JobSets", sliced)] if sliced or has_jobset else []
    # Kueue turns the integration of pods on for each of these.
    if not enabled & {"deployment", "statefulset", "leaderworkerset.x-k8s.io/leaderworkerset"}:
        lacking.append(("pod", "plain pods", False))
    for framework, what, blocks in lacking:
        if framework not in enabled:
            text = (
                f"This Kueue does not queue {what}, so no quota would hold for them. Add "
                f"{framework} to `integrations.frameworks` in {settings.where}, and restart Kueue."
            )
            yield blocks, text


def _of_scope(
    settings: Settings, namespaces: Mapping[str, Json], prefix: str
) -> Iterator[Drawback]:
    selector = settings.config.get("managedJobsNamespaceSelector") or {}
    missed = [
        name
        for name, labels in namespaces.items()
        if not _selects(selector, labels | {"kubernetes.io/metadata.name": name})
    ]
    if missed:
        text = (
            f"This Kueue passes over the jobs in {some(missed)}: `managedJobsNamespaceSelector` in "
            f"{settings.where} does not select them. Have it select the label {TEAM_LABEL}. Or "
            "create each namespace with the labels that it asks for, and hand that over with "
            f"`kubectl annotate namespace {missed[0]} {OWNER}={prefix}`."
        )
        yield True, text


def _selects(selector: Json, labels: Mapping[str, Any]) -> bool:
    def holds(term: Json) -> bool:
        value, operator = labels.get(term.get("key", "")), term.get("operator")
        found = value in term["values"] if term.get("values") else value is not None
        return found == (operator in ("In", "Exists"))

    exact = (selector.get("matchLabels") or {}).items() <= labels.items()
    return exact and all(map(holds, items_at(selector, "matchExpressions")))


def _of_gates(settings: Settings, sharing: Sharing, queues: QueueSpecs) -> Iterator[Drawback]:
    """Each of these is on by default in every release that serves our API version."""
    keepers = [name for name, team in sharing.teams.items() if not team.lend]
    effects = {
        "HierarchicalCohorts": "no team could use the capacity that no quota names",
        "LendingLimit": keepers and f"`lend: false` would not hold for {some(keepers)}",
        "LocalQueueDefaulting": "a job that names no queue is not counted against its team",
        "TopologyAwareScheduling": queues.fitted
        and f"a job on {some(queues.fitted)} may be admitted though its pods fit no node",
    }
    for gate, effect in effects.items():
        if effect and not settings.gates.get(gate, True):
            blocks = gate in ("HierarchicalCohorts", "LendingLimit")
            yield blocks, f"This Kueue has the feature gate {gate} off, so {effect}. Turn it on."


def _of_resources(settings: Settings, queues: QueueSpecs) -> Iterator[Drawback]:
    config, covered = settings.config, set(queues.covered)
    excluded = tuple(at(config, "resources.excludeResourcePrefixes") or ())
    changes = [
        t for t in items_at(config, "resources.transformations") if t.get("input") in covered
    ]
    unmetered = {one for one in covered if one.startswith(excluded)}
    unmetered |= {one["input"] for one in changes if one.get("strategy") == "Replace"}
    if unmetered:
        text = (
            f"This Kueue does not count {some(unmetered)}, so a team's quota limits only the other "
            f"resources of a slot. See `resources` in {settings.where}."
        )
        yield False, text
    if not settings.ignores_undeclared:
        if added := {name for one in changes for name in one.get("outputs") or {}} - covered:
            text = (
                f"This Kueue adds {some(added)} to what jobs ask for, and no team's queue has any, "
                f"so they would wait for ever. Remove that transformation, or {settings.to_ignore}."
            )
            yield True, text
        text = (
            f"A job that asks for anything but {some(covered, 9)} will wait for ever, as with a "
            f"sidecar's ephemeral-storage. To have Kueue ignore the rest, {settings.to_ignore}."
        )
        if not "ephemeral-storage".startswith(excluded):
            yield False, text


def _of_claims(settings: Settings, queues: QueueSpecs) -> Iterator[Drawback]:
    """A job on a whole GPU node claims its RDMA interfaces. On TPUs, only some jobs claim any."""
    # Before 0.18, Kueue passes over a claim unless it is told not to.
    if settings.version < (0, 18) and not settings.gates.get("DynamicResourceAllocation"):
        return
    mappings = items_at(settings.config, "resources.deviceClassMappings")
    mapped = {name for one in mappings for name in one.get("deviceClassNames") or ()}
    for sort, nic in NIC_CLASSES.items():
        claiming = [name for name, pool in queues.pools.items() if _claims(pool) == sort]
        if claiming and not (nic in mapped and settings.ignores_undeclared):
            text = (
                f"A job that claims the network interfaces of {some(claiming)} would never start. "
                f"Name {nic} in `resources.deviceClassMappings`, and {settings.to_ignore}."
            )
            yield sort == "gpu", text


def _claims(pool: PoolOutputs) -> str | None:
    """Which of `NIC_CLASSES` a pool's jobs claim. GPUs that talk over TCP need none."""
    if NETWORK_PROFILE_LABEL not in pool.node_selector:
        return None
    if pool.topology:
        return "tpu"
    over_tcp = (one.name for one in gce.machines() if one.fabric != "rdma")
    return None if pool.machine in over_tcp else "gpu"


def _of_readiness(settings: Settings, queues: QueueSpecs) -> Iterator[Drawback]:
    if (wait := settings.readiness) is None:
        return
    parts = re.findall(r"([\d.]+)(ms|[hms])", str(wait["timeout"]))
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    # A queued pool's nodes are there before its job is admitted.
    growing = [
        name
        for name, pool in queues.pools.items()
        if pool.nodes.min < pool.nodes.max and pool.capacity != "queued"
    ]
    if growing and seconds < _PATIENT:
        text = (
            f"This Kueue queues a job again if its pods are not ready in {wait['timeout']}, and "
            f"new nodes of {some(growing)} can take longer. Raise `waitForPodsReady.timeout` in "
            f"{settings.where}."
        )
        yield False, text
    if wait.get("blockAdmission"):
        text = (
            "While one job waits for its pods, this Kueue admits no other, in any queue. To change "
            f"that, turn `waitForPodsReady.blockAdmission` off in {settings.where}."
        )
        yield False, text
