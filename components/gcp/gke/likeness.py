"""A live node pool in the provider's words: the inputs that would make another like it."""

import inspect
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, ForwardRef, Union, get_args, get_origin

from pulumi_gcp import container

from accelfleet.config.data import Json, at, items_at
from accelfleet.config.gke.overrides import camel

_COPIED = ("networkConfig", "placementPolicy", "queuedProvisioning", "upgradeSettings")
_RESPELLED = """accelerators bootDisk effectiveCgroupMode gpuDirectConfig labels loggingConfig
    resourceManagerTags taints"""


@cache
def fields_of(block: str) -> dict[str, Any]:
    """The arguments of one of the SDK's classes, with their types."""
    arguments = inspect.signature(getattr(container, block)).parameters
    return {camel(name): argument.annotation for name, argument in arguments.items()}


def inputs_like(pool: Json) -> tuple[Json, list[str]]:
    """All but its name, size, labels and taints. Then the settings that the provider lacks."""
    network = dict(pool.get("networkConfig", {}))
    # GKE derives these.
    for key in ("podIpv4CidrBlock", "podIpv4RangeUtilization", "networkTierConfig"):
        network.pop(key, None)
    if network.get("acceleratorNetworkProfile"):
        network.pop("additionalNodeNetworkConfigs", None)
    network["additionalPodNetworkConfigs"] = [
        one | {"maxPodsPerNode": at(one, "maxPodsPerNode.maxPodsPerNode")}
        for one in network.get("additionalPodNetworkConfigs", [])
    ]
    given = {key: pool.get(key) for key in _COPIED} | {
        "networkConfig": {"enablePrivateNodes": False} | network,
        "nodeLocations": pool.get("locations"),
        "maxPodsPerNode": at(pool, "maxPodsConstraint.maxPodsPerNode"),
        "nodeConfig": _node_config(pool.get("config", {})),
    }
    if placement := given["placementPolicy"]:
        given["placementPolicy"] = {"type": ""} | placement
    lacking: list[str] = []
    return _fitted(ForwardRef("NodePoolArgs"), given, "", lacking), lacking


def _node_config(config: Json) -> Json:
    linux, labels = dict(config.get("linuxNodeConfig", {})), config.get("resourceLabels", {})
    linux["hugepagesConfig"] = linux.pop("hugepages", None)
    disk = {k: v for k, v in config.get("bootDisk", {}).items() if k.startswith("provisioned")}
    return {key: value for key, value in config.items() if key not in _RESPELLED.split()} | {
        "bootDisk": disk,
        "gpudirectStrategy": at(config, "gpuDirectConfig.gpuDirectStrategy"),
        "guestAccelerators": [
            {key: value for key, value in card.items() if not key.startswith("accelerator")}
            | {"type": card["acceleratorType"], "count": card["acceleratorCount"]}
            for card in items_at(config, "accelerators")
        ],
        "linuxNodeConfig": linux,
        "loggingVariant": at(config, "loggingConfig.variantConfig.variant"),
        "resourceLabels": {k: v for k, v in labels.items() if not k.startswith("goog-gke")},
        "resourceManagerTags": at(config, "resourceManagerTags.tags"),
    }


def _fitted(kind: Any, value: Any, path: str, lacking: list[str]) -> Any:
    """A value as the SDK types it. The API writes an int64 as text, and leaves out a false."""
    # An Input is a union whose first member is the plain type.
    while get_origin(kind) is Union:
        kind = get_args(kind)[0]
    if get_origin(kind) is Sequence:
        items = value if isinstance(value, list) else [value]
        return [_fitted(get_args(kind)[0], item, path, lacking) for item in items]
    if kind is int and isinstance(value, str):
        return int(value)
    if get_origin(kind) is Mapping or not isinstance(kind, ForwardRef):
        return value
    fields, block = fields_of(kind.__forward_arg__), {}
    for key, item in value.items():
        if item in (None, {}, []):
            continue
        if key not in fields:
            lacking.append(f"{path}{key}")
        elif (fitted := _fitted(fields[key], item, f"{path}{key}.", lacking)) != {}:
            block[key] = fitted
    return block
