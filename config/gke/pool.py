"""A GKE pool: its size, how it is bought, and the node pools that it takes."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator

from accelfleet.catalog import gce
from accelfleet.catalog.nodes import DEVICES, gke_node
from accelfleet.config.base import Overrides, Problem, Seconds, shaped
from accelfleet.config.choices import Obtainable
from accelfleet.config.cluster import POOL_LABEL, Range, Size, Taint, slots_of
from accelfleet.config.data import Json, KeyPath, at
from accelfleet.config.gcp.settings import Purchase, Zone, purchase
from accelfleet.config.gke import overrides as gke_overrides
from accelfleet.config.gke.hardware import GkeHardwareSpec
from accelfleet.config.gke.labels import (
    NETWORK_DRIVER_LABEL,
    NETWORK_PROFILE_LABEL,
    QUEUED_LABEL,
    node_label_problems,
)
from accelfleet.config.money import OwnPrice
from accelfleet.config.names import NODE_POOL, Named
from accelfleet.config.outputs import Bounds, PoolOutputs
from accelfleet.config.slots import SlotPolicy
from accelfleet.config.takeover import Takeable

MAX_CLUSTER_NODES = 65_000

_MAX_POOL_NODES = 1000
_DAY = 86400
_MODE_LABELS = {
    "spot": "cloud.google.com/gke-spot",
    "flex-start": "cloud.google.com/gke-flex-start",
    "queued": QUEUED_LABEL,
}
Version = Annotated[str, shaped(r"1\.\d\d(\.\d\d?(-gke\.\d{1,9})?)?", "a GKE version", "1.35")]


def _node_pool_name(name: str) -> str:
    if fault := NODE_POOL.fault(name):
        raise ValueError(fault)
    return name


class GkeCapacity(Purchase):
    """How a pool is bought: a word, or `{reservation: NAME}`."""

    mode: gce.Mode
    """The word."""


class GkePoolSpec(Obtainable, GkeHardwareSpec, Takeable, Named):
    """Nodes of one kind on GKE."""

    SHOWN = "zone zones version cloud_names"

    CLOUD_RULE = NODE_POOL
    CLOUD_LABEL = "cloud.google.com/gke-nodepool"
    WRITTEN_TO = (*Takeable.WRITTEN_TO, "version", "auto_repair", "auto_upgrade", "overrides")

    cloud_names: list[Annotated[str, AfterValidator(_node_pool_name)]] = []
    """The exact names of its first slices' or racks' node pools."""
    nodes: Size | None = None
    """A number, or `{min, max}` to autoscale. Default: 1; with `flex-start` or `queued`, 0 to 1."""
    slices: Size | None = None
    """The size of a TPU pool, in place of `nodes`, with the same default."""
    capacity: Annotated[
        GkeCapacity,
        BeforeValidator(
            purchase(gce.MODES, {"guaranteed": "is for `tpu_requests`"}),
            json_schema_input_type=Literal["on-demand", "spot", "flex-start", "queued"]
            | dict[Literal["reservation"], str],
        ),
    ] = GkeCapacity.model_construct(mode="on-demand")
    """Write a reservation as `{reservation: NAME}`."""
    zone: Zone | None = None
    """In the cluster's region. Default: the cluster's zone."""
    zones: list[Zone] = []
    """Several zones, in place of `zone`. `nodes` is their total."""
    price: OwnPrice | None = None
    """Your own rate in US dollars an hour, for one node or TPU chip."""
    max_run_duration: Seconds | None = None
    """Delete each node after this long. Default: never, or 7d on flex-start."""
    auto_repair: bool | None = None
    """Recreate unhealthy nodes. Default: true, except with `flex-start` and `queued`."""
    auto_upgrade: bool | None = None
    """Let GKE upgrade the nodes. Default: false with accelerators, else true."""
    version: Version | None = None
    """Hold the pool at this Kubernetes version. Default: the control plane's, when it is made."""
    overrides: Annotated[Overrides, AfterValidator(gke_overrides.checked)] = {}
    """Arguments of pulumi-gcp's `container.NodePool`, in camel case."""

    @property
    def flex_start(self) -> bool:
        """Whether the pool uses flex-start.

        Queued provisioning is flex-start with a queue in front.
        """
        return self.capacity.mode in ("flex-start", "queued")

    @property
    def is_fixed(self) -> bool:
        return not (self.size().autoscaled or self.flex_start)

    def no_nodes(self) -> Json:
        rest = {key: value for key, value in self.overrides.items() if key != "autoscaling"}
        return {"slices" if self.tpu_slice() else "nodes": Range(min=0, max=0), "overrides": rest}

    def repairs(self) -> bool:
        return not self.flex_start and self.auto_repair is not False

    def upgrades(self) -> bool:
        if self.auto_upgrade is None:
            return not (self.gce_machine().accelerator or self.version)
        return self.auto_upgrade

    def states_upgrades(self) -> bool:
        """If not, an adopted pool stays held or free to upgrade, as it was."""
        return self.auto_upgrade is not None or bool(self.version)

    def zone_paths(self, home: str) -> dict[str, KeyPath]:
        """Its zones in order of name, each with the key to blame. `home` is the cluster's zone."""
        listed = {zone: ("zones", self.zones.index(zone)) for zone in sorted(self.zones)}
        return {**listed} or {self.zone or home: ("zone" if self.zone else self.hardware_key(),)}

    def zones_in(self, home: str) -> list[str]:
        return list(self.zone_paths(home))

    def size(self) -> Range:
        """The pool's size, in slices on a TPU pool, else in nodes."""
        return self.slices or self.nodes or Range(min=0 if self.flex_start else 1, max=1)

    def vms(self) -> Bounds:
        size, chips = self.size(), self.tpu_slice()
        each = chips.nodes if chips else 1
        return Bounds(min=size.min * each, max=size.max * each)

    def multi_host(self) -> bool:
        return bool((chips := self.tpu_slice()) and chips.multi_host)

    def domain_vms(self) -> int | None:
        """The VMs of a multi-host slice or an NVLink rack, which a node pool cannot outgrow."""
        if (chips := self.tpu_slice()) and chips.multi_host:
            return chips.nodes
        rack, gpus = self.gce_machine().nvlink_domain, self.gpus()
        return math.prod(map(int, rack.split("x"))) // gpus.per_node if rack and gpus else None

    def node_pools(self, name: str) -> dict[str, Bounds]:
        """GKE's node pools by name, with their VMs.

        Slices and racks are numbered even when there is one, so that adding another renames none.
        The minimum fills the first of them, and leaves the others free to scale from zero.
        """
        vms, each = self.vms(), self.domain_vms()
        if not each:
            # GKE keeps a flex-start pool only with an autoscaler that may add a node.
            return {} if self.emptied and self.flex_start else {self._node_pool(name, 0): vms}
        return {
            self._node_pool(name, index): Bounds(
                min=min(max(vms.min - before, 0), each), max=min(vms.max - before, each)
            )
            for index, before in enumerate(range(0, vms.max, each))
        }

    def repeated_name(self, name: str) -> str | None:
        """A name that `cloud_names` gives to two of its node pools."""
        count = -(-self.vms().max // each) if (each := self.domain_vms()) else 1
        names = Counter(self._node_pool(name, index) for index in range(count))
        return next((one for one, times in names.items() if times > 1), None)

    def _node_pool(self, name: str, index: int) -> str:
        stem = self.name_in_cloud(self.first_name(name))
        return self.cloud_names[index] if index < len(self.cloud_names) else stem + self.part(index)

    def part(self, index: int) -> str:
        """What tells one of its node pools from the others in the stack."""
        return f"-{index}" if self.domain_vms() else ""

    def node_taints(self) -> list[Taint]:
        """The taints of each node.

        GKE adds the GPU taint by itself only when another pool exists, so we always do. A pool
        that was made elsewhere may have it with another value.
        """
        devices = self.gce_machine().accelerator
        ours = [Taint(key=DEVICES[devices.type], value="present")] if devices else []
        theirs = {(t.key, t.effect) for t in self.taints if self.made_elsewhere and t not in ours}
        ours = [taint for taint in ours if (taint.key, taint.effect) not in theirs]
        return [*ours, *(taint for taint in self.taints if taint not in ours)]

    def switch_labels(self) -> dict[str, str]:
        """The node labels that we set to turn on a feature of GKE's."""
        switches = {
            QUEUED_LABEL: self.capacity.mode == "queued",
            NETWORK_DRIVER_LABEL: self.has_accelerator_networks(),
        }
        return {label: "true" for label, on in switches.items() if on}

    def selector(self, name: str) -> dict[str, str]:
        """Slices that were made elsewhere share no label that names them, so they go by kind."""
        if not self.by_cloud_label:
            return {POOL_LABEL: self.first_name(name)} | self.labels_of_gke()
        if len(self.node_pools(name)) > 1:
            return self.labels_of_gke()
        return {self.CLOUD_LABEL: self._node_pool(name, 0)} | self.labels_of_gke()

    def labels_of_gke(self) -> dict[str, str]:
        """What GKE says on each node of its accelerators, its purchase and its networks."""
        machine, chips, selector = self.gce_machine(), self.tpu_slice(), {}
        if machine.gke_accelerator:
            kind = "tpu-accelerator" if chips else "accelerator"
            selector[f"cloud.google.com/gke-{kind}"] = machine.gke_accelerator
        if chips:
            selector["cloud.google.com/gke-tpu-topology"] = chips.topology
        if label := _MODE_LABELS.get(self.capacity.mode):
            selector[label] = "true"
        if self.has_accelerator_networks():
            selector[NETWORK_PROFILE_LABEL] = "auto"
        return selector

    def describe(self, name: str, slots: SlotPolicy) -> PoolOutputs:
        machine, chips, size = self.gce_machine(), self.tpu_slice(), self.size()
        added_by_gke = {
            QUEUED_LABEL: self.capacity.mode == "queued",
            "kubernetes.io/arch": machine.architecture == "arm64",
        }
        taints = [
            *self.node_taints(),
            *(Taint(key=k) for k, added in added_by_gke.items() if added),
        ]
        node = gke_node(machine, units_per_gpu=self.units_per_gpu())
        return PoolOutputs.model_construct(
            names=list(self.node_pools(name)),
            renamed_from=self.renamed_from,
            machine=machine.name,
            accelerator=machine.accelerator,
            nodes=self.vms(),
            slices=Bounds(min=size.min, max=size.max) if chips else None,
            topology=chips.topology if chips else None,
            capacity=self.capacity.mode,
            max_run_seconds=self.max_run_duration if self.capacity.mode == "queued" else None,
            node_selector=self.selector(name),
            tolerations=[taint.toleration() for taint in taints],
            slots=slots_of(name, slots.overlaid(self.slots), node),
            drain=self.drain or None,
            emptied=self.emptied or None,
            managed=None if self.managed else False,
        )

    def problems(self) -> Iterator[Problem]:
        if problem := self.naming_problem():
            yield problem
            return
        yield from super().problems()
        yield from self.hardware_problems()
        yield from self._size_problems()
        yield from self._capacity_problems() if self.managed else ()
        yield from zone_problems(self)
        yield from self._override_problems()
        if not self.made_elsewhere:  # GKE has taken those of a pool that runs.
            yield from node_label_problems(self.labels, self.switch_labels())
        if self.cloud_names and not self.domain_vms():
            message = "This pool is one node pool. Give its name as `cloud_name`."
            yield Problem(("cloud_names",), message)
        seen = [(taint.key, taint.effect) for taint in self.node_taints()]
        for key, effect in sorted({pair for pair in seen if seen.count(pair) > 1}):
            yield Problem(("taints",), f"The nodes already have a {effect} taint {key}. Remove it.")

    def _override_problems(self) -> Iterator[Problem]:
        if self.version and self.auto_upgrade:
            message = "`version` holds the pool, and `auto_upgrade` lets GKE move it. Keep one."
            yield Problem(("auto_upgrade",), message)
        if self.overrides.get("autoscaling") and not self.size().autoscaled:
            message = "This pool has a fixed size, and so no autoscaler. Remove this."
            yield Problem(("overrides", "autoscaling"), message)
        elif self.overrides.get("autoscaling") and self.domain_vms():
            message = "Each slice or rack is in one zone, so it has no location policy to set."
            yield Problem(("overrides", "autoscaling"), f"{message} Remove this.")
        if self.overrides.get("placementPolicy") and self.domain_vms():
            message = "accelfleet places each slice or rack itself. Remove this."
            yield Problem(("overrides", "placementPolicy"), message)

    def _size_problems(self) -> Iterator[Problem]:
        chips, size = self.tpu_slice(), self.size()
        key, wrong = ("slices", "nodes") if chips else ("nodes", "slices")
        if getattr(self, wrong):
            kind = "A TPU pool" if chips else "A pool without TPUs"
            yield Problem((wrong,), f"{kind} is sized in {key}. Write `{key}`, not `{wrong}`.")
            return
        most = MAX_CLUSTER_NODES if self.domain_vms() else _MAX_POOL_NODES * (len(self.zones) or 1)
        if self.vms().max > most:
            yield Problem(
                (key,),
                f"{size.max} {key} are {self.vms().max} VMs, and GKE takes {most} in such a pool. "
                "Lower it.",
            )
        if self.managed and self.flex_start and (size.min or not size.max):
            yield Problem(
                (key,),
                f"{self.capacity.mode} nodes come only when a job asks, so the pool must scale "
                f"from zero. Write `{key}: {{min: 0, max: {size.max or 1}}}`.",
            )
        if size.autoscaled and self.is_gb300():
            yield Problem(
                (key,),
                f"GB300 machines are bare metal, which GKE cannot autoscale. Write `{key}: "
                f"{size.max}`.",
            )
        rack = None if chips else self.domain_vms()
        if rack and size.autoscaled and size.min % rack:
            whole = size.min - size.min % rack
            yield Problem(
                (key, "min"),
                f"GKE scales an NVLink rack of {rack} nodes whole, so it cannot keep "
                f"{size.min % rack} of them. Use a minimum of {whole} or "
                f"{min(whole + rack, size.max)}.",
            )
        if chips and chips.multi_host and size.max > 1 and not chips.generation.multislice:
            yield Problem(
                (key,),
                f"Multislice does not support {chips.generation.name}, and this pool has "
                f"{size.max} slices. Make a pool for each slice.",
            )

    def _capacity_problems(self) -> Iterator[Problem]:
        machine, mode = self.gce_machine(), self.capacity.mode
        if mode not in machine.modes:
            ways = ("{reservation: NAME}" if way == "reservation" else way for way in machine.modes)
            larger = [
                one.accelerator.per_node
                for one in gce.machines()
                if self.gpu and one.accelerator and one.accelerator.name == self.gpu
                if mode in one.modes
            ]
            other = f"Write `gpus_per_node: {min(larger)}`, or set" if larger else "Set"
            yield Problem(
                ("capacity",),
                f"Google does not sell {machine.name} as {mode}. "
                f"{other} capacity to {' or '.join(ways)}.",
            )
        elif mode == "queued" and (chips := self.tpu_slice()) and not chips.multi_host:
            yield Problem(
                ("capacity",),
                f"Queued provisioning does not support single-host TPUs such as {chips.name}. "
                "Use flex-start.",
            )
        if self.flex_start and self.auto_repair:
            yield Problem(
                ("auto_repair",),
                f"{mode} does not support auto-repair: a repair would give the node up. "
                "Remove auto_repair.",
            )
        least, most = (600, 7 * _DAY) if self.flex_start else (30, 120 * _DAY)
        if self.max_run_duration and not least <= self.max_run_duration <= most:
            yield Problem(
                ("max_run_duration",),
                f"{mode} nodes run from {least}s to {most // _DAY}d, not {self.max_run_duration}s. "
                "Choose a duration in that range.",
            )


def selection_problem(pool: GkePoolSpec, other: str) -> Problem:
    """For a pool of several slices or racks whose selector also fits `other`."""
    key, noun = ("slices", "slice") if pool.tpu_slice() else ("nodes", "rack")
    return Problem(
        (key,),
        f"Jobs find these {noun}s by their hardware alone, and would land on {other} too. Make a "
        f"pool of each {noun}, with its node pool in `cloud_names`.",
    )


def start_in_each(vms: Bounds, zones: int) -> int:
    """The nodes that each zone starts with: the fewest that reach the pool's minimum."""
    return -(-vms.min // zones)


def zone_problems(pool: GkePoolSpec) -> Iterator[Problem]:
    if pool.zone and pool.zones:
        yield Problem(("zones",), "A pool has `zone` or `zones`, not both. Remove one.")
    elif twice := sorted({zone for zone in pool.zones if pool.zones.count(zone) > 1}):
        yield Problem(("zones",), f"{twice[0]} is listed twice. Remove one.")
    elif len(pool.zones) > 1 and (pool.managed or pool.domain_vms()):
        yield from _one_zone_only(pool) or _uneven(pool)


def _one_zone_only(pool: GkePoolSpec) -> list[Problem]:
    one = "Use `zone`, and add a pool for each other zone."
    causes = {
        f"A multi-host TPU slice is in one zone. {one}": pool.multi_host(),
        f"An NVLink rack is in one zone. {one}": pool.domain_vms(),
        f"A reservation is in one zone. {one}": pool.capacity.reservation,
        "GPUDirect's networks are in one zone. Use `zone`, or set `gpu_direct: false`.": (
            pool.has_fabric()
        ),
        "The extra networks are in one zone. Use `zone`, or remove `extra_networks`.": (
            pool.extra_networks
        ),
        f"Nodes with a placementPolicy are in one zone. {one}": (
            at(pool.overrides, "placementPolicy")
        ),
    }
    return [Problem(("zones",), cause) for cause in causes if causes[cause]][:1]


def _uneven(pool: GkePoolSpec) -> Iterator[Problem]:
    vms, zones = pool.vms(), len(pool.zones)
    if pool.adopt and vms.min != vms.max:  # It has started already.
        return
    if (start := start_in_each(vms, zones) * zones) <= vms.max:
        return
    key = "slices" if pool.tpu_slice() else "nodes"
    if vms.min == vms.max:
        fix = f"Write `{key}: {start}`, or let it autoscale: `{key}: {{min: 0, max: {vms.max}}}`."
    else:
        fix = f"Raise max to {start}, or lower min to {start - zones}."
    yield Problem(
        (key,),
        f"`{key}` is the total over all zones, and GKE starts the same number in each. "
        f"{vms.min} cannot be split evenly over {zones} zones. {fix}",
    )
