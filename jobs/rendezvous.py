"""The variables by which the processes of a job find each other, on Kubernetes and on Slurm.

torchrun reads each of its options from `PET_<OPTION>` (torch/distributed/argparse_util.py). JAX
reads the coordinator and the device ids (jax/_src/distributed.py), and is passed the others.
"""

from accelfleet.jobs.job import Job

_TORCH_PORT, _JAX_PORT = 29500, 29501
_NEURON_CORES = {"Inferentia": 4, "Inferentia2": 2, "Trainium": 2, "Trainium2": 4}
"""The logical cores of one device, each of which runs a process."""


def patience(job: Job) -> int:
    """The seconds that a process waits for its peers.

    That covers a new node and its image with room to spare, and a queued job's week in the queue.
    """
    return 3600 * (168 if job.pool.capacity == "queued" else 2)


def variables(job: Job, first_host: str) -> dict[str, str]:
    """Those that are the same for all of the job's pods. GKE sets a TPU slice's own."""
    if job.pool.slices:
        multislice = {
            "MEGASCALE_NUM_SLICES": str(job.slices),
            "MEGASCALE_COORDINATOR_ADDRESS": first_host,
            "JAX_INITIALIZATION_TIMEOUT": str(patience(job)),
        }
        return multislice if job.slices > 1 else {}
    found = {"PET_NNODES": str(job.pods)}
    if processes := _processes(job):
        found["PET_NPROC_PER_NODE"] = str(processes)
    if job.pods == 1:
        return found
    found |= {
        "PET_MASTER_ADDR": first_host,
        "PET_MASTER_PORT": str(_TORCH_PORT),
        # The first is for the static rendezvous, and the second for `--rdzv-backend=c10d`.
        "PET_RDZV_CONF": f"timeout={patience(job)},join_timeout={patience(job)}",
        # For one process to a pod, with no launcher. torchrun sets its own in their place.
        "MASTER_ADDR": first_host,
        "MASTER_PORT": str(_TORCH_PORT),
        "WORLD_SIZE": str(job.pods),
        "JAX_COORDINATOR_ADDRESS": f"{first_host}:{_JAX_PORT}",
        "JAX_NUM_PROCESSES": str(job.pods),
        "JAX_INITIALIZATION_TIMEOUT": str(patience(job)),
    }
    if job.partition and job.pool.accelerator and job.pool.accelerator.type == "gpu":
        # Under Slurm, JAX would otherwise take one GPU for each task.
        found["JAX_LOCAL_DEVICE_IDS"] = ",".join(map(str, range(job.slot_class.slots)))
    return found


def ranks(job: Job) -> list[str]:
    """The variables that hold the index of a pod or a Slurm task."""
    if job.pool.slices or job.pods == 1:
        return []
    return ["PET_NODE_RANK", "NODE_RANK", "RANK", "JAX_PROCESS_ID"]


def _processes(job: Job) -> int | None:
    """How many processes run on each node. None for a Neuron device whose cores we do not know."""
    devices = job.pool.accelerator
    if devices is None:
        return 1
    each = _NEURON_CORES.get(devices.name) if devices.type == "neuron" else 1
    return each and each * job.slot_class.slots
