"""What a cluster has already of the things that sharing it takes, and whose each one is."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

from accelfleet.clouds.kubernetes import Kubernetes, NotServed
from accelfleet.config.cluster import POOL_LABEL
from accelfleet.config.data import Json, at, items_at
from accelfleet.config.kueue import API_VERSION, COHORT, OWNER, TEAM_LABEL, policy_name
from accelfleet.config.teams import Pools

_KUEUE = (API_VERSION, "kueue.x-k8s.io/v1beta1")
_RBAC, _ADMISSION = ("rbac.authorization.k8s.io/v1",), ("admissionregistration.k8s.io/v1",)
POLICY, BINDING = "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"
_VERSIONS = {
    "AdmissionCheck": _KUEUE,
    "ClusterQueue": _KUEUE,
    "ClusterRole": _RBAC,
    "ClusterRoleBinding": _RBAC,
    "Cohort": _KUEUE,
    "Deployment": ("apps/v1",),
    "Namespace": ("v1",),
    "Node": ("v1",),
    "PersistentVolume": ("v1",),
    "ProvisioningRequestConfig": _KUEUE,
    "ResourceFlavor": _KUEUE,
    "RoleBinding": _RBAC,
    "Topology": _KUEUE,
    POLICY: _ADMISSION,
    BINDING: _ADMISSION,
    "WorkloadPriorityClass": _KUEUE,
}


def name_of(item: Json) -> str:
    return str(at(item, "metadata.name"))


def plural_of(kind: str) -> str:
    return re.sub("ys$", "ies", kind.lower() + ("es" if kind.endswith("s") else "s"))


def pulumis_manager(item: Json, operation: str | None = None) -> str | None:
    """The field manager under which Pulumi has written an object, by this operation or any."""
    entries = items_at(item, "metadata.managedFields")
    chosen = (one for one in entries if operation in (None, one.get("operation")))
    managers = (str(one.get("manager")) for one in chosen)
    return next((one for one in managers if one.startswith("pulumi-kubernetes")), None)


def labels_of(item: Json) -> Json:
    return dict(at(item, "metadata.labels") or {})


def cohort_of(queue: Json) -> str | None:
    return at(queue, "spec.cohortName") or at(queue, "spec.cohort") or None


def flavors_of(queue: Json) -> list[Json]:
    """The entries of a ClusterQueue or a Cohort, each with a flavor's name and its quotas."""
    return [
        one for at_ in items_at(queue, "spec.resourceGroups") for one in items_at(at_, "flavors")
    ]


def marked_for(item: Json) -> str | None:
    """The `<fleet>-<cluster>` that an object's annotation names."""
    return (at(item, "metadata.annotations") or {}).get(OWNER) or None


class Occupants:
    """One cluster's objects. Each kind is listed once, when first asked for.

    Any question may raise CloudError.
    """

    def __init__(self, api: Kubernetes) -> None:
        self.api = api
        self._lists: dict[str, tuple[str | None, list[Json]]] = {}

    def of(self, kind: str) -> list[Json]:
        return self._listed(kind)[1]

    def version_of(self, kind: str) -> str | None:
        """The newest API version in which the cluster serves a kind, if it does at all."""
        return self._listed(kind)[0]

    def _listed(self, kind: str) -> tuple[str | None, list[Json]]:
        if kind not in self._lists:
            found: tuple[str | None, list[Json]] = None, []
            for version in _VERSIONS[kind]:
                with suppress(NotServed):
                    found = version, self.api.listed(version, plural_of(kind))
                    break
            self._lists[kind] = found
        return self._lists[kind]

    def named(self, kind: str, name: str) -> Json | None:
        return next((one for one in self.of(kind) if name_of(one) == name), None)

    def controller(self, program: str) -> Json | None:
        """The Deployment of `kueue` or `jobset`. Definitions prove less: they can outlast it."""
        return next((one for one in self.of("Deployment") if manager(one, program)), None)

    @property
    def has_kueue(self) -> bool:
        return bool(self.of("ClusterQueue") or self.controller("kueue"))

    def is_of(self, prefix: str, pools: Pools, kind: str, item: Json) -> bool:
        """Whether a stack made an object for the fleet's cluster `prefix`, which has `pools`."""
        if marked := marked_for(item):
            return marked == prefix
        return self.is_accelfleets(kind, item) and self._unmarked_are_of(prefix, pools)

    def is_accelfleets(self, kind: str, item: Json) -> bool:
        """Whether any fleet made an object.

        One with no annotation has to be Pulumi's, look like ours, and stand beside our queues.
        """
        if marked_for(item):
            return True
        if not (self._queues and _is_pulumis(item)):
            return False
        name = name_of(item)
        # A user's own Pulumi program could have made the like of a flavor or a priority.
        unmarked = not all(map(marked_for, self._queues))
        match kind:
            case "ClusterQueue":
                return item in self._queues
            case "Namespace":
                return name == f"team-{labels_of(item).get(TEAM_LABEL)}"
            case "ResourceFlavor":
                return unmarked and name.partition(".")[0] == _pool_of(item)
            case "WorkloadPriorityClass":
                return unmarked and item.get("value") in range(101) and not item.get("description")
            case "AdmissionCheck" | "ProvisioningRequestConfig":
                path = "spec.admissionChecksStrategy.admissionChecks"
                return any(c.get("name") == name for q in self._queues for c in items_at(q, path))
            case "PersistentVolume":
                return name.endswith(f".{at(item, 'spec.claimRef.namespace')}")
        return name.partition("-")[0] == COHORT

    @cached_property
    def _queues(self) -> list[Json]:
        """The ClusterQueues that are shaped as a team's."""
        return [
            one
            for one in self.of("ClusterQueue")
            if cohort_of(one) == COHORT
            and at(one, "spec.namespaceSelector.matchLabels") == {TEAM_LABEL: name_of(one)}
        ]

    def _unmarked_are_of(self, prefix: str, pools: Pools) -> bool:
        """Whether the objects with no annotation are this fleet's. They share a cohort and a role,
        so they are all of one fleet.

        A team's confinement is named after its fleet. Where every team is trusted, only the pools
        that the flavors select can tell.
        """
        if marks := {marked_for(one) for one in self._queues} - {None}:
            return marks == {prefix}
        spaces = {f"team-{name_of(one)}" for one in self._queues}
        bound = (name_of(one).rpartition(".") for one in self.of(BINDING))
        if policies := {p for p, _, space in bound if space in spaces and p.startswith(COHORT)}:
            return policy_name(prefix) in policies
        listed = {one.get("name") for queue in self._queues for one in flavors_of(queue)}
        selected = {_pool_of(one) for one in self.of("ResourceFlavor") if name_of(one) in listed}
        own = {pool.node_selector.get(POOL_LABEL) for pool in pools.values()}
        return bool(selected) and selected <= own - {None}


def manager(deployment: Json, program: str) -> Json | None:
    """The container that runs `kueue` or `jobset`, by its image or else its Deployment's labels."""
    labels = labels_of(deployment)
    labelled = labels.get("app.kubernetes.io/name") == program
    for one in items_at(deployment, "spec.template.spec.containers"):
        image = re.split("[:@]", str(one.get("image")).rpartition("/")[2])[0]
        if image == program or (labelled and one.get("name") == "manager"):
            return one
    return None


def some(names: Iterable[str], most: int = 5) -> str:
    """Names for a message, with a count in place of those past `most`."""
    every = sorted(names)
    rest = f" and {len(every) - most} more" if len(every) > most else ""
    return ", ".join(every[:most]) + rest


def _pool_of(flavor: Json) -> str | None:
    return (at(flavor, "spec.nodeLabels") or {}).get(POOL_LABEL)


def _is_pulumis(item: Json) -> bool:
    labelled = labels_of(item).get("app.kubernetes.io/managed-by") == "pulumi"
    return labelled or bool(pulumis_manager(item))
