"""The EKS control plane, who may use it, and its add-ons."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pulumi
import pulumi_eks
import pulumi_kubernetes as kubernetes
from pulumi_aws import eks, iam

from accelfleet.clouds.aws.client import access_of
from accelfleet.clouds.aws.kubeconfig import kubeconfig
from accelfleet.components import inputs
from accelfleet.components.aws import timeouts
from accelfleet.components.aws.iam import PODS, Role, Statement
from accelfleet.components.aws.network import Network
from accelfleet.components.composing import composable
from accelfleet.components.kubernetes import viewers
from accelfleet.config.aws.kubernetes import ControlPlaneSpec
from accelfleet.config.aws.settings import AwsSettings
from accelfleet.config.base import merge
from accelfleet.config.cluster import POOL_LABEL, SYSTEM_POOL
from accelfleet.config.data import Json
from accelfleet.config.teams import Sharing
from accelfleet.dynamic_providers.aws_settings import LogGroup
from accelfleet.kinds.eks.addons import AddonMoves

ON_SYSTEM: Json = {"nodeSelector": {POOL_LABEL: SYSTEM_POOL}}
"""Keeps a controller off the pools whose room is promised to jobs."""
FSX_DRIVER = "aws-fsx-csi-driver"
_LOG_DAYS = 365
_LONGEST_AUTONAMED_ROLE = 56
"""The provider adds 8 characters to a role's name, and IAM takes 64."""


@dataclass(frozen=True, kw_only=True)
class PodIdentity:
    """The IAM rights of one service account."""

    service_account: str
    namespace: str | None = None
    """None for an add-on that takes the association itself."""
    policies: Sequence[str] = ()
    statements: Sequence[Statement] = ()


class ControlPlane(pulumi.ComponentResource):
    """An EKS cluster with the add-ons that nodes need in order to join.

    For `spec.existing`, `existing` is its description and `their_addons` are left alone.
    `cloud_name` is a new cluster's name in EKS. Default: `name`.
    `running` is the version that it has now, which it keeps unless `spec` states one.
    `moves` brings the add-ons that are not pinned along with an upgrade.
    Without `pod_identity`, that add-on's agent, which runs on every node, is not installed.
    With `upsert`, Kubernetes objects that a lost stack left are taken back.
    """

    @composable
    def __init__(
        self,
        name: str,
        spec: ControlPlaneSpec,
        *,
        aws: AwsSettings,
        network: Network,
        cloud_name: str | None = None,
        running: str | None = None,
        sharing: Sharing | None = None,
        existing: Json | None = None,
        their_addons: Collection[str] = (),
        moves: AddonMoves | None = None,
        pod_identity: bool = True,
        upsert: bool | None = None,
        protect: bool = False,
        tags: Mapping[str, str] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("accelfleet:aws:ControlPlane", name, None, opts)
        self.spec, self.aws, self.tags = spec, aws, tags
        self._prefix, self._moves = name, moves
        self.target = moves.target if moves else spec.version
        """The version that it is to have, where that is known before the update."""
        self._kept = None if spec.version else running
        # The user's cluster keeps whatever runs its network and DNS, add-on or not.
        core = ("vpc-cni", "kube-proxy", "coredns") if existing else ()
        self._theirs = {*their_addons, *core}
        agents = ["eks-pod-identity-agent"] if pod_identity or not existing else []
        self.cluster = None if existing else self._cluster(cloud_name or name, network, protect)
        if self.cluster:
            made = self.cluster.eks_cluster
            version = pulumi.Output.from_input(self._kept) if self._kept else made.version
            facts = [made.name, made.arn, version, made.endpoint, made.status]
            authority, group = (
                made.certificate_authority.data,
                self.cluster.cluster_security_group_id,
            )
            if spec.oidc:
                iam.OpenIdConnectProvider(
                    name,
                    url=made.identities[0]["oidcs"][0]["issuer"],
                    client_id_lists=["sts.amazonaws.com"],
                    tags=tags,
                    opts=pulumi.ResourceOptions(parent=self),
                )
        else:
            assert existing
            existing = inputs.current().linked(existing)
            keys = ("name", "arn", "version", "endpoint", "status")
            facts = [pulumi.Output.from_input(existing[key]) for key in keys]
            authority = existing["certificateAuthority"]["data"]
            group = existing["resourcesVpcConfig"]["clusterSecurityGroupId"]
        self.security_group_ids: list[pulumi.Input[str]] = [*network.security_group_ids, group]
        """For nodes. The last is EKS's own, which lets them and the control plane talk."""
        self.cluster_name, self.arn, self.version, self.endpoint, self.status = facts
        self.kubeconfig: pulumi.Output[str] = pulumi.Output.secret(
            pulumi.Output.json_dumps(kubeconfig(self.cluster_name, self.endpoint, authority, aws))
        )
        self.kubernetes = kubernetes.Provider(
            name,
            kubeconfig=self.kubeconfig,
            # Without it, another profile or role would replace everything in the cluster.
            cluster_identifier=self.endpoint,
            upsert_existing_objects=upsert,
            opts=pulumi.ResourceOptions(parent=self),
        )
        self.addons = {
            addon: self.install(addon, opts=pulumi.ResourceOptions(parent=self))
            for addon in ("vpc-cni", "kube-proxy", *agents)
        }
        self._grant_access(sharing or Sharing())
        self.register_outputs({})

    def _cluster(self, name: str, network: Network, protect: bool) -> pulumi_eks.Cluster:
        public = ["0.0.0.0/0"] if self.spec.api_cidrs is None else self.spec.api_cidrs
        needs: list[pulumi.Resource] = [network]
        if self.spec.logs:
            self.log_group = LogGroup(
                self._prefix,
                f"/aws/eks/{name}/cluster",
                days=_LOG_DAYS,
                tags=self.tags or {},
                access=access_of(self.aws),
                opts=pulumi.ResourceOptions(parent=self),
            )
            needs.append(self.log_group)
        return pulumi_eks.Cluster(
            self._prefix,
            name=name,
            version=self._kept or self.spec.first_version,
            enabled_cluster_log_types=sorted(set(self.spec.logs)) or None,
            authentication_mode=pulumi_eks.AuthenticationMode.API,
            vpc_id=network.vpc_id,
            # EKS cannot change its zones later. Nodes may be in others.
            subnet_ids=[*list(network.subnet_ids.values())[:2], *network.public_subnet_ids],
            skip_default_security_groups=True,
            skip_default_node_group=True,
            endpoint_private_access=True,
            endpoint_public_access=bool(public),
            public_access_cidrs=public or None,
            kubernetes_service_ip_address_range=self.spec.service_cidr,
            # pulumi-eks would move these add-ons to the newest release on every deployment.
            use_default_vpc_cni=True,
            kube_proxy_addon_options=pulumi_eks.KubeProxyAddonOptionsArgs(enabled=False),
            provider_credential_opts=pulumi_eks.KubeconfigOptionsArgs(
                profile_name=self.aws.profile, role_arn=self.aws.role_arn
            ),
            tags=self.tags,
            opts=pulumi.ResourceOptions(
                parent=self,
                depends_on=needs,
                protect=protect or None,
                transforms=[adjust_child] if self.spec.version else [adjust_child, _keep_version],
            ),
        )

    def _grant_access(self, sharing: Sharing) -> None:
        """Register the cluster's access entries.

        EKS takes one entry for each role, whatever the number of its teams.
        """
        groups: dict[str, list[str]] = {role: [] for role in self.spec.admins}
        groups |= {role: [viewers.group_of(self._prefix)] for role in self.spec.viewers}
        for team, spec in sharing.teams.items():
            for role in dict.fromkeys(spec.access.iam_roles):
                groups.setdefault(role, []).append(f"accelfleet:team:{spec.first_name(team)}")
        inside = pulumi.ResourceOptions(parent=self)
        for role, names in groups.items():
            child = f"{self._prefix}.{inputs.in_a_name(role)}"
            entry = eks.AccessEntry(
                child,
                cluster_name=self.cluster_name,
                principal_arn=role,
                kubernetes_groups=sorted(names),
                tags=self.tags,
                opts=inside,
            )
            if role in self.spec.admins:
                policies = f"arn:{self.aws.partition}:eks::aws:cluster-access-policy"
                eks.AccessPolicyAssociation(
                    child,
                    cluster_name=entry.cluster_name,
                    principal_arn=entry.principal_arn,
                    policy_arn=f"{policies}/AmazonEKSClusterAdminPolicy",
                    access_scope={"type": "cluster"},
                    opts=inside,
                )

    def identify(
        self, purpose: str, identity: PodIdentity, opts: pulumi.ResourceOptions
    ) -> tuple[Role, list[pulumi.Resource]]:
        """The role for a service account, and what its pods must wait for."""
        name = f"{self._prefix}.{purpose}"
        role = Role(
            name,
            service=PODS,
            # EKS sends this as a session tag, so no other cluster's association can use the role.
            trusted_when={"StringEquals": {"aws:RequestTag/eks-cluster-arn": self.arn}},
            policies=identity.policies,
            statements=identity.statements,
            tags=self.tags,
            opts=opts,
        )
        if not identity.namespace:
            return role, [role]
        association = eks.PodIdentityAssociation(
            name,
            cluster_name=self.cluster_name,
            namespace=identity.namespace,
            service_account=identity.service_account,
            role_arn=role.arn,
            tags=self.tags,
            opts=opts,
        )
        return role, [role, association]

    def install(
        self,
        addon: str,
        *,
        identity: PodIdentity | None = None,
        configuration: Mapping[str, Any] | None = None,
        placement: Mapping[str, Any] | None = None,
        opts: pulumi.ResourceOptions,
    ) -> list[pulumi.Resource]:
        """The add-on, or nothing if the user's cluster has it.

        One that runs a Deployment becomes active only on a node, so `opts` must wait for one.
        `placement` is configuration that says where its pods go. Where there is no other, an
        add-on that is installed already is left as it is, since its pods may not fit there.
        """
        if addon in self._theirs:
            return []
        needs: list[pulumi.Resource] = []
        associations: list[eks.AddonPodIdentityAssociationArgsDict] = []
        if identity:
            role, needs = self.identify(addon.rpartition("hyperpod-")[2], identity, opts)
            if not identity.namespace:
                associations = [{"role_arn": role.arn, "service_account": identity.service_account}]
        versions: dict[Any, str] = {**(self._moves.versions if self._moves else {})}
        versions |= self.spec.addons
        ignored = {
            "configurationValues": placement and not configuration,
            "addonVersion": addon not in versions,
        }
        values = merge(dict(placement or {}), dict(configuration or {}))
        own = pulumi.ResourceOptions(
            depends_on=needs,
            custom_timeouts=timeouts.ADDON,
            delete_before_replace=True,
            ignore_changes=[path for path, ignore in ignored.items() if ignore],
            # Pods cannot end, nor their namespace go, without the driver that unmounts them.
            deleted_with=self.cluster if addon.endswith("-csi-driver") else None,
        )
        installed = eks.Addon(
            f"{self._prefix}.{addon}",
            cluster_name=self.cluster_name,
            addon_name=addon,
            addon_version=versions.get(addon),
            configuration_values=pulumi.Output.json_dumps(values) if values else None,
            pod_identity_associations=associations or None,
            resolve_conflicts_on_create="OVERWRITE",
            resolve_conflicts_on_update="PRESERVE",
            # Other workloads, and the nodes while they drain, still need these.
            preserve=addon in ("vpc-cni", "kube-proxy", "coredns", "eks-pod-identity-agent"),
            tags={**(self.tags or {}), **(self._moves.tags(addon) if self._moves else {})},
            opts=pulumi.ResourceOptions.merge(opts, own),
        )
        return [installed]


def adjust_child(args: pulumi.ResourceTransformArgs) -> pulumi.ResourceTransformResult | None:
    """What pulumi-eks has no input for. The engine runs this on each of its children."""
    props = dict(args.props)
    if args.type_ == "aws:eks/cluster:Cluster":
        args.opts.custom_timeouts = timeouts.CONTROL_PLANE
    elif args.type_ == "aws:iam/role:Role" and len(args.name) > _LONGEST_AUTONAMED_ROLE:
        props["namePrefix"] = f"{args.name[:37]}-"
    else:
        return None
    return pulumi.ResourceTransformResult(props, args.opts)


def _keep_version(args: pulumi.ResourceTransformArgs) -> pulumi.ResourceTransformResult | None:
    if args.type_ != "aws:eks/cluster:Cluster":
        return None
    args.opts.ignore_changes = [*(args.opts.ignore_changes or []), "version"]
    return pulumi.ResourceTransformResult(args.props, args.opts)
