"""How to keep the capacity of a reservation that is about to end."""

import shlex
from contextlib import suppress
from datetime import datetime

from accelfleet.catalog import gce, tpu
from accelfleet.catalog.machine import HardwareError
from accelfleet.clouds.reservation import Reservation

_DAYS = 7
_MOVE = "save checkpoints and move the jobs before then"


def how_to_go_on(one: Reservation, ends: datetime) -> str:
    """The fix for a reservation that ends soon. The commands in it only read."""
    if not one.region:
        return f"It cannot be extended, so {_MOVE}. `{_find(one, ends)}` looks for another week."
    hours = str(_DAYS * 24)
    if one.id.startswith("arn:"):
        service, search, buy = "sagemaker", "search-training-plan-offerings", "extend-training-plan"
        words = ["--training-plan-arn", one.id, "--duration-hours", hours]
    elif one.terms == "capacity_block":
        service, buy = "ec2", "purchase-capacity-block-extension"
        search = "describe-capacity-block-extension-offerings"
        words = ["--capacity-reservation-id", one.id]
        words += ["--capacity-block-extension-duration-hours", hours]
    else:
        return f"Put off its end with `aws ec2 modify-capacity-reservation`, or {_MOVE}."
    command = shlex.join(["aws", service, search, "--region", one.region, *words])
    return (
        f"Extend it, or {_MOVE}. `{command}` lists the offers of another week, and "
        f"`aws {service} {buy}` buys one."
    )


def _find(one: Reservation, ends: datetime) -> str:
    """The search for the same again. A word in capitals stands for what is not known."""
    machine, zone = one.holds[0] if one.holds else (None, None)
    name, count = _accelerators(machine or "", one.size or 0, one.unit)
    words = ["accelfleet", "find", name or "NAME", "--count", str(count or "N")]
    words += ["--days", str(_DAYS), "--start", f"{ends:%Y-%m-%d}"]
    return shlex.join(words + (["--region", zone.rpartition("-")[0]] if zone else []))


def _accelerators(machine: str, size: int, unit: str) -> tuple[str, int]:
    """What Google's reservation holds, as `find` names and counts it."""
    if generation := tpu.NAMES.get(machine.removeprefix("TPU ")):
        per_chip = {"chips": 1, "cores": generation.cores_per_chip}.get(unit)
        return generation.name, size // per_chip if per_chip else 0
    with suppress(HardwareError):
        if devices := gce.lookup(machine).accelerator:
            return machine, size * devices.per_node
    return "", 0
