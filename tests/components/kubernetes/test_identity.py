"""A team's own cloud identity: what is registered, what it may do, and which jobs get it."""

import json
from types import SimpleNamespace

import pulumi
import pulumi_eks
import pytest
import yaml

from accelfleet.components import Fleet
from accelfleet.components.gcp import GkeCluster, GkeSite
from accelfleet.config import FleetError, parse_fleet
from accelfleet.config.data import revealed
from accelfleet.config.file.loader import warnings_of
from accelfleet.config.identity import TeamIdentity
from accelfleet.config.teams import Sharing, TeamSpec
from accelfleet.jobs.job import plan
from accelfleet.jobs.manifest import manifests
from accelfleet.jobs.notes import notes
from accelfleet.jobs.options import Wish
from accelfleet.kinds.common import LEDGER_TYPE
from accelfleet.plan.diff import diff
from accelfleet.sandbox.provider.wire import properties
from support.mocks import registered
from support.stepped import ledger_changes

CLUSTERS = yaml.safe_load("""
    eks: {kind: eks, pools: {p: {machine: g6.xlarge, nodes: 2}}}
    hyperpod: {kind: hyperpod, pools: {p: {machine: ml.g6.xlarge, nodes: 2, zone: usw2-az1}}}
    gke: {kind: gke, pools: {p: {tpu: v6e-16, slices: 2}}}
""")
ARN = "arn:aws:eks:us-west-2:123456789012:cluster/f-c"
ROLE = "arn:aws:iam::123456789012:role/mine"
ACCOUNT = "mine@other.iam.gserviceaccount.com"
BOTH = {"read": ["s3://data/vision/", "gs://data"], "write": ["s3://models", "gs://models"]}


def fleet(kind, identity=BOTH, key="a", cluster=None, **team):
    return parse_fleet(
        {
            "name": "f",
            "aws": {"region": "us-west-2"},
            "gcp": {"project": "acme-ml", "zone": "us-east5-b"},
            "clusters": {"c": CLUSTERS[kind] | (cluster or {})},
            "teams": {key: team | ({} if identity is None else {"identity": identity}), "b": {}},
        }
    )


@pytest.fixture
def built(cloud, monkeypatch):
    """The resources by type and name, and the `teams` output."""
    facts = {"name": "f-c", "arn": ARN, "version": "1.35", "endpoint": "", "status": "ACTIVE"}
    child = SimpleNamespace(**facts, certificate_authority=SimpleNamespace(data=""))
    made = property(lambda _: pulumi.Output.from_input(child))
    monkeypatch.setattr(pulumi_eks.Cluster, "eks_cluster", made)

    def run(spec):
        teams = {}

        def export(name, value):
            if name == "teams":
                pulumi.Output.from_input(value).apply(teams.update)

        monkeypatch.setattr(pulumi, "export", export)
        found = registered(lambda: Fleet("f", spec).export())
        return {(r.type.partition("/")[2], r.name): r for r in found if r.request.custom}, teams

    return run


def added(built, kind, identity=BOTH, **keys):
    (before, _), (after, teams) = (built(fleet(kind, one, **keys)) for one in (None, identity))
    ledger = ("accelfleet:Ledger", "f")
    assert not ledger_changes(before[ledger].inputs, after[ledger].inputs)
    assert {key for key in before if before[key].inputs != after[key].inputs} == {ledger}
    assert "identity" not in teams["b"]["c"]
    assert "service_account" not in teams["b"]["c"]
    return [one for key, one in after.items() if key not in before], teams["a"]["c"]


def only(resources, token):
    (found,) = (one for one in resources if one.type.endswith(token))
    return found


@pytest.mark.parametrize(("kind", "namespace"), [("eks", "team-a"), ("hyperpod", "hyperpod-ns-a")])
def test_on_aws_only_the_teams_account_on_this_cluster_gets_the_role(built, kind, namespace):
    new, outputs = added(built, kind)
    assert len(new) == 4
    (trust,) = json.loads(only(new, ":Role").inputs["assumeRolePolicy"])["Statement"]
    assert trust["Principal"] == {"Service": "pods.eks.amazonaws.com"}
    assert trust["Condition"] == {
        "StringEquals": {
            "aws:RequestTag/eks-cluster-arn": ARN,
            "aws:RequestTag/kubernetes-namespace": namespace,
            "aws:RequestTag/kubernetes-service-account": "accelfleet-jobs",
        }
    }
    policy = json.loads(only(new, ":RolePolicy").inputs["policy"])
    assert policy["Statement"] == TeamIdentity(**BOTH).s3_statements("aws")
    link, account = only(new, ":PodIdentityAssociation").inputs, only(new, ":ServiceAccount")
    assert account.inputs["metadata"] == {"name": link["serviceAccount"], "namespace": namespace}
    assert any("PodIdentityAssociation" in urn for urn in account.request.dependencies)
    assert (link["namespace"], link["roleArn"]) == (namespace, outputs["identity"])
    assert outputs["service_account"] == link["serviceAccount"]


def test_a_folder_is_all_that_can_be_read_or_listed_of_its_bucket():
    allowed = {
        (action, arn.removeprefix("arn:aws-cn:s3:::"), json.dumps(one.get("Condition")))
        for one in TeamIdentity(**BOTH).s3_statements("aws-cn")
        for action in one["Action"]
        for arn in one["Resource"]
    }
    assert {one for one in allowed if not one[1].startswith("models")} == {
        ("s3:GetObject", "data/vision/*", "null"),
        ("s3:GetObjectVersion", "data/vision/*", "null"),
        ("s3:GetBucketLocation", "data", "null"),
        ("s3:ListBucket", "data", '{"StringLike": {"s3:prefix": "vision/*"}}'),
    }
    assert {("s3:PutObject", "models/*", "null"), ("s3:ListBucket", "models", "null")} <= allowed


def test_on_gke_the_teams_account_alone_gets_its_buckets(built):
    identity = {"read": ["gs://data", "gs://jobs"], "write": ["gs://models"]}
    identity["google_roles"] = ["roles/bigquery.jobUser"]
    new, outputs = added(built, "gke", identity, cluster={"buckets": {"jobs": "jobs"}})
    email = outputs["identity"]
    assert email == f"{only(new, ':Account').inputs['accountId']}@acme-ml.iam.gserviceaccount.com"
    grants = [one.inputs for one in new if one.inputs.get("member") == f"serviceAccount:{email}"]
    assert sorted((one.get("bucket") or one["project"], one["role"]) for one in grants) == [
        ("acme-ml", "roles/bigquery.jobUser"),
        ("data", "roles/storage.objectViewer"),
        ("jobs", "roles/storage.objectUser"),
        ("models", "roles/storage.objectUser"),
    ]
    assert only(new, "serviceaccount/iAMMember:IAMMember").inputs == {
        "serviceAccountId": f"projects/-/serviceAccounts/{email}",
        "role": "roles/iam.workloadIdentityUser",
        "member": "serviceAccount:acme-ml.svc.id.goog[team-a/accelfleet-jobs]",
        "condition": {
            "title": "accelfleet-f-c",
            "expression": "request.auth.claims.google.providerId == "
            "'https://container.googleapis.com/v1/projects/acme-ml/locations/us-east5/clusters/f-c'",
        },
    }
    assert only(new, ":ServiceAccount").inputs["metadata"] == {
        "name": outputs["service_account"],
        "namespace": "team-a",
        "annotations": {"iam.gke.io/gcp-service-account": email},
    }


@pytest.mark.parametrize(("kind", "own"), [("eks", ROLE), ("gke", ACCOUNT)])
def test_an_identity_of_your_own_is_linked_and_given_no_rights(built, kind, own):
    new, outputs = added(built, kind, {"iam_role": ROLE, "google_service_account": ACCOUNT})
    link = "PodIdentityAssociation" if kind == "eks" else "IAMMember"
    assert {one.type.rpartition(":")[2] for one in new} == {link, "ServiceAccount"}
    assert (len(new), outputs["identity"]) == (2, own)


@pytest.mark.parametrize("kind", CLUSTERS)
def test_a_renamed_team_keeps_its_identity(built, kind):
    before, old = built(fleet(kind))
    after, new = built(fleet(kind, key="z", renamed_from="a"))
    own = [key for key in before if key[1].startswith(("f-c.team-a", "f-c/teams/a"))]
    assert len(own) >= 4
    assert [after[key].inputs for key in own] == [before[key].inputs for key in own]
    assert new["z"]["c"]["identity"] == old["a"]["c"]["identity"]


@pytest.mark.parametrize("kind", ["eks", "gke"])
def test_a_bucket_may_be_a_secret_output(built, kind):
    def program():
        url = pulumi.Output.secret("s3://covert" if kind == "eks" else "gs://covert")
        teams = {"a": TeamSpec(identity=TeamIdentity(read=[url]))}
        Fleet("f", fleet(kind).model_copy(update={"teams": teams}))

    ledger, grant = (one for one in registered(program) if "covert" in str(one.request))
    assert ledger.type == LEDGER_TYPE
    assert "covert" not in str(revealed(properties(ledger.request.object)))
    assert "covert" not in grant.name
    assert "covert" in grant.inputs["policy" if kind == "eks" else "bucket"]["value"]


def test_an_existing_cluster_without_workload_identity_is_refused():
    spec = fleet("gke", cluster={"existing": "us-east5/theirs"})
    sharing, site = Sharing(teams=spec.teams), GkeSite(cluster={"name": "theirs"})
    with pytest.raises(pulumi.RunError, match=r"teams\.a\.identity.*Workload Identity off"):
        registered(
            lambda: GkeCluster("f-c", spec.clusters["c"], gcp=spec.gcp, sharing=sharing, site=site)
        )


@pytest.mark.parametrize("kind", CLUSTERS)
def test_a_job_runs_as_its_team(kind):
    def account(spec, **wish):
        found = yaml.safe_dump(manifests(plan(spec, Wish("c/p", **wish))))
        return [line.split()[-1] for line in found.splitlines() if "serviceAccountName" in line]

    assert account(fleet(kind), team="a") == ["accelfleet-jobs"]
    assert account(fleet(kind), team="a", service_account="other") == ["other"]
    assert account(fleet(kind), team="b") == []
    elsewhere = {"read": ["s3://data" if kind == "gke" else "gs://data"]}
    assert account(fleet(kind, elsewhere), team="a") == []
    (warning,) = (one for one in warnings_of(fleet(kind, elsewhere)) if one.path[0] == "teams")
    assert "no job gets what this grants" in warning.message


def test_a_multislice_job_stays_off_the_hosts_network_to_keep_its_identity():
    own, plain = (plan(fleet("gke"), Wish("c/p", team=team, slices=2)) for team in "ab")
    assert not (own.host_network or plain.host_network)
    assert "`trusted: true`" in notes(plain)[0] and "trusted" not in notes(own)[0]
    assert "would lose the team's identity" in notes(own)[0]


@pytest.mark.parametrize("kind", CLUSTERS)
def test_adding_or_removing_an_identity_is_an_edit_and_no_loss(kind):
    for old, new in ((None, BOTH), (BOTH, None)):
        found = diff(fleet(kind, old), fleet(kind, new))
        assert not found.losses
        assert [edit.key for edit in found.edits] == ["identity.read", "identity.write"]


@pytest.mark.parametrize(
    ("identity", "words"),
    [
        ({}, "gives the team nothing"),
        ({"read": ["data"]}, "Write s3://BUCKET"),
        ({"read": ["s3://data/*"]}, "no wildcard"),
        ({"write": ["s3://data/${aws:username}"]}, "no wildcard"),
        ({"read": ["gs://data/vision"]}, "Write 'gs://data'"),
        ({"iam_role": ROLE, "read": ["s3://data"]}, "adds no rights"),
        ({"google_service_account": ACCOUNT, "google_roles": ["roles/viewer"]}, "adds no rights"),
        ({"read": [f"s3://data/folder-{n}" for n in range(80)]}, "10,240 characters"),
    ],
)
def test_what_would_grant_too_much_or_nothing_is_refused(identity, words):
    with pytest.raises(FleetError, match=words):
        fleet("eks", identity)
