"""A usage store that a test fills by hand, with times in seconds from the start of a month."""

from datetime import UTC, datetime, timedelta

from accelfleet.jobs.history import store
from accelfleet.jobs.history.readings import FleetReading, JobSighting, PoolReading, PoolTerms
from accelfleet.jobs.history.report import usage

START = datetime(2026, 3, 1, tzinfo=UTC)
OWNER = store.StoreOwner("lab", "lab")
QUOTAS = {"teams/red": 8, "teams/blue": 8}
_TIMES = ("created", "admitted", "finished", "stopped", "requeued")


def pool(held=16, **terms):
    """At $3,600 an hour, so that a dollar is one accelerator for one second."""
    usual = {"accelerator": "H100", "rate": 3600, "use": "queued", "quotas": QUOTAS}
    return PoolReading(held, PoolTerms(**usual | terms))


def job(uid="a", team="red", amount=8, created=0, **fields):
    fields["created"] = created
    times = {key: START.timestamp() + fields[key] for key in _TIMES if key in fields}
    team = team if "/" in team else f"teams/{team}"
    return JobSighting(uid, team, amounts={"c/gpu": amount}, **fields | times)


def reading(at, jobs=(), pools=None, names=None):
    """`jobs` is None where the cluster could not be read."""
    pools = {"c/gpu": pool()} if pools is None else pools
    called = {key: key for key in [*pools, *QUOTAS]} | (names or {})
    return FleetReading(START.timestamp() + at, pools, {} if jobs is None else {"c": jobs}, called)


def seconds(row, *fields):
    return tuple(round(getattr(row, field) * 3600) for field in fields)


class History:
    def __init__(self, folder):
        self.fleet, self.path = folder / "fleet.yaml", folder / "lab.usage.sqlite"
        self.fleet.write_text("name: lab\n")

    def record(self, *arguments, **keywords):
        with store.writing(self.path, OWNER) as records:
            return records.add(reading(*arguments, **keywords))

    def report(self, until, since=0):
        since, until = (START + timedelta(seconds=at) for at in (since, until))
        return usage(self.fleet, since=since, until=until)

    def team(self, name="red", until=86400):
        (row,) = (row for row in self.report(until).teams if row.team == name)
        return row
