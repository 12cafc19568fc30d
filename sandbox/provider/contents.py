"""The things that hold data, and the Kubernetes objects that take data or nodes with them."""

from collections.abc import Iterator
from dataclasses import dataclass

from accelfleet.sandbox import machines
from accelfleet.sandbox.aws import eks_objects
from accelfleet.sandbox.calls import Refusal
from accelfleet.sandbox.kubernetes import applied, volumes
from accelfleet.sandbox.provider import stacks
from accelfleet.sandbox.provider.resource_types import Backing, ProviderSide, dig
from accelfleet.sandbox.sagemaker.echo import groups
from accelfleet.sandbox.store import FakeCloud, Json

KIND = "data"
_NODE_CLASS = "kubernetes:karpenter.sagemaker.amazonaws.com/v1:HyperpodNodeClass"


@dataclass
class _Data(Backing):
    noun: str

    def _key(self, resource: ProviderSide) -> str:
        return f"{self.noun}:{resource.id}"

    def create(self, cloud: FakeCloud, new: ProviderSide) -> None:
        if self._key(new) in cloud.objects(KIND):
            raise Refusal(409, "AlreadyExists", f"The {self.noun} {new.id} already exists.")
        item = {"noun": self.noun, "madeAs": new.name, "serial": cloud.serial()}
        item |= {key: new.state[key] for key in ("arn", "tags") if key in new.state}
        cloud.objects(KIND)[self._key(new)] = item | {"region": new.provider.get("region")}

    def delete(self, cloud: FakeCloud, old: ProviderSide) -> None:
        cloud.objects(KIND).pop(self._key(old), None)


class _Namespace(applied.Applied):
    def _key(self, resource: ProviderSide) -> str:
        cluster = resource.provider.get("clusterIdentifier") or applied.cluster_of(resource)
        return f"namespace:{cluster}/{dig(resource.state, 'metadata.name')}"

    def create(self, cloud: FakeCloud, new: ProviderSide) -> None:
        super().create(cloud, new)
        item = {
            "noun": "namespace",
            "madeAs": new.name,
            "cluster": applied.cluster_of(new),
            "serial": cloud.serial(),
        }
        cloud.objects(KIND).setdefault(self._key(new), item)

    def delete(self, cloud: FakeCloud, old: ProviderSide) -> None:
        cloud.objects(KIND).pop(self._key(old), None)
        super().delete(cloud, old)
        cluster = applied.cluster_of(old)
        applied.forget(cloud, cluster, dig(old.state, "metadata.name"))
        has_ebs = f"{cluster}:aws-ebs-csi-driver" in eks_objects.addons(cloud, cluster)
        drivers = {volumes.DISK, *[volumes.EBS] * has_ebs}
        volumes.release(cloud, cluster, dig(old.state, "metadata.name"), drivers)


def forget_cluster(cloud: FakeCloud, name: str) -> None:
    """Remove what a cluster held. A cluster takes its namespaces with it."""
    applied.forget(cloud, name)
    items = cloud.objects(KIND)
    for key in [key for key, item in items.items() if item.get("cluster") == name]:
        del items[key]


def karpenter_marks(cloud: FakeCloud, hyperpod: Json, group: str) -> str:
    """What changes each time that Karpenter terminates the nodes of an instance group."""
    return machines.of(cloud, f"{hyperpod['arn']}/{group}", 1)[0].id


class _KarpenterPool(Backing):
    """Karpenter takes its group to zero, and replaces nodes that drift from their template.

    Deleting a NodePool terminates the nodes that it has (Karpenter's documentation, "Disruption").
    """

    def _clusters(self, cloud: FakeCloud, pool: ProviderSide) -> Iterator[tuple[Json, str]]:
        name = dig(pool.state, "spec.template.spec.nodeClassRef.name")
        classes = stacks.recorded(cloud, _NODE_CLASS).values()
        own = next((one.state for one in classes if one.name == pool.name), {})
        for item in cloud.objects("cluster").values():
            plane = dig(item, "spec.Orchestrator.Eks.ClusterArn") or ""
            if plane.endswith(f"/{applied.cluster_of(pool)}"):
                yield from ((item, group) for group in dig(own, "spec.instanceGroups") or [name])

    def create(self, cloud: FakeCloud, new: ProviderSide) -> None:
        for item, name in self._clusters(cloud, new):
            if (group := groups(item["spec"]).get(name)) and not group.get("MinInstanceCount"):
                group["InstanceCount"] = item["counts"][name] = 0

    def update(self, cloud: FakeCloud, old: ProviderSide, new: ProviderSide) -> None:
        if dig(old.state, "spec.template") != dig(new.state, "spec.template"):
            self.delete(cloud, old)

    def delete(self, cloud: FakeCloud, old: ProviderSide) -> None:
        for item, name in self._clusters(cloud, old):
            machines.renew(cloud, f"{item['arn']}/{name}", 1)


BACKINGS: dict[str, Backing] = {
    **applied.BACKINGS,
    "aws:amp/workspace:Workspace": _Data("workspace"),
    "aws:s3/bucket:Bucket": _Data("bucket"),
    "gcp:artifactregistry/repository:Repository": _Data("registry"),
    "gcp:storage/bucket:Bucket": _Data("bucket"),
    "kubernetes:core/v1:Namespace": _Namespace("v1", "Namespace"),
    "kubernetes:karpenter.sh/v1:NodePool": _KarpenterPool(),
}
