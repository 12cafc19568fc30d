"""Empty a node group that has expired, and keep it empty.

EKS refuses a maximum of 0, and Cluster Autoscaler fills any that is higher. So the sizes go to Auto
Scaling, as those of the pool's scheduled action do, and EKS takes them over from there.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from accelfleet.clouds.errors import Busy, CloudError
from accelfleet.config.data import Json
from accelfleet.kinds.eks import health, live
from accelfleet.kinds.eks.holdings import GROUP
from accelfleet.kinds.holding import Holding

if TYPE_CHECKING:
    from accelfleet.clouds.clients import Clouds


def unreleased(clouds: Clouds, pool: Holding) -> bool:
    described = live.describe(clouds, GROUP, pool.place) or {}
    if described.get("status") in ("CREATING", "DELETING"):
        return bool(described["status"] == "CREATING")
    groups = live.scaling_groups(clouds, pool.place, described)
    return any(_may_have_nodes(group, pool) or _obstacle(group) for group in groups)


def release(clouds: Clouds, pool: Holding) -> None:
    described = live.describe(clouds, GROUP, pool.place) or {}
    # EKS sets the sizes itself meanwhile, and would put them back.
    if described.get("status") in ("CREATING", "UPDATING"):
        raise Busy(f"its node group is {described['status']}")
    for group in live.scaling_groups(clouds, pool.place, described):
        if _may_have_nodes(group, pool):
            _empty(clouds, pool, group["AutoScalingGroupName"])
        if obstacle := _obstacle(group):
            raise CloudError(obstacle)


def _may_have_nodes(group: Json, pool: Holding) -> bool:
    """Only an autoscaler makes use of the maximum. `up` leaves an empty pool with one of 1."""
    return bool(group["DesiredCapacity"] or (pool.fixed_size is None and group["MaxSize"]))


def _empty(clouds: Clouds, pool: Holding, name: str) -> None:
    sizes = {"MinSize": 0, "MaxSize": 0, "DesiredCapacity": 0}
    try:
        aws = clouds.aws(pool.place)
        aws.call("autoscaling", "UpdateAutoScalingGroup", AutoScalingGroupName=name, **sizes)
    except CloudError as error:
        if error.code in ("ScalingActivityInProgress", "ResourceContention"):
            raise Busy(str(error)) from None
        raise


def _obstacle(group: Json) -> str | None:
    """Why Auto Scaling would leave instances running, whatever the sizes."""
    name, instances = group["AutoScalingGroupName"], group.get("Instances", [])
    running = [one for one in instances if not one["LifecycleState"].startswith("Terminat")]
    if running and "Terminate" in health.suspended(group):
        return f"The process Terminate is suspended on the Auto Scaling group {name}. Resume it."
    kept = [
        one["InstanceId"]
        for one in running
        if one.get("ProtectedFromScaleIn") or one["LifecycleState"].endswith("Standby")
    ]
    if kept:
        return (
            "Auto Scaling does not end an instance that is in standby or protected from scale-in. "
            f"Terminate {', '.join(kept)} yourself."
        )
    return None
