"""What a job finds on a pool's nodes, beyond the slots that every pool has."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Hosting:
    partition: str | None = None
    """On Slurm, where a job is a script and not a pod."""
    partners: Mapping[str, str] = field(default_factory=dict)
    """The other pools of that partition, with their machines."""
    node_prefix: str | None = None
    """What comes before a machine's id in its node's name, where the name is made from the id."""
    gpu_driver: str | None = None
    """The folder of the GPU driver's libraries, where a pod must name it to the loader."""
    split_gpus: bool = False
    """A pod gets a MIG partition or a time share, even where one partition fills the GPU."""
    jobset: bool = False
    """Its cluster has JobSet."""
    filesystem: bool = False
    buckets: Mapping[str, str | None] | None = None
    """Where pods can mount buckets: each of the cluster's by its purpose, if its name is known."""
    bucket_claim: bool | None = None
    """Whether teams have a claim on the jobs bucket. None where they cannot be given one."""
    fabric: str | None = None
    """The fast network that its machines have, where a pod must claim that."""
    fabric_attached: bool = False
    nccl_plugin: bool = False
    """Its nodes have NCCL's plugin for that network."""
    extra_networks: bool = False
