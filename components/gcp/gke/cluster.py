"""A GKE cluster with all that it stands on, its pools, and its teams' queues."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import pulumi
import pulumi_kubernetes
from pulumi_gcp import container, projects, serviceaccount, storage
from pulumi_kubernetes.helm.v3 import Release

from accelfleet.catalog.machine import HardwareError
from accelfleet.clouds.gcp.kubeconfig import kubeconfig
from accelfleet.components import duplicates, inputs, providers
from accelfleet.components.cluster import Cluster, refuse, warn
from accelfleet.components.composing import composable
from accelfleet.components.gcp import project
from accelfleet.components.gcp.gke.control_plane import (
    ControlPlane,
    server_of,
    workload_pool,
)
from accelfleet.components.gcp.gke.network import Network
from accelfleet.components.gcp.gke.node_pools import NodePools
from accelfleet.components.gcp.gke.storage import Storage
from accelfleet.components.gcp.gke.team_identity import team_identities
from accelfleet.components.gcp.gke.workload_identity import only_from
from accelfleet.components.gcp.survey import GkeSite, survey
from accelfleet.components.kubernetes import TeamQueues, jobset
from accelfleet.components.kubernetes.survey import upserts
from accelfleet.config.base import Problem
from accelfleet.config.cluster import SYSTEM_POOL
from accelfleet.config.data import at
from accelfleet.config.gcp.settings import GcpSettings, region_of, short_name
from accelfleet.config.gke.cluster import GkeSpec
from accelfleet.config.outputs import ClusterOutputs
from accelfleet.config.slots import SlotPolicy
from accelfleet.config.teams import Pools, Sharing
from accelfleet.kinds.gke.live import channel_of
from accelfleet.kinds.gke.needs import GKE_APIS
from accelfleet.kinds.takeover import Treatment


class GkeCluster(Cluster):
    """`name` starts the names of its network and storage, and is its default name in GKE.

    `site` is what `survey` found for it. Without one, the cluster is surveyed alone.
    """

    cluster: container.Cluster
    node_pools: dict[str, NodePools]
    queues: TeamQueues
    kubeconfig: pulumi.Output[str]
    kubernetes: pulumi_kubernetes.Provider
    """For your own Kubernetes resources."""
    storage: Storage | None = None
    network: Network | None = None
    control_plane: ControlPlane | None = None
    node_account: serviceaccount.Account | None = None
    jobset: Release | None = None

    @composable
    def __init__(
        self,
        name: str,
        spec: GkeSpec,
        *,
        gcp: GcpSettings,
        labels: Mapping[str, str] | None = None,
        sharing: Sharing | None = None,
        slots: SlotPolicy | None = None,
        site: GkeSite | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        gcp, labels, sharing = providers.acting(gcp), labels or {}, sharing or Sharing()
        refuse(spec.problems_in(name, gcp, labels))
        try:
            self.pools = spec.describe(name, slots or SlotPolicy(), gcp)
        except HardwareError as error:
            raise pulumi.RunError(str(error)) from None
        if site is None:
            duplicates.refuse_copies({name: spec}, gcp=gcp)
        site = site or survey({name: spec}, {}, gcp, labels)[name]
        _require_workload_identity(name, sharing, self.pools, site)
        super().__init__("accelfleet:gcp:GkeCluster", name, None, opts)
        self._prefix, self._spec = name, spec
        self._gcp = gcp = gcp.model_copy(update={"zone": spec.home_zone(gcp)})
        self.provider = project.provider(name, gcp, self)
        self.apis = project.enable_apis(name, GKE_APIS, gcp, self._child())
        self._usable = usable = project.once_usable(self.apis, gcp)

        region, protect = region_of(gcp.zone), spec.protect or None
        groups = sorted({g for team in sharing.teams.values() for g in team.access.google_groups})
        treatments = {one: how.treatment for one, how in site.handlings.items()}
        builds = spec.builds_pools() or Treatment.BUILD in treatments.values()
        account, roles = self._node_identity() if builds else (spec.service_account, [])
        self._buckets: Mapping[str, pulumi.Input[str]] = spec.buckets.own()
        if spec.buckets.create:
            self.storage = Storage(
                name,
                spec.buckets,
                gcp=gcp,
                region=region,
                node_account=account,
                labels=labels,
                claim=site.claim,
                opts=self._child(depends_on=usable, protect=protect),
            )
            self._buckets = self.storage.bucket_names
        if spec.existing:
            location, _, existing = spec.existing.partition("/")
            # Older engines leave the id of a `get` unknown in previews, which would replace pools.
            cluster_id: pulumi.Input[str] = (
                f"projects/{gcp.project}/locations/{location}/clusters/{existing}"
            )
            on_channel = bool(channel_of(site.cluster)) if site.cluster else None
            if not site.cluster and inputs.current().is_to_be_made(spec.existing):
                cluster_id, on_channel = inputs.unknown(spec.existing), True
            # The cluster's description has its pools' metadata, which may hold secrets.
            read = self._child(additional_secret_outputs=["nodeConfig", "nodePools"])
            self.cluster = container.Cluster.get(name, cluster_id, read)
            private_nodes = _private_by_default(self.cluster, site)
        else:
            assert account is not None
            location, existing, private_nodes, on_channel = region, None, True, True
            self.network = Network(
                name, spec.network, gcp=gcp, region=region, opts=self._child(depends_on=usable)
            )
            self.control_plane = ControlPlane(
                name,
                spec,
                gcp=gcp,
                network=self.network,
                node_account=account,
                security_group=spec.security_group or _parent_group(groups),
                labels=labels,
                opts=self._child(depends_on=[*usable, *roles], protect=protect),
            )
            self.cluster = self.control_plane.cluster
            cluster_id = self.cluster.id
        self.node_pools = {
            pool: NodePools(
                # No name holds a slash, so pool b-c of cluster a is not pool c of cluster a-b.
                f"{name}/{pool_spec.first_name(pool)}",
                pool_spec,
                pool=pool,
                cluster=cluster_id,
                gcp=gcp,
                node_account=account,
                workload_identity=not spec.existing,
                private_nodes=private_nodes,
                on_channel=on_channel,
                deployed=site,
                handlings=site.handlings,
                labels=labels,
                opts=self._child(
                    depends_on=[*usable, *roles], protect=protect if pool_spec.managed else None
                ),
            )
            for pool, pool_spec in spec.all_pools(gcp.zone).items()
            if pool_spec.managed
            or Treatment.HAND_BACK in map(treatments.get, pool_spec.node_pools(pool))
        }

        server = server_of(self.cluster)
        own = spec.name_in_cloud(name)
        # Released stacks call an existing cluster by the name that one of ours would have.
        called = existing if existing and (site.handlings or spec.kueue == "existing") else own
        text = server.apply(lambda s: json.dumps(kubeconfig(called, s, gcp)))
        self.kubeconfig = pulumi.Output.secret(text)
        self.kubernetes = pulumi_kubernetes.Provider(
            name,
            kubeconfig=self.kubeconfig,
            # Without this, a change of identity in the kubeconfig could replace every namespace.
            cluster_identifier=server["server"],
            upsert_existing_objects=upserts(spec.kueue, spec.pools),
            opts=pulumi.ResourceOptions(parent=self),
        )
        self._install_controllers(sharing)
        path = f"projects/{gcp.project}/locations/{location}/clusters/{existing or own}"
        here = only_from(name, path)
        self._name_identities(
            team_identities(
                name,
                sharing,
                self.pools,
                self.queues.namespaces,
                gcp=gcp,
                on_cluster=here,
                jobs_bucket=spec.buckets.jobs or self._buckets.get("jobs"),
                opts=self._child(depends_on=usable),
                in_cluster=pulumi.ResourceOptions(parent=self, provider=self.kubernetes),
            )
        )
        self.grants = [*map(self._let_group_connect, groups), *self._share_jobs_bucket(here)]
        self.outputs = self._report(existing or own, location, server["server"])
        self.register_outputs({})

    def _child(self, **options: Any) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self, provider=self.provider, **options)

    def _node_identity(self) -> tuple[pulumi.Input[str], list[pulumi.Resource]]:
        """The nodes' account, and the grants that must exist for as long as a node does."""
        if self._spec.service_account:
            return self._spec.service_account, []
        self.node_account = serviceaccount.Account(
            f"{self._prefix}-nodes",
            account_id=short_name(self._prefix, 30),
            project=self._gcp.project,
            display_name=f"Nodes of {self._prefix}",
            opts=self._child(depends_on=self._usable),
        )
        role = projects.IAMMember(
            f"{self._prefix}-nodes",
            project=self._gcp.project,
            role="roles/container.defaultNodeServiceAccount",
            member=self.node_account.member,
            opts=self._child(),
        )
        return self.node_account.email, [role]

    def _install_controllers(self, sharing: Sharing) -> None:
        # Their webhooks must be running before any queue is made, and until the last is deleted.
        system = self.node_pools.get(SYSTEM_POOL)
        ready: list[pulumi.Resource] = [*system.node_pools.values()] if system else []
        wanted, theirs = self._spec.has_jobset(), self._spec.existing
        if wanted and not (theirs and jobset.is_there(self._prefix, self.kubeconfig)):
            self.jobset = jobset.release(
                self._prefix,
                self.pools,
                pulumi.ResourceOptions(
                    parent=self, provider=self.kubernetes, depends_on=list(ready)
                ),
            )
            ready.append(self.jobset)
        buckets = self._spec.buckets
        mounted = buckets.mount and self.control_plane and not buckets.jobs
        self.queues = TeamQueues(
            self._prefix,
            sharing,
            pools=self.pools,
            bucket=self._buckets["jobs"] if mounted else None,
            kubeconfig=self.kubeconfig if self._spec.existing else None,
            existing=self._spec.kueue == "existing",
            opts=pulumi.ResourceOptions(parent=self, providers=[self.kubernetes], depends_on=ready),
        )
        self.teams = self.queues.teams

    def _let_group_connect(self, group: str) -> pulumi.Resource:
        """Grant a group enough for `get-credentials`.

        What the group may do inside is up to Kubernetes' RBAC.
        """
        return projects.IAMMember(
            f"{self._prefix}/{group}",
            project=self._gcp.project,
            role="roles/container.clusterViewer",
            member=f"group:{group}",
            condition=project.own_binding(self._prefix),
            opts=self._child(depends_on=self._usable),
        )

    def _share_jobs_bucket(self, on_cluster: Any) -> list[pulumi.Resource]:
        """Let the teams' jobs use the jobs bucket.

        The identity pool comes with a cluster of ours. An existing one may have none.
        """
        pool = workload_pool(self._gcp)
        return [
            storage.BucketIAMMember(
                f"{self._prefix}/{outputs.renamed_from or team}",
                bucket=self._buckets["jobs"],
                role="roles/storage.objectUser",
                member=f"serviceAccount:{pool}[{outputs.namespace}/default]",
                condition=on_cluster,
                # Running jobs keep their access while a grant is replaced.
                opts=self._child(depends_on=[self.cluster], delete_before_replace=False),
            )
            for team, outputs in self.teams.items()
            if self.control_plane
        ]

    def _report(
        self, name: str, location: str, endpoint: pulumi.Output[str]
    ) -> pulumi.Output[ClusterOutputs]:
        command = (
            f"gcloud container clusters get-credentials {name} --location {location} "
            f"--project {self._gcp.project}{' --dns-endpoint' if self.control_plane else ''}"
        )
        return pulumi.Output.all(
            id=self.cluster.id, endpoint=endpoint, buckets=self._buckets
        ).apply(
            lambda live: ClusterOutputs(
                kind=self._spec.kind,
                name=name,
                # The provider returns only once GKE reports a new or changed cluster as running.
                status="RUNNING" if self.control_plane else None,
                location=location,
                kubeconfig_command=command,
                registry=self.storage.registry if self.storage else None,
                priority_classes=self.queues.priority_classes,
                **live,
            )
        )


def _require_workload_identity(name: str, sharing: Sharing, pools: Pools, site: GkeSite) -> None:
    """Refuse teams on a cluster that lacks Workload Identity.

    Without it, a team's jobs act as the nodes. Pools that run so already only get a warning.
    """
    if not site.cluster or at(site.cluster, "workloadIdentityConfig.workloadPool"):
        return

    def problem(team: str, key: str, harm: str, way: str) -> Problem:
        return Problem(
            ("teams", team, key),
            f"The existing cluster of {name} has Workload Identity off, so {harm}. Turn it on with "
            f"`gcloud container clusters update CLUSTER --workload-pool PROJECT.svc.id.goog`, or "
            f"{way}.",
        )

    refuse(
        problem(team, "identity", "jobs cannot act as the team", "remove this key")
        for team in sharing.identities("gcp", pools)
    )
    harm, way = "pods can read the node's credentials", "set `trusted: true` on the team"
    untrusted = [team for team, spec in sharing.members(pools).items() if not spec.trusted]
    if not site.pools:
        refuse(problem(team, "trusted", harm, way) for team in untrusted)
    for team in untrusted:
        warn(f"teams.{team}: {problem(team, 'trusted', harm, way).message}")


def _private_by_default(cluster: container.Cluster, site: GkeSite) -> pulumi.Input[bool]:
    """Whether the cluster's new nodes are private by default.

    GKE has a newer field for this and an older one. The second may be unknown in a preview.
    """
    if site.cluster.get("networkConfig", {}).get("defaultEnablePrivateNodes"):
        return True
    return cluster.private_cluster_config.apply(lambda c: bool(c and c.enable_private_nodes))


def _parent_group(groups: list[str]) -> str | None:
    """The security group that the teams' groups belong to.

    GKE resolves only the groups that are members of the one with this name.
    """
    return f"gke-security-groups@{groups[0].partition('@')[2]}" if groups else None
