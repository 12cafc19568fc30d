"""What runs on a HyperPod cluster once it has nodes. `opts` must wait for those."""

import pulumi
from pulumi_aws import amp, eks
from pulumi_kubernetes.apiextensions import CustomResource

from accelfleet.catalog.ec2 import Ec2Type
from accelfleet.components.aws.control_plane import ON_SYSTEM, ControlPlane, PodIdentity
from accelfleet.components.aws.hyperpod import controllers
from accelfleet.components.aws.iam import allow, managed
from accelfleet.config.aws.kubernetes import INSTANCE_TYPE_LABEL
from accelfleet.config.hyperpod.pool import HyperPodPoolSpec

CONSOLE_TAG = {"SageMaker": "true"}
"""AWS's managed policies and console act only on what carries this."""
_KARPENTER_GROUP = "karpenter.sagemaker.amazonaws.com"


def training_operator(
    name: str,
    plane: ControlPlane,
    opts: pulumi.ResourceOptions,
    *,
    pinned: bool,
    system_pool: bool = True,
) -> None:
    """Install the training operator.

    `pinned` moves a cert-manager that is installed already too, and waits for its webhook.
    """
    where = ON_SYSTEM if system_pool else {"nodeSelector": {"kubernetes.io/os": "linux"}}
    placement = where | {"webhook": where, "cainjector": where}
    moved = pinned or not system_pool
    certificates = plane.install(
        "cert-manager", placement=placement, configuration=placement if moved else None, opts=opts
    )
    if pinned and certificates and isinstance(addon := certificates[0], eks.Addon):
        after = opts.merge(pulumi.ResourceOptions(depends_on=[addon], deleted_with=addon))
        webhook = controllers.CERT_MANAGER
        certificates.append(controllers.patch(f"{name}.cert-manager", webhook, addon.arn, after))
    identity = PodIdentity(
        # Some releases of the add-on refuse an association of their own.
        namespace="aws-hyperpod",
        service_account="hp-training-operator-controller-manager",
        policies=managed(plane.aws, "AmazonSageMakerHyperPodTrainingOperatorAccess"),
    )
    plane.install(
        "amazon-sagemaker-hyperpod-training-operator",
        identity=identity,
        opts=pulumi.ResourceOptions.merge(opts, pulumi.ResourceOptions(depends_on=certificates)),
    )


def observability(
    name: str, plane: ControlPlane, account: str, protect: bool, opts: pulumi.ResourceOptions
) -> amp.Workspace:
    workspace = amp.Workspace(
        name,
        alias=name,
        tags=CONSOLE_TAG | dict(plane.tags or {}),
        opts=pulumi.ResourceOptions.merge(opts, pulumi.ResourceOptions(protect=protect or None)),
    )
    logs = f"arn:{plane.aws.partition}:logs:{plane.aws.region}:{account}:log-group"
    identity = PodIdentity(
        service_account="hyperpod-observability-operator-otel-collector",
        statements=[
            allow("aps:RemoteWrite", workspace.arn),
            allow("logs:DescribeLogGroups", "*"),  # It takes no narrower resource.
            allow(
                """logs:CreateLogGroup logs:CreateLogStream logs:DescribeLogStreams
                logs:PutLogEvents""",
                f"{logs}:/aws/sagemaker/Clusters/*",
            ),
        ],
    )
    target = {"prometheusEndpoint": workspace.prometheus_endpoint, "arn": workspace.arn}
    plane.install(
        "amazon-sagemaker-hyperpod-observability",
        identity=identity,
        configuration={"ampWorkspace": target},
        opts=opts,
    )
    return workspace


def node_pool(
    cluster: str, name: str, pool: HyperPodPoolSpec, machine: Ec2Type, opts: pulumi.ResourceOptions
) -> CustomResource:
    """Karpenter's objects for one instance group."""
    name = pool.first_name(name)
    node_class = CustomResource(
        f"{cluster}.{name}",
        api_version=f"{_KARPENTER_GROUP}/v1",
        kind="HyperpodNodeClass",
        metadata={"name": name},
        spec={"instanceGroups": [pool.group_name(name)]},
        opts=opts,
    )
    node = {
        "nodeClassRef": {"group": _KARPENTER_GROUP, "kind": "HyperpodNodeClass", "name": name},
        "requirements": [{"key": INSTANCE_TYPE_LABEL, "operator": "Exists"}],
        "taints": [taint.model_dump() for taint in pool.taints],
        "expireAfter": "Never",
    }
    # A NodePool counts resources, not nodes.
    limits = {"cpu": str(pool.nodes.max * pool.node(machine).vcpus)}
    # The default would evict a training job to pack nodes more tightly.
    disruption: dict[str, object] = {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "10m"}
    if pool.drain:
        # A taint in the template would make every node again, so only the instance group has it.
        # Karpenter is to start no node, and to replace none for having that taint.
        limits["memory"] = "0"
        disruption["budgets"] = [{"nodes": "0", "reasons": ["Drifted"]}]
    # `expire` lowers the limit. A time that is then put off must send it again, and prevail.
    ending = {"accelfleet.io/expires": str(pool.expires), "pulumi.com/patchForce": "true"}
    return CustomResource(
        f"{cluster}.{name}",
        api_version="karpenter.sh/v1",
        kind="NodePool",
        metadata={"name": name, "annotations": ending} if pool.expires else {"name": name},
        spec={
            "template": {"metadata": {"labels": pool.node_labels(name, machine)}, "spec": node},
            "limits": limits,
            "disruption": disruption,
        },
        opts=pulumi.ResourceOptions.merge(opts, pulumi.ResourceOptions(depends_on=[node_class])),
    )
