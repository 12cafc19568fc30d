"""A digest of each part of a fleet, which changes with every edit that `up` would apply."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from accelfleet import kinds
from accelfleet.config.base import walk
from accelfleet.config.data import Json, digest
from accelfleet.config.file.scripts import content_digest, read_all
from accelfleet.config.fleet import FleetSpec
from accelfleet.kinds.holding import Holding

_NO_RESOURCE = ("price", "fleet.budget", "fleet.aws.preflight", "fleet.gcp.preflight")
_IN_ANY_ORDER = ("access.iam_roles", "access.google_groups", "kubernetes.admins", "node_policies")


def digests(fleet: FleetSpec) -> dict[str, str]:
    """One for each cluster, pool, TPU request and team. Two spellings of one thing have the same.

    Scripts and charts count by their content, and not by where they are.
    """
    fleet = fleet.as_written
    files, contents = on_disk(fleet)
    parts: dict[str, list[str]] = defaultdict(list)
    for held in kinds.declared(fleet, files):
        given = {**held.settings, **kinds.of(held).defaults(held, fleet)}
        if "fleet.fit_nodes" in given:
            given["fleet.fit_nodes"] = _fitted_otherwise(fleet, held.name)
        settings = {
            path: _plain(path, value, contents)
            for path, value in given.items()
            if value is not None and _counts(held, path)
        }
        facts = [held.sort.id, held.part, dict(held.place), held.nodes, held.retained, settings]
        parts[held.name].append(digest(facts))
    for name, path in _empty_keys(fleet):
        parts[name].append(path)
    return {name: digest(sorted(parts[name]))[:16] for name in sorted(parts)}


def on_disk(fleet: FleetSpec) -> tuple[dict[Path, bytes], dict[str, str]]:
    """The files that the fleet names, and a digest for each path. A missing one has none."""
    files: dict[Path, bytes] = {}
    contents = {}
    for _, spec in walk(fleet):
        for root in spec.local_paths().values():
            with suppress(OSError):
                own = read_all(root, spec.local_files())
                files |= own
                contents[str(root)] = content_digest(root, own)
    return files, contents


def _counts(held: Holding, path: str) -> bool:
    """A key that acts `through` a derived setting is counted by that one."""
    row = held.sort.row_of(path)
    if row and held.sort.rows[row].through:
        return False
    if held.sort.switch and path == held.sort.switch[0]:
        return False
    return not any(f"{path}.".startswith(f"{key}.") for key in _NO_RESOURCE)


def _plain(path: str, value: Any, contents: Mapping[str, str]) -> Any:
    if path in _IN_ANY_ORDER:
        return sorted(value)
    return contents.get(value, value) if isinstance(value, str) else value


def _fitted_otherwise(fleet: FleetSpec, name: str) -> list[str] | None:
    """The pools that `fit_nodes` treats otherwise than its default would."""
    if name not in fleet.clusters or fleet.queues_of(name) != "kueue":
        return None
    sharing, pools = fleet.sharing(name), fleet.pools_of(name)
    default = sharing.model_copy(update={"fit_nodes": None})
    return sorted(sharing.fitted(pools) ^ default.fitted(pools)) or None


def _empty_keys(fleet: FleetSpec) -> Iterator[tuple[str, str]]:
    """The keys that are stated as empty.

    Settings leave out what is empty, yet `api_cidrs: []` or a null override is an edit.
    """

    def below(value: Json, prefix: str) -> Iterator[str]:
        for key, item in value.items():
            if item is None or item in ({}, []):
                yield f"{prefix}{key}={item}"
            elif isinstance(item, dict):
                yield from below(item, f"{prefix}{key}.")

    stated = fleet.model_dump(mode="json", exclude_defaults=True, include={"clusters", "teams"})
    for name, team in stated.get("teams", {}).items():
        yield from ((f"teams/{name}", path) for path in below(team, ""))
    for name, cluster in stated.get("clusters", {}).items():
        for key, pool in cluster.pop("pools", {}).items():
            yield from ((f"{name}/{key}", path) for path in below(pool, ""))
        yield from ((name, path) for path in below(cluster, ""))
