"""The keys of a TPU request and of its nodes, and what follows from those keys alone."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, TypeAdapter

from accelfleet.catalog import tpu as tpus
from accelfleet.catalog.machine import HardwareError
from accelfleet.config.base import (
    LocalPath,
    Name,
    Overrides,
    PositiveCount,
    Problem,
    Seconds,
    Spec,
    api_shape,
    shaped,
    unreadable,
)
from accelfleet.config.choices import Obtainable
from accelfleet.config.cluster import Managed
from accelfleet.config.data import KeyPath
from accelfleet.config.file.scripts import read_file
from accelfleet.config.gcp.settings import (
    RESOURCE_NAME,
    Cidr,
    Purchase,
    ServiceAccount,
    SubnetName,
    VpcName,
    Zone,
    label_problems,
    purchase,
)
from accelfleet.config.gke.hardware import Topology, TpuName
from accelfleet.config.identity import RequestIdentity
from accelfleet.config.money import OwnPrice
from accelfleet.config.names import TPU_REQUEST, Named
from accelfleet.config.pending import INPUT

MAX_SLICES = 1024
_MAX_METADATA_BYTES = 256 * 1024
_ON_GKE = "is sold to GKE pools, not through this API"


@cache
def _durations() -> TypeAdapter[int]:
    return TypeAdapter(Seconds)


def _moment(value: Any) -> datetime | timedelta:
    if isinstance(value, timedelta):
        return value
    try:
        if not re.match(r"\d{4}-", str(value)):
            return timedelta(seconds=_durations().validate_python(value))
        if (time := datetime.fromisoformat(str(value))).tzinfo:
            return time.astimezone(UTC)
    except (ValueError, OverflowError):
        pass
    raise ValueError(
        f"{value!r} is neither a duration nor a time with its zone. Write it as in 90m, 6h or "
        "2027-01-31T09:00:00Z."
    )


Moment = Annotated[datetime | timedelta, BeforeValidator(_moment, json_schema_input_type=str)]
Tag = Annotated[str, shaped(RESOURCE_NAME, "a network tag", "allow-ssh")]
MetadataKey = Annotated[str, shaped(r"[\w-]{1,128}", "a metadata key", "enable-oslogin")]
DiskName = Annotated[
    str,
    shaped(
        f"(projects/[a-z0-9.:-]+/zones/[a-z0-9-]+/disks/)?{RESOURCE_NAME}", "a disk", "my-dataset"
    ),
    INPUT,
]


class TpuCapacity(Purchase):
    """How a request is bought: a word, or `{reservation: NAME}`."""

    mode: Literal["on-demand", "spot", "guaranteed", "reservation"]
    """The word."""


class TpuNetwork(Spec):
    """The network of the TPU VMs. Default: the project's `default` network."""

    SHOWN = "vpc subnet cidr"

    vpc: VpcName | None = None
    """A network's name or path."""
    subnet: SubnetName | None = None
    """A subnet in the zone's region."""
    external_ips: bool | None = None
    """Without external addresses, the subnet needs Private Google Access. Default: true only on the
    `default` network."""
    cidr: Cidr | None = None
    """A /29 for the node. Default: Google picks one."""

    def problems(self) -> Iterator[Problem]:
        if self.cidr and not self.cidr.endswith("/29"):
            yield Problem(("cidr",), f"A TPU node takes a /29, not {self.cidr}. Write one.")


class DataDisk(Spec):
    """An existing disk in the request's zone."""

    SHOWN = "disk"

    disk: DiskName
    """Its name or path."""
    read_only: bool | None = None
    """Attach the disk read-only. Default: true if several VMs share it."""


class TpuNodeSpec(Spec):
    """One TPU slice, or several identical ones."""

    SHOWN = "tpu topology node_prefix runtime service_account scopes labels tags"

    tpu: TpuName | None = None
    """One slice, as in `v5p-32` or `v4-4x4x8`."""
    topology: Topology | None = None
    """The slice's shape. Default: the most cube-like one of its size."""
    slices: PositiveCount = 1
    """Several form a multislice."""
    node_prefix: Name | None = None
    """The node's id, or the prefix of a multislice's. Default: the request's id."""
    runtime: Annotated[str, shaped(r"[\w.-]+", "a runtime", "v2-alpha-tpuv6e")] | None = None
    """The VM image. Default: the usual one for the TPU."""
    description: str | None = None
    """Google shows it with the node."""
    network: TpuNetwork = TpuNetwork.model_construct()
    """Default: the project's `default` network."""
    service_account: ServiceAccount | None = None
    """Your account for the VMs. Default: a new one for this request."""
    scopes: list[
        Annotated[str, shaped(r"[\w.:/-]+", "an OAuth scope", "devstorage.read_only")]
    ] = []
    """OAuth scopes, as short names or URLs. Default: all, so that only IAM limits access."""
    labels: dict[str, str] = {}
    """Labels to add to the fleet's."""
    metadata: dict[MetadataKey, Annotated[str, INPUT]] = {}
    """Metadata for the VMs, with no secrets."""
    startup_script: LocalPath | None = None
    """A file that each VM runs at boot."""
    tags: list[Tag] = []
    """Network tags, for firewall rules."""
    data_disks: list[DataDisk] = []
    """Existing disks in the request's zone."""
    secure_boot: bool = False
    """Turn on Shielded VM's Secure Boot."""

    def tpu_slice(self) -> tpus.Slice:
        if not self.tpu:
            raise HardwareError("The request names no TPU. Add `tpu`, as in v5p-32.")
        return tpus.lookup(self.tpu, self.topology)

    def vms(self) -> int:
        return self.slices * self.tpu_slice().nodes

    def ids(self, default: str) -> list[str]:
        prefix = self.node_prefix or default
        return [f"{prefix}-{n}" for n in range(self.slices)] if self.slices > 1 else [prefix]

    def script(self) -> str | None:
        return self.startup_script.read_text(encoding="utf-8") if self.startup_script else None

    def node_problems(self) -> Iterator[Problem]:
        """The faults of one node.

        Not `problems`, since a node is whole only with what it takes from its request.
        """
        try:
            chips = self.tpu_slice()
        except HardwareError as error:
            yield Problem(("topology" if self.topology else "tpu",), str(error))
            return
        generation = chips.generation
        if not generation.api_version:
            yield Problem(
                ("tpu",),
                f"The Cloud TPU API does not serve {generation.name}. Use a GKE pool: "
                f"`{{tpu: {self.tpu}}}` under a cluster of kind gke.",
            )
        if self.slices > 1 and not generation.multislice:
            yield Problem(
                ("slices",),
                f"Multislice does not support {generation.name}. List separate `nodes` instead.",
            )
        if self.slices > MAX_SLICES:
            yield Problem(
                ("slices",),
                f"accelfleet takes {MAX_SLICES} slices at most, not {self.slices}. Lower it.",
            )
        yield from label_problems(self.labels)
        if self.startup_script and "startup-script" in self.metadata:
            yield Problem(
                ("metadata",),
                "Both `metadata.startup-script` and `startup_script` are set. Keep one.",
            )

    def problems(self) -> Iterator[Problem]:
        if not self.startup_script:
            return
        try:
            content = read_file(self.startup_script, _MAX_METADATA_BYTES)
            if len(content) > _MAX_METADATA_BYTES:
                yield Problem(("startup_script",), "The script is over 256 KiB. Shorten it.")
            else:
                content.decode()
        except OSError as error:
            yield unreadable(error).under("startup_script")
        except UnicodeDecodeError:
            yield Problem(("startup_script",), "The script is not UTF-8 text. Save it as UTF-8.")


class TpuRequestKeys(Obtainable, TpuNodeSpec, Managed, Named):
    """A whole request, from which its body can be written."""

    SHOWN = "zone valid_after valid_until"

    CLOUD_RULE = TPU_REQUEST
    OVERRIDDEN_BY: ClassVar = dict.fromkeys(("zone", "tpu", "topology", "slices"), "tpu.nodeSpec")

    zone: Zone | None = None
    """Any zone of any region. Default: `gcp.zone`."""
    capacity: Annotated[
        TpuCapacity,
        BeforeValidator(
            purchase(
                ("on-demand", "spot", "guaranteed", "reservation"),
                {"flex-start": _ON_GKE, "queued": _ON_GKE},
            ),
            json_schema_input_type=Literal["on-demand", "spot", "guaranteed"]
            | dict[Literal["reservation"], str],
        ),
    ] = TpuCapacity.model_construct(mode="on-demand")
    """Write a reservation as `{reservation: NAME}`."""
    price: OwnPrice | None = None
    """Your own rate in US dollars an hour, for one node or TPU chip."""
    min_duration: Seconds | None = None
    """With `guaranteed` or a reservation, the least time that you need."""
    valid_after: Moment | None = None
    """The earliest start: a duration, or a time with its offset."""
    valid_until: Moment | None = None
    """Fail if not started by this duration or time. With `valid_after`, both must be times."""
    nodes: dict[Name, TpuNodeSpec] = {}
    """Several different nodes, granted together. Each inherits the request's other keys."""
    identity: RequestIdentity | None = None
    """What the request's own service account may use."""
    wait: bool = False
    """Make `up` wait until it is ACTIVE, and not just queued."""
    force_destroy: bool = True
    """Allow deleting the request while its nodes run."""
    protect: bool = False
    """Refuse to delete, replace or shrink it or its data."""
    overrides: Annotated[Overrides, api_shape("queued_resource")] = {}
    """Fields of the REST API's QueuedResource."""

    @classmethod
    def choice_keys(cls) -> list[str]:
        """Here `nodes` is no size, and may hold hidden text."""
        return [key for key in super().choice_keys() if key != "nodes"]

    @property
    def chips(self) -> int:
        return sum(node.slices * node.tpu_slice().chips for node in self._whole_nodes().values())

    def node_specs(self, name: str) -> dict[str, TpuNodeSpec]:
        """Each node spec, by its default id."""
        name = self.name_in_cloud(name)
        return {"-".join([name, *map(str, path[1:])]): n for path, n in self._whole_nodes().items()}

    def _whole_nodes(self) -> dict[KeyPath, TpuNodeSpec]:
        whole: dict[KeyPath, TpuNodeSpec] = {}
        for key, node in self.nodes.items():
            own = node.model_fields_set | {"node_prefix"} | ({"topology"} if node.tpu else set())
            shared = {
                field: getattr(self, field) for field in TpuNodeSpec.model_fields.keys() - own
            }
            merged = {
                "labels": self.labels | node.labels,
                "metadata": self.metadata | node.metadata,
            }
            whole["nodes", key] = node.model_copy(update=shared | merged)
        return whole or {(): self}

    def shares(self, disk: DataDisk) -> bool:
        users = self._whole_nodes().values()
        return sum(n.vms() for n in users if disk.disk in (d.disk for d in n.data_disks)) > 1
