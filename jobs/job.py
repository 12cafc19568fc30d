"""From a wish to a job that can run. One that would wait for ever is refused instead."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from accelfleet import kinds
from accelfleet.catalog.slots import SlotClass
from accelfleet.config.cluster import SYSTEM_POOL
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.identity import SERVICE_ACCOUNT
from accelfleet.config.outputs import PoolOutputs
from accelfleet.config.teams import PRIORITY_LABEL, Pools, Sharing, capacity, hosts_per_slice
from accelfleet.jobs import volumes as job_volumes
from accelfleet.jobs.options import JobError, Wish, pick
from accelfleet.jobs.volumes import NCCL_PLUGIN, SHARED_MEMORY, Volume
from accelfleet.kinds.hosting import Hosting

_IMAGE = "busybox:1.37"
_MULTISLICE_RESTARTS = 4
"""As in Google's guide to multislice: with so many hosts, losing one is ordinary."""
_RDMA_NICS = {"gb200": 4}
"""By GPU. The other machines with RDMA have eight."""
_TPU_NICS = 2
"""What Google's guide to multislice claims for each host of v6e and tpu7x."""


@dataclass(frozen=True)
class Nics:
    """A node's other network interfaces, which a pod claims from GKE's driver."""

    name: str
    device_class: str
    count: int


@dataclass(frozen=True, kw_only=True)
class Job:
    wish: Wish
    name: str
    pool: PoolOutputs
    slot_class: SlotClass
    pods: int
    command: list[str]
    """Empty for the image's own entry point."""
    restarts: int
    time_limit: int | None = None
    """In seconds."""
    on_nodes: Sequence[str] = ()
    """The only nodes that it may take, by their names in Kubernetes or Slurm. Default: any."""
    image: str = ""
    partition: str | None = None
    """On Slurm, where the fields below `partners` do not apply."""
    partners: Sequence[str] = ()
    """The other pools of its partition, on which it may land too."""
    gpu_driver: str | None = None
    namespace: str | None = None
    service_account: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    """Labels for all its objects and pods, which put it in no queue."""
    pod_annotations: dict[str, str] = field(default_factory=dict)
    priority_class: str | None = None
    """The scheduler's, and not Kueue's."""
    node_variable: str | None = None
    """The variable that tells a pod the name of its node."""
    keep_seconds: int | None = None
    """How long after its end Kubernetes deletes it."""
    volumes: list[Volume] = field(default_factory=list)
    jobset: bool = False
    host_network: bool = False
    confined: bool = False
    """It is of a team that is not trusted."""
    nics: Nics | None = None
    unused_fabric: str | None = None
    """A fast network of its machines, which it cannot use as it is printed."""

    @property
    def slices(self) -> int:
        """How many multi-host TPU slices the job takes."""
        hosts = hosts_per_slice(self.pool)
        return self.pods // hosts if hosts > 1 else 0

    @property
    def deadline_only(self) -> bool:
        """Whether its time limit rests on a Job's own clock, which a JobSet's restart would reset.

        Otherwise Kueue or Slurm keeps the time.
        """
        return bool(self.time_limit and not self.labels and not self.partition)


def plan(fleet: FleetSpec, wish: Wish, *, queued: bool = True) -> Job:
    """A job that is not `queued` is an administrator's, and stays out of the teams' queues."""
    described = fleet.pools()
    keys = {f"{c}/{p}": (c, p) for c in described for p in described[c] if described[c][p].slots}
    cluster_name, pool_name = pick("a pool that runs jobs", wish.pool, keys)
    cluster, pools = fleet.clusters[cluster_name], described[cluster_name]
    pool = pools[pool_name]
    wish.check()
    if pool.emptied:
        raise JobError(
            f"{wish.pool} has expired, so it has no nodes. Choose another pool, or put its "
            "`expires` off and run `accelfleet up`."
        )
    if pool.drain:
        raise JobError(
            f"{wish.pool} is draining, so no new job starts there. Choose another pool, or remove "
            "its `drain: true` and run `accelfleet up`."
        )
    pods, slot_class = _pods(wish, pool), _slot_class(wish, pool)
    if pods * slot_class.slots > capacity(pool):
        raise JobError(
            f"The job takes {pods * slot_class.slots} slots, and {wish.pool} holds "
            f"{capacity(pool)} at most. Ask for less, or grow the pool."
        )
    job = Job(
        wish=wish,
        name=wish.name or f"{pool_name[:33].rstrip('-')}-{secrets.token_hex(3)}",
        pool=pool,
        slot_class=slot_class,
        pods=pods,
        command=list(wish.command or ([] if wish.image else ["echo", "It runs."])),
        restarts=wish.restarts or 0,
        time_limit=wish.seconds(),
    )
    host = kinds.named(cluster.kind).hosting(fleet, cluster_name, pool_name)
    if host.partition:
        return _on_slurm(job, host)
    if queued:
        job = _queued(job, fleet.sharing(cluster_name), cluster.kind, pools, pool_name)
    teams_own = SERVICE_ACCOUNT if wish.team in fleet.identified(cluster_name) else None
    job = replace(job, service_account=wish.service_account or teams_own)
    return _on_kubernetes(job, host)


def _on_slurm(job: Job, host: Hosting) -> Job:
    wish = job.wish
    if wish.team or wish.priority:
        raise JobError("Slurm has no team queues. Leave out --team and --priority.")
    if wish.image:
        raise JobError(
            "On Slurm the command runs on the node itself, with no container. Leave out --image, "
            "and give a command that starts the container if you need one."
        )
    if wish.env_secrets or wish.service_account:
        raise JobError(
            "Slurm has no Secrets or service accounts. Leave out --env-secret and "
            "--service-account. The job inherits the variables of the shell that runs sbatch."
        )
    job_volumes.check_on_slurm(wish, host)
    for other, machine in host.partners.items():
        if machine != job.pool.machine:
            raise JobError(
                f"{wish.pool} shares the partition {host.partition!r} with {other!r}, so Slurm "
                f"could run this job on {machine}. Give each of them its own `partition`."
            )
    return replace(job, partition=host.partition, partners=list(host.partners))


def _queued(job: Job, sharing: Sharing, kind: str, pools: Pools, pool: str) -> Job:
    wish = job.wish
    if not (wish.team or wish.priority or sharing.members(pools)):
        if job.pool.capacity == "queued":
            raise JobError(f"{wish.pool} gets its nodes through a team's queue. Add a team.")
        return job
    name = _team(wish, sharing, pools, pool, job.pods * job.slot_class.slots)
    team = sharing.team_outputs(kind, pools)[name]
    labels = dict(team.labels)
    if wish.priority:
        classes = sharing.priority_classes(kind)
        labels[PRIORITY_LABEL] = pick("a priority of this fleet", wish.priority, classes)
    annotations = (team.pod_annotations or {}).get(pool, {})
    return replace(
        job,
        namespace=team.namespace,
        labels=labels,
        pod_annotations=annotations,
        confined=not sharing.teams[name].trusted,
    )


def _on_kubernetes(job: Job, host: Hosting) -> Job:
    wish, ours, nics, unused = job.wish, [SHARED_MEMORY], None, None
    assert job.pool.slots
    # On the host's network a pod acts as the node's account, and not as its own.
    kept_off = job.confined or job.service_account or wish.mounts
    host_network = job.slices > 1 and wish.host_network and not kept_off
    if job.pool.accelerator:
        fabric = host.fabric
        whole = job.slot_class.slots == job.pool.slots.per_node
        if fabric == "rdma" and host.fabric_attached and whole:
            nics = Nics("rdma", "mrdma.google.com", _RDMA_NICS.get(job.pool.accelerator.name, 8))
            ours += NCCL_PLUGIN if host.nccl_plugin and job.pods > 1 else ()
        elif host.extra_networks and job.slices > 1 and not host_network:
            nics = Nics("netdev", "netdev.google.com", _TPU_NICS)
        elif fabric in ("tcpx", "tcpxo") and job.pods > 1:
            unused = fabric.upper()
    restarts = _restarts(job)
    # Only a JobSet restarts a lost pod's peers at once, with no wait for their programs to fail.
    together = job.pods > 1 and (restarts or job.pool.capacity == "spot")
    on_gpus = job.pool.accelerator and job.pool.accelerator.type == "gpu"
    return replace(
        job,
        gpu_driver=host.gpu_driver if on_gpus else None,
        image=wish.image or _IMAGE,
        restarts=restarts,
        volumes=job_volumes.volumes(wish, host, ours),
        jobset=bool(job.slices or (together and host.jobset and not job.deadline_only)),
        host_network=host_network,
        nics=nics,
        unused_fabric=unused,
    )


def _restarts(job: Job) -> int:
    if job.slices and job.deadline_only:
        if job.restarts:
            raise JobError(
                f"{job.wish.pool} has no team's queue to keep the time, so each restart would "
                "begin the time limit again. Leave out --restarts or --time-limit, or add a team."
            )
        return 0
    return _MULTISLICE_RESTARTS if job.slices > 1 and job.wish.restarts is None else job.restarts


def _pods(wish: Wish, pool: PoolOutputs) -> int:
    if pool.slices is None:
        if wish.slices:
            raise JobError(f"{wish.pool} has no TPU slices. Use --nodes.")
        return wish.nodes or 1
    if wish.nodes:
        raise JobError(f"A job on {wish.pool} uses whole TPU slices. Use --slices.")
    if pool.capacity == "queued" and (wish.slices or 1) > 1:
        raise JobError(
            f"GKE provisions only one queued slice for a job, not {wish.slices}. Ask for one."
        )
    return (wish.slices or 1) * hosts_per_slice(pool)


def _slot_class(wish: Wish, pool: PoolOutputs) -> SlotClass:
    assert pool.slots
    classes = {each.id: each for each in pool.slots.classes}
    if wish.gpus is None and not wish.slot_class:
        return pool.slots.classes[-1] if wish.nodes else classes[pool.slots.default_class]
    if wish.gpus is not None and wish.slot_class:
        raise JobError("--gpus and --class both set the size of a pod. Leave one out.")
    if wish.gpus is not None and not pool.accelerator:
        raise JobError(f"{wish.pool} has no accelerators. Use --class in place of --gpus.")
    sizes = {str(each.slots): each for each in pool.slots.classes}
    known = sizes | classes if wish.slot_class else sizes
    if found := known.get(wish.slot_class or str(wish.gpus)):
        return found
    asked = (
        f"class {wish.slot_class!r}" if wish.slot_class else f"class of {wish.gpus} accelerators"
    )
    raise JobError(
        f"{wish.pool} has no {asked}. Use one of: {', '.join(classes)}; or the size of one pod: "
        f"{', '.join(sizes)}. For several pods, add --{'slices' if pool.slices else 'nodes'}."
    )


def _team(wish: Wish, sharing: Sharing, pools: Pools, pool: str, slots: int) -> str:
    """The team, if its queue could ever admit so many slots."""
    is_open = pool in sharing.open_pools(pools)
    allowed = [name for name, team in sharing.teams.items() if is_open or team.quota.get(pool)]
    if pool == SYSTEM_POOL:
        teams = [wish.team] if wish.team in sharing.teams else sharing.teams
        usable = sorted({name for team in teams for name in sharing.usable(team, pools)})
        others = ", ".join(f"{wish.pool.partition('/')[0]}/{name}" for name in usable)
        who = f"Team {wish.team}" if wish.team in sharing.teams else "Jobs"
        raise JobError(
            f"{wish.pool} is kept for controllers and runs no team's jobs. "
            + (f"{who} can use {others}." if others else "Add a pool for them.")
        )
    choices = f"Use --team with one of: {', '.join(allowed)}." if allowed else "Add one to `teams`."
    if wish.team is None:
        raise JobError(f"A job on {wish.pool} needs a team with a queue for it. {choices}")
    team = pick("a team of this fleet", wish.team, sharing.teams)
    if wish.team not in allowed:
        raise JobError(f"Team {wish.team!r} has no quota on {wish.pool}. {choices}")
    if not is_open and slots > team.quota[pool] + team.borrowable(pool, pools[pool]):
        raise JobError(
            f"The job takes {slots} slots and would never start: {wish.team!r} is guaranteed "
            f"{team.quota[pool]} on {wish.pool}, and may borrow "
            f"{team.borrowable(pool, pools[pool])}. Ask for less, or raise the quota."
        )
    return wish.team
