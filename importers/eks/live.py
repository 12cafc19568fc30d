"""Read a live EKS cluster and its node groups, and hand them to the importer."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.threads import side_by_side
from accelfleet.config.data import Json
from accelfleet.importers import inside
from accelfleet.importers.eks import others
from accelfleet.importers.eks.cluster import LiveEks, convert
from accelfleet.importers.eks.lost import LostEksStack, prefix_of
from accelfleet.importers.result import Imported, finish
from accelfleet.importers.source import Source
from accelfleet.kinds.aws import search
from accelfleet.kinds.eks import live, templates
from accelfleet.kinds.eks.holdings import ADDON, CLUSTER, GROUP

if TYPE_CHECKING:
    from accelfleet.clouds.clients import Clouds, Place


class NoSuchEksCluster(LookupError):
    def __init__(self, others: Sequence[str]) -> None:
        self.others = others
        """The names of the clusters that the region has."""


def read_cluster(
    clouds: "Clouds", name: str, region: str, adopt: bool, kubeconfig: Callable[[Json], Json]
) -> Imported:
    """Import a cluster, whoever made it. Raises NoSuchEksCluster, CloudError and FleetError.

    `kubeconfig` makes one from the cluster's description.
    """
    place = {"id": name, "region": region}
    if not (plane := live.describe(clouds, CLUSTER, place)):
        raise NoSuchEksCluster(_others(clouds, place))
    aws, places = clouds.aws(place), live.parts_of(clouds, GROUP, place)
    found = side_by_side(lambda one: _described(clouds, places[one]), sorted(places))
    source = Source.of({"nodegroups": dict.fromkeys(found, True)}, f"eks:{name}")
    groups = {key: one for key, one in found.items() if not isinstance(one, str)}
    for key, one in found.items():
        field = source.root["nodegroups"][key].take()
        if isinstance(one, str):
            field.leave(one)
    prefix = prefix_of(plane, groups.values())
    reading = LiveEks(
        plane=plane,
        region=region,
        groups=groups,
        templates=templates.of_groups(aws, groups),
        zones=_zones(clouds, place, [*groups.values()], source),
        leftovers=_leftovers(clouds, place, prefix, source) if prefix else None,
    )
    fleet = convert(reading, source, adopt)
    others.name(plane, clouds.eks_api(place, plane), source)
    inside.add_to(fleet, next(iter(fleet["clusters"])), kubeconfig(plane), source, adopt)
    return finish(source, fleet)


def _others(clouds: "Clouds", place: "Place") -> list[str]:
    try:
        return live.clusters_in(clouds, place)
    except CloudError:
        return []


def _described(clouds: "Clouds", place: "Place") -> Json | str:
    """A node group, or why it is left out."""
    try:
        group = live.describe(clouds, GROUP, place)
    except CloudError as error:
        if not error.code:
            raise
        return f"It could not be described. {error}"
    return group if group and group["status"] != "DELETING" else "It is being deleted."


def _zones(clouds: "Clouds", place: "Place", groups: list[Json], source: Source) -> dict[str, str]:
    if not (ids := sorted({id_ for group in groups for id_ in group["subnets"]})):
        return {}
    try:
        filters = [{"Name": "subnet-id", "Values": ids}]
        found = clouds.aws(place).listed("ec2", "DescribeSubnets", "Subnets", Filters=filters)
    except CloudError as error:
        source.note(f"{error} So `network.subnets` has every subnet. Keep one for each zone.")
        return {}
    return {subnet["SubnetId"]: subnet["AvailabilityZoneId"] for subnet in found}


def _leftovers(clouds: "Clouds", place: "Place", prefix: str, source: Source) -> LostEksStack:
    addons: list[str] = []
    stores: list[str] = []
    try:
        addons += live.parts_of(clouds, ADDON, place)
    except CloudError as error:
        source.note(f"{error} So the fleet may lack `install`.")
    try:
        stores += (one.id for one in search.file_systems(clouds.aws(place)) if one.owner == prefix)
    except CloudError as error:
        source.note(
            f"{error} If the cluster has a file system, add `filesystem: {{existing: ID}}`."
        )
    return LostEksStack(prefix, addons, stores)
