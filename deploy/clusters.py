"""The Kubernetes clusters of a stack."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import yaml

from accelfleet import kinds
from accelfleet.clouds.clients import Clouds
from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.kubernetes import Kubernetes
from accelfleet.deploy.engine.reading_only import as_oneself
from accelfleet.deploy.engine.run import Engine
from accelfleet.deploy.engine.state import State
from accelfleet.kinds.holding import Resource
from accelfleet.kinds.live import GONE
from accelfleet.plan.steps import parents_of

_UNREACHABLE = "PULUMI_K8S_DELETE_UNREACHABLE"


def kubernetes_of(state: State) -> dict[str, Kubernetes]:
    """The clients of the Kubernetes clusters, by the fleet's name for each cluster, as the identity
    that deployed it.

    Slurm has none.

    The providers have the kubeconfigs even after a failed `up`, which leaves no outputs.
    """
    parents = parents_of(state.resources)
    types = {resource.urn: resource.type for resource in state.resources}
    found = {}
    for one in state.resources:
        # pulumi-eks has a provider of its own, which leaves the fleet's profile out.
        ours = types.get(one.parent, "").startswith("accelfleet:")
        if one.type == "pulumi:providers:kubernetes" and ours:
            first = kinds.owner_of(one.urn, parents)
            if first and (reader := reader_of(one)):
                found[one.names.get(first, first)] = reader
    return found


def reader_of(provider: Resource) -> Kubernetes | None:
    """The cluster of a Kubernetes provider, if that has a kubeconfig, and not the path of one."""
    config = provider.inputs.get("kubeconfig")
    with suppress(yaml.YAMLError):
        config = yaml.safe_load(config) if isinstance(config, str) else config
    return Kubernetes(as_oneself(config)) if config and isinstance(config, dict) else None


@contextmanager
def forgetting_the_gone(engine: Engine, state: State, clouds: Clouds) -> Iterator[None]:
    """Let the provider drop the objects of a cluster that somebody has deleted by hand.

    Its switch is for any cluster that does not answer, so it is on only if all the others do.
    """
    planes = [one for one in state.holdings if one.sort.role == "cluster" and one.sort.created]
    live = kinds.read_all(clouds, planes)
    gone = {one.name for one in planes if one.key in live and live[one.key].status == GONE}
    if gone and all(_answers(api) for n, api in kubernetes_of(state).items() if n not in gone):
        engine.env[_UNREACHABLE] = "true"
    try:
        yield
    finally:
        engine.env.pop(_UNREACHABLE, None)


def _answers(api: Kubernetes) -> bool:
    with suppress(CloudError):
        api.listed("v1", "namespaces")
        return True
    return False
