"""The roles that a deployer may need. The table in docs/permissions.md is made from them."""

from dataclasses import dataclass

TO_ACT_AS = "iam.serviceAccounts.actAs"
_NO_GKE = "Without a GKE cluster"


@dataclass(frozen=True)
class IamRole:
    name: str
    purpose: str
    unless: str
    """When it is not needed, in words. Each kind's `needs.py` has the same in code."""
    asked: str
    """The permissions of it that `doctor` tests. `a.b.c,d` stands for `a.b.c` and `a.b.d`."""
    optional: bool = False

    @property
    def permissions(self) -> list[str]:
        parts = (word.rpartition(".") for word in self.asked.split())
        return [f"{noun}.{verb}" for noun, _, verbs in parts for verb in verbs.split(",")]


APIS = IamRole(
    "serviceusage.serviceUsageAdmin",
    "Turning on APIs",
    "With `gcp.enable_apis: false`",
    "serviceusage.services.enable,list serviceusage.operations.get",
)
GKE = IamRole(
    "container.admin",
    "Clusters, node pools, and what is installed in them",
    _NO_GKE,
    "container.clusters.create,delete,get,list,update container.operations.get "
    "container.namespaces.create container.customResourceDefinitions.create "
    "container.clusterRoles.create container.clusterRoleBindings.create "
    "container.nodes.list container.pods.list",
)
NETWORKS = IamRole(
    "compute.networkAdmin",
    "The VPC, subnet, router and NAT",
    "With your own network and no `nat`",
    "compute.networks.create,delete,updatePolicy compute.subnetworks.create,delete "
    "compute.routers.create,delete,update",
)
COMPUTE = IamRole(
    "compute.viewer",
    "Reading node pools' sizes, what a zone sells, and quotas",
    _NO_GKE,
    "compute.instanceGroupManagers.get,list compute.instances.list compute.machineTypes.get "
    "compute.regions.get compute.routers.list",
)
QUOTAS = IamRole(
    "cloudquotas.viewer",
    "Checking the quotas that only the Cloud Quotas API has. Turn that API on yourself",
    "If you can do without that check",
    "cloudquotas.quotas.get",
    optional=True,
)
POLICIES = IamRole(
    "compute.instanceAdmin.v1",
    "Workload policies",
    "Without multi-host tpu7x, GB200 or GB300",
    "compute.resourcePolicies.create,delete,get",
)
NODES = IamRole(
    "compute.instanceAdmin.v1",
    "Removing the nodes that a shrink chose, `node replace` and `node reboot`",
    _NO_GKE,
    "compute.instanceGroupManagers.update compute.instances.reset",
)
NODE_ACCOUNTS = IamRole(
    "iam.serviceAccountAdmin",
    "Creating the service accounts of nodes and TPU VMs",
    "With `service_account` on every cluster and TPU request",
    "iam.serviceAccounts.create,delete,get",
)
TEAM_ACCOUNTS = IamRole(
    "iam.serviceAccountAdmin",
    "Creating teams' service accounts, and letting their jobs use them",
    "If no team's `identity` names anything on Google Cloud",
    "iam.serviceAccounts.create,delete,getIamPolicy,setIamPolicy",
)
ACT_AS = IamRole(
    "iam.serviceAccountUser",
    "Starting nodes and TPU VMs as their service account",
    "",
    TO_ACT_AS,
)
GRANTS = IamRole(
    "resourcemanager.projectIamAdmin",
    "Granting roles to nodes and TPU VMs, to teams and to their Google groups",
    "With `service_account`, no groups and no `google_roles`",
    "resourcemanager.projects.getIamPolicy,setIamPolicy",
)
REGISTRY = IamRole(
    "artifactregistry.admin",
    "The image registry, and access to it",
    _NO_GKE,
    "artifactregistry.repositories.create,delete,get,list,setIamPolicy,update",
)
STORAGE = IamRole(
    "storage.admin",
    "The buckets, and access to them",
    _NO_GKE,
    "storage.buckets.create,delete,list,update",
)
TPUS = IamRole(
    "tpu.admin",
    "TPU requests, and reading which TPUs a zone sells",
    "Without `tpu_requests`",
    "tpu.nodes.create,delete,get,list tpu.operations.get tpu.acceleratortypes.list",
)
ADVICE = IamRole(
    "compute.viewer",
    "The advice on spot and flex-start in `find`",
    "Without `find`",
    "compute.advice.capacity",
    optional=True,
)
CALENDAR = IamRole(
    "compute.futureReservationUser",
    "The calendar reservations in `find`. This role can also buy them",
    "Without `find`",
    "compute.advice.calendarMode",
    optional=True,
)
ROLES = (
    APIS, GKE, NETWORKS, COMPUTE, QUOTAS, POLICIES, NODES,
    NODE_ACCOUNTS, TEAM_ACCOUNTS, ACT_AS, GRANTS, REGISTRY, STORAGE, TPUS, ADVICE, CALENDAR,
)  # fmt: skip
