"""What the user should know about a job before it runs."""

from collections.abc import Iterator

from accelfleet.jobs.job import Job
from accelfleet.jobs.volumes import NCCL_PLUGIN


def notes(job: Job) -> list[str]:
    if job.partition:
        return list(_on_slurm(job))
    return [*_of_peers(job), *_of_the_limit(job), *_of_the_driver(job), *_of_networks(job)]


def _on_slurm(job: Job) -> Iterator[str]:
    if job.partners:
        yield (
            f"The partition {job.partition!r} also holds {', '.join(job.partners)}, so the job "
            "may run there, on the same sort of machine."
        )
    if any(flag.startswith("--gres") for flag in job.slot_class.sbatch or ()):
        yield (
            "A job on part of a node needs Slurm to count GPUs (GRES). If `sinfo -o %G` shows "
            "none, turn GRES on in slurm.conf, or take whole nodes with --nodes."
        )


def _of_peers(job: Job) -> Iterator[str]:
    restarts = job.restarts or job.pool.capacity == "spot"
    if job.pods > 1 and restarts and not job.jobset:
        alone = "a failed or lost pod is restarted alone, and the others only when they fail too."
        yield (
            f"To keep its time limit with no team's queue, this is a plain Job. So {alone}"
            if job.deadline_only
            else f"This cluster has no JobSet, so {alone} On EKS and GKE, `jobset: true` restarts "
            "them all at once."
        )


def _of_the_limit(job: Job) -> Iterator[str]:
    if job.deadline_only:
        yield (
            "With no team's queue, the time limit counts from when you submit the job, even "
            "while its pods wait for nodes."
            + (" The job is not restarted, even if it loses a node." if job.jobset else "")
        )


def _of_the_driver(job: Job) -> Iterator[str]:
    own = job.wish.variables().get("LD_LIBRARY_PATH")
    if job.gpu_driver and own is not None and job.gpu_driver not in own.split(":"):
        yield f"Add {job.gpu_driver} to your LD_LIBRARY_PATH, or the job may find no GPU driver."


def _of_networks(job: Job) -> list[str]:
    found = []
    if job.host_network:
        found.append(
            "The pods use the host's network, so they act as the node's account, which cannot use "
            "the jobs bucket. Add --no-host-network if they need it."
        )
    elif job.slices > 1:
        found += _between_slices(job)
    if job.unused_fabric:
        found.append(
            "These H100s reach each other's nodes over the ordinary network, which is much slower "
            f"than GPUDirect-{job.unused_fabric}. For that, add Google's NCCL plugin and sidecar."
            + (" The sidecar needs `trusted: true` on the team." if job.confined else "")
        )
    if NCCL_PLUGIN[0] in job.volumes:
        found.append(
            "For RDMA, run your command in a shell, after "
            "`source /usr/local/gib/scripts/set_nccl_env.sh`."
        )
    return found


def _between_slices(job: Job) -> list[str]:
    """What staying off the host's network costs, and how to get that back."""
    if job.nics:
        return [
            "The pods stay off the host's network, and claim the node's other interfaces. To use "
            "them between slices, add --megascale_grpc_interface_prefixes=eth1,eth2,lo to "
            "LIBTPU_INIT_ARGS."
        ]
    if not job.wish.host_network:
        return []
    own_identity = job.service_account or job.wish.mounts
    why = "they would lose the team's identity" if own_identity else "the node's credentials are"
    note = f"The pods stay off the host's network, where {why}. That is slower between slices."
    if job.pool.accelerator and job.pool.accelerator.name in ("v6e", "tpu7x"):
        note += " With `extra_networks: true` on the pool, they get interfaces of their own."
    if not own_identity:
        note += " `trusted: true` on the team puts them on the host's network."
    return [note]
