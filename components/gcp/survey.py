"""Look clusters and TPU requests up in their project, and stop the program if they do not fit."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from accelfleet.clouds.gcp.account import Project
from accelfleet.clouds.threads import side_by_side
from accelfleet.components import inputs
from accelfleet.components.cluster import refuse, warn, warn_or_block
from accelfleet.components.gcp.gke import adopted, registry
from accelfleet.config.base import Finding, Problem
from accelfleet.config.gcp.settings import GcpSettings, region_of
from accelfleet.config.gke.cluster import GkeSpec
from accelfleet.config.tpu.request import TpuRequestSpec
from accelfleet.dynamic_providers import ownership, process
from accelfleet.kinds.gcp.preflight import findings
from accelfleet.kinds.gke import preflight as gke
from accelfleet.kinds.gke import takeover
from accelfleet.kinds.gke.holdings import REGISTRY, registry_of
from accelfleet.kinds.preflight import Leaving
from accelfleet.kinds.takeover import Treatment


@dataclass(frozen=True, kw_only=True)
class GkeSite(gke.Deployed):
    """What `survey` learned for one cluster."""

    claim: registry.RegistryClaim = field(default_factory=registry.RegistryClaim)
    handlings: Mapping[str, takeover.Handling] = field(default_factory=dict)
    """For the node pools that were made elsewhere, by their names in GKE."""


def survey(
    clusters: Mapping[str, GkeSpec],
    requests: Mapping[str, TpuRequestSpec],
    gcp: GcpSettings,
    labels: Mapping[str, str] | None = None,
    leaving: Leaving = tuple,
) -> dict[str, GkeSite]:
    """Look clusters and TPU requests up together, since they share the project's quotas.

    Both are given by their components' names. The result has each cluster's `site`.
    """
    given = inputs.current()
    clusters, requests = given.settled((dict(clusters), dict(requests)))
    specs: list[tuple[str, GkeSpec | TpuRequestSpec]] = [*clusters.items(), *requests.items()]
    refuse(
        problem.from_top(name)
        for name, spec in specs
        for problem in spec.problems_in(name, gcp, labels or {})
    )
    project = Project(gcp)
    sites = locate(clusters, gcp, project)
    records = process.resources(ownership.this_stack()) if clusters else None
    found, refused = list[Finding](), list[Problem]()
    for name, spec in clusters.items():
        decision = takeover.decide(name, spec, sites[name], gcp, records)
        sites[name] = _with(sites[name], decision.handlings)
        found += decision.findings
        refused += (*decision.refusals, *_unsendable(name, spec, decision.handlings))
    if refused:
        for warning in sorted(project.warnings):
            warn(warning)
        refuse(refused)
    found += findings(clusters, requests, sites, gcp, project, leaving, given.is_to_be_made)
    for warning in sorted(project.warnings):
        warn(warning)
    blocking = warn_or_block(found, "gcp", gcp.preflight)
    shrinks = [p for n, spec in clusters.items() for p in gke.shrinks(n, spec, sites[n], gcp)]
    taken = [Problem((n,), site.claim.refusal) for n, site in sites.items() if site.claim.refusal]
    refuse([*taken, *shrinks, *blocking])
    return sites


def _with(site: GkeSite, handlings: Mapping[str, takeover.Handling]) -> GkeSite:
    """An adopted node pool is replaced only if its handling says so."""
    taken = {name: how for name, how in handlings.items() if how.was_adopted}
    rebuilt = [name for name, how in taken.items() if how.treatment is Treatment.BUILD]
    others = [name for name in site.replaced if name not in taken]
    return replace(site, handlings=handlings, replaced=[*others, *rebuilt])


def _unsendable(
    name: str, spec: GkeSpec, handlings: Mapping[str, takeover.Handling]
) -> Iterator[Problem]:
    for key, pool in spec.pools.items():
        for how in filter(None, map(handlings.get, pool.node_pools(key))):
            yield from (one.under(name, "pools", key) for one in adopted.problems(pool, how))


def locate(
    clusters: Mapping[str, GkeSpec], gcp: GcpSettings, project: Project
) -> dict[str, GkeSite]:
    paths = {
        name: registry_of(name, gcp.project, region_of(spec.home_zone(gcp)))
        for name, spec in clusters.items()
        if spec.buckets.create
    }
    registries = side_by_side(partial(gke.described, project, REGISTRY), paths.values())
    claims = {name: registry.claim(path, registries[path]) for name, path in paths.items()}
    return {
        name: GkeSite(**vars(found), claim=claims.get(name, registry.RegistryClaim()))
        for name, found in gke.locate(clusters, gcp, project).items()
    }
