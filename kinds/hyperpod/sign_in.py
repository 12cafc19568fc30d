"""How a person signs in to a HyperPod cluster."""

import shlex

from accelfleet.config.fleet import FleetSpec
from accelfleet.config.hyperpod.slurm import SlurmSpec
from accelfleet.config.outputs import ClusterOutputs
from accelfleet.kinds.aws import sign_in
from accelfleet.kinds.sign_in import SignIn


def of(fleet: FleetSpec, cluster: str, team: str | None, deployed: ClusterOutputs) -> SignIn:
    if isinstance(spec := fleet.clusters[cluster], SlurmSpec):
        return _to_slurm(spec, deployed)
    return sign_in.of(fleet, cluster, team, deployed)


def _to_slurm(spec: SlurmSpec, deployed: ClusterOutputs) -> SignIn:
    """A shell on a login node, or else on the controller."""
    ranked = (
        key
        for role in ("login", "controller")
        for key, pool in spec.pools.items()
        if pool.role == role and pool.nodes.max
    )
    key = next(ranked)
    group, region = spec.pools[key].group_name(key), ["--region", deployed.location]
    running = f"InstanceGroupName=='{group}'&&InstanceStatus.Status=='Running'"
    find = shlex.join(
        ["aws", "sagemaker", "list-cluster-nodes", "--cluster-name", deployed.name, *region]
    )
    find += f' --query "ClusterNodeSummaries[?{running}].[InstanceId]" --output text | head -n 1'
    start = ["aws", "ssm", "start-session", *region, "--target"]
    start.append(f"{deployed.ssm_target_prefix}{group}-")
    notes = [
        "You need sagemaker:ListClusterNodes, ssm:StartSession and the Session Manager plugin.",
        "Run the other lines in that shell. If the node lacks accelfleet, run `job` on your own "
        "machine, and paste the script into `sbatch`.",
    ]
    return SignIn(f'{shlex.join(start)}"$({find})"', None, notes)
