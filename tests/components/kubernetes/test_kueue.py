"""What teams become under Kueue."""

import copy
from collections import Counter

import pulumi
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from accelfleet.components.kubernetes import TeamQueues, kueue
from accelfleet.config.file.loader import load_fleet, parse_fleet
from accelfleet.config.kueue import API_VERSION
from accelfleet.config.teams import Sharing, capacity, step
from support.kube import Refused, quantity
from support.mocks import registered
from support.sharing import RELEASE, job, objects_of, team_queues
from support.tools import STACKS

GCP, AWS = (load_fleet(STACKS / f"{name}.yaml") for name in ("gcp", "aws"))
POOLS = {"gke": GCP.pools()["main"], "eks": AWS.pools()["serve"]}


def limits(spec):
    """A queue's or cohort's figures by flavor and resource, once it passes Kueue's webhook rules.

    Those of pkg/webhooks/clusterqueue_webhook.go, which the CRDs alone do not enforce.
    """
    found = {}
    for group in spec.get("resourceGroups", []):
        assert len(spec["resourceGroups"]) == 1
        assert len(group["flavors"]) * len(group["coveredResources"]) <= 512
        for flavor in group["flavors"]:
            assert [each["name"] for each in flavor["resources"]] == group["coveredResources"]
            for each in flavor["resources"]:
                figures = {key: quantity(text) for key, text in each.items() if key != "name"}
                assert min(figures.values()) >= 0
                assert figures.get("lendingLimit", 0) <= figures["nominalQuota"]
                assert len(figures) == 1 or spec.get("cohortName")
                pool = flavor["name"].partition(".")[0]
                assert found.setdefault((pool, each["name"]), figures) is figures
    for check in spec.get("admissionChecksStrategy", {}).get("admissionChecks", []):
        assert set(check["onFlavors"]) <= {flavor for flavor, _ in found}
    return found


@st.composite
def shared_clusters(draw):
    pools = POOLS[draw(st.sampled_from(sorted(POOLS)))]
    left = {name: capacity(pool) for name, pool in pools.items() if pool.slots}
    teams = {}
    for team in "abc":
        quota = {}
        for name in draw(st.sets(st.sampled_from(sorted(left)))):
            quota[name] = step(pools[name]) * draw(st.integers(0, left[name] // step(pools[name])))
            left[name] -= quota[name]
        lending = draw(st.sampled_from([{}, {"lend": False}, {"borrow": 0}, {"borrow": 333}]))
        teams[team] = {"quota": quota, **lending}
    return Sharing(teams=teams, fit_nodes=draw(st.sampled_from([None, True]))), pools


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(shared_clusters())
def test_quotas_cover_every_resource_of_every_class_and_add_up_to_the_pool(cluster):
    sharing, pools = cluster
    queues, total = kueue.QueueSpecs(sharing, pools), Counter()
    for spec in queues.cohorts().values():
        total.update({key: each["nominalQuota"] for key, each in limits(spec).items()})
    for name, team in sharing.members(pools).items():
        found = limits(queues.cluster_queue(name))
        total.update({key: each["nominalQuota"] for key, each in found.items()})
        assert {flavor for flavor, _ in found} == {*team.quota, *sharing.open_pools(pools)}
        for pool, slots in team.quota.items():
            most = slots + team.borrowable(pool, pools[pool])
            for each in pools[pool].slots.classes:
                asked = {key: quantity(text) for key, text in each.resources.requests.items()}
                own = min(found[pool, key]["nominalQuota"] // asked[key] for key in asked)
                both = min(
                    (found[pool, key]["nominalQuota"] + found[pool, key]["borrowingLimit"])
                    // asked[key]
                    for key in asked
                )
                assert (own, both) == (slots // each.slots, most // each.slots)
    for name, pool in queues.pools.items():
        largest = pool.slots.classes[-1]
        for key, text in largest.resources.requests.items():
            assert total[name, key] == quantity(text) * capacity(pool) / largest.slots


def test_the_webhook_rules_catch_a_flavor_out_of_order():
    spec = kueue.QueueSpecs(GCP.sharing("main"), POOLS["gke"]).cluster_queue("product")
    spec["resourceGroups"][0]["flavors"][0]["resources"].reverse()
    with pytest.raises(AssertionError):
        limits(spec)


def test_lending_borrowing_and_preemption_reach_the_queue():
    team = {"quota": {"h200": 8}, "weight": 7, "lend": False, "preempt": False}
    spec = kueue.QueueSpecs(Sharing(teams={"a": team}), POOLS["eks"]).cluster_queue("a")
    found = limits(spec)
    assert found["h200", "nvidia.com/gpu"] == {
        "nominalQuota": 8,
        "borrowingLimit": 0,
        "lendingLimit": 0,
    }
    assert found["l40s", "nvidia.com/gpu"] == {"nominalQuota": 0}
    assert spec["preemption"] == {"reclaimWithinCohort": "Any", "withinClusterQueue": "Never"}
    assert spec["fairSharing"] == {"weight": "7"}
    assert next(iter(found))[0] == "general"


def test_only_queued_pools_get_the_admission_check():
    spec = kueue.QueueSpecs(GCP.sharing("main"), POOLS["gke"]).cluster_queue("product")
    assert spec["admissionChecksStrategy"]["admissionChecks"][0]["onFlavors"] == ["h100"]
    assert "AdmissionCheck" not in {each["kind"] for each in objects_of(team_queues(AWS, "serve"))}


def test_the_manager_shares_fairly_waits_for_slow_nodes_and_runs_on_the_system_pool():
    (release,) = (each.inputs for each in team_queues(GCP, "main") if each.type == RELEASE)
    config = yaml.safe_load(release["values"]["managerConfig"]["controllerManagerConfigYaml"])
    assert config["fairSharing"]["preemptionStrategies"]
    assert config["waitForPodsReady"] == {"timeout": "168h", "recoveryTimeout": "0s"}
    assert release["values"]["controllerManager"]["nodeSelector"] == {
        "accelfleet.io/pool": "system"
    }


def test_with_nobody_to_share_with_nothing_is_installed():
    made = registered(lambda: TeamQueues("test", Sharing(), pools=POOLS["gke"]))
    assert [each.type for each in made] == ["accelfleet:kubernetes:TeamQueues"]


def test_the_component_refuses_a_bad_quota_when_used_alone():
    sharing = Sharing(teams={"a": {"quota": {"h20": 1}}})
    with pytest.raises(pulumi.RunError, match=r"no pool 'h20'\. Did you mean 'h200'"):
        registered(lambda: TeamQueues("test", sharing, pools=POOLS["eks"]))


def test_child_names_are_fixed_and_a_namespace_is_deleted_before_its_queue():
    sharing = Sharing(priorities={"p": 1}, teams={"a": {"quota": {"h100": 8}}})
    pools = {"h100": POOLS["gke"]["h100"]}
    made = {each.name: each for each in registered(lambda: TeamQueues("x", sharing, pools=pools))}
    assert set(made) == {
        "x",
        "x-kueue",
        "x-workloadpriorityclass-p",
        "x-resourceflavor-h100",
        "x-cohort-accelfleet",
        "x-provisioningrequestconfig-queued-provisioning",
        "x-admissioncheck-queued-provisioning",
        "x-clusterqueue-a",
        "x-namespace-a",
        "x-localqueue-a",
        "x-team-role",
        "x-queue-reader",
        "x-access-a",
        "x-confinement",
        "x-confinement-a",
    }

    def needs(name):
        return {urn.rpartition("::")[2] for urn in made[name].request.dependencies}

    assert needs("x-namespace-a") == {"x-clusterqueue-a", "x-confinement-a"}
    assert "x-confinement-a" in needs("x-access-a")
    assert needs("x-confinement-a") == {"x-confinement"}


def gke(pools, teams):
    gcp = {"project": "acme-ml-prod", "zone": "us-central1-a"}
    clusters = {"c": {"kind": "gke", "pools": pools}}
    return parse_fleet({"name": "lab", "gcp": gcp, "clusters": clusters, "teams": teams})


FIXED, ELASTIC = ({"gpu": "l4", "nodes": size} for size in (2, {"min": 1, "max": 2}))


@pytest.mark.parametrize(
    ("uses", "fit_nodes", "fitted"),
    [
        ({"x": "ab", "y": "es"}, None, "ab"),
        ({"x": "a", "y": "bes"}, None, "a"),
        ({"x": "ab", "y": "bes"}, None, ""),
        ({"x": "ab", "y": "bes"}, True, "ab"),
        ({"x": "ab", "y": "es"}, False, ""),
    ],
)
def test_a_queue_mixes_fitted_pools_with_others_only_when_asked(uses, fit_nodes, fitted):
    sizes = {"a": FIXED, "b": FIXED, "e": ELASTIC, "s": {"tpu": "v6e-16"}}
    pools = gke(sizes, {}).pools()["c"]
    teams = {team: {"quota": dict.fromkeys(names, 0)} for team, names in uses.items()}
    sharing = Sharing(teams=teams, fit_nodes=fit_nodes)
    made = objects_of(registered(lambda: TeamQueues("test", sharing, pools=pools)))
    flavors = {o["metadata"]["name"]: o["spec"] for o in made if o["kind"] == "ResourceFlavor"}
    assert {name for name in flavors if "topologyName" not in flavors[name]} == set(sizes)
    assert {name[0] for name in flavors if "topologyName" in flavors[name]} == set(fitted)
    annotated = sharing.team_outputs("gke", pools)["x"].pod_annotations or {}
    assert set(annotated) == set(fitted if fit_nodes else "")


def test_pools_that_are_paid_for_are_tried_first():
    spec = kueue.QueueSpecs(Sharing(teams={"a": {}}), POOLS["eks"]).cluster_queue("a")
    order = [flavor["name"] for flavor in spec["resourceGroups"][0]["flavors"]]
    assert order == ["general", "h200", "trainium", "l40s"]


def test_unassigned_capacity_on_more_pools_than_one_cohort_lists_is_accepted(kube, managers):
    pools = {f"p{n}": {"machine": "n2-standard-8", "nodes": 1} for n in range(70)}
    teams = {f"t{t}": {"quota": {f"c/p{n}": 1 for n in range(t, 70, 2)}} for t in range(2)}
    cohorts = [o for o in objects_of(team_queues(gke(pools, teams), "c")) if o["kind"] == "Cohort"]
    flavors = [kube.create(each, dry_run=True)["spec"]["resourceGroups"][0] for each in cohorts]
    assert sorted(len(each["flavors"]) for each in flavors) == [6, 64]

    broken = copy.deepcopy(cohorts[0])
    broken["spec"]["resourceGroups"][0]["flavors"] = flavors[0]["flavors"] + flavors[1]["flavors"]
    with pytest.raises(Refused, match="at most 64"):
        kube.create(broken, dry_run=True)


def test_a_teams_people_work_in_its_namespace_and_nowhere_else(kube):
    teams = {"red": {"access": {"google_groups": ["red@example.com"]}}, "blue": {}}
    fleet = gke({"cpu": {"machine": "n2-standard-8", "nodes": 2}}, teams)
    for item in objects_of(team_queues(fleet, "c")):
        if item["apiVersion"] != API_VERSION:
            kube.apply(item)
    queues = "kueue.x-k8s.io"
    for group in ("red@example.com", "accelfleet:team:red"):
        for item in job(fleet, "c/cpu", team="red", nodes=2):
            kube.create(item, dry_run=True, groups=group)
        with pytest.raises(Refused, match="forbidden"):
            kube.create(job(fleet, "c/cpu", team="blue")[0], dry_run=True, groups=group)
        assert kube.allows(group, "get", "pods/log", "team-red")
        assert kube.allows(group, "create", "jobsets", "team-red", "jobset.x-k8s.io")
        assert kube.allows(group, "list", "workloads", "team-red", queues)
        for refused in [
            ("get", "secrets", "team-blue"),
            ("list", "pods", None),
            ("patch", "namespaces", "team-red"),
            ("patch", "workloads/status", "team-red", queues),
            ("delete", "localqueues", "team-red", queues),
            ("patch", "clusterqueues", None, queues),
            ("create", "rolebindings", "team-red", "rbac.authorization.k8s.io"),
        ]:
            assert not kube.allows(group, *refused), refused
