"""What HyperPod, and the chart of it that accelfleet pins, can run."""

from accelfleet.catalog.kubernetes import minor

KUBERNETES_MINORS = range(30, 36)
"""From the SageMaker guide's "Getting started with Amazon EKS support in SageMaker HyperPod"."""

LEAST_TIERED_STORAGE = 20
"""A percentage, from the guide's set-up of managed tiered checkpointing. The API model has 0."""

# The two lists are fixed in the templates of aws/sagemaker-hyperpod-cli v3.9.0.
_NEURON_PLUGIN = ("inf2", "trn1", "trn1n", "trn2.48xlarge")
_HEALTH_AGENT = (
    *("g5", "g6", "g6e", "g7e", "gr6"),
    *("p4d", "p4de", "p5", "p5e", "p5en", "p6-b200", "p6-b300", "p6e-gb200"),
    *("inf2", "trn1.32xlarge", "trn1n", "trn2"),
)


def has_neuron_plugin(instance_type: str) -> bool:
    return _listed(instance_type, _NEURON_PLUGIN)


def has_health_agent(instance_type: str) -> bool:
    return _listed(instance_type, _HEALTH_AGENT)


def _listed(instance_type: str, names: tuple[str, ...]) -> bool:
    return instance_type in names or instance_type.partition(".")[0] in names


def version_fault(version: str) -> str | None:
    if minor(version) in KUBERNETES_MINORS:
        return None
    first, last = KUBERNETES_MINORS[0], KUBERNETES_MINORS[-1]
    return f"HyperPod supports Kubernetes 1.{first} to 1.{last}, not {version}. Use one of those."
