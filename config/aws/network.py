"""A cluster's VPC, and the arithmetic of its subnets."""

from collections.abc import Iterator, Mapping
from ipaddress import IPv4Network
from textwrap import shorten
from typing import Annotated

from pydantic import AfterValidator, Field

from accelfleet.config.aws.settings import AwsSettings, is_local_zone
from accelfleet.config.base import Problem, Spec, shaped
from accelfleet.config.pending import INPUT

DEFAULT_CIDR = "10.0.0.0/14"
PRIVATE_RANGES = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")
NO_CONTROL_PLANE = ("use1-az3", "usw1-az2", "cac1-az3")
"""EKS refuses these zones for a control plane's subnets."""
_KEPT_BY_AWS = 5


def _cidr(value: str) -> str:
    try:
        network = IPv4Network(value, strict=False)
    except ValueError:
        raise ValueError(f"{value!r} is not an IPv4 range. Write it as in 10.0.0.0/16.") from None
    if str(network) != value:
        raise ValueError(f"{value!r} is not a range in CIDR form. Did you mean {str(network)!r}?")
    return value


def is_private(cidr: str) -> bool:
    return any(IPv4Network(cidr).subnet_of(IPv4Network(block)) for block in PRIVATE_RANGES)


def private_range(widest: int, narrowest: int) -> AfterValidator:
    def check(value: str) -> str:
        if not widest <= IPv4Network(value).prefixlen <= narrowest:
            raise ValueError(f"{value} has the wrong size. Use a /{widest} to a /{narrowest}.")
        if not is_private(value):
            raise ValueError(f"{value} is not private. Use part of {', '.join(PRIVATE_RANGES)}.")
        return value

    return AfterValidator(check)


Cidr = Annotated[str, AfterValidator(_cidr)]
SubnetId = Annotated[
    str,
    shaped(r"subnet-([0-9a-f]{8}|[0-9a-f]{17})", "a subnet id", "subnet-0123456789abcdef0"),
    INPUT,
]
VpcId = Annotated[
    str, shaped(r"vpc-([0-9a-f]{8}|[0-9a-f]{17})", "a VPC id", "vpc-0123456789abcdef0"), INPUT
]
SecurityGroupId = Annotated[
    str,
    shaped(r"sg-([0-9a-f]{8}|[0-9a-f]{17})", "a security group's id", "sg-0123456789abcdef0"),
    INPUT,
]
Zone = Annotated[str, AfterValidator(str.lower)]


def suits_control_plane(zone: str) -> bool:
    return zone not in NO_CONTROL_PLANE and not is_local_zone(zone)


class AwsNetwork(Spec):
    """A new VPC for the cluster, or an existing one. A destroy never deletes yours."""

    SHOWN = "cidr zones vpc subnets public_subnets security_groups"

    cidr: Annotated[Cidr, private_range(13, 21)] | None = None
    """The new VPC's range, an eighth to each zone. Default: 10.0.0.0/14."""
    zones: list[Zone] = []
    """The new VPC's zones. Add new ones at the end. Default: all."""
    vpc: VpcId | None = None
    """The VPC that `subnets` must be in."""
    subnets: list[SubnetId] = []
    """Your private subnets, in place of a new VPC. Add new ones at the end."""
    public_subnets: list[SubnetId] = []
    """Your public subnets, for a new control plane. They get no nodes."""
    security_groups: Annotated[list[SecurityGroupId], Field(max_length=5)] = []
    """Your groups for the nodes. They replace accelfleet's on HyperPod, and add to it on EKS."""
    enabled: bool = True
    """On Slurm, false puts the nodes in SageMaker's own network."""

    @property
    def is_new(self) -> bool:
        """Whether accelfleet makes the VPC."""
        return self.enabled and not (self.vpc or self.subnets)

    def problems(self) -> Iterator[Problem]:
        if not self.enabled:
            for key in (key for key, value in self if value):
                yield Problem((key,), "The cluster has no VPC. Remove this, or `enabled: false`.")
            return
        theirs = self.vpc or "The VPC of `subnets`"
        if self.cidr and not self.is_new:
            yield Problem(("cidr",), f"{theirs} already has an address range. Remove {self.cidr}.")
        if self.zones and not self.is_new:
            yield Problem(("zones",), "Your subnets decide the zones. Remove `zones`.")
        if self.vpc and not self.subnets:
            yield Problem(("vpc",), f"Nodes need subnets in {self.vpc}. List them in `subnets`.")
        for key in ("public_subnets", "security_groups"):
            if getattr(self, key) and self.is_new:
                message = (
                    "These settings need a VPC of your own. List its private subnets in `subnets`."
                )
                yield Problem((key,), message)
        seen = []
        for key in ("zones", "subnets", "public_subnets", "security_groups"):
            for index, item in enumerate(getattr(self, key)):
                if item in seen:
                    yield Problem((key, index), f"{item} is listed twice. Remove one.")
                seen.append(item)

    def problems_in(self, cloud: AwsSettings) -> Iterator[Problem]:
        for index, zone in enumerate(self.zones):
            for problem in self.zone_problems(zone, cloud):
                yield Problem(("zones", index), problem.message)

    def zone_problems(self, zone: str | None, cloud: AwsSettings) -> Iterator[Problem]:
        """Why nothing can go in this zone. Only the account can match a name with an id."""
        if not zone:
            return
        if wrong := list(cloud.zone_problems(zone)):
            yield from wrong
        elif not self.enabled:
            message = "Without a VPC, SageMaker chooses the zone. Remove this key."
            yield Problem(("zone",), message)
        elif self.is_new and is_local_zone(zone):
            yield Problem(
                ("zone",),
                f"{zone} is a Local Zone, and accelfleet makes no subnet in one. List your own "
                "subnets in `network.subnets`, with one in that zone.",
            )
        elif {"-az" in one for one in self.zones} == {"-az" in zone} and zone not in self.zones:
            message = f"The VPC has no subnet in {zone}. Add it to the end of `network.zones`."
            yield Problem(("zone",), message)

    @property
    def range(self) -> IPv4Network:
        return IPv4Network(self.cidr or DEFAULT_CIDR)

    def private_subnet(self, zone_id: str) -> IPv4Network:
        """A zone's private range.

        It follows from the zone's number alone, so neither pools nor new zones move it.
        """
        return _eighth(self.range, int(zone_id[-1]))

    def public_subnet(self, zone_id: str) -> IPv4Network:
        """A zone's public range. Zones count from 1, which leaves the first eighth for these."""
        return _eighth(_eighth(self.range, 0), int(zone_id[-1]))

    def block_of(self, subnet: IPv4Network) -> IPv4Network:
        """The VPC block that holds a subnet. AWS takes nothing wider than a /16 in one piece."""
        return subnet.supernet(new_prefix=max(16, self.range.prefixlen))

    def address_problems(
        self, needs: Mapping[str, int], subnet: IPv4Network, where: str
    ) -> Iterator[Problem]:
        """Say if a subnet is too small.

        `needs` gives the addresses that each pool takes from one subnet.
        """
        room = subnet.num_addresses - _KEPT_BY_AWS
        if (needed := sum(needs.values())) > room:
            pools = shorten(", ".join(needs), 80, placeholder=" and others")
            fix = "Widen `network.cidr`, up to a /13" if self.is_new else "Give a larger subnet"
            yield Problem(
                ("pools", max(needs, key=needs.__getitem__), "nodes"),
                f"The nodes of {pools} take {needed:,} addresses in {where}, and a "
                f"/{subnet.prefixlen} subnet holds {room:,}. {fix}, or use more zones.",
            )


def _eighth(network: IPv4Network, index: int) -> IPv4Network:
    return list(network.subnets(prefixlen_diff=3))[index]
