"""A HyperPod cluster that Slurm orchestrates."""

from collections.abc import Iterator
from typing import Literal

from accelfleet.config.base import Name, Problem
from accelfleet.config.hyperpod.cluster import HyperPodClusterSpec
from accelfleet.config.hyperpod.pool import SlurmPoolSpec


class SlurmSpec(HyperPodClusterSpec):
    """HyperPod with Slurm."""

    kind: Literal["hyperpod-slurm"] = "hyperpod-slurm"
    """`hyperpod-slurm`."""
    pools: dict[Name, SlurmPoolSpec]
    """The pools, by name. One must have `role: controller`."""
    slurm_config: Literal["api", "scripts"] = "api"
    """What assigns Slurm's roles and partitions."""

    @property
    def suits_continuous(self) -> bool:
        return self.slurm_config == "api" and super().suits_continuous

    @property
    def all_pools(self) -> dict[str, SlurmPoolSpec]:
        return self.pools

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if self.network.public_subnets:
            message = "Only an EKS control plane uses public subnets. Remove them."
            yield Problem(("network", "public_subnets"), message)
        if self.slurm_config == "api":
            yield from self._role_problems()
        elif self.filesystem:
            yield Problem(
                ("filesystem",),
                "With `slurm_config: scripts`, provisioning_parameters.json names the file system "
                "to mount. Name one of your own there, and remove this key.",
            )

    def warnings(self) -> Iterator[Problem]:
        yield from super().warnings()
        if self.slurm_config == "scripts" and not any(
            self.scripts or pool.scripts or "LifeCycleConfig" in pool.overrides
            for pool in self.pools.values()
        ):
            yield Problem(("slurm_config",), "No pool has scripts. Add `scripts`, or remove this.")

    def _role_problems(self) -> Iterator[Problem]:
        controllers = [name for name, pool in self.pools.items() if pool.role == "controller"]
        for name in controllers:
            if (count := self.pools[name].nodes.max) != 1:
                message = f"Slurm has one controller, not {count}. Use 1."
                yield Problem(("pools", name, "nodes"), message)
        configs = (pool.overrides.get("SlurmConfig") or {} for pool in self.pools.values())
        if not (controllers or any(one.get("NodeType") == "Controller" for one in configs)):
            yield Problem(
                ("pools",),
                "Slurm needs a controller. Add a pool such as "
                "`head: {machine: ml.m5.4xlarge, nodes: 1, role: controller}`.",
            )
        for name in controllers[1:]:
            message = (
                f"{controllers[0]!r} is the controller already. Give this pool `role: login` "
                "or `role: compute`."
            )
            yield Problem(("pools", name, "role"), message)
