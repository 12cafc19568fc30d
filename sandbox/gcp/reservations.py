"""Google's reservations, as Compute Engine's and Cloud TPU's discovery documents describe them.

The store's `reservations` holds each reply under its path, such as
`projects/P/zones/Z/reservations/NAME`. Your real project may well have one that the store lacks, so
that one cannot be read, unless the store has it in another zone, or marks it `deleted`.
"""

import json
from urllib.parse import unquote, urlsplit

from accelfleet.sandbox.calls import Refusal
from accelfleet.sandbox.gcp import wire as gcp_wire
from accelfleet.sandbox.server import Reply, Request
from accelfleet.sandbox.store import Json, Store

KIND = "reservations"
_LISTS = ("reservations", "futureReservations")


def handle(store: Store, request: Request) -> Reply | None:
    """Answer a call about reservations. None for a GET that is another part's to answer."""
    api, _, rest = unquote(urlsplit(request.path).path).partition("/projects/")
    words = ["projects", *rest.split("/")]
    ours = api in ("/compute/v1", "/v2alpha1") and {*_LISTS, "commitments"} & set(words[3:5])
    if not ours:
        return None
    known = {k: v for k, v in store.look().objects(KIND).items() if k.startswith("projects/")}
    try:
        return Reply(200, json.dumps(_answer(known, words)))
    except Refusal as refusal:
        return gcp_wire.refused(refusal)


def _answer(known: dict[str, Json], words: list[str]) -> Json:
    path = "/".join(words)
    present = {key: _described(key, item) for key, item in known.items() if not item.get("deleted")}
    match words[2:]:
        case ["aggregated", kind]:
            scopes: Json = {}
            for key, item in present.items():
                _, project, level, zone, *rest = key.split("/")
                if (project, level, rest[:-1]) == (words[1], "zones", [kind]):
                    scopes.setdefault(f"zones/{zone}", {kind: []})[kind].append(item)
            return {"items": scopes}
        case [level, _, _]:
            listed = [item for key, item in present.items() if key.rpartition("/")[0] == path]
            return {"reservations" if level == "locations" else "items": listed} if listed else {}
    if path in present:
        return {"resource": present[path]} if len(words) > 6 else present[path]
    names = {name for key, item in known.items() for name in (key.split("/")[5], *_made(item))}
    if words[5] in names:
        raise Refusal(404, "NOT_FOUND", f"The resource '{path}' was not found")
    raise Refusal(403, "PERMISSION_DENIED", "The sandbox cannot see your reservations.")


def _made(item: Json) -> list[str]:
    return [item["reservationName"]] if "reservationName" in item else []


def _described(path: str, item: Json) -> Json:
    """The Cloud TPU API names an object by its whole path."""
    return {"name": path if "/locations/" in path else path.rpartition("/")[2]} | item
