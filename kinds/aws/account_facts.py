"""What a deployment learns of one cluster from its AWS account, before it makes anything."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from accelfleet.catalog.ec2 import Ec2Type
from accelfleet.clouds.reservation import Reservation
from accelfleet.config.aws.cluster import AwsClusterSpec
from accelfleet.config.data import Json
from accelfleet.kinds.eks.addons import AddonMoves
from accelfleet.kinds.eks.takeover import Foreign
from accelfleet.kinds.live import Live
from accelfleet.kinds.takeover import Treatment


@dataclass(frozen=True, kw_only=True)
class Footprint:
    """What runs already under a cluster's names."""

    pools: Mapping[str, Live] = field(default_factory=dict)
    """Those that the file's pools could stay in, by their keys."""
    taken: Collection[str] = ()
    """The keys whose name has a node group, of whatever hardware."""
    subnets: Collection[str] = ()
    """Those in which something of the stack's runs that cannot move."""
    exists: bool = False
    foreign: Mapping[str, Foreign] = field(default_factory=dict)
    """The pools that other tools made, by their keys."""


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Where one pool goes, and what it has there already."""

    machine: Ec2Type
    zones: Sequence[str]
    held: Live | None = None
    replaces: bool = False
    """Whether a pool of this name runs on other hardware, terms or zones, and so holds nothing."""
    reservation: Reservation | None = None
    foreign: Foreign | None = None
    """If another tool made the pool, or the file says so."""
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    """When the account was read, so that a deployment has one view of the reservation."""

    @property
    def treatment(self) -> Treatment:
        return self.foreign.treatment if self.foreign else Treatment.BUILD

    @property
    def built(self) -> bool:
        """Whether the pool is to be one of accelfleet's own making."""
        return self.treatment is Treatment.BUILD

    @property
    def waiting(self) -> bool:
        """Whether the reservation has yet to start, so that no node can launch."""
        return bool(self.reservation and self.reservation.state_at(self.now) == "waiting")


@dataclass(frozen=True, kw_only=True)
class AwsSite:
    """What `survey` learned for one cluster."""

    account: str
    caller: str = ""
    """The ARN of the session that read it."""
    zones: Sequence[str]
    """Ids of the zones that have a subnet. The control plane takes the first two."""
    subnets: Mapping[str, Json] = field(default_factory=dict)
    """The user's subnets, by zone id."""
    vpc: str | None = None
    """The VPC that they are in."""
    pools: Mapping[str, Placement]
    filesystem_zone: str
    filesystem: Json | None = None
    """The user's own, as FSx describes it. None too while the update has yet to make it."""
    hyperpod: Json | None = None
    """DescribeCluster's reply, if the cluster exists."""
    lasting_hyperpod: Json | None = None
    """The same, unless this deployment must make another in its place."""
    hyperpod_tags: Mapping[str, str] = field(default_factory=dict)
    exists: bool = False
    """Whether the cluster has a control plane of ours, a node group or a HyperPod cluster."""
    inherited: bool = False
    """Whether that cluster is in the user's VPC, where it may have been made by other means."""
    version: str | None = None
    """Of Kubernetes, on a control plane of ours that runs."""
    control_plane: Json | None = None
    """The user's EKS cluster."""
    plane: Json | None = None
    """Either of the two, as EKS describes it, if it runs."""
    addons: Mapping[str, Json] = field(default_factory=dict)
    """What it has, as EKS describes them."""
    addon_moves: AddonMoves | None = None
    """None until the control plane's version is known."""
    their_addons: frozenset[str] = frozenset()
    """Those of them that this stack did not install."""

    def builds(self, spec: AwsClusterSpec) -> bool:
        """Whether any nodes are to be of accelfleet's making. HyperPod's always are."""
        return spec.kind != "eks" or any(place.built for place in self.pools.values())
