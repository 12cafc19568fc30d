"""A job with a time limit is stopped, by the real Kueue or by the Job and JobSet controllers."""

import time

import pytest

from accelfleet.config.file.loader import parse_fleet
from accelfleet.deploy.members import TeamMember
from accelfleet.jobs.job import plan
from accelfleet.jobs.notes import notes
from accelfleet.jobs.options import JobError, Wish
from support.kube import eventually
from support.queueing import Queue
from support.sharing import job

LABEL = "kueue.x-k8s.io/max-exec-time-seconds"
JOB, JOBSET = ("batch/v1", "Job"), ("jobset.x-k8s.io/v1alpha2", "JobSet")
RED = "team-red"
POOLS = {
    "l4": {"machine": "g2-standard-4", "nodes": 2},
    "v5e": {"tpu": "v5e-16", "slices": 2},
}


def gke(**more):
    cluster = {"kind": "gke", "jobset": True, "pools": POOLS}
    gcp = {"project": "my-project", "zone": "us-central1-a"}
    return parse_fleet({"name": "lab", "gcp": gcp, "clusters": {"c": cluster}, **more})


ALONE = gke()
SHARED = gke(teams={"red": {"quota": {"c/l4": 2, "c/v5e": 32}}}, priorities={"low": 1, "high": 9})


@pytest.mark.parametrize(
    ("limit", "said"),
    [
        *((each, "must be from 1s to 365d") for each in ("0s", "-5m", "0.1s", "366d", 0, -1)),
        *((each, "Give it a unit") for each in ("90", "0", "", "soon", "1:30:00", True)),
    ],
)
def test_a_limit_that_is_no_length_of_time_is_refused(limit, said):
    with pytest.raises(JobError, match=f"--time-limit .*{said}"):
        plan(ALONE, Wish("c/l4", time_limit=limit))


def test_with_no_queue_nothing_may_begin_the_limit_again():
    assert job(ALONE, "c/l4", nodes=2, restarts=1)[0]["kind"] == "JobSet"
    plain = job(ALONE, "c/l4", nodes=2, restarts=1, time_limit="1h")[0]
    assert (plain["kind"], plain["spec"]["activeDeadlineSeconds"]) == ("Job", 3600)
    assert "labels" not in plain["metadata"]
    policy = job(ALONE, "c/v5e", slices=2, time_limit="1h")[0]["spec"]["failurePolicy"]
    assert (policy["maxRestarts"], [r["action"] for r in policy["rules"]]) == (0, ["FailJobSet"])
    assert "not restarted" in notes(plan(ALONE, Wish("c/v5e", time_limit="1h")))[0]
    with pytest.raises(JobError, match="begin the time limit again"):
        job(ALONE, "c/v5e", restarts=1, time_limit="1h")


def test_the_controllers_stop_it_and_count_only_the_time_that_it_ran(managers):
    def failed(kind, name):
        found = managers.get(*kind, name, "default").get("status", {}).get("conditions", [])
        return any(one["type"] == "Failed" and one["status"] == "True" for one in found)

    def stopped(name):
        evicted = queue.conditions("red", name).get("Evicted", {})
        return "MaximumExecutionTimeExceeded" in evicted.get("reason", "")

    def children():
        return [one for one in managers.items(*JOB, RED) if "slice" in one["metadata"]["name"]]

    with Queue(managers) as queue:
        queue.deploy(SHARED)
        queue.namespaces.add("default")
        for name, pool in [("one", "c/l4"), ("set", "c/v5e")]:
            managers.create(job(ALONE, pool, name=name, time_limit="1s")[0])

        # It waits for longer than its limit, and is then given all of it.
        assert queue.submit("first", "red", "l4", nodes=2) == "Admitted"
        assert queue.submit("second", "red", "l4", time_limit="3s") == "Waiting"
        queue.send("long", "red", "v5e", slices=2, priority="low", time_limit="9s")
        eventually(lambda: queue.state("red", "long") == "Admitted")
        time.sleep(4)
        assert queue.state("red", "second") == "Waiting"

        # A preemption leaves the time that it has used on the clock.
        queue.send("urgent", "red", "v5e", priority="high")
        eventually(lambda: queue.state("red", "urgent") == "Admitted")
        assert queue.workload("red", "long")["status"]["accumulatedPastExecutionTimeSeconds"] >= 4
        assert not stopped("long")
        for kind, name in [(JOBSET, "urgent"), (JOB, "first")]:
            path = f"{managers.path(*kind, RED)}/{name}"
            assert managers.request("DELETE", path, {"propagationPolicy": "Background"}).ok
        eventually(lambda: queue.state("red", "second") == "Admitted")
        eventually(lambda: stopped("second") or "Finished" in queue.conditions("red", "second"))
        eventually(lambda: stopped("long"))
        eventually(lambda: [one["spec"]["suspend"] for one in children()] == [True, True])
        eventually(lambda: not managers.items("v1", "Pod", RED))
        admin = TeamMember(SHARED, "test", kubeconfig=[managers.kubeconfig])
        assert [admin.why(name).cause for name in ("second", "long")] == ["time_limit"] * 2
        eventually(lambda: {(r.running, r.waiting) for r in admin.queue().queues} == {(0, 0)})

        eventually(lambda: failed(JOB, "one") and failed(JOBSET, "set"))
        assert not managers.get(*JOBSET, "set", "default")["status"].get("restarts")


def test_the_label_is_on_the_job_and_not_on_its_pods():
    (printed,) = job(SHARED, "c/l4", team="red", time_limit="1d12h")
    assert printed["metadata"]["labels"][LABEL] == "129600"
    assert LABEL not in printed["spec"]["template"]["metadata"]["labels"]
