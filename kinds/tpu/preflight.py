"""What a zone has under a TPU request's name already, and what that demands of the project.

The quotas' names are from docs.cloud.google.com/tpu/docs/quota, in October 2026.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from accelfleet.catalog import gce_zones
from accelfleet.catalog.tpu import Slice
from accelfleet.clouds.gcp.addresses import units_of
from accelfleet.clouds.quota import Quota
from accelfleet.config.data import Json, at
from accelfleet.config.tpu.body import slice_of
from accelfleet.config.tpu.keys import TpuNodeSpec
from accelfleet.config.tpu.request import TpuRequestSpec
from accelfleet.kinds.holding import Holding
from accelfleet.kinds.preflight import Demand, Draw
from accelfleet.kinds.tpu import live

if TYPE_CHECKING:
    from accelfleet.clouds.gcp.account import Project

_TPU_API = {"v2": "v2", "v3": "v3", "v4": "v4 pod", "v5e": "v5 lite pod"}
_QUOTA_ID = "TPU{}PerProjectPerZoneForTPUAPI"
"""As users' logs have them."""


def locate(project: Project, zone: str) -> dict[str, Json] | None:
    """A zone's requests by their ids, or None if they cannot be read."""
    read = partial(live.requests_in, project.clouds, project.id, zone)
    found = project.once(f"the TPU requests in {zone}", "tpu", read, if_off=list[Json]())
    return None if found is None else {one["name"].rpartition("/")[2]: one for one in found}


def demands(
    name: str, spec: TpuRequestSpec, zone: str, existing: dict[str, Json] | None
) -> Iterator[Demand]:
    """What each node spec demands. `existing` is the result of `locate`."""
    # `overrides` may ask for anything, on any terms.
    if spec.overrides.keys() & {"tpu", "reservationName"}:
        return
    ours = not spec.overrides.keys() & {"spot", "guaranteed"}
    nodes, mode, reserved = (
        spec.node_specs(name).values(),
        spec.capacity.mode,
        spec.capacity.reservation,
    )
    found = (existing or {}).get(spec.name_in_cloud(name), {})
    holds = bool(reserved) and _last(found.get("reservationName")) == _last(reserved)
    same_terms = holds if reserved else bool(found) and ("spot" in found) == (mode == "spot")
    grows = existing is not None and not (same_terms and _covers(found, nodes))
    for node in nodes:
        chips = node.tpu_slice()
        yield Demand(
            path=(name,),
            size_key="slices" if reserved and node.slices > 1 else "tpu",
            zones={zone: (name, "zone" if spec.zone else "tpu")},
            least=node.slices,
            most=node.slices,
            # One that is asked for again frees its part of the reservation first.
            now=node.slices if holds or not grows else 0,
            grows=grows,
            draws=list(_draws(chips, mode, zone)) if ours else [],
            reservation=reserved,
            machines=[f"TPU {chips.generation.name}", chips.machine or ""],
            each=units_of(chips.nodes, chips),
            until_then="the request can get no node until then.",
            goods=[("tpu", chips.accelerator_type)] if ours and not reserved else [],
            availability=gce_zones.of_slice(chips),
        )


def _last(path: str | None) -> str:
    return (path or "").rpartition("/")[2]


def _covers(request: Json, nodes: Iterable[TpuNodeSpec]) -> bool:
    """Whether a live queued resource has as many chips of each generation as these nodes."""
    held, wanted = Counter[str](), Counter[str]()
    for node in nodes:
        wanted[node.tpu_slice().generation.name] += node.slices * node.tpu_slice().chips
    for spec in request.get("tpu", {}).get("nodeSpec", []):
        if chips := slice_of(spec.get("node")):
            count = spec.get("multisliceParams", {}).get("nodeCount", 1)
            held[chips.generation.name] += chips.chips * count
    return wanted <= held


def draws(request: Holding) -> Iterator[Draw]:
    """What a recorded request takes of the quotas."""
    zone = request.place["id"].split("/")[3]
    for spec in request.settings.get("queuedResource.tpu.nodeSpec") or []:
        count = int(at(spec, "multisliceParams.nodeCount") or 1)
        if chips := slice_of(spec.get("node")):
            yield from (draw.times(count) for draw in _draws(chips, str(request.mode), zone))


def _draws(chips: Slice, mode: str, zone: str) -> Iterator[Draw]:
    """What one slice takes. The Cloud TPU API's quotas are its own, and count cores."""
    generation = chips.generation
    if mode not in ("on-demand", "spot"):
        return
    cores, spot = chips.chips * generation.cores_per_chip, "Preemptible" * (mode == "spot")
    if generation.name == "v5e" and not chips.multi_host:
        # One host draws on a quota for serving. Only the id of that for on-demand use is known.
        if not spot:
            quota = Quota.on_gcp(_QUOTA_ID.format("V5sLitepodServing"), zone, service="tpu")
            yield Draw((quota,), cores, "TPU cores")
        return
    model = _TPU_API.get(generation.name, generation.name)
    if generation.name in ("v2", "v3") and chips.multi_host:
        model += " pod"
    name = f"{spot} TPU {model} cores per project per zone".strip()
    id_ = _QUOTA_ID.format(generation.name.upper() + spot) if model in ("v5p", "v6e") else None
    yield Draw((Quota.on_gcp(name, zone, service="tpu", older_name=id_),), cores, "TPU cores")
