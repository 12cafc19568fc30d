"""A stack's readings as Prometheus gauges. What could not be read has no sample."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from accelfleet.config.file.errors import printable
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.outputs import Report
from accelfleet.jobs.queues.usage import QueueRow, Queues
from accelfleet.kinds.holding import Holding
from accelfleet.kinds.live import UNREAD
from accelfleet.plan import cost
from accelfleet.plan.guard import migrate
from accelfleet.plan.nodes import Node
from accelfleet.plan.status.inspection import Inspection
from accelfleet.plan.status.models import Survey

if TYPE_CHECKING:
    from prometheus_client import Metric

PREFIX = "accelfleet_"
GAUGES = {
    "read_timestamp_seconds": "When these figures were read.",
    "read_success": "1 if this source answered for this name, and 0 if its figures are absent.",
    "needs_attention": "1 for each thing that `status --check` would report, apart from strays.",
    "cluster_status": "1 for the status that its cloud gives a cluster.",
    "pool_status": "1 for the status that its cloud gives a pool or TPU request.",
    "pool_target_nodes": "The nodes that a pool is set to have.",
    "pool_nodes": "The nodes that the cloud lists. A TPU request has one for each slice.",
    "pool_healthy_nodes": "The nodes that run, and are Ready where there is Kubernetes.",
    "pool_unhealthy_nodes": "The other nodes, by their status.",
    "pool_accelerators": "The accelerators of the machines that a pool or TPU request has now.",
    "node_healthy": "1 if a node is healthy, and 0 if it is not.",
    "pool_slots": "The slots of a pool that has quotas, at its full size.",
    "team_quota_slots": "The slots that Kueue guarantees a team on a pool.",
    "team_used_slots": "The slots that a team's jobs hold on a pool.",
    "team_borrowed_slots": "The part of a team's use that is above its quota.",
    "team_running_jobs": "A team's jobs that Kueue has admitted.",
    "team_waiting_jobs": "A team's jobs that wait.",
    "cost_hourly_dollars": "US dollars an hour for one line of the bill, at its present size.",
    "cost_known": "0 if a line's price or size is not known, so that its cost is absent.",
    "cost_estimated": "1 if no price list has this line, so that its cost is an estimate.",
    "fleet_cost_hourly_dollars": "US dollars an hour for the fleet, if every line is known.",
    "budget_hourly_dollars": "The fleet's budget, in US dollars an hour.",
    "over_budget": "1 if the fleet is over its budget with every pool at its largest.",
    "reservation_size": "What a reservation holds, for all who share it.",
    "reservation_in_use": "The part of a reservation that anyone uses.",
    "reservation_start_timestamp_seconds": "When a reservation begins.",
    "reservation_end_timestamp_seconds": "When a reservation ends, as its cloud states it.",
    "reservation_release_timestamp_seconds": "When the cloud takes a reservation's nodes.",
    "pool_expiry_timestamp_seconds": "The `expires` of a pool or TPU request, as last applied.",
    "support_end_timestamp_seconds": "When support ends for a cluster's or pool's Kubernetes.",
}
"""Each gauge's help, by its name after the prefix."""

_Point = tuple[str, dict[str, str], float | datetime | None]
"""A gauge, its labels and its value, which is None if it is not known."""


class MetricSample(Report):
    name: str
    labels: dict[str, str]
    value: float


class Metrics(Report):
    samples: list[MetricSample]
    notes: list[str] = []
    """What could not be read."""

    def collect(self) -> Iterator["Metric"]:
        """The gauges, as a collector of prometheus_client gives them."""
        from prometheus_client.core import GaugeMetricFamily

        families = {
            PREFIX + name: GaugeMetricFamily(PREFIX + name, text) for name, text in GAUGES.items()
        }
        for one in self.samples:
            families[one.name].add_sample(one.name, one.labels, one.value)
        return (family for family in families.values() if family.samples)

    def text(self) -> str:
        """In Prometheus's text format."""
        from prometheus_client import generate_latest

        return generate_latest(self).decode()


def metrics_of(fleet: FleetSpec, found: Inspection, queues: Queues, now: datetime) -> Metrics:
    """`fleet` is as it stands at `now`."""
    survey = found.survey
    points = [
        ("read_timestamp_seconds", {}, now),
        *(("needs_attention", {"name": one.name, "kind": one.kind}, 1) for one in survey.attention),
        *_statuses(found),
        *_nodes(found),
        *(("pool_slots", {"pool": name}, one.slots) for name, one in survey.quotas.items()),
        *_teams(queues.queues),
        *_costs(fleet, found, now),
        *_reservations(survey),
        *_ends(found),
    ]
    samples = {}
    for name, own, value in points:
        if value is not None:
            labels = {"fleet": fleet.name, "stack": survey.stack} | own
            labels = {key: printable(text) for key, text in labels.items()}
            number = value.timestamp() if isinstance(value, datetime) else value
            sample = MetricSample(name=PREFIX + name, labels=labels, value=number)
            samples[name, *labels.values()] = sample  # A scrape fails on a series that comes twice.
    problems = (row.problem for row in queues.queues if row.problem)
    notes = list(dict.fromkeys([*survey.notes, *problems]))
    return Metrics(samples=list(samples.values()), notes=notes)


def _read(source: str, name: str, success: bool) -> _Point:
    return "read_success", {"source": source, "name": name}, success


def _by_name(found: Inspection, *roles: str) -> dict[str, list[Holding]]:
    """A name has several holdings where a pool has several slices, or is being replaced."""
    named = defaultdict(list)
    for one in found.holdings:
        if one.sort.role in roles:
            named[one.name].append(one)
    return named


def _statuses(found: Inspection) -> Iterator[_Point]:
    survey, unread = found.survey, set()
    for name, parts in _by_name(found, "cluster", "pool", "request").items():
        if any(found.status_of(one) == UNREAD for one in parts):
            unread.add(name)
        yield _read("cloud", name, name not in unread)
    for name, cluster in survey.clusters.items():
        if name not in unread:
            yield "cluster_status", {"cluster": name, "status": cluster.status}, 1
    for name, pool in survey.pools.items():
        if name not in unread:
            yield "pool_status", {"pool": name, "status": pool.status}, 1
            yield "pool_target_nodes", {"pool": name}, pool.target_count
    for key, request in survey.tpu_requests.items():
        if (name := f"tpu_requests/{key}") not in unread:
            yield "pool_status", {"pool": name, "status": request.state}, 1


def _nodes(found: Inspection) -> Iterator[_Point]:
    rows: dict[str, list[Node]] = defaultdict(list)
    for _, node in found.nodes:
        rows[node.pool].append(node)
    named = _by_name(found, "pool", "request")
    for name in dict.fromkeys([*named, *rows]):  # HyperPod also lists groups that no file names.
        pool, parts, nodes = {"pool": name}, named.get(name, []), rows[name]
        listed = name not in found.unlisted and all(one.place for one in parts)
        judged = listed and all(node.healthy is not None for node in nodes)
        yield _read("nodes", name, listed)
        yield _read("health", name, judged)
        if listed:
            yield "pool_nodes", pool, len(nodes)
        if judged:
            yield "pool_healthy_nodes", pool, sum(bool(node.healthy) for node in nodes)
        for status, count in Counter(one.status for one in nodes if one.healthy is False).items():
            yield "pool_unhealthy_nodes", pool | {"status": status}, count
        for node in nodes:
            yield "node_healthy", pool | {"node": node.id or ""}, node.healthy
        if any(one.per_node for one in parts):
            counts = ((found.machines(one), one.per_node) for one in parts)
            held = (None if count is None else count * each for count, each in counts)
            yield "pool_accelerators", pool, _over(sum, held)


def _teams(rows: Sequence[QueueRow]) -> Iterator[_Point]:
    """A pool has two rows while it moves from one flavor to another, and its jobs are on both."""
    failed = {row.cluster for row in rows if row.running is None}
    for cluster in dict.fromkeys(row.cluster for row in rows):
        yield _read("queues", cluster, cluster not in failed)
    shares = defaultdict(list)
    for row in rows:
        shares[row.team, row.cluster, row.pool or ""].append(row)
    for (team, cluster, pool), own in shares.items():
        labels = {"team": team, "cluster": cluster, "pool": pool}
        yield "team_quota_slots", labels, _over(sum, (row.quota for row in own))
        yield "team_used_slots", labels, _over(sum, (row.used for row in own))
        yield "team_borrowed_slots", labels, _over(sum, (row.borrowed for row in own))
        yield "team_running_jobs", labels, _over(max, (row.running for row in own))
        yield "team_waiting_jobs", labels, _over(max, (row.waiting for row in own))


def _costs(fleet: FleetSpec, found: Inspection, now: datetime) -> Iterator[_Point]:
    bill, lines = found.bill(fleet, now), defaultdict(list)
    for charge in bill:
        lines[charge.meter.name].append(charge)
    for name, charges in lines.items():
        amount = _over(sum, (one.dollars for one in charges))
        yield "cost_known", {"item": name}, amount is not None
        if amount is not None:
            yield "cost_hourly_dollars", {"item": name}, round(amount, 6)
            guessed = any(cost.is_estimated(one.meter) for one in charges)
            yield "cost_estimated", {"item": name}, guessed
    total = _over(sum, (one.dollars for one in bill))
    yield "fleet_cost_hourly_dollars", {}, total and round(total, 6)
    if fleet.budget:
        yield "budget_hourly_dollars", {}, round(fleet.budget.an_hour, 6)
        pools = (one for parts in _by_name(found, "pool").values() for one in parts)
        sure = all(found.status_of(one) != UNREAD for one in pools) and all(
            one.meter.minor or not one.meter.size[1] or one.rate is not None for one in bill
        )
        if found.survey.over_budget or sure:
            yield "over_budget", {}, bool(found.survey.over_budget)


def _reservations(survey: Survey) -> Iterator[_Point]:
    for name, one in survey.reservations.items():
        labels = {"pool": name, "reservation": one.id}
        yield _read("reservation", name, not one.unread)
        yield "reservation_size", labels | {"unit": one.unit}, one.size
        yield "reservation_in_use", labels | {"unit": one.unit}, one.in_use
        yield "reservation_start_timestamp_seconds", labels, one.starts
        yield "reservation_end_timestamp_seconds", labels, one.ends
        yield "reservation_release_timestamp_seconds", labels, one.nodes_go


def _ends(found: Inspection) -> Iterator[_Point]:
    for name, term in migrate.started_terms(found.resources).items():
        yield "pool_expiry_timestamp_seconds", {"pool": name}, term.expires
    for part in (found.survey.clusters, found.survey.pools):
        for name, one in part.items():
            yield "support_end_timestamp_seconds", {"name": name}, one.support_ends


def _over(combine: Callable[[list[float]], float], parts: Iterable[float | None]) -> float | None:
    """Combine some figures, unless one is not known."""
    values = list(parts)
    known = [value for value in values if value is not None]
    return combine(known) if len(known) == len(values) else None
