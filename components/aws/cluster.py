"""What AWS's cluster components share: identity, network, storage, and Kubernetes' fittings."""

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, Generic, TypeVar

import pulumi
import pulumi_aws

from accelfleet.clouds.aws.client import access_of
from accelfleet.clouds.aws.kubeconfig import update_command
from accelfleet.components import duplicates, providers
from accelfleet.components.aws.access_checks import access_problems
from accelfleet.components.aws.control_plane import (
    FSX_DRIVER,
    ON_SYSTEM,
    ControlPlane,
    PodIdentity,
)
from accelfleet.components.aws.filesystem import LustreFilesystem, Mount
from accelfleet.components.aws.iam import Role, Statement, allow
from accelfleet.components.aws.network import Network
from accelfleet.components.aws.survey import survey
from accelfleet.components.aws.team_identity import team_identities
from accelfleet.components.cluster import Cluster, refuse
from accelfleet.components.composing import composable
from accelfleet.components.kubernetes import viewers
from accelfleet.config.aws.cluster import AwsClusterSpec
from accelfleet.config.aws.kubernetes import KubernetesClusterSpec
from accelfleet.config.aws.settings import AwsSettings
from accelfleet.config.base import Problem
from accelfleet.config.cluster import Managed
from accelfleet.config.data import Json
from accelfleet.config.slots import SlotPolicy
from accelfleet.config.teams import Sharing
from accelfleet.kinds.aws.account_facts import AwsSite
from accelfleet.kinds.aws.holdings import CLUSTER_TAG

Dependency = pulumi.Input[pulumi.Resource]
S = TypeVar("S", bound=AwsClusterSpec)
K = TypeVar("K", bound=KubernetesClusterSpec)


class AwsCluster(Cluster, Generic[S]):
    """`site` comes from `survey`, which checks several clusters together. Default: its own."""

    TOKEN: ClassVar[str]
    OWN_SECURITY_GROUP: ClassVar[bool] = True
    """Whether one is made even when the user gives some."""

    @composable
    def __init__(
        self,
        name: str,
        spec: S,
        *,
        aws: AwsSettings,
        labels: Mapping[str, str] | None = None,
        sharing: Sharing | None = None,
        slots: SlotPolicy | None = None,
        site: AwsSite | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        aws = providers.acting(spec.settings(aws))
        if site is None:
            duplicates.refuse_copies({name: spec}, aws=aws)
        self.site = site or survey({name: spec}, aws, labels)[name]
        machines = {key: place.machine for key, place in self.site.pools.items()}
        self.pools = spec.describe(name, slots or SlotPolicy(), machines)
        self.sharing = sharing or Sharing()
        refuse(self.sharing.problems_on(spec.kind, self.pools))
        if isinstance(spec, KubernetesClusterSpec):
            refuse(spec.team_role_problems(aws, self.sharing.teams))
        self.prefix, self.spec, self.aws = name, spec, aws
        self.cloud_name = spec.name_in_cloud(name)
        self._check()
        self._children: list[pulumi.Resource] = []
        super().__init__(self.TOKEN, name, None, opts)
        self.tags = {**(labels or {}), CLUSTER_TAG: name}
        self.teams = {}
        # A provider's settings are sent as JSON, and the SDK renames no key of a plain dict there.
        role = pulumi_aws.ProviderAssumeRoleArgs(
            role_arn=aws.role_arn, external_id=access_of(aws).external_id
        )
        self.provider: pulumi_aws.Provider = providers.callers(aws) or pulumi_aws.Provider(
            name,
            region=aws.region,
            profile=aws.profile,
            assume_roles=[role] if providers.deployer(aws.role_arn) else None,
            opts=pulumi.ResourceOptions(parent=self),
        )
        self._in_use: list[pulumi.ProviderResource] = [self.provider]
        self.network = Network(
            name,
            spec.network,
            region=aws.region,
            zones=self.site.zones,
            subnets={zone: subnet["SubnetId"] for zone, subnet in self.site.subnets.items()},
            vpc_id=self.site.vpc,
            own_group=self.OWN_SECURITY_GROUP,
            in_use=self.site.builds(spec) or bool(spec.new_filesystem),
            access=access_of(aws),
            tags=self.tags,
            opts=self._child(),
        )
        self.filesystem: LustreFilesystem | None = None
        """The one that accelfleet makes."""
        self._mount: Mount | None = None
        if spec.their_filesystem:
            self._mount = Mount.of_existing(name, spec.their_filesystem, self.site.filesystem)
        elif spec.filesystem:
            self.filesystem = LustreFilesystem(
                name,
                spec.filesystem,
                subnet_id=self.network.subnet_ids[self.site.filesystem_zone],
                security_group_id=self.network.security_group_ids[0],
                protect=spec.protect,
                tags=self.tags,
                opts=self._child(self.network),
            )
            self._mount = self.filesystem.mount
        self._build()
        self.register_outputs({})

    def _check(self) -> None:
        """Refuse what only the live cluster can rule out, before anything is registered."""

    def _build(self) -> None:
        """Register what is particular to the kind of cluster, and set `outputs`."""
        raise NotImplementedError

    def _child(self, *after: Dependency, lasting: bool = True) -> pulumi.ResourceOptions:
        """Options for a child. What is `lasting` stays when a retained cluster does."""
        retained = lasting and isinstance(self.spec, Managed) and self.spec.retain
        return pulumi.ResourceOptions(
            parent=self,
            providers=list(self._in_use),
            depends_on=list(after),
            transforms=[_retain] if retained else None,
            transformations=[self._note],
        )

    def _note(self, args: pulumi.ResourceTransformationArgs) -> None:
        self._children.append(args.resource)

    def _node_role(
        self, service: str, policies: Sequence[str], statements: Sequence[Statement] = ()
    ) -> tuple[pulumi.Input[str], list[pulumi.Resource]]:
        """The nodes' role, and what must come before them and outlive them."""
        self.role = None
        if self.spec.node_role:
            return self.spec.node_role, [self.network]
        self.role = Role(
            f"{self.prefix}.nodes",
            service=service,
            policies=[*policies, *self.spec.node_policies],
            statements=statements,
            tags=self.tags,
            opts=self._child(),
        )
        return self.role.arn, [self.network, self.role]


class KubernetesCluster(AwsCluster[K]):
    def _check(self) -> None:
        """A `system` pool that runs is only warned about, so that its stack still deploys."""
        unusable = list(access_problems(self.prefix, self.spec, self.sharing, self.aws, self.site))
        refuse(problem.from_top(self.prefix) for problem in unusable)
        problems = [problem.under(self.prefix) for problem in self._system_problems()]
        hosts = [self.site.pools[key] for key in self.spec.hosts]
        if hosts and not self.spec.system_pool and all(place.waiting for place in hosts):
            message = (
                "DNS needs a node, and no pool has one until its reservation starts. Run `up` "
                "after that, or remove `system_pool: false`."
            )
            problems.append(Problem((self.prefix, "system_pool"), message))
        if self.aws.preflight == "refuse" and not any(place.held for place in hosts):
            refuse(problems)
        for problem in problems:
            pulumi.log.warn(f"{self.prefix}: {problem.message}")

    def _system_problems(self, more_daemons: int = 0) -> Iterator[Problem]:
        kueue = bool(self.sharing.teams or self.sharing.priorities)
        return self.spec.system_problems(kueue=kueue, more_daemons=more_daemons)

    def _control_plane(self, *, pod_identity: bool = True, upsert: bool | None = None) -> None:
        self.control_plane = ControlPlane(
            self.prefix,
            self.spec.kubernetes,
            cloud_name=self.spec.plane_name(self.prefix),
            running=self.site.version,
            aws=self.aws,
            network=self.network,
            sharing=self.sharing,
            existing=self.site.control_plane,
            their_addons=self.site.their_addons,
            moves=self.site.addon_moves,
            pod_identity=pod_identity,
            upsert=upsert,
            protect=self.spec.protect,
            tags=self.tags,
            opts=self._child(),
        )
        self.kubeconfig = self.control_plane.kubeconfig
        self._in_use.append(self.control_plane.kubernetes)

    @property
    def _placement(self) -> Json:
        """Where an add-on's controller runs. Its own toleration is kept, since lists replace."""
        critical = {"key": "CriticalAddonsOnly", "operator": "Exists"}
        anywhere = {"tolerations": [critical, *self.spec.tolerations]}
        return ON_SYSTEM if self.spec.system_pool else anywhere

    def _placed(self, placement: Json) -> Json:
        """Where the pods of an add-on are to run.

        For `install`. An add-on that was kept to `system` must leave when that pool goes.
        """
        return {"placement" if self.spec.system_pool else "configuration": placement}

    def _install_dns(self, *nodes: Dependency) -> list[pulumi.Resource]:
        where = self._placed(self._placement)
        return self.control_plane.install("coredns", **where, opts=self._child(*nodes))

    def _identify_teams(self, namespaces: Mapping[str, pulumi.Input[str]]) -> None:
        """Give the teams their cloud identities.

        Rights that leave the file must end, on a retained cluster too.
        """
        plane, opts = self.control_plane, self._child(lasting=False)
        self._name_identities(
            team_identities(self.prefix, self.sharing, self.pools, namespaces, plane, opts)
        )

    def _admit_viewers(
        self, releases: Mapping[str, pulumi.Resource | None], config_maps: Sequence[str] = ()
    ) -> None:
        """Let the viewers read the cluster.

        `releases` has one of our Helm releases for each namespace, where there is one.
        """
        if not self.spec.kubernetes.viewers:
            return
        # In the user's own cluster, these Secrets may be anything, an administrator's token too.
        closed = "kube-system" if self.spec.kubernetes.existing else None
        listed = {name: one for name, one in releases.items() if one and name != closed}
        viewers.grant(self.prefix, listed, config_maps, self._child(lasting=False))

    def _offer_filesystem(
        self, namespaces: Mapping[str, pulumi.Input[str]], nodes: Sequence[Dependency]
    ) -> None:
        """A claim in `default` and in each team's namespace."""
        if not self._mount:
            return
        # The volumes are static, so the driver creates nothing. Its identity tells it the region.
        identity = PodIdentity(
            service_account="fsx-csi-controller-sa",
            statements=[allow("fsx:DescribeFileSystems", "*")],
        )
        driver = self.control_plane.install(
            FSX_DRIVER,
            identity=identity,
            **self._placed({"controller": self._placement}),
            opts=self._child(*nodes),
        )
        owners = {"default": "default"} | {f"team-{team}": ns for team, ns in namespaces.items()}
        for owner, namespace in owners.items():
            opts = self._child(*nodes, *driver)
            # Kubernetes keeps a claim while a pod uses it, and a destroy would wait for that.
            opts.deleted_with = self.control_plane.cluster
            self._mount.claim(owner, namespace, opts)

    def _kubeconfig_command(self) -> str:
        return update_command(self.spec.plane_name(self.prefix), self.aws)


def _retain(args: pulumi.ResourceTransformArgs) -> pulumi.ResourceTransformResult | None:
    """Mark a child as retained.

    The engine runs this on pulumi-eks's children too. Withdrawn access must still end.
    """
    if not args.custom or args.type_.startswith(("pulumi:providers:", "aws:eks/access")):
        return None
    args.opts.retain_on_delete = True
    return pulumi.ResourceTransformResult(args.props, args.opts)
