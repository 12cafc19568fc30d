"""Put a reservation into the sandbox, to fit what was deployed on it, at a point in its life."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from accelfleet.catalog import tpu as catalog
from accelfleet.sandbox.aws import eks_objects
from accelfleet.sandbox.gcp import gke_objects, tpu
from accelfleet.sandbox.gcp.reservations import KIND
from accelfleet.sandbox.pool_names import PoolName
from accelfleet.sandbox.provider.resource_types import dig
from accelfleet.sandbox.sagemaker.echo import groups
from accelfleet.sandbox.store import FakeCloud, Json, answers_to

FAULTS = {
    "reservation-active": "The reservation of a pool or TPU request is in use for 90 more days.",
    "reservation-idle": "It runs for 90 more days, and is twice as large as what uses it.",
    "reservation-ending": "It ends in two days.",
    "reservation-ended": "It ended an hour ago.",
    "reservation-pending": "It starts in two days.",
}
_HOUR, _DAY = 3600, 86400
_TERMS = {
    "active": (-30 * _DAY, 90 * _DAY),
    "idle": (-30 * _DAY, 90 * _DAY),
    "ending": (-30 * _DAY, 2 * _DAY),
    "ended": (-30 * _DAY, -_HOUR),
    "pending": (2 * _DAY, 32 * _DAY),
}
_FAMILIES = {
    "v3": "POD_SLICE_CT3P",
    "v4": "POD_SLICE_CT4P",
    "v5e": "LITE_POD_SLICE_CT5LP",
    "v5p": "POD_SLICE_CT5P",
    "v6e": "LITE_POD_SLICE_CT6E",
    "tpu7x": "POD_SLICE_TPU7X",
}


@dataclass(frozen=True)
class _User:
    meant: bool
    id: str
    """Its reservation's key in the store."""
    size: int
    machine: str
    """An instance type, a machine type or a TPU generation."""
    zone: str | None = None
    block: bool = False


@dataclass(frozen=True)
class _Term:
    phase: str
    size: int
    used: int
    starts: str
    ends: str


def inject(cloud: FakeCloud, fault: str, name: str, part: str) -> str:
    """Put a reservation into the store.

    No node starts or stops. It is as large as all that runs on it.
    """
    users = [*_eks(cloud, name, part), *_hyperpod(cloud, name, part), *_google(cloud, name, part)]
    if not (meant := {user.id: user for user in users if user.meant}):
        shown = f"{name}/{part}" if part else name
        raise ValueError(
            f"The sandbox holds no {shown!r} on a reservation. Give the pool or TPU request one as "
            "its `capacity`, and run `accelfleet up --sandbox` first."
        )
    phase = fault.removeprefix("reservation-")
    times = (datetime.fromtimestamp(int(cloud.now) + offset, UTC) for offset in _TERMS[phase])
    starts, ends = (time.isoformat() for time in times)
    for id_, user in meant.items():
        size = sum(other.size for other in users if other.id == id_)
        used = 0 if phase in ("ended", "pending") else size
        term = _Term(phase, size * 2 if phase == "idle" else size, used, starts, ends)
        write = {"cr-": _on_ec2, "arn": _on_sagemaker}.get(id_[:3], _on_google)
        write(cloud, user, term)
    names = ", ".join(id_.rpartition("/")[2] for id_ in meant)
    return f"The reservation {names} now runs from {starts} to {ends}."


def _eks(cloud: FakeCloud, name: str, part: str) -> Iterator[_User]:
    for group in eks_objects.groups(cloud).values():
        if id_ := eks_objects.reservation_of(group):
            subnet = cloud.objects("subnets").get(group["subnets"][0], {})
            yield _User(
                eks_objects.name_of(group).meant_by(name, part),
                id_,
                group["scalingConfig"]["maxSize"],
                eks_objects.machines_of(group)[0],
                subnet.get("AvailabilityZoneId"),
                group.get("capacityType") == "CAPACITY_BLOCK",
            )


def _hyperpod(cloud: FakeCloud, name: str, part: str) -> Iterator[_User]:
    for cluster in cloud.objects("cluster").values():
        for key, group in groups(cluster["spec"]).items():
            if arn := group.get("TrainingPlanArn"):
                meant = PoolName(cluster["name"], key).meant_by(name, part)
                yield _User(meant, arn, group["InstanceCount"], group["InstanceType"])


def _google(cloud: FakeCloud, name: str, part: str) -> Iterator[_User]:
    for path, pool in gke_objects.pools(cloud).items():
        for written in dig(pool, "config.reservationAffinity.values") or []:
            owner, _, rest = written.rpartition("/reservations/")
            project = owner or "/".join(path.split("/")[:2])
            id_ = f"{project}/zones/{pool['locations'][0]}/reservations/{rest}"
            size = dig(pool, "autoscaling.maxNodeCount") or gke_objects.size(cloud, pool)
            meant = gke_objects.name_of(pool).meant_by(name, part)
            machine = dig(pool, "config.machineType")
            hosts = {host: g for g in catalog.GENERATIONS for host in g.hosts.values()}
            hosts |= {g.slice_host: g for g in catalog.GENERATIONS if g.slice_host}
            if machine in hosts and "/" not in rest:
                chips = int(machine.rpartition("-")[2].removesuffix("t"))
                size, machine = size * chips, hosts[machine].name
            yield _User(meant, id_, size, machine)
    for request in cloud.objects(tpu.KIND).values():
        if written := request["body"].get("reservationName"):
            for spec in request["body"]["tpu"]["nodeSpec"]:
                found = tpu.slice_of(spec["node"])
                count = dig(spec, "multisliceParams.nodeCount") or 1
                meant = not part and answers_to(request["name"], name)
                id_ = written.replace("/locations/", "/zones/")
                yield _User(meant, id_, found.chips * count, found.generation.name)


def _on_ec2(cloud: FakeCloud, user: _User, term: _Term) -> None:
    state = {"ended": "expired", "pending": "scheduled"}.get(term.phase, "active")
    total = term.size if state == "active" else 0
    requested = "aws:ec2capacityreservation:incrementalRequestedQuantity"
    cloud.objects(KIND)[user.id] = {
        "CapacityReservationId": user.id,
        "State": state,
        "ReservationType": "capacity-block" if user.block else "default",
        "InstanceType": user.machine,
        "TotalInstanceCount": total,
        "AvailableInstanceCount": total - term.used,
        "StartDate": term.starts,
        "EndDate": term.ends,
        "EndDateType": "limited",
        "Tags": [{"Key": requested, "Value": str(term.size)}],
    } | ({"AvailabilityZoneId": user.zone} if user.zone else {})


def _on_sagemaker(cloud: FakeCloud, user: _User, term: _Term) -> None:
    status = {"ended": "Expired", "pending": "Scheduled"}.get(term.phase, "Active")
    whole = {"Status": status, "TotalInstanceCount": term.size}
    cloud.data.setdefault("injected-plans", []).append(user.id)
    cloud.objects("training-plans")[user.id] = whole | {
        "InUseInstanceCount": term.used,
        "AvailableInstanceCount": term.size - term.used if status == "Active" else 0,
        "StartTime": datetime.fromisoformat(term.starts).timestamp(),
        "EndTime": datetime.fromisoformat(term.ends).timestamp(),
        "TargetResources": ["hyperpod-cluster"],
        "ReservedCapacitySummaries": [whole | {"InstanceType": user.machine}],
    }


def _on_google(cloud: FakeCloud, user: _User, term: _Term) -> None:
    """Store a reservation of Google's.

    Before and after its term there is only the future reservation that it comes from.
    """
    path, known = user.id.partition("/reservationBlocks/")[0], cloud.objects(KIND)
    kind = {"instanceProperties": {"machineType": user.machine}}
    ordered: Json = {"specificSkuProperties": kind | {"totalCount": str(term.size)}}
    counts = {"count": str(term.size), "inUseCount": str(term.used)}
    held: Json = {"specificReservation": kind | counts, "specificReservationRequired": True}
    if user.machine in (generation.name for generation in catalog.GENERATIONS):
        family = _FAMILIES.get(user.machine)
        chips: Json = {"reservedResources": [{"accelerator": {"acceleratorCount": term.size}}]}
        chips |= {"vmFamily": f"VM_FAMILY_CLOUD_TPU_{family}"} if family else {}
        in_use = {"inUseResources": [{"accelerator": {"acceleratorCount": term.used}}]}
        ordered, held = {"aggregateReservation": chips}, {"aggregateReservation": chips | in_use}
    known[path.replace("/reservations/", "/futureReservations/")] = ordered | {
        "reservationName": path.rpartition("/")[2],
        "timeWindow": {"startTime": term.starts, "endTime": term.ends},
        "status": {"procurementStatus": "APPROVED" if term.phase == "pending" else "FULFILLED"},
    }
    deleted = {"deleted": True} if term.phase in ("ended", "pending") else {}
    known[user.id] = {"count": term.size, "inUseCount": term.used} | deleted
    dates = {"creationTimestamp": term.starts, "deleteAtTime": term.ends}
    known[path] = held | dates | {"status": "READY"} | deleted
