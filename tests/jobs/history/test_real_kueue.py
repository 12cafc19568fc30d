"""The hours of jobs on the real Kueue equal those that the test times."""

import json
import time
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from accelfleet.clouds.kubernetes import Kubernetes
from accelfleet.config.file.loader import load
from accelfleet.deploy.engine.state import State
from accelfleet.deploy.queues import Clusters
from accelfleet.jobs.history import store
from accelfleet.jobs.history.readings import FleetReading, PoolReading, PoolTerms
from accelfleet.jobs.history.report import usage
from accelfleet.jobs.history.sightings import NEEDS, MeteredCluster
from support.history import OWNER, History
from support.kube import eventually
from support.queueing import Queue, next_second

FLEET = """
name: lab
gcp: {project: acme-ml-prod, zone: us-central1-a}
clusters: {c: {kind: gke, pools: {gpu: {machine: a3-highgpu-8g, nodes: {min: 0, max: 2}}}}}
teams: {red: {quota: {c/gpu: 8}}, blue: {quota: {c/gpu: 8}, borrow: 100}}
"""


class Stopwatch:
    """Brackets each event between the test's request and the moment that it sees the effect."""

    def __init__(self):
        self.events = {}

    def time(self, name, action, seen):
        before = int(time.time())  # Kueue's times are whole seconds.
        action()
        eventually(seen)
        self.events[name] = before, time.time()

    def between(self, *pairs):
        """The least and the most seconds from each first event to its second, added up."""
        spans = [(self.events[start], self.events[end]) for start, end in pairs]
        least = sum(end[0] - int(start[1]) for start, end in spans)
        return least - 0.01, sum(int(end[1]) - start[0] for start, end in spans) + 0.01


def test_borrowing_preemption_a_second_run_and_a_deletion(managers, tmp_path):
    history, watch = History(tmp_path), Stopwatch()
    history.fleet.write_text(FLEET)
    fleet, once = load(history.fleet).fleet, tmp_path / "once"
    reader = Kubernetes(json.loads(managers.kubeconfig.read_text()))
    clusters = replace(Clusters.of(fleet, State({})), readers={"c": reader})

    def record(path=history.path):
        at = time.time()
        (site,) = clusters.read([clusters.sites["c"]], {plural: {} for plural in NEEDS})
        cluster = MeteredCluster(site, "c")
        terms = PoolTerms(accelerator="H100", rate=10, use="queued", quotas=cluster.quotas["c/gpu"])
        found = FleetReading(at, {"c/gpu": PoolReading(16, terms)}, {"c": cluster.sightings()})
        with store.writing(path, OWNER) as records:
            assert records.add(found)
        return at

    def holds(team, name, kind="Admitted", status="True"):
        return lambda: queue.conditions(team, name).get(kind, {}).get("status") == status

    def start(team, name):
        watch.time(name, lambda: queue.send(name, team, "gpu", **whole), holds(team, name))

    def end_pods(team, name):
        for pod in managers.items("v1", "Pod", f"team-{team}"):
            if pod["metadata"]["name"].startswith(f"{name}-"):
                path = (
                    f"{managers.path('v1', 'Pod', f'team-{team}')}/{pod['metadata']['name']}/status"
                )
                managers.patch(path, {"status": {"phase": "Succeeded"}})

    def finish(team, name):
        queue.placed(team, name)
        watch.time(f"{name} ends", lambda: end_pods(team, name), holds(team, name, "Finished"))

    whole = {"slot_class": "medium"}
    with Queue(managers) as queue:
        queue.deploy(fleet)
        queue.add_nodes("gpu", 2)
        since = record()
        start("blue", "own")
        next_second()  # Kueue preempts the job that it admitted last.
        start("blue", "lent")
        queue.placed("blue", "lent")
        time.sleep(2)
        record()
        send = lambda: queue.send("back", "red", "gpu", **whole)  # noqa: E731
        watch.time("preempted", send, holds("blue", "lent", "Preempted"))
        stop = lambda: queue.placed("red", "back", instead_of="blue")  # noqa: E731
        watch.time("back", stop, holds("red", "back"))
        watch.events["back"] = watch.events["preempted"][0], watch.events["back"][1]
        time.sleep(2)
        finish("red", "back")
        eventually(holds("blue", "lent"))
        watch.events["again"] = watch.events["back ends"][0], time.time()
        time.sleep(2)
        record()
        finish("blue", "lent")
        record(once)
        last_seen = record()
        watch.events["last seen"] = last_seen, last_seen + 1
        own = managers.path("batch/v1", "Job", "team-blue") + "/own?propagationPolicy=Background"
        assert managers.request("DELETE", own).ok
        deleted = time.time()
        eventually(lambda: not queue.workload("blue", "own"))
        record()
        until = record()

    period = {"since": datetime.fromtimestamp(since - 1, UTC), "until": datetime.now(UTC)}
    report = usage(history.fleet, **period)
    blue, red = report.teams
    lent = ("lent", "back"), ("again", "lent ends")
    for hours, (least, most) in [
        (red.used, watch.between(("back", "back ends"))),
        (blue.borrowed, watch.between(*lent)),
        (blue.used, watch.between(("own", "last seen"), *lent)),
    ]:
        assert 1 <= least <= hours * 3600 / 8 <= most, watch.events
    least, most = watch.between(("back", "again"))
    assert least <= blue.waited * 3600 <= most + 2  # Each job may wait a second to be admitted.
    assert deleted - last_seen <= blue.uncertain * 3600 / 8 <= until - last_seen
    assert red.borrowed == 0 and red.guaranteed == pytest.approx(8 * (until - since) / 3600, 1e-3)
    (pool,) = report.pools
    assert blue.dollars + red.dollars + pool.idle_dollars == pytest.approx(pool.held * 10, 1e-3)

    seen_once = usage(history.fleet, store=once, **period).teams
    assert (seen_once[1].used, seen_once[0].borrowed) == (red.used, blue.borrowed)
