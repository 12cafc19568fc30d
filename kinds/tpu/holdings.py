"""What a TPU request holds, and the effect of each edit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from accelfleet.config.data import Json, at, digest, items_at
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.tpu.body import canonical, request_body, slice_of, unlabelled, unnamed_nodes
from accelfleet.kinds.common import FLEET, LIFECYCLE, OBTAINING, fleet_settings
from accelfleet.kinds.holding import (
    HARMLESS,
    RELEASED,
    Edit,
    Effect,
    Holding,
    Resource,
    Sort,
    flat,
    stated,
)

_IN_THE_REQUEST = """
    tpu topology slices node_prefix runtime description network service_account scopes
    metadata startup_script tags data_disks secure_boot zone capacity min_duration valid_after
    valid_until nodes overrides fleet.name fleet.gcp.project fleet.gcp.zone
    cloud_name
"""
PUBLIC = "public"
"""A setting, true if any node has an external address on the `default` network."""
_DEFAULT_ACCOUNT = (
    "It runs as Compute Engine's default account, which is often an Editor of the project, and "
    "keeps it when it is asked for again. For an account of its own, add `identity` (`{}` for no "
    "buckets) and run `up --replace`, which gives up its TPUs."
)


def _another_request(old: str | None, _new: str | None) -> Effect:
    """Where a ledger lacks the digest, the keys decide alone."""
    return RELEASED if old else HARMLESS


REQUEST = Sort(
    "tpu.request",
    "TPU request",
    "request",
    "pulumi-python:dynamic/accelfleet:QueuedResource",
    [
        *FLEET,
        LIFECYCLE,
        *OBTAINING,
        # The API has no update. The engine replaces a request that differs in more than spelling.
        Edit(
            "price wait force_destroy renamed_from identity",
            "parent queuedResourceId queuedResource",
            HARMLESS,
        ),
        # The digest of all that is sent. A function, since a ledger keeps no HARMLESS setting.
        Edit("request", "", lambda *_: HARMLESS),
        Edit(f"labels fleet.labels {PUBLIC}", "", HARMLESS, through="request"),
        Edit("unlabelled", "", _another_request, through="request"),
        Edit(_IN_THE_REQUEST, "", RELEASED, through="unlabelled"),
    ],
    keeps_labels="Google cannot change a live TPU request. One made again gets the new ones",
)
SORTS = (REQUEST,)


def declared(fleet: FleetSpec, files: Mapping[Any, bytes] | None) -> Iterator[Holding]:
    for key, spec in fleet.tpu_requests.items():
        assert fleet.gcp
        body = request_body(fleet.pulumi_name(key, spec), spec, fleet.gcp, fleet.labels, files)
        asked = canonical(body)
        scripts = [
            at(one, "node.metadata.startup-script")
            for one in items_at(asked, "queuedResource.tpu.nodeSpec")
        ]
        nodes = spec.model_dump(mode="json", exclude_defaults=True, include={"nodes"})
        for node in nodes.get("nodes", {}).values():
            node.pop("startup_script", None)  # Its path differs between checkouts.
        derived = {
            "request": digest(asked),
            "unlabelled": digest(unlabelled(body)),
            "force_destroy": spec.force_destroy,
            PUBLIC: is_public(body["queuedResource"]),
            "startup_script": digest(sorted(set(filter(None, scripts)))),
            "nodes": digest(nodes),
            "fleet": fleet_settings(fleet, "gcp"),
        }
        yield Holding(
            f"tpu_requests/{key}",
            REQUEST,
            place={"id": f"{body['parent']}/queuedResources/{body['queuedResourceId']}"},
            settings=stated(spec, "startup_script", "nodes", **derived),
            retained=spec.retain,
            **size_of(body["queuedResource"]),
        )


def recorded(resource: Resource, sort: Sort, owner: str) -> Iterator[Holding]:
    access = at(resource.inputs, "access") or {}
    body, options = readable_body(resource.inputs), at(resource.inputs, "options")
    derived = {"force_destroy": at(options, "force_destroy"), PUBLIC: is_public(body)}
    on_default = unnamed_nodes(body) and not at(options, "account")
    yield Holding(
        f"tpu_requests/{owner}",
        sort,
        place=access | {"id": resource.id} if resource.id else {},
        settings=flat(resource.inputs | derived | {"queuedResource": body}),
        old_defaults=[_DEFAULT_ACCOUNT] if on_default else [],
        **size_of(body),
    )


def readable_body(inputs: Json) -> Any:
    """A secret hides a request's whole list of nodes, so it has an `outline` without its text."""
    body = inputs.get("queuedResource")
    is_hidden = not isinstance(at(body, "tpu.nodeSpec"), list)
    return (is_hidden and at(inputs, "options.outline")) or body


def notes(made: Sequence[Holding]) -> Iterator[str]:
    if public := sorted(one.name for one in made if one.settings.get(PUBLIC)):
        yield public_addresses(", ".join(public))


def public_addresses(names: str) -> str:
    return (
        f"The VMs of {names} get public addresses on the `default` network, whose firewall "
        "usually allows SSH from anywhere. To keep them private, name a subnet that has Private "
        "Google Access, as in `network: {vpc: NAME, subnet: NAME}`."
    )


def is_public(body: Any) -> bool:
    nodes = [spec.get("node") for spec in items_at(body, "tpu.nodeSpec")]
    networks = [n for o in nodes for n in (at(o, "networkConfig"), *items_at(o, "networkConfigs"))]
    return any(
        at(one, "enableExternalIps")
        and str(one.get("network") or one.get("subnetwork") or "default").split("/")[-1]
        == "default"
        for one in networks
    )


def size_of(body: Any) -> Json:
    nodes, chips, models = 0, 0, set[str]()
    for spec in items_at(body, "tpu.nodeSpec"):
        count = int(at(spec, "multisliceParams.nodeCount") or 1)
        if found := slice_of(spec.get("node")):
            nodes, chips = nodes + count * found.nodes, chips + count * found.chips
            models.add(found.generation.name)
    hardware = f"TPU {' and '.join(sorted(models))}" if models else None
    marks = {"reservationName": "reservation", "spot": "spot", "guaranteed": "guaranteed"}
    mode = next((mode for key, mode in marks.items() if at(body, key) is not None), "on-demand")
    each = chips / nodes if nodes else 0
    return {"nodes": (nodes, nodes), "per_node": each, "hardware": hardware, "mode": mode}


def defaults(held: Holding, fleet: FleetSpec) -> Json:
    """A request's defaults. Saved digests leave out `force_destroy` at its default."""
    return {"force_destroy": None} if held.settings.get("force_destroy") else {}
