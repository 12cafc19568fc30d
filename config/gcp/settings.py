"""The `gcp` block, and Google's rules for names, zones, labels and reservations."""

import hashlib
import ipaddress
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from accelfleet.catalog import gce_zones
from accelfleet.catalog.machine import nearest
from accelfleet.config.base import Problem, Spec, shaped
from accelfleet.config.data import KeyPath
from accelfleet.config.pending import INPUT

MAX_LABELS = 54
"""Google takes 64, and GKE, Pulumi and accelfleet add some of their own."""

RESOURCE_NAME = r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?"
_PROJECT = r"([a-z0-9.-]+:)?[a-z][a-z0-9-]{4,28}[a-z0-9]"
_AREAS = ("africa", "asia", "australia", "europe", "me", "northamerica", "southamerica", "us")
_COMPASS = [
    "central",
    *filter(None, (a + b for a in ("north", "south", "") for b in ("east", "west", ""))),
]
_UNUSABLE = ("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4", "255.255.255.255/32")
_CONTAINER_BRIDGE = "172.17.0.0/16"


def _zone(value: str) -> str:
    """Check a zone's name.

    Zones are told by their form, so that a new region needs no new release.
    """
    match = re.fullmatch(r"([a-z]+-[a-z]+)([1-9][0-9]?-(?:[a-f]|ai[0-9][a-z]))", value)
    if not match:
        raise ValueError(
            f"{value!r} is not a Google Cloud zone. Write a region and a letter from a to f, "
            "as in us-central1-b."
        )
    places = [f"{area}-{direction}" for area in _AREAS for direction in _COMPASS]
    if match[1] not in places:
        swapped = [place for place in places if sorted(place) == sorted(match[1])]
        fix = nearest(value, (place + match[2] for place in swapped or places))
        raise ValueError(f"{value!r} is not a Google Cloud zone. {fix}")
    return value


def _cidr(value: str) -> str:
    try:
        if "/" not in value:
            raise ValueError
        network = ipaddress.IPv4Network(value, strict=False)
    except ValueError:
        raise ValueError(f"{value!r} is not an IPv4 range. Write one as in 10.0.0.0/20.") from None
    if str(network) != value:
        raise ValueError(f"{value!r} does not name its range's first address. Write {network}.")
    for taken in (*_UNUSABLE, _CONTAINER_BRIDGE):
        if network.overlaps(ipaddress.IPv4Network(taken)):
            raise ValueError(
                f"{value} overlaps {taken}, which nodes cannot use. Choose a range in 10.0.0.0/8."
            )
    return value


Zone = Annotated[str, AfterValidator(_zone)]
Cidr = Annotated[str, AfterValidator(_cidr)]
ServiceAccount = Annotated[
    str,
    shaped(
        r"[a-z0-9-]+@[a-z0-9.-]+\.gserviceaccount\.com",
        "a service account's address",
        "name@my-project.iam.gserviceaccount.com",
    ),
    INPUT,
]
VpcName = Annotated[
    str,
    shaped(
        f"(projects/{_PROJECT}/global/networks/)?{RESOURCE_NAME}",
        "a network",
        "my-vpc or projects/host-project/global/networks/my-vpc",
    ),
    INPUT,
]
SubnetName = Annotated[
    str,
    shaped(
        f"(projects/{_PROJECT}/regions/[a-z0-9-]+/subnetworks/)?{RESOURCE_NAME}",
        "a subnet",
        "my-subnet or projects/host-project/regions/us-east5/subnetworks/my-subnet",
    ),
    INPUT,
]


class GcpSettings(Spec):
    """The fleet's Google Cloud project and zone, and the identity that deploys it."""

    SHOWN = "project zone impersonate"

    project: Annotated[str, shaped(_PROJECT, "a project id", "my-project-123")]
    """The project's id, not its name or number."""
    zone: Zone
    """The default zone, as in `us-central1-b`."""
    impersonate: ServiceAccount | None = None
    """A service account for every call, also to Kubernetes."""
    enable_apis: bool = True
    """Turn on the APIs that the fleet needs."""
    preflight: Literal["refuse", "warn"] = "refuse"
    """What to do if a check of zones, quotas or reservations fails."""


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]


def short_name(name: str, limit: int) -> str:
    """`name` within a length limit. It ends in a hash of the whole, so no two come out the same."""
    digest = hashlib.sha256(name.encode()).hexdigest()[:6]
    return f"{re.sub('[^a-z0-9]+', '-', name)[: limit - 7].rstrip('-')}-{digest}"


def subnet_problems(subnet: str | None, zone: str) -> Iterator[Problem]:
    region = region_of(zone)
    if subnet and "/" in subnet and f"/regions/{region}/" not in subnet:
        yield Problem(
            ("network", "subnet"),
            f"{subnet!r} is not in {region}, the region of {zone}. Name a subnet there.",
        )


def zone_warnings(
    offer: gce_zones.Availability | None, zone: str, path: KeyPath
) -> Iterator[Problem]:
    """Warn if the zone does not sell it.

    Only a warning, since the catalog's list ages. A deployment asks Google.
    """
    if offer and offer.sold_in(zone) is False:
        yield Problem(
            path,
            f"{zone} does not sell {offer.name}, according to Google's list of "
            f"{gce_zones.snapshot().as_of}. {offer.advice(zone)}",
        )


def _is_label_text(text: str) -> bool:
    return len(text) <= 63 and all(
        char in "_-" or unicodedata.category(char) in ("Ll", "Lo", "Nd") for char in text
    )


def label_problems(labels: Mapping[str, str]) -> Iterator[Problem]:
    """Labels that Google would refuse, with paths from `labels`."""
    if len(labels) > MAX_LABELS:
        yield Problem(
            ("labels",),
            f"Google Cloud has room for {MAX_LABELS} labels, and there are {len(labels)}. "
            "Remove some.",
        )
    for key, value in labels.items():
        path = ("labels", key)
        if key.startswith(("goog-", "accelfleet")):
            yield Problem(path, f"Labels such as {key!r} are Google's or accelfleet's. Rename it.")
        elif _is_label_text(key) and not key[:1].isalpha():
            yield Problem(path, f"Google Cloud refuses the label {key!r}. Start it with a letter.")
        for text in (key, value):
            if not _is_label_text(text):
                repaired = re.sub(r"[^a-z0-9_]+", "-", text.lower())[:63]
                yield Problem(
                    path,
                    f"Google Cloud refuses {text!r} in a label: it takes up to 63 lower-case "
                    f"letters, digits, '_' and '-'. Try {repaired!r}.",
                )


def _reservation(value: str) -> str:
    if value == "any":
        raise ValueError(
            "Give the reservation's name, not 'any'. TPUs can only use a reservation by its name. "
            "On-demand GPUs already use any open reservation that matches."
        )
    pattern = (
        f"(projects/{_PROJECT}/(locations/[a-z0-9-]+/)?reservations/)?{RESOURCE_NAME}"
        f"(/reservationBlocks/{RESOURCE_NAME}(/reservationSubBlocks/{RESOURCE_NAME})?)?"
    )
    if not re.fullmatch(pattern, value):
        raise ValueError(
            f"{value!r} is not a reservation. Write its name, or "
            "projects/PROJECT/reservations/NAME for one that another project shares."
        )
    return value


class Purchase(Spec):
    """A way to buy capacity, written as a word or as `{reservation: NAME}`."""

    SHOWN = "reservation"

    mode: str
    reservation: Annotated[str, AfterValidator(_reservation), INPUT] | None = None
    """A name, or `projects/PROJECT/reservations/NAME` for a shared one."""

    @property
    def reserved(self) -> str | None:
        """The name of what was bought in advance."""
        return self.reservation

    def problems(self) -> Iterator[Problem]:
        if self.mode == "reservation" and not self.reservation:
            yield Problem(
                (), "Only a named reservation can be used. Write `{reservation: NAME}` instead."
            )
        if self.mode != "reservation" and self.reservation:
            yield Problem((), _exclusive([self.mode, "reservation"]))


def _exclusive(ways: list[str]) -> str:
    return f"Google does not combine {' with '.join(ways)}. Choose one way to buy this capacity."


def purchase(modes: tuple[str, ...], elsewhere: Mapping[str, str]) -> Callable[[Any], Any]:
    """Reads `capacity` onto a Purchase. `elsewhere` explains the ways that do not apply here."""
    refused = {
        **dict.fromkeys(("capacity-block", "training-plan"), "is sold by AWS, not by Google"),
        **elsewhere,
    }

    def read(value: Any) -> Any:
        if isinstance(value, Purchase) or (isinstance(value, dict) and "mode" in value):
            return value
        given = value if isinstance(value, dict | list) else [value]
        ways = [str(way).lower().replace("_", "-") for way in given]
        for way in ways:
            if way in refused:
                raise ValueError(f"{way!r} {refused[way]}. Use one of: {', '.join(modes)}.")
            if way not in modes:
                raise ValueError(f"{way!r} is not a way to buy capacity. {nearest(way, modes)}")
        if len(ways) > 1:
            raise ValueError(_exclusive(ways))
        if isinstance(value, dict) and list(value) == ["reservation"]:
            return {"mode": "reservation", **value}
        if not isinstance(value, str):
            raise ValueError(
                f"{value!r} is not a way to buy capacity. Write one word, as in `capacity: spot`, "
                "or `{reservation: NAME}`."
            )
        return {"mode": ways[0]}

    return read


def switch(model: type[Spec]) -> BeforeValidator:
    """A validator for a section that `true` turns on with its defaults, and `false` leaves off."""

    def read(value: Any) -> Any:
        return {"true": {}, "false": None}.get(str(value).lower(), value)

    return BeforeValidator(read, json_schema_input_type=bool | model | None)
