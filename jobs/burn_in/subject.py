"""The pool that is tested, and the jobs that run the probe on it."""

import json
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import Self

from accelfleet import kinds
from accelfleet.catalog.nodes import DEVICES, EFA
from accelfleet.config.cluster import SYSTEM_POOL
from accelfleet.config.data import Json, digest
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.outputs import PoolOutputs
from accelfleet.config.teams import hosts_per_slice
from accelfleet.jobs.burn_in import probe
from accelfleet.jobs.burn_in.logs import NODE_NAME, Measure
from accelfleet.jobs.burn_in.marks import GIB, MIB, PassMark, marks_of
from accelfleet.jobs.job import Job, plan
from accelfleet.jobs.options import JobError, Wish, pick
from accelfleet.jobs.volumes import NCCL_PLUGIN
from accelfleet.kinds.hosting import Hosting

TIME_LIMIT = 45 * 60
"""Seconds for one job, most of which are for a new node to pull the image."""
NAMESPACE = "default"
PRINTED_LABEL = "accelfleet.io/burn-in"
_KEEP_PRINTED = 24 * 3600
_CPU_IMAGE = "pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime"
_GPU_IMAGE = "nvcr.io/nvidia/pytorch:25.06-py3"
_EFA_IMAGE = (
    "public.ecr.aws/deep-learning-containers/pytorch-training:2.8.0-gpu-py312-cu129-ubuntu22.04-ec2"
)
"""NCCL uses EFA only through a plugin, which this one has."""
_TPU_IMAGE = "us-docker.pkg.dev/cloud-tpu-images/jax-ai-image/tpu:latest"
_WITH_RDMA = ["bash", "-c", 'source /usr/local/gib/scripts/set_nccl_env.sh && exec "$@"', "bash"]
_INSTANCE = r"i-[0-9a-f]{8,17}"


@dataclass(frozen=True)
class Subject:
    """A pool that the probe can test. Get one from `of`."""

    fleet: FleetSpec
    name: str
    """`cluster/pool`, as the file has it today."""
    pool: PoolOutputs
    on_slurm: bool
    efa: bool

    @classmethod
    def of(cls, fleet: FleetSpec, name: str) -> Self:
        """Raises JobError for a pool on which the probe could not give a true result."""
        if name.removeprefix("tpu_requests/") in fleet.tpu_requests:
            raise JobError(
                f"{name} is a TPU request, which has no Kubernetes or Slurm to run a job, so "
                "burn-in cannot test it. It tests TPUs in a GKE pool."
            )
        pools = {key: one for key, one in fleet.named_pools().items() if one.slots}
        pool = pick("a pool that runs jobs", name, pools)
        if why := _obstacle(name, pool, _hosting(fleet, name)):
            raise JobError(f"burn-in cannot test {name}: {why}")
        job = plan(fleet, _wish(name, pool, hosts_per_slice(pool)), queued=False)
        asked = job.slot_class.resources.requests if job.slot_class.resources else {}
        return cls(fleet, name, pool, bool(job.partition), bool(job.partition) or EFA in asked)

    @property
    def key(self) -> str:
        """The pool in a log. A rename does not change it."""
        cluster, _, own = self.name.partition("/")
        first = self.fleet.clusters[cluster].first_name(cluster)
        return f"{self.fleet.name}/{first}/{self.pool.renamed_from or own}"

    @property
    def label(self) -> str:
        """The same, as the value of a label."""
        return digest(self.key)[:16]

    @property
    def devices(self) -> int:
        return self.pool.accelerator.per_node if self.pool.accelerator else 0

    @property
    def resource(self) -> str | None:
        """Kubernetes' name for its devices."""
        return DEVICES[self.pool.accelerator.type] if self.pool.accelerator else None

    @property
    def hosts(self) -> int:
        """Of one TPU slice. Any other node stands alone."""
        return hosts_per_slice(self.pool)

    @property
    def paired(self) -> bool:
        """Whether its nodes are tested in pairs. A TPU slice is tested by itself."""
        return not self.pool.slices and self.pool.nodes.max > 1

    @property
    def marks(self) -> dict[Measure, PassMark]:
        return marks_of(self.pool, self.efa)

    @property
    def sizes(self) -> dict[Measure, int]:
        """The all-reduces that a node must pass, with the bytes of each one's message."""
        found: dict[Measure, int] = {}
        if self.hosts > 1:
            found["all_reduce_slice"] = 256 * MIB
        elif self.devices > 1:
            found["all_reduce_node"] = 256 * MIB
        if self.paired:
            found["all_reduce_pair"] = (
                GIB if self.devices > 1 else (256 if self.devices else 4) * MIB
            )
        return found | {test: mark.bytes for test, mark in self.marks.items() if test in found}

    @property
    def speeds(self) -> list[Measure]:
        """All that is measured against a mark or the median."""
        copies: list[Measure] = ["copy_from_host"] if self.devices else []
        return ["matmul", "copy_on_device", *copies, *self.sizes]

    @property
    def image(self) -> str:
        if self.pool.slices:
            return _TPU_IMAGE
        return _CPU_IMAGE if not self.devices else _EFA_IMAGE if self.efa else _GPU_IMAGE

    def require_kubernetes(self) -> None:
        if self.on_slurm:
            raise JobError(
                f"{self.name} is on Slurm, where accelfleet submits no job. Give the script from "
                "`burn-in --print` to sbatch, and its log to `burn-in --read`."
            )

    def job(
        self,
        name: str,
        count: int,
        nodes: Sequence[str],
        tags: Mapping[str, str],
        *,
        image: str | None = None,
        env: Sequence[str] = (),
        namespace: str | None = None,
        team: str | None = None,
    ) -> Job:
        """The probe on `count` whole nodes, which are among `nodes` if any are named.

        Without a team it is in no queue, so Kueue stops no job to make room for it.
        """
        asked: Json = {"pool": self.key, "job": name, "nodes": count, "devices": self.devices}
        asked |= {"jax": bool(self.pool.slices)} | {str(k): v for k, v in self.sizes.items()}
        source = files("accelfleet.jobs.burn_in").joinpath("probe.py").read_text("utf-8")
        wish = replace(
            _wish(self.name, self.pool, count),
            name=name,
            team=team,
            image=image if self.on_slurm or image is not None else self.image,
            command=["python3", "-c", source],
            env=[*env, f"{probe.SETTINGS}={json.dumps(asked)}"],
        )
        _check_namespace(namespace, team, self.on_slurm)
        job = plan(self.fleet, wish, queued=team is not None)
        return replace(
            job,
            command=[*_WITH_RDMA * (NCCL_PLUGIN[0] in job.volumes), *job.command],
            namespace=job.namespace or namespace or NAMESPACE,
            on_nodes=nodes,
            node_variable=probe.NODE,
            tags=dict(tags),
            keep_seconds=_KEEP_PRINTED,
        )

    def printed(
        self,
        nodes: Sequence[str] = (),
        *,
        image: str | None = None,
        env: Sequence[str] = (),
        namespace: str | None = None,
        team: str | None = None,
    ) -> list[Job]:
        """The jobs that test the pool with no help: one that pairs its own nodes, or one a slice.

        They take the named nodes, or else as many as the pool always has.
        """
        names = list(dict.fromkeys(map(self.node_name, nodes)))
        count = len(names) or self.pool.nodes.min or min(self.pool.nodes.max, 3 * self.hosts)
        if count % self.hosts:
            raise JobError(
                f"A slice of {self.name} is tested whole. Name all {self.hosts} nodes of each, one "
                "slice after another, or leave out --node."
            )
        size, run = self.hosts if self.pool.slices else count, f"burn-in-{secrets.token_hex(3)}"
        return [
            self.job(
                run if size == count else f"{run}-{start // size}",
                size,
                names[start : start + size],
                {PRINTED_LABEL: run},
                image=image,
                env=env,
                namespace=namespace,
                team=team,
            )
            for start in range(0, count, size)
        ]

    def node_name(self, given: str) -> str:
        """What Kubernetes or Slurm calls a node, as far as that is known offline."""
        if not re.fullmatch(NODE_NAME, given):
            raise JobError(f"{given!r} is not the name of a node. Give one to each --node.")
        if not re.fullmatch(_INSTANCE, given):
            return given
        host = _hosting(self.fleet, self.name)
        if host.node_prefix is None:
            where = "sinfo -N" if self.on_slurm else "accelfleet nodes --json"
            raise JobError(
                f"{given} is a machine's id, and a job finds a node by its name. Offline, give "
                f"--node the name that `{where}` shows."
            )
        return host.node_prefix + given


def _wish(name: str, pool: PoolOutputs, count: int) -> Wish:
    slices, nodes = (1, None) if pool.slices else (None, count)
    assert pool.slots
    whole = pool.slots.classes[-1].id
    return Wish(name, slot_class=whole, nodes=nodes, slices=slices, time_limit=TIME_LIMIT)


def _hosting(fleet: FleetSpec, name: str) -> Hosting:
    cluster, _, own = name.partition("/")
    return kinds.named(fleet.clusters[cluster].kind).hosting(fleet, cluster, own)


def _obstacle(name: str, pool: PoolOutputs, host: Hosting) -> str | None:
    devices = pool.accelerator
    if name.partition("/")[2] == SYSTEM_POOL:
        return "its nodes run the cluster's controllers, and are never idle. Name another pool."
    if pool.capacity == "queued":
        return (
            "its nodes are made for one job and go with it, so none is ever idle. Name a pool "
            "that keeps its nodes."
        )
    if devices and devices.type == "neuron":
        return (
            f"the probe does not run on {devices.name}. On HyperPod, the pool's `health_checks` "
            "test it."
        )
    if host.split_gpus:
        return (
            "its GPUs are split or shared, so one job cannot measure them whole. Test the pool "
            "before you set `mig` or `time_sharing`."
        )
    return None


def _check_namespace(namespace: str | None, team: str | None, on_slurm: bool) -> None:
    if namespace is None:
        return
    if on_slurm or team is not None:
        why = "Slurm has no namespaces" if on_slurm else "A team has its own namespace"
        raise JobError(f"{why}. Leave out --namespace.")
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", namespace):
        raise JobError(
            f"{namespace!r} is not a namespace. Use lower-case letters, digits and inner hyphens."
        )
