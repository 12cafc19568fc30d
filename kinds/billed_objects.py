"""Billed objects by their ids in a cloud: those that a spec would create, and those in a state."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from accelfleet.config.aws.cluster import AwsClusterSpec
from accelfleet.config.aws.kubernetes import KubernetesClusterSpec
from accelfleet.config.aws.settings import AwsSettings
from accelfleet.config.eks.cluster import EksSpec
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.gcp.settings import GcpSettings
from accelfleet.config.gke.cluster import GkeSpec
from accelfleet.config.hyperpod.cluster import HyperPodClusterSpec
from accelfleet.config.tpu.request import TpuRequestSpec
from accelfleet.kinds.aws import holdings as aws
from accelfleet.kinds.eks import holdings as eks
from accelfleet.kinds.gke import holdings as gke
from accelfleet.kinds.holding import Resource
from accelfleet.kinds.hyperpod import holdings as hyperpod
from accelfleet.kinds.tpu import holdings as tpu

Part = AwsClusterSpec | GkeSpec | TpuRequestSpec
Key = tuple[str, str, str]
"""The type of the resource that records an object, its region on AWS, and its id."""

_POOLS = {eks.GROUP.token: "EKS node group", gke.NODE_POOL.token: "GKE node pool"}
_NOUNS = _POOLS | {
    sort.token: sort.noun
    for sort in (eks.CLUSTER, aws.FILESYSTEM, hyperpod.CLUSTER, gke.CLUSTER, tpu.REQUEST)
}


@dataclass(frozen=True)
class Thing:
    token: str
    id: str
    """As the state has it. Where the cloud has yet to choose one, the name that finds it."""
    region: str = ""
    """On AWS. Google's ids say where they are."""
    owner: str = ""
    """The Pulumi name of the cluster or request that wants it, or that its tags or name give."""
    status: str = ""
    marks: Mapping[str, str] = field(default_factory=dict)
    """Its tags or labels."""
    called: str = ""
    """What it is, for a type that is no cluster, pool, request or file system."""
    lasting: bool = False
    """Things of its kind leave a stack only on purpose."""
    account: str = ""
    """The service account of a GKE pool's nodes."""
    chips: int | None = None

    @property
    def key(self) -> Key:
        return self.token, self.region, self.id

    @property
    def noun(self) -> str:
        return self.called or _NOUNS[self.token]

    @property
    def cluster(self) -> str | None:
        """The id of a pool's cluster."""
        separator = ":" if self.token == eks.GROUP.token else "/nodePools/"
        return self.id.partition(separator)[0] if self.token in _POOLS else None


def parts_of(fleet: FleetSpec) -> dict[str, Part]:
    """Its clusters and TPU requests, by their Pulumi names."""
    parts: list[tuple[str, Part]] = [*fleet.clusters.items(), *fleet.tpu_requests.items()]
    return {fleet.pulumi_name(key, spec): spec for key, spec in parts}


def wanted(
    parts: Mapping[str, Part], on_aws: AwsSettings | None, gcp: GcpSettings | None
) -> Iterator[Thing]:
    """Each cluster, pool, file system and request that an empty stack would create."""
    for name, spec in parts.items():
        if isinstance(spec, AwsClusterSpec):
            assert on_aws
            region = spec.settings(on_aws).region
            yield from (Thing(token, id_, region, name) for token, id_ in _on_aws(name, spec))
        else:
            assert gcp
            yield from (Thing(token, id_, "", name) for token, id_ in _on_gcp(name, spec, gcp))


def _on_aws(name: str, spec: AwsClusterSpec) -> Iterator[tuple[str, str]]:
    if isinstance(spec, KubernetesClusterSpec) and not spec.kubernetes.existing:
        yield eks.CLUSTER.token, spec.plane_name(name)
    if isinstance(spec, EksSpec):
        yield from ((eks.GROUP.token, id_) for id_ in _groups(name, spec, made_elsewhere=False))
    if isinstance(spec, HyperPodClusterSpec):
        yield hyperpod.CLUSTER.token, spec.overrides.get("ClusterName", spec.name_in_cloud(name))
    if spec.new_filesystem:
        yield aws.FILESYSTEM.token, name


def _groups(name: str, spec: EksSpec, *, made_elsewhere: bool) -> Iterator[str]:
    for key, pool in spec.all_pools.items():
        if pool.made_elsewhere == made_elsewhere:
            yield f"{spec.plane_name(name)}:{pool.group_name(name, key)}"


def _on_gcp(
    name: str, spec: GkeSpec | TpuRequestSpec, gcp: GcpSettings
) -> Iterator[tuple[str, str]]:
    if isinstance(spec, TpuRequestSpec):
        parent = f"projects/{gcp.project}/locations/{spec.zone or gcp.zone}"
        yield tpu.REQUEST.token, f"{parent}/queuedResources/{spec.name_in_cloud(name)}"
        return
    if not spec.existing:
        yield gke.CLUSTER.token, gke.path_of(name, spec, gcp)
    pools = _node_pools(name, spec, gcp, made_elsewhere=False)
    yield from ((gke.NODE_POOL.token, id_) for id_ in pools)


def _node_pools(
    name: str, spec: GkeSpec, gcp: GcpSettings, *, made_elsewhere: bool
) -> Iterator[str]:
    cluster = gke.path_of(name, spec, gcp)
    for key, pool in spec.all_pools(spec.home_zone(gcp)).items():
        if pool.made_elsewhere == made_elsewhere:
            yield from (f"{cluster}/nodePools/{one}" for one in pool.node_pools(key))


def borrowed(fleet: FleetSpec) -> Iterator[Key]:
    """What the file names as the user's own. An earlier stack of the fleet may have made it."""
    for key, spec in fleet.clusters.items():
        name = fleet.pulumi_name(key, spec)
        if isinstance(spec, AwsClusterSpec):
            region = fleet.aws_of(key).region
            yield from ((token, region, id_) for token, id_ in _borrowed_on_aws(name, spec))
        elif fleet.gcp:
            yield from ((token, "", id_) for token, id_ in _borrowed_on_gcp(name, spec, fleet.gcp))


def _borrowed_on_aws(name: str, spec: AwsClusterSpec) -> Iterator[tuple[str, str]]:
    if isinstance(spec, KubernetesClusterSpec) and spec.kubernetes.existing:
        yield eks.CLUSTER.token, spec.kubernetes.existing
    if isinstance(spec, EksSpec):
        yield from ((eks.GROUP.token, id_) for id_ in _groups(name, spec, made_elsewhere=True))
    if spec.their_filesystem:
        yield aws.FILESYSTEM.token, spec.their_filesystem


def _borrowed_on_gcp(name: str, spec: GkeSpec, gcp: GcpSettings) -> Iterator[tuple[str, str]]:
    if spec.existing:
        yield gke.CLUSTER.token, gke.path_of(name, spec, gcp)
    pools = _node_pools(name, spec, gcp, made_elsewhere=True)
    yield from ((gke.NODE_POOL.token, id_) for id_ in pools)
    yield from ((gke.BUCKET.token, bucket) for bucket in spec.buckets.own().values())


def makes_gateway(spec: Part) -> bool:
    if isinstance(spec, GkeSpec):
        return not spec.existing and spec.network.has_nat()
    return isinstance(spec, AwsClusterSpec) and spec.network.is_new


def key_of(resource: Resource) -> Key:
    """The key of a resource in the state. The region is empty where the state does not tell it."""
    return resource.type, aws.place_of(resource).get("region", ""), resource.id


def other_than(things: Iterable[Thing], keys: Iterable[Key]) -> list[Thing]:
    known = set(keys)
    return [one for one in things if known.isdisjoint((one.key, (one.token, "", one.id)))]
