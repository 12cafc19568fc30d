"""What a stack whose state is lost left on its cluster, beside the pools."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from accelfleet.catalog.eks_extras import EXTRAS
from accelfleet.config.data import Json, items_at
from accelfleet.config.eks.cluster import DEVICE_LABEL, EFA_LABEL, HINT_TAG
from accelfleet.importers.source import Source
from accelfleet.kinds.aws.holdings import CLUSTER_TAG

_PLUGINS = {
    (DEVICE_LABEL, "gpu"): "nvidia-device-plugin",
    (DEVICE_LABEL, "neuron"): "neuron-device-plugin",
    (EFA_LABEL, "true"): "efa-device-plugin",
}


@dataclass(frozen=True)
class LostEksStack:
    prefix: str
    """The cluster's Pulumi name in that stack, `<fleet>-<cluster>`."""
    addons: Collection[str]
    file_systems: Sequence[str]

    def made(self, group: Json) -> bool:
        return bool(group.get("tags", {}).get(CLUSTER_TAG) == self.prefix)


def prefix_of(plane: Json, groups: Iterable[Json]) -> str | None:
    """The `<fleet>-<cluster>` that made most of the node groups, if accelfleet made any."""
    tags = Counter(filter(None, (one.get("tags", {}).get(CLUSTER_TAG) for one in groups)))
    prefix: str | None = max(
        tags, key=tags.__getitem__, default=plane.get("tags", {}).get(CLUSTER_TAG)
    )
    return prefix


def keys(left: LostEksStack, groups: Iterable[Json], source: Source) -> Json:
    """The cluster's keys that reuse what is there, or keep `up` from making it again."""
    own = [group for group in groups if left.made(group)]
    labels = {pair for group in own for pair in group.get("labels", {}).items()}
    charts = [chart for pair, chart in _PLUGINS.items() if pair in labels]
    if any(key.startswith(HINT_TAG) for group in own for key in group.get("tags", {})):
        charts.append("cluster-autoscaler")
    source.note(
        f"accelfleet made this as {left.prefix}. If that stack's state still exists, use it and "
        "not this file, since two stacks would hold the same pools."
    )
    source.note(
        "What that stack left keeps working, and `destroy` will leave it: the control plane, "
        "network, IAM roles, add-ons, access entries, pod identity associations, scheduled actions "
        "and Helm releases. `aws resourcegroupstaggingapi get-resources --tag-filters "
        f"Key={CLUSTER_TAG},Values={left.prefix}` lists most of it. Before you add `admins`, "
        "`viewers`, or a team's `iam_roles` or `identity` again, delete its old entry or "
        "association."
    )
    if len(left.file_systems) > 1:
        source.note(
            f"The cluster has the file systems {', '.join(left.file_systems)}. Name one, as in "
            "`filesystem: {existing: ID}`."
        )
    return {
        "filesystem": {"existing": left.file_systems[0]} if len(left.file_systems) == 1 else None,
        "install": [name for name, extra in EXTRAS.items() if extra.addon in left.addons],
        "charts": {chart: {"enabled": False} for chart in charts},
    }


def security_groups(templates: Iterable[Json], plane: Json) -> list[str]:
    """Those that the stack's nodes share. New nodes need them to reach the file system."""
    own = plane["resourcesVpcConfig"].get("clusterSecurityGroupId")
    interfaces = (one for data in templates for one in items_at(data, "NetworkInterfaces"))
    return [id_ for id_ in next(interfaces, {}).get("Groups", []) if id_ != own]
