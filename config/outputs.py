"""What a deployed fleet tells its consumers. A field that does not apply is null or absent."""

from pydantic import BaseModel, ConfigDict

from accelfleet.catalog.machine import Accelerator
from accelfleet.catalog.slots import Slots
from accelfleet.config.cost_outputs import CostOutputs


class Report(BaseModel):
    """Unknown fields are passed over, so that an older client reads a newer stack."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Bounds(Report):
    min: int
    max: int


class SchedulerPolicyOutputs(Report):
    id: str
    arn: str
    version: int


class ClusterOutputs(Report):
    kind: str
    name: str
    """The cluster's name in its cloud."""
    id: str
    status: str | None = None
    location: str
    endpoint: str | None = None
    kubeconfig: str | None = None
    """Secret."""
    kubeconfig_command: str | None = None
    """The cloud CLI's command that writes a kubeconfig entry."""
    registry: str | None = None
    buckets: dict[str, str] | None = None
    """Purpose to bucket name."""
    scheduler_policy: SchedulerPolicyOutputs | None = None
    priority_classes: dict[str, str] | None = None
    """The fleet's name for each priority, to Kubernetes' name."""
    ssm_target_prefix: str | None = None
    """On Slurm. Add `<pool>-<instance id>` to reach a node."""
    shell_command: str | None = None
    """On Slurm, the command that opens a shell, with `POOL-INSTANCE_ID` to fill in."""
    shell_role: str | None = None
    """The role to run that as. The command cannot assume one, so that takes a profile."""
    renamed_from: str | None = None
    """Its first name, if it has been renamed."""


class PoolOutputs(Report):
    names: list[str]
    """The node groups, node pools or instance group that make up the pool."""
    machine: str
    accelerator: Accelerator | None = None
    nodes: Bounds
    """VMs, over all slices."""
    slices: Bounds | None = None
    topology: str | None = None
    capacity: str
    max_run_seconds: int | None = None
    """On a `queued` pool, how long a job gets its nodes for."""
    node_selector: dict[str, str] = {}
    tolerations: list[dict[str, str]] = []
    slots: Slots | None = None
    drain: bool | None = None
    """True while the pool starts no new job."""
    managed: bool | None = None
    """False if another tool owns it."""
    choice: int | None = None
    """With `fallbacks`: 0 for the pool as written, 1 for its first fallback, and so on."""
    emptied: bool | None = None
    """True if it has no nodes because it has expired, or because no choice had stock."""
    current_count: int | None = None
    target_count: int | None = None
    renamed_from: str | None = None
    """Its first name, which its nodes' label and its Kueue flavor keep."""


class TeamOutputs(Report):
    namespace: str
    queue: str
    labels: dict[str, str]
    """Labels that put a job in the team's queue."""
    quota: dict[str, int] = {}
    """Guaranteed slots, by pool."""
    pod_annotations: dict[str, dict[str, str]] | None = None
    """By pool, the annotations that a job's pods need to be admitted there."""
    service_account: str | None = None
    """The Kubernetes service account whose pods have the team's `identity`."""
    identity: str | None = None
    """The ARN of that IAM role, or the address of that Google service account."""
    renamed_from: str | None = None
    """Its first name, which its namespace and its queues keep."""


class TpuRequestOutputs(Report):
    name: str
    state: str
    state_initiator: str | None = None
    failed_error: str | None = None
    create_time: str | None = None
    nodes: list[str]
    choice: int | None = None
    """With `fallbacks`: 0 for the request as written, 1 for its first fallback, and so on."""
    service_accounts: list[str] = []
    """The addresses that its nodes run as. Compute Engine's default account may be left out."""
    renamed_from: str | None = None
    """Its first name, if it has been renamed."""


class FleetOutputs(Report):
    clusters: dict[str, ClusterOutputs] = {}
    pools: dict[str, PoolOutputs] = {}
    """By `cluster/pool`."""
    teams: dict[str, dict[str, TeamOutputs]] = {}
    """By team, then cluster."""
    tpu_requests: dict[str, TpuRequestOutputs] = {}
    cost: CostOutputs | None = None
    """What the fleet costs, by the prices of the version that last deployed it."""


class FirstSteps(Report):
    """The shell lines with which a team's new member starts on one cluster. None has a secret."""

    team: str | None
    """Null on a cluster that has no teams, such as Slurm."""
    cluster: str
    context: str | None
    """The kubeconfig's context that `sign_in` makes. Null on Slurm."""
    sign_in: str
    job: str | None
    """Submits a small job. Null if no pool can take one."""
    queue: str
    """Shows whether that job runs or waits."""
    notes: list[str] = []
    """What the member needs first."""


class PrintedOutputs(FleetOutputs):
    """A stack's outputs, and what `accelfleet outputs` adds to them."""

    first_steps: list[FirstSteps] = []
    """Worked out from the outputs and the fleet file. The stack does not store them."""
