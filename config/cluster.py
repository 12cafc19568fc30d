"""What clusters and pools of every kind have in common."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, TypeAdapter

from accelfleet.catalog.machine import HardwareError
from accelfleet.catalog.nodes import NodeShape
from accelfleet.catalog.slots import Slots
from accelfleet.config.base import Count, Problem, Seconds, Spec, refuse
from accelfleet.config.data import KeyPath
from accelfleet.config.names import Named, rename_problems
from accelfleet.config.outputs import PoolOutputs
from accelfleet.config.slots import SlotPolicy

GROUP_LABEL = "sagemaker.amazonaws.com/instance-group-name"
HEALTH_LABEL = "sagemaker.amazonaws.com/node-health-status"
POOL_LABEL = "accelfleet.io/pool"
"""On every Kubernetes node, with its pool's name in the fleet file."""

SYSTEM_POOL = "system"

_WORD = r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?"
_DOMAIN = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"


def _matching(pattern: str, what: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value, re.ASCII):
            raise ValueError(
                f"Kubernetes refuses {value!r} as a {what}. Use up to 63 letters, digits, "
                "'-', '_' and '.', with a letter or digit at each end."
            )
        return value

    return AfterValidator(check)


LabelKey = Annotated[str, _matching(f"({_DOMAIN}/)?{_WORD}", "key")]
LabelValue = Annotated[str, _matching(f"({_WORD})?", "value")]


class Range(Spec):
    """The limits of an autoscaled pool. For a fixed size, write a plain number instead."""

    min: Count
    """The minimum size."""
    max: Count
    """The maximum size."""
    start: Count | None = None
    """On EKS, the size at which a new pool starts. Default: `min`."""

    @property
    def first(self) -> int:
        """The size when the pool is made."""
        return self.min if self.start is None else self.start

    @property
    def autoscaled(self) -> bool:
        return self.min != self.max

    def problems(self) -> Iterator[Problem]:
        if self.min > self.max:
            yield Problem(("min",), f"min {self.min} is above max {self.max}. Swap them.")
        elif not self.min <= self.first <= self.max:
            message = (
                f"start {self.start} is not from {self.min} to {self.max}. Use a size in that "
                "range."
            )
            yield Problem(("start",), message)


def as_size(least: int, most: int) -> int | dict[str, int]:
    """A pool's limits, as a fleet file writes them."""
    return most if least == most else {"min": least, "max": most}


@cache
def _count() -> TypeAdapter[int]:
    return TypeAdapter(Count)


def _fixed(value: Any) -> Any:
    if isinstance(value, dict | Range):
        return value
    count = _count().validate_python(value)
    return {"min": count, "max": count}


def _from_min(size: Range) -> Range:
    if size.first != size.min:
        message = (
            "Only a pool on EKS can start above its minimum. Remove `start`, and the first jobs "
            "will bring the nodes."
        )
        refuse([Problem(("start",), message)])
    return size


StartingSize = Annotated[Range, BeforeValidator(_fixed, json_schema_input_type=Count | Range)]
Size = Annotated[StartingSize, AfterValidator(_from_min)]


class Taint(Spec):
    """Keeps pods off a pool unless they tolerate it. Also written `key=value:Effect`."""

    SHOWN = "key value"

    key: LabelKey
    """The taint's key."""
    value: LabelValue = ""
    """Its value."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] = "NoSchedule"
    """What happens to other pods."""

    @property
    def api_effect(self) -> str:
        """The effect, as EKS and GKE spell it: `NO_SCHEDULE`."""
        return re.sub("(?<=.)(?=[A-Z])", "_", self.effect).upper()

    def toleration(self) -> dict[str, str]:
        return {"key": self.key, "operator": "Exists", "effect": self.effect}


DRAIN = Taint.model_construct(key="accelfleet.io/drain", value="true", effect="NoSchedule")
"""On the nodes of a draining pool. No job of ours tolerates it, and it evicts nothing."""


def _taint_from_text(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    pair, _, effect = value.partition(":")
    key, _, text = pair.partition("=")
    return {"key": key, "value": text, "effect": effect or "NoSchedule"}


TaintOrText = Annotated[
    Taint, BeforeValidator(_taint_from_text, json_schema_input_type=str | Taint)
]


class Timeouts(Spec):
    """How long to wait for the cloud. Each default is longer than the service's own limit."""

    create: Seconds | None = None
    """For a new object to be ready."""
    update: Seconds | None = None
    """For an edit to be applied."""
    delete: Seconds | None = None
    """For the object to be deleted."""


class Managed(Spec):
    """The lifecycle of an object that accelfleet drives through the cloud's API itself."""

    adopt: bool = False
    """Take over an existing object of this name."""
    retain: bool = False
    """Leave it in the cloud when it leaves the stack. Apply this with `up` first."""
    timeouts: Timeouts = Timeouts.model_construct()
    """How long to wait for the cloud."""


class PoolSpec(Spec):
    SHOWN = "labels"

    labels: dict[LabelKey, LabelValue] = {}
    """Kubernetes labels for the pool's nodes."""
    taints: list[TaintOrText] = []
    """Kubernetes taints for the pool's nodes."""
    slots: SlotPolicy | None = None
    """Changes to the fleet's `slots` for this pool."""
    drain: bool = False
    """Start no new jobs here, and let running ones finish."""

    @property
    def drain_taints(self) -> list[Taint]:
        """The taints of a pool that drains.

        These are apart from the pool's own taints, which its jobs tolerate.
        """
        return [DRAIN] if self.drain else []


def drain_problems(pools: Mapping[str, PoolSpec]) -> Iterator[Problem]:
    for name, pool in pools.items():
        if pool.drain and name == SYSTEM_POOL:
            message = "DNS and the controllers run on this pool, so it cannot drain. Remove this."
            yield Problem(("pools", name, "drain"), message)
        if any(taint.key == DRAIN.key for taint in pool.taints):
            message = (
                f"Jobs tolerate every taint that you list, so {DRAIN.key} would not stop "
                "them. Remove it, and write `drain: true`."
            )
            yield Problem(("pools", name, "taints"), message)


def slots_of(pool: str, policy: SlotPolicy, node: NodeShape) -> Slots | None:
    """A pool's slots.

    Raises HardwareError if no slot fits, but not for `system`, which need run no job.
    """
    try:
        return policy.cut(node)
    except HardwareError as error:
        if pool == SYSTEM_POOL:
            return None
        raise HardwareError(f"Pool {pool!r}: {error}") from None


def pool_rename_problems(pools: Mapping[KeyPath, Named], *, system: bool) -> Iterator[Problem]:
    """The faults in the pools' `renamed_from`.

    `system` says whether the pool of that name is special on this kind of cluster.
    """
    yield from rename_problems("pool", pools)
    for path, pool in pools.items():
        if system and pool.renamed_from and SYSTEM_POOL in (path[-1], pool.renamed_from):
            yield Problem(
                (*path, "renamed_from"),
                f"DNS and the controllers run on the pool called {SYSTEM_POOL!r}, so no pool can "
                "be renamed to or from that. Remove this key.",
            )


class ClusterSpec(Named):
    protect: bool = False
    """Refuse to delete, replace or shrink it or its data."""

    @abstractmethod
    def describe(self, name: str, slots: SlotPolicy) -> dict[str, PoolOutputs]:
        """Every pool, `system` included, as known offline. `name` is `<fleet>-<cluster>`."""

    def warnings_in(self, name: str, cloud: Any, labels: Mapping[str, str]) -> Iterator[Problem]:
        """Warnings that need the cloud block. A path that starts with `/` is the fleet's."""
        yield from ()

    def home_zone(self, cloud: Any) -> str | None:
        """Where a pool goes that names no zone. None if that is decided as it is deployed."""
        return None

    def leaves_filesystem(self, pool: str, moved: "ClusterSpec") -> bool:
        """Whether a pool, as it is in `moved`, may be in another zone than the file system."""
        return False
