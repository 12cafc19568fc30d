"""A job as a script for sbatch."""

import shlex

from accelfleet.jobs import rendezvous
from accelfleet.jobs.job import Job

_FIRST_HOST = "${first_host}"


def sbatch_script(job: Job) -> str:
    flags = [
        f"--job-name={job.name}",
        f"--partition={job.partition}",
        f"--nodes={job.pods}",
        *([f"--nodelist={','.join(job.on_nodes)}"] if job.on_nodes else []),
        "--ntasks-per-node=1",
        *(job.slot_class.sbatch or []),
        *([f"--time={_clock(job.time_limit)}"] if job.time_limit else []),
        # A job that loses a node starts again, and keeps the log of its first try.
        "--requeue",
        "--open-mode=append",
    ]
    lines = ["#!/bin/bash", *(f"#SBATCH {flag}" for flag in flags), "", *_exports(job), ""]
    lines += [*_task(job), ""]
    run = "srun --export=ALL /bin/bash -c accelfleet_task"
    if job.restarts:
        lines += [f"for _ in {{0..{job.restarts}}}; do", f"  {run} && exit", "done"]
    else:
        lines.append(run)
    return "\n".join(lines) + "\n"


def _clock(seconds: int) -> str:
    """A duration in Slurm's form, DAYS-HH:MM:SS. Slurm rounds it up to a minute."""
    days, rest = divmod(seconds, 86400)
    clock = f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"
    return f"{days}-{clock}" if days else clock


def _exports(job: Job) -> list[str]:
    ours = {
        # One failed task ends them all. Some releases of srun do not inherit --cpus-per-task.
        "SLURM_KILL_BAD_EXIT": "1",
        "SRUN_CPUS_PER_TASK": "${SLURM_CPUS_PER_TASK}",
        # NCCL could otherwise choose the link-local interface of HyperPod's agent.
        "NCCL_SOCKET_IFNAME": "${NCCL_SOCKET_IFNAME:-^docker,lo,veth}",
        **rendezvous.variables(job, _FIRST_HOST),
    }
    find = ['first_host=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)']
    # A step gets the GPUs of a whole node only if it asks, and may ask only where they are counted.
    claim = ['[ -z "$SLURM_GPUS_ON_NODE" ] || export SLURM_GRES="gpu:$SLURM_GPUS_ON_NODE"']
    return [
        *(find if job.pods > 1 else []),
        *(claim if job.pool.accelerator else []),
        *(f'export {name}="{value}"' for name, value in ours.items()),
    ]


def _task(job: Job) -> list[str]:
    """What each task runs, as a function.

    Only the task knows its node's index. And so neither this shell nor srun reads the user's
    variables or command as its own.
    """
    values = dict.fromkeys(rendezvous.ranks(job), '"$SLURM_NODEID"')
    values |= {name: _quoted(value) for name, value in job.wish.variables().items()}
    return [
        "accelfleet_task() {",
        *(f"  export {name}={value}" for name, value in values.items()),
        f"  exec -- {' '.join(map(_quoted, job.command))}",
        "}",
        "export -f accelfleet_task",
    ]


def _quoted(text: str) -> str:
    """Quote text for bash. sbatch refuses a script that has a Windows line ending in it."""
    return "$'\\r'".join(map(shlex.quote, text.split("\r")))
