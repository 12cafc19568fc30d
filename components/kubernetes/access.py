"""What a team's people may do in the team's namespace, and the little that they read outside it."""

from collections.abc import Mapping

import pulumi
from pulumi_kubernetes.core.v1 import ServiceAccount
from pulumi_kubernetes.meta.v1 import ObjectMetaArgs
from pulumi_kubernetes.rbac import v1 as rbac

from accelfleet.config.identity import SERVICE_ACCOUNT
from accelfleet.config.kueue import QUEUE_READER, TEAM_ROLE, team_group
from accelfleet.config.teams import TeamSpec

_READ = ["get", "list", "watch"]
_WRITE = [*_READ, "create", "update", "patch", "delete", "deletecollection"]
# Kubernetes' own `edit` role leaves out JobSets and the training operators' jobs.
_RULES = [
    ([""], ["pods", "pods/attach", "pods/exec", "pods/portforward", "services"], _WRITE),
    ([""], ["configmaps", "persistentvolumeclaims", "secrets", "serviceaccounts"], _WRITE),
    (["", "events.k8s.io"], ["events", "pods/log"], _READ),
    (["apps"], ["deployments", "deployments/scale", "replicasets"], _WRITE),
    (["apps"], ["statefulsets", "statefulsets/scale"], _WRITE),
    (["autoscaling"], ["horizontalpodautoscalers"], _WRITE),
    (["batch"], ["cronjobs", "jobs"], _WRITE),
    (["resource.k8s.io"], ["resourceclaims", "resourceclaimtemplates"], _WRITE),
    (["jobset.x-k8s.io"], ["jobsets"], _WRITE),
    (["leaderworkerset.x-k8s.io"], ["leaderworkersets"], _WRITE),
    (["kubeflow.org", "trainer.kubeflow.org"], ["mpijobs", "pytorchjobs", "trainjobs"], _WRITE),
    (["ray.io"], ["rayclusters", "rayjobs", "rayservices"], _WRITE),
    (["sagemaker.amazonaws.com"], ["hyperpodpytorchjobs"], _WRITE),
    # Whoever may write a Workload may admit it.
    (["kueue.x-k8s.io"], ["localqueues", "workloads"], _READ),
]
_RBAC = "rbac.authorization.k8s.io"
# None of these is in a namespace, and none holds or names a job.
_OF_THE_CLUSTER = {
    "kueue.x-k8s.io": ["clusterqueues", "cohorts", "resourceflavors", "workloadpriorityclasses"],
    "": ["nodes"],
}


def team_role(name: str, opts: pulumi.ResourceOptions) -> rbac.ClusterRole:
    """The role of a team's people.

    Only ever bound inside a namespace, so it grants nothing across the cluster.
    """
    return rbac.ClusterRole(
        f"{name}-team-role",
        metadata={"name": TEAM_ROLE},
        rules=[
            {"api_groups": groups, "resources": resources, "verbs": verbs}
            for groups, resources, verbs in _RULES
        ],
        opts=opts,
    )


def team_binding(
    name: str, team: str, spec: TeamSpec, namespace: str, opts: pulumi.ResourceOptions
) -> rbac.RoleBinding:
    """Bind a team's people to their role."""
    return rbac.RoleBinding(
        f"{name}-access-{team}",
        metadata={"name": TEAM_ROLE, "namespace": namespace},
        role_ref={"api_group": _RBAC, "kind": "ClusterRole", "name": TEAM_ROLE},
        subjects=_people({team: spec}),
        opts=opts,
    )


def queue_readers(name: str, teams: Mapping[str, TeamSpec], opts: pulumi.ResourceOptions) -> None:
    """Let the people of `teams`, which go by their first names, see the quotas and the nodes."""
    role = rbac.ClusterRole(
        f"{name}-queue-reader",
        metadata={"name": QUEUE_READER},
        rules=[
            {"api_groups": [group], "resources": plurals, "verbs": ["get", "list"]}
            for group, plurals in _OF_THE_CLUSTER.items()
        ],
        opts=opts,
    )
    rbac.ClusterRoleBinding(
        f"{name}-queue-reader",
        metadata={"name": QUEUE_READER},
        role_ref={"api_group": _RBAC, "kind": "ClusterRole", "name": QUEUE_READER},
        subjects=_people(dict(sorted(teams.items()))),
        opts=opts.merge(pulumi.ResourceOptions(depends_on=[role])),
    )


def _people(teams: Mapping[str, TeamSpec]) -> list[rbac.SubjectArgsDict]:
    """EKS puts a team's IAM roles in its first group. GKE knows the others by their address."""
    return [
        {"api_group": _RBAC, "kind": "Group", "name": group}
        for team, spec in teams.items()
        for group in [team_group(team), *spec.access.google_groups]
    ]


def job_account(
    name: str,
    namespace: pulumi.Input[str],
    annotations: Mapping[str, pulumi.Input[str]],
    opts: pulumi.ResourceOptions,
) -> ServiceAccount:
    """The account that has a team's cloud identity. It has no rights in Kubernetes."""
    metadata = ObjectMetaArgs(
        name=SERVICE_ACCOUNT, namespace=namespace, annotations=annotations or None
    )
    return ServiceAccount(name, metadata=metadata, opts=opts)


def once_made(namespace: str, witness: pulumi.Resource) -> pulumi.Output[str]:
    """A namespace's name, known in previews, that depends on a resource which proves it exists."""
    return witness.urn.apply(lambda _: namespace)
