"""The pool that would use an offer, as YAML to paste into a fleet file."""

import json
import re

from accelfleet.catalog import gce, tpu
from accelfleet.plan.inquiries import RESERVED, Avenue
from accelfleet.plan.wanted import Want

BLOCK_ID, PLAN_ARN = "CAPACITY_RESERVATION_ID", "TRAINING_PLAN_ARN"
"""What stands for the id that only the purchase gives."""


def slice_for(want: Want, generation: tpu.Generation, chips: int) -> tpu.Slice:
    """The slice that was named, if the chips hold one. Otherwise the largest that divides them."""
    if want.slice and want.slice.chips <= chips:
        return want.slice
    size = max(one for one in tpu.shapes(generation) if chips % one == 0)
    return tpu.lookup(f"{generation.name}-{size * generation.cores_per_chip}")


def pool(
    want: Want, avenue: Avenue, zone: str, size: int, hourly: float | None, reservation: str | None
) -> str:
    """`size` counts machines, or a TPU's chips. `hourly` is for one accelerator."""
    hardware, how = avenue.hardware, avenue.how
    kind = "gke" if avenue.cloud == "gcp" else "hyperpod" if how == "training-plan" else "eks"
    if isinstance(hardware, tpu.Generation):
        chips = slice_for(want, hardware, size)
        lines = [f"tpu: {chips.name}", f"slices: {size // chips.chips}"]
        if chips.topology != tpu.lookup(chips.name).topology:
            lines.insert(1, f"topology: {chips.topology}")
    else:
        lines = [f"machine: {avenue.machine}"]
        attached = isinstance(hardware, gce.GceMachine) and gce.takes_cards(hardware.name)
        if attached and (devices := hardware.accelerator):
            lines += [f"gpu: {devices.name}", f"gpus_per_node: {devices.per_node}"]
        lines.append(f"nodes: {{min: 0, max: {size}}}" if how == "flex-start" else f"nodes: {size}")
    capacity = {
        "capacity-block": f"{{capacity_block: {BLOCK_ID}}}",
        "training-plan": f"{{training_plan: {PLAN_ARN}}}",
        "calendar": f"{{reservation: {reservation}}}",
    }
    lines += [f"zone: {_scalar(zone)}", f"capacity: {capacity.get(how, how)}"]
    if how in RESERVED and hourly:
        lines.append(f"price: {hourly * avenue.each:.4f}")
    elif how in RESERVED:
        unit = "chip" if isinstance(hardware, tpu.Generation) else "node"
        lines.append(f"# Add `price`: your rate for one {unit} and an hour.")
    header = f"# Under `pools`, in a cluster of kind {kind} in {avenue.region}."
    return "\n".join([header, f"{avenue.label}:", *(f"  {line}" for line in lines)]) + "\n"


def _scalar(text: str) -> str:
    """A cloud's own word, which can add no key."""
    return text if re.fullmatch(r"[a-z][a-z0-9-]*", text) else json.dumps(text)
