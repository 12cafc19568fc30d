"""Plain EKS, with pools that work on arrival."""

from collections.abc import Iterator, Sequence

import pulumi
from pulumi_kubernetes.helm.v3 import Release

from accelfleet.components.aws.cluster import KubernetesCluster
from accelfleet.components.aws.control_plane import PodIdentity
from accelfleet.components.aws.eks import charts, extras
from accelfleet.components.aws.eks.adopted_group import AdoptedGroup
from accelfleet.components.aws.eks.node_group import NodeGroup, Pool, repairs
from accelfleet.components.aws.iam import Role, autoscaler_statements, managed
from accelfleet.components.kubernetes import TeamQueues, jobset, survey
from accelfleet.config.aws.kubernetes import Chart
from accelfleet.config.base import Problem
from accelfleet.config.data import Json
from accelfleet.config.eks.cluster import ChartName, EksPoolSpec, EksSpec
from accelfleet.config.outputs import ClusterOutputs
from accelfleet.kinds.takeover import Treatment

_NODE_POLICIES = (
    "AmazonEKSWorkerNodePolicy",
    "AmazonEKS_CNI_Policy",
    "AmazonEC2ContainerRegistryPullOnly",
)


class EksCluster(KubernetesCluster[EksSpec]):
    """A network, a control plane, node groups with their plugins, and Kueue for the teams."""

    TOKEN = "accelfleet:aws:EksCluster"

    def _build(self) -> None:
        name, spec = self.prefix, self.spec
        served = self._served
        identified = spec.install or spec.filesystem or self.sharing.identities("aws", self.pools)
        self._control_plane(
            pod_identity=bool(served or identified), upsert=survey.upserts(spec.kueue, spec.pools)
        )
        plane = self.control_plane
        self.node_groups = self._built_groups() | self._adopted_groups()
        # Controllers wait for this pool alone, so that a sold-out one holds nothing else back.
        hosts = sorted(
            filter(self.node_groups.__contains__, spec.hosts),
            key=lambda key: self.site.pools[key].waiting,
        )
        host = self.node_groups[hosts[0]].node_group if hosts else plane
        running = [host, *self._install_dns(host)]
        if self._monitored:
            agent = charts.monitoring_agent()
            plane.install("eks-node-monitoring-agent", configuration=agent, opts=self._child(host))
        self.charts: dict[str, Release] = {}
        hardware = [(pool, self.site.pools[key].machine) for key, pool in served.items()]
        # A plugin that pulls its image from another region works, and need not be restarted.
        working = ["image"] if self.aws.partition == "aws" else []
        for plugin, values in charts.device_plugins(hardware, self.aws.region).items():
            self._chart(plugin, values, plane, first_values=[k for k in working if k in values])
        self._autoscale(running)
        # A namespace can go only while what unmounts its volumes and ends its balancers runs.
        extra = self._install(running)
        # Kueue looks for JobSet when it starts.
        after, tolerations = self._child(*running), spec.tolerations
        theirs, kubeconfig = spec.kubernetes.existing, plane.kubeconfig
        installs = spec.jobset and not (theirs and jobset.is_there(name, kubeconfig))
        first = [jobset.release(name, self.pools, after, tolerations)] if installs else []
        self.queues = TeamQueues(
            name,
            self.sharing,
            pools=self.pools,
            tolerations=tolerations,
            kubeconfig=kubeconfig if theirs else None,
            existing=spec.kueue == "existing",
            opts=self._child(*running, *first, *extra),
        )
        self.teams = self.queues.teams
        self._admit_viewers(
            {
                "kube-system": next(iter(self.charts.values()), None),
                "jobset-system": next(iter(first), None),
                "kueue-system": self.queues.release,
            }
        )
        self._identify_teams(self.queues.namespaces)
        self._offer_filesystem(self.queues.namespaces, running)
        groups = (pool.node_group.id for pool in self.node_groups.values())
        facts = pulumi.Output.all(plane.arn, plane.status, plane.endpoint, *groups)
        self.outputs = facts.apply(
            lambda known: ClusterOutputs(
                kind=spec.kind,
                name=spec.plane_name(name),
                id=known[0],
                status=known[1],
                endpoint=known[2],
                location=self.aws.region,
                kubeconfig_command=self._kubeconfig_command(),
                priority_classes=self.queues.priority_classes,
            )
        )

    @property
    def _served(self) -> dict[str, EksPoolSpec]:
        """The pools that get accelfleet's plugins and autoscaler. The others have their owner's."""
        pools = self.spec.all_pools.items()
        return {k: pool for k, pool in pools if self.site.pools[k].built or not pool.made_elsewhere}

    def _built_groups(self) -> dict[str, Pool]:
        self.role = None
        if not self.site.builds(self.spec):
            return {}
        spec, plane = self.spec, self.control_plane
        role_arn, ground = self._node_role("ec2.amazonaws.com", managed(self.aws, *_NODE_POLICIES))
        pools = {key: pool for key, pool in spec.all_pools.items() if self.site.pools[key].built}
        roles = {key: self._role_of(key, pool) for key, pool in pools.items()}
        return {
            key: NodeGroup(
                self.prefix,
                pool,
                pool=key,
                place=self.site.pools[key],
                control_plane=plane,
                subnet_ids=[self.network.subnet_ids[zone] for zone in self.site.pools[key].zones],
                role_arn=own.arn if (own := roles[key]) else pool.node_role or role_arn,
                protect=spec.protect,
                tags=self.tags,
                opts=self._child(*ground, plane, *([own] if own else [])),
            )
            for key, pool in pools.items()
        }

    def _adopted_groups(self) -> dict[str, Pool]:
        return {
            key: AdoptedGroup(
                self.prefix,
                pool,
                pool=key,
                place=self.site.pools[key],
                control_plane=self.control_plane,
                protect=self.spec.protect,
                tags=self.tags,
                opts=self._child(self.control_plane),
            )
            for key, pool in self.spec.all_pools.items()
            if self.site.pools[key].treatment not in (Treatment.BUILD, Treatment.OBSERVE)
        }

    def _role_of(self, key: str, pool: EksPoolSpec) -> Role | None:
        """A role for this pool alone, if it has policies that the others do not."""
        if not pool.node_policies:
            return None
        shared = [*managed(self.aws, *_NODE_POLICIES), *self.spec.node_policies]
        return Role(
            f"{self.prefix}.{pool.first_name(key)}.nodes",
            service="ec2.amazonaws.com",
            policies=[*shared, *pool.node_policies],
            tags=self.tags,
            opts=self._child(),
        )

    def _install(self, running: list[pulumi.Resource]) -> list[pulumi.Resource]:
        """Install what `install` names, and give the parts that teams' objects rely on."""
        plane, needed = self.control_plane, []
        for name in dict.fromkeys(self.spec.install):
            if name != "load-balancers":
                made = extras.install_addon(name, plane, self._placement, self._child(*running))
                needed += made if name != "cloudwatch" else []
                continue
            identity = extras.balancer_identity(plane, self.site.account)
            _, rights = plane.identify(name, identity, self._child())
            values = extras.balancer_values(plane, self.network.vpc_id) | self._placement
            self._chart("aws-load-balancer-controller", values, *running, *rights)
        balancers = self.charts.get("aws-load-balancer-controller")
        return [*needed, *([balancers] if balancers else [])]

    @property
    def _monitored(self) -> bool:
        """Whether the cluster gets the node monitoring agent.

        Without the agent, repair sees only a node that stops answering, and no failed device.
        """
        return any(repairs(pool, self.site.pools[key]) for key, pool in self._served.items())

    def _system_problems(self, more_daemons: int = 0) -> Iterator[Problem]:
        return super()._system_problems(more_daemons + self._monitored)

    def _changes(self, chart: ChartName) -> Chart:
        return self.spec.charts.get(chart, Chart())

    def _chart(
        self,
        chart: ChartName,
        values: Json,
        *after: pulumi.Resource,
        first_values: Sequence[str] = (),
    ) -> None:
        if (changes := self._changes(chart)).enabled:
            opts = self._child(*after)
            self.charts[chart] = charts.release(
                self.prefix, chart, values, changes, opts, first_values
            )

    def _autoscale(self, running: list[pulumi.Resource]) -> None:
        served = self._served
        groups = [
            (self.node_groups[key].autoscaling_group, pool.nodes)
            for key, pool in self.spec.pools.items()
            if pool.nodes.autoscaled and key in served
        ]
        if not (groups and self._changes("cluster-autoscaler").enabled):
            return
        plane = self.control_plane
        identity = PodIdentity(
            namespace="kube-system",
            service_account=charts.AUTOSCALER_ACCOUNT,
            statements=autoscaler_statements(self.aws, self.site.account, plane.cluster_name),
        )
        _, rights = plane.identify("autoscaler", identity, self._child())
        values = charts.autoscaler_values(self.aws.region, plane.version, groups) | self._placement
        self._chart("cluster-autoscaler", values, *running, *rights)
