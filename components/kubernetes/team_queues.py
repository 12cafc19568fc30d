"""Kueue on EKS or GKE, with a namespace and a queue for each team."""

from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

import pulumi
from pulumi_kubernetes.core.v1 import Namespace
from pulumi_kubernetes.helm.v3 import Release
from pulumi_kubernetes.rbac.v1 import ClusterRole

from accelfleet.components.cluster import refuse
from accelfleet.components.composing import composable
from accelfleet.components.kubernetes import access, buckets, kueue
from accelfleet.components.kubernetes.confinement import Confinement
from accelfleet.components.kubernetes.survey import TeamsSurvey
from accelfleet.config.kueue import API_VERSION, TEAM_LABEL, TOPOLOGY
from accelfleet.config.outputs import TeamOutputs
from accelfleet.config.teams import Pools, Sharing


class TeamQueues(pulumi.ComponentResource):
    """Shares a cluster's pools between teams. With no teams and no priorities, it makes nothing.

    With `bucket`, a Cloud Storage bucket's name, each team's namespace gets the claim `jobs` on it.
    `tolerations` are for Kueue's controller, where there is no `system` pool.

    With `kubeconfig`, what is in the cluster is checked first. With `existing` too, the queues go
    in the Kueue that is there, and what a lost stack of the same name left is taken back. That
    needs a provider with `upsert_existing_objects`.
    """

    teams: dict[str, TeamOutputs]
    priority_classes: dict[str, str]
    namespaces: dict[str, pulumi.Output[str]]
    """By each team's first name. What is made from one waits for the namespace."""
    objects: dict[tuple[str, str], pulumi.CustomResource]
    """By kind, and by the first name of the pool, team or priority."""
    release: Release | None = None
    role: ClusterRole | None = None

    @composable
    def __init__(
        self,
        name: str,
        sharing: Sharing,
        *,
        pools: Pools,
        bucket: pulumi.Input[str] | None = None,
        tolerations: Sequence[Mapping[str, str]] = (),
        kubeconfig: pulumi.Input[str] | None = None,
        existing: bool = False,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        refuse(sharing.problems_on("kueue", pools))
        teams = sharing.team_outputs("kueue", pools)
        sharing, pools = sharing.under_first_names(pools)
        # Children do not inherit `depends_on`, and the chart needs a node to run on.
        self._after = pulumi.ResourceOptions(depends_on=opts.depends_on if opts else None)
        if kubeconfig is not None:
            survey = TeamsSurvey(name, sharing, pools, mounts=bucket is not None)
            if existing:
                marks = survey.for_their_kueue(kubeconfig)
                opts = pulumi.ResourceOptions(transformations=[marks]).merge(opts)
            else:
                survey.for_our_kueue(kubeconfig)
        elif existing:
            raise pulumi.RunError(f"{name}: `existing` needs `kubeconfig`, to check that Kueue.")
        super().__init__("accelfleet:kubernetes:TeamQueues", name, None, opts)
        self._prefix, self._bucket, self.teams = name, bucket, teams
        self._after.parent = self
        self.priority_classes = sharing.priority_classes("kueue")
        self.namespaces = {}
        self.objects = {}
        if (teams or sharing.priorities) and not existing:
            self.release = Release(
                f"{name}-kueue",
                # The chart names its webhook service after the release, and Kueue expects this one.
                name="kueue",
                chart=kueue.CHART,
                version=kueue.VERSION,
                namespace="kueue-system",
                create_namespace=True,
                values=kueue.chart_values(pools, tolerations),
                timeout=600,
                opts=self._after,
            )
        installed = [self.release] if self.release else []
        for priority, weight in sharing.priorities.items():
            self._object("WorkloadPriorityClass", priority, installed, value=weight)
        if teams:
            self._share(sharing, pools, installed)
        self.register_outputs({})

    def _share(self, sharing: Sharing, pools: Pools, installed: list[Release]) -> None:
        queues = kueue.QueueSpecs(sharing, pools)
        flavors = {
            pool: self._object("ResourceFlavor", pool, installed, spec=queues.flavor(pool))
            for pool in queues.pools
        }
        if queues.fitted:
            topology = self._object("Topology", TOPOLOGY, installed, spec=kueue.topology())
            for flavor, spec in queues.fitted_flavors().items():
                flavors[flavor] = self._object("ResourceFlavor", flavor, [topology], spec=spec)
        needs = [
            self._object("Cohort", cohort, [*installed, *flavors.values()], spec=spec)
            for cohort, spec in queues.cohorts().items()
        ]
        for check in queues.checks:
            config = self._object(
                "ProvisioningRequestConfig", check, installed, spec=queues.provisioning(check)
            )
            needs.append(
                self._object("AdmissionCheck", check, [config], spec=kueue.admission_check(check))
            )
        self.role = access.team_role(self._prefix, self._after)
        access.queue_readers(self._prefix, sharing.members(pools), self._after)
        confinement = Confinement(self._prefix, pools, self._after)
        for key, outputs in self.teams.items():
            team = outputs.renamed_from or key
            trusted = sharing.teams[team].trusted
            confined = [] if trusted else [confinement.bind(team, outputs.namespace)]
            queue = self._object("ClusterQueue", team, needs, spec=queues.cluster_queue(team))
            owner, volumes = f"{self._prefix}-bucket-{team}", []
            if self._bucket is not None:
                volumes.append(buckets.volume(owner, outputs.namespace, self._bucket, self._after))
            # No queue or volume is deleted while it has jobs, so the namespace has to go first.
            namespace = self.objects["Namespace", team] = Namespace(
                f"{self._prefix}-namespace-{team}",
                metadata={"name": outputs.namespace, "labels": {TEAM_LABEL: team}},
                opts=pulumi.ResourceOptions(parent=self, depends_on=[queue, *volumes, *confined]),
            )
            if volumes:
                buckets.claim(owner, outputs.namespace, namespace, self)
            self.namespaces[team] = access.once_made(outputs.namespace, namespace)
            metadata = {"name": outputs.queue, "namespace": outputs.namespace}
            self._object("LocalQueue", team, [namespace], metadata, spec={"clusterQueue": team})
            self.objects["RoleBinding", team] = access.team_binding(
                self._prefix,
                team,
                sharing.teams[team],
                outputs.namespace,
                pulumi.ResourceOptions(parent=self, depends_on=[namespace, self.role, *confined]),
            )

    def _object(
        self,
        kind: str,
        name: str,
        needs: Sequence[pulumi.Resource],
        metadata: dict[str, str] | None = None,
        **fields: Any,
    ) -> pulumi.CustomResource:
        opts = pulumi.ResourceOptions(parent=self, depends_on=list(needs)) if needs else self._after
        # The SDK's own class for custom resources cannot set a priority's top-level `value`.
        self.objects[kind, name] = pulumi.CustomResource(
            f"kubernetes:{API_VERSION}:{kind}",
            f"{self._prefix}-{kind.lower()}-{name}",
            {
                "apiVersion": API_VERSION,
                "kind": kind,
                "metadata": metadata or {"name": name},
                **fields,
            },
            opts.merge(pulumi.ResourceOptions(version=_sdk_version())),
        )
        return self.objects[kind, name]


@cache
def _sdk_version() -> str:
    return version("pulumi_kubernetes")
