"""What a preview says of Kubernetes' versions, add-ons and access entries on AWS."""

from datetime import date
from types import SimpleNamespace

import pulumi
import pytest

from accelfleet.config import FleetError
from accelfleet.kinds.eks.addons import SET_FOR_TAG, moves
from accelfleet.sandbox.aws.eks import ACCESS_ENTRIES
from accelfleet.sandbox.aws.eks_objects import ADDONS

ROLE = "arn:aws:iam::123456789012:role/"
THEIRS = """{kind: eks, kubernetes: {existing: prod}, pools: {p: {machine: g6.xlarge, nodes: 1}},
  network: {subnets: [subnet-0123456789abcdef1, subnet-0123456789abcdef2]}}"""


def team(role):
    return {"t": {"access": {"iam_roles": [ROLE + role]}}}


@pytest.mark.parametrize("kind", ["eks", "hyperpod"])
@pytest.mark.parametrize("version", ["1.30", "1.31"])
def test_a_new_cluster_on_a_version_that_has_ended_is_refused(build, kind, version):
    with pytest.raises(pulumi.RunError, match=f"EKS does not offer Kubernetes {version}"):
        build(f"{{kind: {kind}, kubernetes: {{version: '{version}'}}}}")


@pytest.mark.parametrize(("day", "told"), [(date(2027, 1, 20), False), (date(2027, 2, 1), True)])
def test_the_fee_is_announced_before_it_begins(build, warnings, monkeypatch, day, told):
    monkeypatch.setattr("accelfleet.catalog.prices.today", lambda: day)
    build("{kind: eks}")
    assert ("From 2027-03-27, EKS bills $0.50 an hour more" in " ".join(warnings)) == told


@pytest.mark.parametrize(("pool", "cause"), [("1.36", "ahead"), ("1.31", "4 behind")])
def test_a_pool_stays_within_the_skew(fleet, pool, cause):
    pools = f"{{p: {{machine: g6.xlarge, nodes: 1, version: '{pool}'}}}}"
    with pytest.raises(FleetError, match=cause):
        fleet(f"{{kind: eks, kubernetes: {{version: '1.35'}}, pools: {pools}}}")


@pytest.mark.parametrize(
    ("now", "set_for", "pins", "moved", "warned"),
    [
        ("v1.1.0", "1.34", {}, "v1.2.0", False),
        ("v1.1.0", "1.35", {}, None, False),  # Only EKS's default has risen.
        ("v1.10.0", "1.34", {}, None, False),  # Somebody has raised it further.
        ("v1.1.0", "1.34", {"coredns": "v1.1.0"}, None, False),
        ("v1.0.0", "1.34", {"coredns": "v1.0.0"}, None, True),
    ],
)
def test_an_add_on_moves_once_for_each_upgrade_unless_pinned(now, set_for, pins, moved, warned):
    offered = {"v1.1.0": False, "v1.2.0": True, "v1.10.0": False}
    account = SimpleNamespace(addon_versions=lambda *_: offered, warnings=set())
    ours = {"coredns": {"addonVersion": now, "tags": {SET_FOR_TAG: set_for}}}
    found = moves(ours, pins, "1.35", "1.35", account)
    assert (found.versions.get("coredns"), bool(account.warnings)) == (moved, warned)


def test_the_callers_own_role_in_a_team_is_refused_before_anything_is_made(build):
    cluster = "{kind: eks, pools: {p: {machine: g6.xlarge, nodes: 1}}}"
    assert build(cluster, teams=team("other")).all("AccessEntry")
    with pytest.raises(pulumi.RunError, match=r"You are signed in as .*role/path/deployer"):
        build(cluster, teams=team("path/deployer"))


def test_a_role_that_has_an_entry_in_their_cluster_is_refused(build, account):
    assert build(THEIRS, teams=team("old")).all("AccessEntry")
    account(ACCESS_ENTRIES, {f"prod:{ROLE}old": {"principalArn": f"{ROLE}old"}})
    with pytest.raises(pulumi.RunError, match="already has an access entry in prod"):
        build(THEIRS, teams=team("old"))


@pytest.mark.parametrize("values", ["{}", "dcgmAgent: {tolerations: [{operator: Exists}]}"])
def test_their_monitoring_agent_must_tolerate_our_gpus(build, account, warnings, values):
    name = "eks-node-monitoring-agent"
    agent = {"addonName": name, "addonVersion": "v1.0.0", "configurationValues": values}
    account(ADDONS, {f"prod:{name}": agent})
    build(THEIRS)
    assert ("will report DCGMError" in " ".join(warnings)) == (values == "{}")
