"""From a fleet to the Kubernetes objects that share it, and to the jobs that run on it."""

import pulumi

from accelfleet.components.kubernetes import TeamQueues, jobset
from accelfleet.jobs.job import plan
from accelfleet.jobs.manifest import manifests
from accelfleet.jobs.options import Wish
from support.mocks import registered

RELEASE = "kubernetes:helm.sh/v3:Release"
# Each after those that it names.
_ORDER = [
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "Namespace",
    "Topology",
    "ResourceFlavor",
    "Cohort",
    "ProvisioningRequestConfig",
    "AdmissionCheck",
]


def whole(value):
    """Pulumi carries every number as a float, and its provider gives whole ones back."""
    if isinstance(value, dict):
        return {key: whole(item) for key, item in value.items()}
    if isinstance(value, list):
        return [whole(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def kubernetes_objects(typed_inputs):
    objects = [
        whole({key: value for key, value in inputs.items() if not key.startswith("__")})
        for token, inputs in typed_inputs
        if token.startswith("kubernetes:") and token != RELEASE
    ]
    rank = {kind: index for index, kind in enumerate(_ORDER)}
    return sorted(objects, key=lambda item: rank.get(item["kind"], len(rank)))


def team_queues(fleet, cluster, name="test", **more):
    """What TeamQueues registers for one cluster of a fleet."""
    sharing, pools = fleet.sharing(cluster), fleet.pools()[cluster]
    return registered(lambda: TeamQueues(name, sharing, pools=pools, **more))


def releases(fleet, cluster):
    """The inputs of Kueue's Helm release, and of JobSet's."""
    pools, options = fleet.pools()[cluster], pulumi.ResourceOptions()
    made = team_queues(fleet, cluster) + registered(lambda: jobset.release("test", pools, options))
    return [whole(each.inputs) for each in made if each.type == RELEASE]


def objects_of(resources):
    return kubernetes_objects((each.type, each.inputs) for each in resources)


def job(fleet, pool, **options):
    return manifests(plan(fleet, Wish(pool, image="none", **options)))
