"""How nodes are cut into slots."""

import re
from collections.abc import Iterator
from decimal import Decimal
from math import ceil
from typing import Annotated

from pydantic import BeforeValidator, Field, WithJsonSchema

from accelfleet.catalog import slots
from accelfleet.catalog.nodes import MIB, NodeShape
from accelfleet.config.base import PositiveCount, Problem, Spec

_BYTES = {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "M": 10**6, "G": 10**9}


def _cpu(value: object) -> str:
    if not re.fullmatch(r"\d{1,7}m|(0|[1-9]\d{0,3})(\.\d{1,3})?", str(value), re.ASCII):
        raise ValueError(f"{value!r} is not an amount of CPU. Write vCPUs, as in 1.5 or 500m.")
    return str(value)


def _memory(value: object) -> str:
    if not re.fullmatch(rf"0|\d{{1,12}}(\.\d+)?({'|'.join(_BYTES)})", str(value), re.ASCII):
        raise ValueError(f"{value!r} is not an amount of memory. Give a unit, as in 512Mi or 2Gi.")
    return str(value)


class Reserve(Spec):
    """Room on each node for your own DaemonSets, beyond those that accelfleet installs."""

    SHOWN = "cpu memory"

    cpu: (
        Annotated[str, BeforeValidator(_cpu), WithJsonSchema({"type": ["string", "number"]})] | None
    ) = None
    """As in `500m` or `1.5`. Default: 2% of the machine, up to 1 vCPU or a quarter of a slot."""
    memory: Annotated[str, BeforeValidator(_memory)] | None = None
    """As in `512Mi` or `2Gi`. Default: 2% of the machine, up to 2 GiB."""

    @property
    def cpu_millis(self) -> int | None:
        if self.cpu is None:
            return None
        return int(self.cpu[:-1]) if self.cpu.endswith("m") else int(Decimal(self.cpu) * 1000)

    @property
    def memory_mib(self) -> int | None:
        if self.memory is None:
            return None
        number = self.memory.rstrip("KMGTi")
        return ceil(Decimal(number) * _BYTES.get(self.memory.removeprefix(number), 1) / MIB)


class SlotPolicy(Spec):
    """The classes of pod sizes, and the room to leave free on each node."""

    SHOWN = "ladder"

    reserve: Reserve = Reserve.model_construct()
    """Room on each node for your own DaemonSets."""
    ladder: Annotated[dict[str, PositiveCount], Field(min_length=1)] | None = None
    """Your own classes: the number of slots, by id."""

    def problems(self) -> Iterator[Problem]:
        first: dict[int, str] = {}
        for name, size in (self.ladder or {}).items():
            path = ("ladder", name)
            if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,18}[a-z0-9])?", name):
                yield Problem(
                    path,
                    f"{name!r} is not a class id. Use up to 20 lower-case letters, digits and "
                    "inner hyphens.",
                )
            elif name == slots.WHOLE_NODE:
                yield Problem(path, f"{name!r} is the id of a whole node. Choose another.")
            elif first.setdefault(size, name) != name:
                yield Problem(path, f"{first[size]!r} already has {size} slots. Remove one.")

    def overlaid(self, pool: "SlotPolicy | None") -> "SlotPolicy":
        """This policy, with whatever a pool's own policy sets."""
        if pool is None:
            return self
        reserve = Reserve(
            cpu=pool.reserve.cpu or self.reserve.cpu,
            memory=pool.reserve.memory or self.reserve.memory,
        )
        return SlotPolicy(reserve=reserve, ladder=pool.ladder or self.ladder)

    def reserving(self, node: NodeShape) -> NodeShape:
        return slots.with_reserve(node, self.reserve.cpu_millis, self.reserve.memory_mib)

    def cut(self, node: NodeShape) -> slots.Slots:
        """Cut a node into slots. Raises HardwareError when no slot fits."""
        return slots.cut(self.reserving(node), self.ladder or slots.LADDER)
