"""The fleet: clusters, TPU requests, and the teams that share them."""

import operator
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Self

from pydantic import Field, PrivateAttr

from accelfleet.catalog.machine import HardwareError
from accelfleet.config.aws.cluster import AwsClusterSpec
from accelfleet.config.aws.kubernetes import KubernetesClusterSpec
from accelfleet.config.aws.settings import AwsSettings
from accelfleet.config.base import Name, Problem, Spec
from accelfleet.config.choices import Obtainable
from accelfleet.config.cluster import ClusterSpec
from accelfleet.config.eks.cluster import EksSpec
from accelfleet.config.gcp.settings import GcpSettings
from accelfleet.config.gke.cluster import GkeSpec
from accelfleet.config.hyperpod.eks import HyperPodSpec
from accelfleet.config.hyperpod.slurm import SlurmSpec
from accelfleet.config.identity import CLOUDS, Cloud
from accelfleet.config.money import Budget
from accelfleet.config.name_clashes import name_problems
from accelfleet.config.names import Named
from accelfleet.config.outputs import PoolOutputs
from accelfleet.config.slots import SlotPolicy
from accelfleet.config.standing import Standing, entries, key_problems, of_fallbacks, sections
from accelfleet.config.team_warnings import team_warnings
from accelfleet.config.teams import Priorities, Sharing, TeamSpec, sharing_of, team_problems
from accelfleet.config.tpu.checks import shared_id_problems
from accelfleet.config.tpu.request import TpuRequestSpec

AnyCluster = EksSpec | HyperPodSpec | SlurmSpec | GkeSpec
KINDS: dict[str, type[ClusterSpec]] = {
    "eks": EksSpec,
    "hyperpod": HyperPodSpec,
    "hyperpod-slurm": SlurmSpec,
    "gke": GkeSpec,
}
_EXAMPLES = {
    "aws": "aws: {region: us-west-2}",
    "gcp": "gcp: {project: my-project, zone: us-central1-b}",
}


class FleetSpec(Spec):
    """A fleet: its clusters and TPU requests, and the teams that share them."""

    SHOWN = "name labels priorities"

    name: Name
    """The prefix of names in the cloud, and the default stack name."""
    labels: dict[str, str] = {}
    """Tags or labels for everything."""
    guard: bool = True
    """Make plain `pulumi` refuse a loss too."""
    budget: Budget | None = None
    """A limit on the cost with every pool at its largest. Give one amount."""
    aws: AwsSettings | None = None
    """Needed for clusters on AWS."""
    gcp: GcpSettings | None = None
    """Needed for GKE clusters and TPU requests."""
    clusters: dict[Name, Annotated[AnyCluster, Field(discriminator="kind")]] = {}
    """The clusters, by name."""
    tpu_requests: dict[Name, TpuRequestSpec] = {}
    """TPU queued resources, by name."""
    priorities: Priorities = {}
    """Each job priority's weight, from 0 to 100. Higher runs first."""
    teams: dict[Name, TeamSpec] = {}
    """The teams, by name."""
    fit_nodes: bool | None = None
    """Admit a job only when its pods fit the nodes. Default: where that needs no annotation."""
    slots: SlotPolicy = Field(default_factory=SlotPolicy)
    """The pod sizes, and the room to leave free."""

    _origin: "tuple[Self, Standing] | None" = PrivateAttr(None)

    @property
    def as_written(self) -> Self:
        """The fleet that `under` made this one from, or else itself."""
        return self._origin[0] if self._origin else self

    @property
    def standing(self) -> Standing | None:
        return self._origin and self._origin[1]

    def obtainables(self) -> dict[str, Obtainable]:
        """The pools and requests that fall back or expire, as written."""
        return {name: one for name, _, one in entries(self.as_written)}

    def under(self, standing: Standing) -> Self:
        """An ordinary fleet: each pool is one of its choices, and what has expired has no nodes."""
        written = self.as_written
        if not written.obtainables():
            return written
        fleet = written.model_copy(update=sections(written, standing))
        fleet._origin = written, standing
        vars(fleet)["_described"] = dict(written._described)
        return fleet

    def cloud_name(self, name: str) -> str:
        """What a cluster or TPU request is called in its cloud. A cluster is found first."""
        spec = self.clusters.get(name) or self.tpu_requests[name]
        return spec.name_in_cloud(self.pulumi_name(name, spec))

    def pulumi_name(self, key: str, spec: Named) -> str:
        """What a cluster's or TPU request's component is called. Derived names start with it."""
        return f"{self.name}-{spec.first_name(key)}"

    def aws_of(self, cluster: str) -> AwsSettings:
        """The `aws` block, in the region of this cluster on AWS."""
        spec = self.clusters[cluster]
        assert self.aws
        assert isinstance(spec, AwsClusterSpec)
        return spec.settings(self.aws)

    def pools(self) -> dict[str, dict[str, PoolOutputs]]:
        """Every cluster's pools, as known offline."""
        return {name: self.pools_of(name) for name in self.clusters}

    def named_pools(self) -> dict[str, PoolOutputs]:
        """The same, by `cluster/pool`."""
        return {f"{c}/{key}": one for c, own in self.pools().items() for key, one in own.items()}

    def pools_of(self, name: str) -> dict[str, PoolOutputs]:
        """One cluster's pools.

        Cutting slots is most of the work of a plan, so each cluster is described once.
        """
        # A `model_copy` takes the cache along, so an entry says what it was made from.
        sources = (self.clusters[name], self.slots, self.gcp, self.name)
        known = self._described.get(name)
        if known is None or not all(map(operator.is_, known[0], sources)):
            known = self._described[name] = (sources, self._describe(name))
        return dict(known[1])

    @cached_property
    def _described(self) -> dict[str, tuple[tuple[object, ...], dict[str, PoolOutputs]]]:
        return {}

    def _describe(self, name: str) -> dict[str, PoolOutputs]:
        cluster = self.clusters[name]
        if isinstance(cluster, GkeSpec):  # Its system pool's machine depends on the zone.
            return cluster.describe(self.pulumi_name(name, cluster), self.slots, self.gcp)
        return cluster.describe(self.pulumi_name(name, cluster), self.slots)

    def queues_of(self, cluster: str) -> str:
        """What shares a cluster between teams: `kueue`, HyperPod's `governance`, or `none`."""
        special = {"hyperpod": "governance", "hyperpod-slurm": "none"}
        return special.get(self.clusters[cluster].kind, "kueue")

    def sharing(self, cluster: str) -> Sharing:
        return sharing_of(cluster, self.priorities, self.teams, self.fit_nodes)

    def identified(self, cluster: str) -> set[str]:
        """The teams whose jobs have an identity of their own on a cluster."""
        if self.queues_of(cluster) == "none":
            return set()
        cloud = self.cloud_of(cluster)
        return set(self.sharing(cluster).identities(cloud, self.pools_of(cluster)))

    def cloud_of(self, cluster: str) -> Cloud:
        return "gcp" if isinstance(self.clusters[cluster], GkeSpec) else "aws"

    def warnings(self) -> Iterator[Problem]:
        yield from self._identity_warnings()
        if self.teams:
            queues = {name: self.queues_of(name) for name in self.clusters}
            clouds = {name: self.cloud_of(name) for name in self.clusters}
            yield from team_warnings(self.teams, self.sharing, self.pools(), queues, clouds)

    def _identity_warnings(self) -> Iterator[Problem]:
        stated = {name: team.identity for name, team in self.teams.items() if team.identity}
        used = {(t, self.cloud_of(c)) for c in self.clusters if stated for t in self.identified(c)}
        for name, identity in stated.items():
            for cloud, where in CLOUDS.items():
                if identity.applies_on(cloud) and (name, cloud) not in used:
                    yield Problem(
                        ("teams", name, "identity"),
                        f"The team has no pool on {where}, so no job gets what this grants there. "
                        "An identity works only in its cluster's own cloud.",
                    )

    def problems(self) -> Iterator[Problem]:
        yield from (faults := [*self._ordinary_problems(), *key_problems(self)])
        if not faults:
            yield from of_fallbacks(self, FleetSpec._ordinary_problems)

    def _ordinary_problems(self) -> Iterator[Problem]:
        if faults := list(name_problems(self)):
            yield from faults
            return
        for name, cluster in self.clusters.items():
            yield from self._in_cloud("clusters", name, cluster)
        for name, request in self.tpu_requests.items():
            yield from self._in_cloud("tpu_requests", name, request)
        yield from shared_id_problems(self.tpu_requests, self.pulumi_name, self.gcp)
        try:
            pools = self.pools()
        except HardwareError as error:
            yield Problem(("slots",), str(error))
            return
        kinds: dict[str, str] = {name: cluster.kind for name, cluster in self.clusters.items()}
        yield from team_problems(self.priorities, self.teams, kinds, pools)

    def _in_cloud(
        self, section: str, name: str, spec: AnyCluster | TpuRequestSpec
    ) -> Iterator[Problem]:
        cloud = "gcp" if isinstance(spec, GkeSpec | TpuRequestSpec) else "aws"
        if (settings := getattr(self, cloud)) is None:
            message = f"The {cloud!r} block is missing. Add one, as in `{_EXAMPLES[cloud]}`."
            yield Problem((cloud,), message)
            return
        check = spec.problems_under if isinstance(spec, AwsClusterSpec) else spec.problems_in
        for problem in check(self.pulumi_name(name, spec), settings, self.labels):
            yield problem.from_top(section, name)
        if isinstance(spec, KubernetesClusterSpec):
            for problem in spec.team_role_problems(settings, self.sharing(name).teams):
                yield problem.from_top(section, name)
