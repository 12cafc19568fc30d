"""SageMaker HyperPod, on EKS and on Slurm."""

import shlex
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import pulumi

from accelfleet.clouds.aws.client import access_of
from accelfleet.clouds.aws.kubeconfig import cli_place
from accelfleet.components import inputs
from accelfleet.components.aws.cluster import AwsCluster, Dependency, KubernetesCluster
from accelfleet.components.aws.control_plane import ON_SYSTEM
from accelfleet.components.aws.hyperpod import addons, controllers
from accelfleet.components.aws.hyperpod import chart as hyperpod_chart
from accelfleet.components.aws.hyperpod.adopted import ADOPTED_TAG
from accelfleet.components.aws.hyperpod.governance import TaskGovernance
from accelfleet.components.aws.hyperpod.request import Wiring, cluster_request
from accelfleet.components.aws.hyperpod.scripts import LifecycleScripts, config_of, read_statements
from accelfleet.components.aws.iam import Role, hyperpod_statements, karpenter_statements, managed
from accelfleet.components.cluster import lifecycle
from accelfleet.config.cluster import SYSTEM_POOL
from accelfleet.config.data import Json
from accelfleet.config.hyperpod.cluster import HyperPodClusterSpec
from accelfleet.config.hyperpod.eks import HyperPodSpec
from accelfleet.config.hyperpod.slurm import SlurmSpec
from accelfleet.config.outputs import ClusterOutputs
from accelfleet.dynamic_providers.hyperpod_cluster import HyperPodCluster
from accelfleet.dynamic_providers.sagemaker import owner_in
from accelfleet.kinds.hyperpod.holdings import groups_of

H = TypeVar("H", bound=HyperPodClusterSpec)

PINNED_TAG = "accelfleet.io/controllers"
"""On a cluster whose controllers are kept on the system pool. 0.1.0 let them run anywhere."""


class _HyperPod(AwsCluster[H]):
    OWN_SECURITY_GROUP = False

    def _launch(
        self,
        *after: pulumi.Resource,
        security_group_ids: list[pulumi.Input[str]],
        eks_arn: pulumi.Input[str] | None = None,
        karpenter_role_arn: pulumi.Input[str] | None = None,
        mount: Json | None = None,
        marks: Mapping[str, str] | None = None,
        hosts: Collection[str] = (),
    ) -> None:
        """What the cluster depends on is deleted after it, or its deletion would hang."""
        spec, on_eks = self.spec, eks_arn is not None
        chosen = {key: pool.scripts or spec.scripts for key, pool in spec.groups.items()}
        in_s3 = {key: scripts.s3 for key, scripts in chosen.items() if scripts and scripts.s3}
        role_arn, ground = self._node_role(
            "sagemaker.amazonaws.com",
            managed(self.aws, "AmazonSageMakerClusterInstanceRolePolicy"),
            hyperpod_statements(self.aws, eks_arn)
            + read_statements(in_s3.values(), self.aws.partition),
        )
        with_default = {
            key
            for key, pool in spec.groups.items()
            if on_eks and pool.overrides.get("LifeCycleConfig", {}) is not None
        }
        folders = {k: v for k, v in chosen.items() if k not in in_s3 and (v or k in with_default)}
        self.scripts, configs = None, {k: config_of(chosen[k], uri) for k, uri in in_s3.items()}
        if folders:
            theirs = (pool.overrides.get("ExecutionRole") for pool in spec.groups.values())
            self.scripts = LifecycleScripts(
                self.prefix,
                folders.values(),
                readers=[role_arn, *inputs.current().linked(list(filter(None, theirs)))],
                tags=self.tags,
                opts=self._child(),
            )
            configs |= {key: self.scripts.config(scripts) for key, scripts in folders.items()}
            ground.append(self.scripts)
        wiring = Wiring(
            role_arn=role_arn,
            security_group_ids=security_group_ids,
            subnet_ids=self.network.subnet_ids,
            scripts=configs,
            uploads=self.scripts,
            mount=mount,
            eks_arn=eks_arn,
            karpenter_role_arn=karpenter_role_arn,
        )
        bare = self._adopted() and not self._adds_controllers()
        tagged = addons.CONSOLE_TAG.items() <= self.site.hyperpod_tags.items()
        tags = ({} if bare and not tagged else addons.CONSOLE_TAG) | self.tags
        marks = dict(marks or {}) | ({ADOPTED_TAG: "true"} if self._adopted() else {})
        self.hyperpod = HyperPodCluster(
            self.prefix,
            cluster_request(self.prefix, spec, self.site, wiring, tags, marks=marks),
            access=access_of(self.aws),
            lifecycle=lifecycle(spec),
            protect_groups=spec.protect,
            autoscaled_groups=[
                pool.group_name(key) for key, pool in spec.groups.items() if pool.nodes.autoscaled
            ],
            essential_groups=[spec.all_pools[key].group_name(key) for key in hosts],
            opts=pulumi.ResourceOptions(
                parent=self, depends_on=[*ground, *after], protect=spec.protect or None
            ),
        )
        self.counts = self.hyperpod.ready.apply(lambda cluster: _counts(cluster, spec.group_keys))

    def _adds_controllers(self) -> bool:
        """Whether the spec puts anything in the cluster that calls AWS."""
        spec = self.spec
        return isinstance(spec, HyperPodSpec) and any(
            (
                spec.autoscaled,
                spec.filesystem,
                spec.observability,
                spec.training_operator,
                self.sharing.teams,
            )
        )

    def _adopted(self) -> bool:
        if not self.site.lasting_hyperpod:
            return False
        owner = owner_in(dict(self.site.hyperpod_tags)) or {}
        here = (pulumi.get_project(), pulumi.get_stack())
        theirs = (owner.get("project"), owner.get("stack")) != here
        return ADOPTED_TAG in self.site.hyperpod_tags or (self.spec.adopt and theirs)

    def _report(self, **particulars: Any) -> pulumi.Output[ClusterOutputs]:
        return pulumi.Output.all(
            kind=self.spec.kind,
            name=self.cloud_name,
            id=self.hyperpod.ready["ClusterArn"],
            status=self.hyperpod.ready["ClusterStatus"],
            location=self.aws.region,
            buckets=self.scripts and {"lifecycle": self.scripts.bucket.id},
            **particulars,
        ).apply(ClusterOutputs.model_validate)


class HyperPodEksCluster(_HyperPod[HyperPodSpec], KubernetesCluster[HyperPodSpec]):
    """A network, a control plane, HyperPod with its add-ons, and task governance for the teams."""

    TOKEN = "accelfleet:aws:HyperPodEksCluster"

    def _build(self) -> None:
        name, spec = self.prefix, self.spec
        if self._adopted() and not self._adds_controllers() and spec.kubernetes.existing:
            unneeded = {"eks-pod-identity-agent"} - set(self.site.addons)
            self.site = replace(self.site, their_addons=self.site.their_addons | unneeded)
        # A lost stack may have left the volumes and claims of the file system.
        self._control_plane(upsert=bool(spec.adopt and spec.their_filesystem) or None)
        plane = self.control_plane
        machines = {key: place.machine for key, place in self.site.pools.items()}
        self.chart = self.karpenter_role = self.metrics = None
        pinned = not self.site.lasting_hyperpod or PINNED_TAG in self.site.hyperpod_tags
        pinned &= spec.system_pool
        if spec.chart.enabled:
            self.chart = hyperpod_chart.release(
                name,
                spec.chart,
                self.aws.region,
                machines.values(),
                self._child(plane),
                pinned=pinned,
            )
        if spec.autoscaled:
            self.karpenter_role = Role(
                f"{name}.karpenter",
                service="hyperpod.sagemaker.amazonaws.com",
                statements=karpenter_statements(self.aws, self.site.account),
                tags=self.tags,
                opts=self._child(),
            )
        # The user's groups are those that the user's control plane already lets in.
        wired = spec.kubernetes.existing and spec.network.security_groups
        self._launch(
            *(need for need in (plane, self.chart, self.karpenter_role) if need),
            security_group_ids=(self.network if wired else plane).security_group_ids,
            eks_arn=plane.arn,
            karpenter_role_arn=self.karpenter_role.arn if self.karpenter_role else None,
            marks={PINNED_TAG: SYSTEM_POOL} if pinned else None,
            # Controllers wait for these alone, so that a sold-out pool holds nothing else back.
            hosts=[key for key, pool in spec.hosts.items() if pool.nodes.min],
        )
        gate = self.hyperpod.gate
        running: list[Dependency] = [gate, *self._install_dns(gate)]
        # Deleting a NodePool takes its nodes with it. So it stays with a retained cluster, but
        # not with a pool that is no longer autoscaled, which it would go on emptying.
        # Its deletion waits for running jobs without limit, so it goes with a control plane.
        guarded = self._child(gate, lasting=False)
        guarded.deleted_with = self.hyperpod if spec.retain else plane.cluster
        guarded.protect = spec.protect or None
        self.node_pools = {
            key: addons.node_pool(name, key, pool, machines[key], guarded)
            for key, pool in spec.autoscaled.items()
        }
        self.governance = TaskGovernance(
            name,
            self.sharing,
            pools=self.pools,
            cluster_arn=self.hyperpod.ready_id,
            eks_cluster_name=plane.cluster_name,
            access=access_of(self.aws),
            tags=self.tags,
            managed=spec,
            policy_overrides=spec.policy_overrides,
            karpenter=bool(spec.autoscaled),
            node_selector=ON_SYSTEM["nodeSelector"] if pinned else None,
            opts=self._child(lasting=False),
        )
        self.teams = self.governance.teams
        running += self.governance.ready
        if pinned:
            self._pin_kubeflow(running)
        if spec.training_operator:
            addons.training_operator(
                name, plane, self._child(*running), pinned=pinned, system_pool=spec.system_pool
            )
        if spec.observability:
            self.metrics = addons.observability(
                name, plane, self.site.account, spec.protect, self._child(*running)
            )
        self._admit_viewers({"kube-system": self.chart}, [controllers.CONFIG_MAP])
        self._identify_teams(self.governance.namespaces)
        self._offer_filesystem(self.governance.namespaces, running)
        self.hyperpod.dependents += self._children
        self.outputs = self._report(
            endpoint=plane.endpoint,
            kubeconfig_command=self._kubeconfig_command(),
            scheduler_policy=self.governance.scheduler_policy,
            priority_classes=self.governance.priority_classes,
        )

    def _pin_kubeflow(self, running: list[Dependency]) -> None:
        """Keep Kubeflow's operator on the system pool.

        The chart has no value that places Kubeflow's operator.
        """
        chart = self.spec.chart
        if not (
            self.chart and all(map(chart.installs, ("training-operators", "trainingOperators")))
        ):
            return
        opts = self._child(self.chart, *running)
        opts.deleted_with = self.chart
        controllers.patch(
            f"{self.prefix}.kubeflow",
            controllers.KUBEFLOW,
            self.chart.id,
            opts,
            template={"spec": {"node_selector": ON_SYSTEM["nodeSelector"]}},
            wait=False,
        )


class HyperPodSlurmCluster(_HyperPod[SlurmSpec]):
    """A network, and HyperPod with Slurm's controller, login and compute groups."""

    TOKEN = "accelfleet:aws:HyperPodSlurmCluster"

    def _build(self) -> None:
        mount = None
        if made := self._mount:
            mount = {"DnsName": made.dns_name, "MountName": made.mount_name, "MountPath": "/fsx"}
        self._launch(security_group_ids=self.network.security_group_ids, mount=mount)
        prefix = self.hyperpod.id.apply(lambda arn: f"sagemaker-cluster:{arn.rpartition('/')[2]}_")
        session = shlex.join(["aws", "ssm", "start-session", *cli_place(self.aws), "--target"])
        self.outputs = self._report(
            ssm_target_prefix=prefix,
            shell_command=prefix.apply(lambda start: f"{session} {start}POOL-INSTANCE_ID"),
            shell_role=self.aws.role_arn,
        )


def _counts(cluster: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, tuple[int, int]]:
    """The node counts of a cluster's groups, by each pool's key.

    A group that is no pool's keeps its own name, unless a pool has that.
    """
    return {
        keys.get(name, name): (group.get("CurrentCount", 0), group.get("TargetCount", 0))
        for name, group in groups_of(dict(cluster)).items()
        if name in keys or name not in keys.values()
    }
