"""Kueue's objects as accelerators on pools: parts of GPUs, shared types and others' queues."""

from dataclasses import replace

import pytest

from accelfleet.components.kubernetes import kueue
from accelfleet.config.file.loader import parse_fleet
from accelfleet.deploy.engine.state import State
from accelfleet.deploy.queues import Clusters
from accelfleet.jobs.history.sightings import MeteredCluster
from accelfleet.jobs.job import plan
from accelfleet.jobs.manifest import as_yaml, manifests
from accelfleet.jobs.options import Wish
from accelfleet.jobs.queues.cluster import QueuesUnreadable

GCP = {"gcp": {"project": "acme-ml-prod", "zone": "us-central1-a"}}
H100 = {"machine": "a3-highgpu-8g", "nodes": 2}
GPUS = {"nvidia.com/gpu": "2"}


def metered(fleet, workloads, flavors=(), queue="red", flavor="p"):
    site = Clusters.of(parse_fleet({"name": "lab"} | fleet), State({})).sites["c"]
    quota = [{"name": "nvidia.com/gpu", "nominalQuota": 4}]
    spec = {"resourceGroups": [{"flavors": [{"name": flavor, "resources": quota}]}]}
    queues = [{"metadata": {"name": queue}, "spec": spec}]
    objects = {"clusterqueues": queues, "workloads": workloads, "resourceflavors": list(flavors)}
    return MeteredCluster(replace(site, objects=objects), "c")


def on_gke(pool):
    return GCP | {"clusters": {"c": {"kind": "gke", "pools": {"p": pool}}}, "teams": {"red": {}}}


def workload(usage, flavor="p", queue="red", **status):
    assigned = {"name": "main", "flavors": dict.fromkeys(usage, flavor), "resourceUsage": usage}
    pod = {"containers": [{"resources": {"requests": usage}}]}
    since = "2026-03-01T00:00:00Z"
    return {
        "metadata": {"uid": "a", "namespace": "somewhere", "creationTimestamp": since},
        "spec": {"podSets": [{"name": "main", "count": 2, "template": {"spec": pod}}]},
        "status": {
            "admission": {"clusterQueue": queue, "podSetAssignments": [assigned]},
            "conditions": [{"type": "Admitted", "status": "True", "lastTransitionTime": since}],
            **status,
        },
    }


@pytest.mark.parametrize(
    ("pool", "usage", "amount"),
    [
        (H100, GPUS, 2),
        (H100, {"cpu": "1"}, 1),  # It keeps another job from that GPU's slot.
        (H100 | {"mig": "1g.10gb"}, GPUS, 2 / 7),
        (H100 | {"time_sharing": 4}, GPUS, 0.5),
        ({"tpu": "v6e-16"}, {"google.com/tpu": "16"}, 16),
        ({"machine": "n2-standard-8", "nodes": 1}, {"cpu": "3"}, 0.5),
    ],
)
def test_a_job_takes_the_accelerators_of_its_slots(pool, usage, amount):
    (job,) = metered(on_gke(pool), [workload(usage)]).sightings()
    assert (job.team, job.amounts) == ("teams/red", {"c/p": pytest.approx(amount)})


@pytest.mark.parametrize("pool", [H100, {"tpu": "v6e-16", "slices": 2}])
def test_by_default_a_finished_job_stays_for_the_next_record(pool):
    fleet = parse_fleet({"name": "lab"} | on_gke(pool))
    assert "ttlSeconds" not in as_yaml(manifests(plan(fleet, Wish("c/p", team="red"))))
    assert "objectRetentionPolicies" not in str(kueue.chart_values({}))


def test_the_older_api_and_pods_that_have_ended():
    ended = [{"name": "main", "count": 1}]
    one = workload(GPUS, accumulatedPastExexcutionTimeSeconds=7, reclaimablePods=ended)
    (job,) = metered(on_gke(H100), [one]).sightings()
    assert (job.past, job.remaining) == (7, {"c/p": 1})


def test_task_governance_counts_the_pools_of_one_instance_type_together():
    pools = {
        name: {"machine": "ml.p5.48xlarge", "nodes": 1, "zone": "usw2-az1"} for name in ("a", "b")
    }
    pools["b"]["renamed_from"] = "first"
    fleet = {
        "aws": {"region": "us-west-2"},
        "clusters": {"c": {"kind": "hyperpod", "pools": pools}},
        "teams": {"red": {"quota": {"c/a": 2, "c/b": 2}}},
    }
    names = {"flavor": "ml.p5.48xlarge", "queue": "hyperpod-ns-red-clusterqueue"}
    cluster = metered(fleet, [workload(GPUS, **names)], **names)
    assert cluster.quotas == {"c/a+first": cluster.deployed_quotas("a")}
    assert cluster.quotas == {"c/a+first": {"teams/red": 4}}
    assert cluster.sightings()[0].amounts == {"c/a+first": 2}


@pytest.mark.parametrize(
    ("labels", "amounts", "doubted"),
    [
        ({"accelfleet.io/pool": "p"}, {"c/p": 2}, set()),
        ({}, {}, {"c/p"}),
        ({"node.kubernetes.io/instance-type": "g2-standard-8"}, {}, set()),
    ],
)
def test_another_queues_job_counts_where_its_flavor_names_our_pool(labels, amounts, doubted):
    flavor = {"metadata": {"name": "any"}, "spec": {"nodeLabels": labels}}
    cluster = metered(on_gke(H100), [workload(GPUS, "any", "theirs")], [flavor])
    (job,) = cluster.sightings()
    assert (job.team, job.amounts, cluster.strangers()) == ("queues/theirs", amounts, doubted)


def test_a_cluster_without_our_queues_is_not_idle():
    with pytest.raises(QueuesUnreadable):
        assert metered(on_gke(H100), [], queue="theirs").quotas
