"""`doctor` finds what a fleet needs, says how to get it, and never passes what it did not check."""

import json
import os
import shutil
from pathlib import Path

import boto3
import botocore.session
import pytest
import yaml
from botocore.stub import Stubber

from accelfleet import kinds
from accelfleet.clouds.aws import permissions as aws_permissions
from accelfleet.clouds.aws.client import AwsAccess, Unreachable
from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.gcp import permissions as gcp_permissions
from accelfleet.clouds.gcp.client import GcpAccess, GoogleError
from accelfleet.config import load_fleet
from accelfleet.config.file.loader import parse_fleet
from accelfleet.deploy import diagnose
from accelfleet.deploy.doctor import plugins_of
from accelfleet.sandbox import faults
from accelfleet.sandbox.session import open_store
from support.tools import STACKS

RESEARCH = load_fleet(STACKS / "research.yaml")
GCP = {"project": "acme-ml", "zone": "us-central1-b"}
TPU = {"sweep": {"tpu": "v5p-8", "zone": "us-east5-a"}}
ACCOUNT = "tpu-vms@acme-ml.iam.gserviceaccount.com"
ROLE = "arn:aws:iam::123456789012:role/team/deployer"
EKS = {"kind": "eks", "pools": {"gpu": {"machine": "g5.xlarge", "nodes": 1}}}
HYPERPOD = {"kind": "hyperpod", "pools": {"gpu": {"machine": "ml.g5.xlarge", "nodes": 1}}}
GKE = {"kind": "gke", "pools": {"l4": {"gpu": "l4", "nodes": 1}}}


def on_aws(fleet):
    return aws_permissions.checks(fleet, kinds.needs(fleet))


def on_gcp(fleet):
    return gcp_permissions.checks(fleet, kinds.needs(fleet))


def fleet(gcp=GCP, **keys):
    return parse_fleet({"name": "lab", "aws": {"region": "us-west-2"}, "gcp": gcp, **keys})


def problems(checks):
    return [(check.status, check.name, check.items) for check in checks if check.status != "ok"]


@pytest.fixture
def inject(cloud):
    return lambda fault, name: faults.inject(open_store(cloud), fault, name)


def test_an_account_that_has_everything_passes_and_is_left_as_it_was(cloud):
    with open_store(cloud).open() as before:
        held = json.dumps(before.data)
    checks = [*on_aws(RESEARCH), *on_gcp(RESEARCH)]
    names = ["credentials", "permissions in us-west-2", "credentials", "APIs", "permissions"]
    assert [(check.name, check.status) for check in checks] == [(name, "ok") for name in names]
    with open_store(cloud).open() as after:
        assert json.dumps(after.data) == held


def test_every_statement_of_the_policy_says_who_needs_it():
    policy = json.loads(aws_permissions.POLICY.read_text())
    rare = {
        "ImageId": "ami-12345678",
        "InstanceStorageConfigs": [{"EbsVolumeConfig": {"VolumeKmsKeyId": "k"}}],
    }
    pool = {"machine": "ml.m5.large", "nodes": 1, "overrides": rare}
    clusters = {
        "a": {"kind": "hyperpod", "observability": True, "pools": {"p": pool}},
        "b": {"kind": "eks", "kubernetes": {"oidc": True}, "filesystem": {"size_gib": 1200}},
    }
    needed = {sid for one in kinds.needs(fleet(clusters=clusters)) for sid in one.statements}
    # The simulation itself shows whether `doctor` is allowed.
    assert {each["Sid"] for each in policy["Statement"]} == needed | {"Doctor", "Find"}


@pytest.mark.parametrize(
    ("action", "needs", "does_not"),
    [
        ("sagemaker:CreateCluster", HYPERPOD, EKS),
        ("s3:PutObject", HYPERPOD, EKS),
        ("eks:CreateNodegroup", EKS, HYPERPOD),
        ("fsx:CreateFileSystem", EKS | {"filesystem": {"size_gib": 1200}}, EKS),
        ("aps:CreateWorkspace", HYPERPOD | {"observability": True}, HYPERPOD),
    ],
)
def test_a_denied_action_matters_only_to_a_fleet_that_needs_it(action, needs, does_not, inject):
    inject("deny", action)
    _, check = on_aws(fleet(clusters={"a": needs}))
    assert (check.status, check.items) == ("missing", [action])
    assert "role/sandbox/deployer" in check.fix  # With its path, which the session's ARN lacks.
    assert not problems(on_aws(fleet(clusters={"a": does_not})))
    inject("clear", action)
    assert not problems(on_aws(fleet(clusters={"a": needs})))


def test_each_region_is_asked_about_its_own_clusters(inject):
    inject("deny", "sagemaker:CreateCluster")
    both = fleet(clusters={"a": EKS, "b": HYPERPOD | {"region": "us-east-2"}})
    found = problems(on_aws(both))
    assert found == [("missing", "permissions in us-east-2: HyperPod", ["sagemaker:CreateCluster"])]


def test_an_action_that_up_works_without_is_a_warning(inject):
    inject("deny", "pricing:*")
    _, check = on_aws(RESEARCH)
    assert (check.status, "`cost --live`" in check.detail) == ("warning", True)


def test_a_refused_simulation_is_not_a_pass(inject):
    inject("deny", "iam:SimulatePrincipalPolicy")
    _, check = on_aws(RESEARCH)
    assert (check.status, "iam:SimulatePrincipalPolicy" in check.fix) == ("unchecked", True)


def test_a_profile_that_does_not_exist_is_missing_credentials(cloud):
    absent = fleet(clusters={"a": EKS}, aws={"region": "us-west-2", "profile": "absent"})
    credentials, permissions = on_aws(absent)
    assert (credentials.status, permissions.status) == ("missing", "unchecked")
    assert "(absent)" in credentials.detail


def simulated(monkeypatch, caller, **result):
    """`result` is IAM's for eks:CreateCluster. botocore checks each request and reply."""
    iam, asked = boto3.client("iam", region_name="us-west-2"), []

    def listed(access, service, operation, key, **request):
        results = [
            {"EvalActionName": action, "EvalDecision": "allowed"}
            | (result if action == "eks:CreateCluster" else {})
            for action in request["ActionNames"]
        ]
        asked.append(request)
        with Stubber(iam) as stub:
            stub.add_response(botocore.xform_name(operation), {key: results})
            return iam.simulate_principal_policy(**request)[key]

    replies = {"GetCallerIdentity": {"Arn": caller}, "GetRole": {"Role": {"Arn": ROLE}}}
    monkeypatch.setattr(AwsAccess, "listed", listed)
    monkeypatch.setattr(AwsAccess, "call", lambda _, service, name, **request: replies[name])
    return list(on_aws(RESEARCH))[1], asked


@pytest.mark.parametrize(
    ("more", "status", "fix"),
    [
        ({}, "missing", "Add them to a policy"),
        ({"EvalDecision": "explicitDeny"}, "missing", "Remove the Deny"),
        ({"MissingContextValues": ["aws:SourceIp"]}, "unchecked", "Read the conditions"),
        (
            {"OrganizationsDecisionDetail": {"AllowedByOrganizations": False}},
            "missing",
            "service control policies",
        ),
        (
            {"PermissionsBoundaryDecisionDetail": {"AllowedByPermissionsBoundary": False}},
            "missing",
            "permissions boundary",
        ),
    ],
)
def test_each_kind_of_denial_has_its_own_fix(more, status, fix, monkeypatch):
    session = "arn:aws:sts::123456789012:assumed-role/deployer/me"
    check, asked = simulated(monkeypatch, session, **{"EvalDecision": "implicitDeny"} | more)
    assert (check.status, check.items, fix in check.fix) == (status, ["eks:CreateCluster"], True)
    assert {request["PolicySourceArn"] for request in asked} == {ROLE}
    assert all(r["ContextEntries"][0]["ContextKeyValues"] == ["us-west-2"] for r in asked)
    on = {r["ActionNames"][0]: r["ResourceArns"][0] for r in asked if "ResourceArns" in r}
    assert on["s3:PutObject"].startswith(on["s3:CreateBucket"] + "/")
    assert on["s3:CreateBucket"].startswith("arn:aws:s3:::sagemaker-")


@pytest.mark.parametrize("who", ["iam::123456789012:root", "sts::123456789012:federated-user/me"])
def test_a_caller_that_iam_cannot_simulate_is_not_checked(who, monkeypatch):
    check, asked = simulated(monkeypatch, f"arn:aws:{who}")
    assert (check.status, asked) == ("unchecked", [])


@pytest.mark.parametrize(
    ("permission", "role", "needs", "does_not"),
    [
        ("tpu.nodes.create", "tpu.admin", {"tpu_requests": TPU}, {"clusters": {"a": GKE}}),
        (
            "container.clusters.create",
            "container.admin",
            {"clusters": {"a": GKE}},
            {"tpu_requests": TPU},
        ),
        (
            "iam.serviceAccounts.create",
            "iam.serviceAccountAdmin",
            {"clusters": {"a": GKE}},
            {"clusters": {"a": GKE | {"service_account": ACCOUNT}}},
        ),
        (
            "serviceusage.services.enable",
            "serviceusage.serviceUsageAdmin",
            {"tpu_requests": TPU},
            {"tpu_requests": TPU, "gcp": GCP | {"enable_apis": False}},
        ),
    ],
)
def test_a_lacking_permission_gets_the_command_that_grants_its_role(
    permission, role, needs, does_not, inject
):
    inject("deny", permission)
    *_, check = on_gcp(fleet(**needs))
    assert (check.status, check.items) == ("missing", [permission])
    assert f"binding acme-ml --member user:YOUR_EMAIL --role roles/{role}`" in check.fix
    assert not problems(on_gcp(fleet(**does_not)))


def test_acting_as_an_account_may_be_granted_on_that_account_alone(monkeypatch, cloud):
    real, act_as = GcpAccess.call, "iam.serviceAccounts.actAs"

    def call(access, method, api, path, body=None):
        if api == "cloudresourcemanager":
            body = {"permissions": [each for each in body["permissions"] if each != act_as]}
        return real(access, method, api, path, body)

    monkeypatch.setattr(GcpAccess, "call", call)
    own = {"sweep": TPU["sweep"] | {"service_account": ACCOUNT}}
    assert not problems(on_gcp(fleet(tpu_requests=own)))
    found = problems(on_gcp(fleet(tpu_requests=TPU)))
    assert found == [("missing", "roles/iam.serviceAccountUser", [act_as])]


def test_an_api_that_is_off_is_missing_only_if_up_will_not_turn_it_on(inject):
    inject("api-off", "tpu")
    _, apis, _ = on_gcp(fleet(tpu_requests=TPU))
    assert (apis.status, "`up` will turn on tpu" in apis.detail) == ("ok", True)
    _, apis, _ = on_gcp(fleet(GCP | {"enable_apis": False}, tpu_requests=TPU))
    assert apis.status == "missing"
    assert "gcloud services enable tpu.googleapis.com --project acme-ml" in apis.fix


@pytest.mark.parametrize(
    ("fault", "name", "unchecked"),
    [
        ("api-off", "cloudresourcemanager", "permissions"),
        ("api-off", "serviceusage", "APIs"),
        ("deny", "serviceusage.services.list", "APIs"),
    ],
)
def test_what_google_would_not_answer_is_not_checked(fault, name, unchecked, inject):
    inject(fault, name)
    checks = list(on_gcp(RESEARCH))
    assert [check.name for check in checks if check.status == "unchecked"] == [unchecked]
    assert any(check.status == "missing" and name in check.items for check in checks)


def test_no_google_credentials_are_missing_with_the_command_to_sign_in(cloud):
    del os.environ["GOOGLE_OAUTH_ACCESS_TOKEN"]
    os.environ["GOOGLE_APPLICATION_CREDENTIALS"] = str(cloud / "absent.json")
    credentials, *rest = on_gcp(RESEARCH)
    assert (credentials.status, "application-default login" in credentials.fix) == ("missing", True)
    assert [check.status for check in rest] == ["unchecked", "unchecked"]


def test_a_key_that_is_not_json_is_a_matter_of_credentials_and_is_not_shown(cloud):
    del os.environ["GOOGLE_OAUTH_ACCESS_TOKEN"]
    os.environ["GOOGLE_CREDENTIALS"] = '{"private_key": "hidden'
    check = next(on_gcp(RESEARCH))
    assert (check.name, check.status, "hidden" in str(check)) == ("credentials", "missing", False)


@pytest.mark.parametrize(
    ("error", "fix"),
    [
        (
            CloudError("No.", call="AssumeRole", code="AccessDenied"),
            "Allow your identity to assume",
        ),
        (CloudError("No.", call="AssumeRole", code="ExpiredToken"), "aws sso login"),
        (Unreachable("No answer."), "Check your network"),
    ],
)
def test_each_failure_to_reach_aws_has_its_own_fix(error, fix, monkeypatch):
    def refuse(*_):
        raise error

    monkeypatch.setattr(AwsAccess, "call", refuse)
    check = next(on_aws(RESEARCH))
    assert (check.status, fix in check.fix) == ("missing", True)


@pytest.mark.parametrize(("status", "name"), [(401, "credentials"), (403, "project")])
def test_a_refusal_tells_bad_credentials_from_a_wrong_project(status, name, monkeypatch):
    def refuse(*_):
        raise GoogleError("Refused.", status, frozenset())

    monkeypatch.setattr(GcpAccess, "call", refuse)
    assert problems(on_gcp(RESEARCH))[0] == ("missing", name, [])


def test_a_fleet_loads_only_its_own_plugins():
    assert [name for name, _ in plugins_of(RESEARCH)[:4]] == ["aws", "eks", "gcp", "kubernetes"]
    assert plugins_of(RESEARCH)[4:] == [("kubernetes", "4.19.0")]  # pulumi-eks's own.
    assert list(dict(plugins_of(fleet(tpu_requests=TPU)))) == ["gcp"]
    for name, version in plugins_of(RESEARCH)[:4]:
        sdk = Path(botocore.__file__).parents[1] / f"pulumi_{name}" / "pulumi-plugin.json"
        assert json.loads(sdk.read_text())["version"] == version


@pytest.fixture
def machine(cloud, tmp_path, monkeypatch):
    """Checks a GKE fleet on a machine with the engine alone. Only the cloud is the sandbox's."""
    (tools := tmp_path / "bin").mkdir()
    (tools / "pulumi").symlink_to(os.environ["ACCELFLEET_SANDBOX_ENGINE"])
    os.environ["PATH"] = str(tools)
    del os.environ["PULUMI_DEBUG_PROVIDERS"]
    monkeypatch.chdir(tmp_path)
    spec = {"name": "lab", "gcp": GCP, "clusters": {"a": GKE | {"jobset": True}}}
    (file := tmp_path / "fleet.yaml").write_text(yaml.safe_dump(spec))
    return lambda: {check.name: check for check in diagnose(file).checks}


def script(path, text):
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def test_plugins_and_tools_are_missing_until_they_are_installed(machine, cloud, tmp_path):
    version, found = dict(plugins_of(RESEARCH))["gcp"], machine()
    wanted = ("engine", "gcp plugin", "gke-gcloud-auth-plugin")
    assert [found[name].status for name in wanted] == ["ok", "missing", "missing"]
    assert f"pulumi plugin install resource gcp {version}" in found["gcp plugin"].fix
    assert not {"aws", "git", "aws plugin"} & set(found)

    (home := cloud / "pulumi-home" / "plugins" / f"resource-gcp-v{version}").mkdir(parents=True)
    script(home / "pulumi-resource-gcp", "")
    script(tmp_path / "bin" / "gke-gcloud-auth-plugin", "")
    del os.environ["PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION"]
    found = machine()
    assert [found[name].status for name in wanted] == ["ok", "ok", "ok"]
    assert found["kubernetes plugin"].status == "warning"


@pytest.mark.parametrize(
    ("engine", "cause"),
    [
        ("echo v3.100.0", "needs 3.125"),
        ("echo v3.200.0", "without pulumi-language-python"),
        ("exit 7", "exit status 7"),
        (None, "not on PATH"),
    ],
)
def test_an_engine_that_cannot_deploy_is_missing(engine, cause, machine, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.executable", "/absent/python")
    (program := tmp_path / "bin" / "pulumi").unlink()
    if engine:
        script(program, engine)
    found = machine()
    assert (found["engine"].status, cause in found["engine"].detail) == ("missing", True)
    assert found["permissions"].status == "ok"  # The other checks still run.


def test_the_backend_and_its_passphrase(machine, cloud):
    assert machine()["state backend"].status == "ok"
    assert not list((cloud / "backend").iterdir())
    shutil.rmtree(cloud / "backend")
    del os.environ["PULUMI_CONFIG_PASSPHRASE"]
    found = machine()
    assert (found["state backend"].status, found["passphrase"].status) == ("missing", "missing")
    del os.environ["PULUMI_BACKEND_URL"]
    assert "pulumi login" in machine()["state backend"].fix
    Path("Pulumi.yaml").write_text("name: accelfleet\nbackend: {url: 's3://state?key=hidden'}")
    Path("Pulumi.lab.yaml").write_text("secretsprovider: awskms://alias/state")
    found = machine()
    assert (found["state backend"].status, "passphrase" in found) == ("unchecked", False)
    assert "hidden" not in found["state backend"].model_dump_json()


@pytest.mark.parametrize(("whoami", "status"), [("echo ada", "ok"), ("exit 255", "missing")])
def test_a_hosted_backend_is_asked_who_you_are(whoami, status, machine, tmp_path):
    answers = f"case $* in version) echo v3.200.0;; *whoami) {whoami};; *) echo [];; esac"
    script(tmp_path / "bin" / "pulumi", answers)
    os.environ["PULUMI_BACKEND_URL"] = "https://state.invalid"  # Only that script sees it.
    found = machine()
    assert (found["state backend"].status, "passphrase" in found) == (status, False)


def test_the_command_exits_1_only_if_something_is_missing(offline):
    offline.write((STACKS / "research.yaml").read_text())
    found = offline.json("doctor")
    assert (found["ok"], found["complete"]) == (True, False)
    unchecked = [each["name"] for each in found["checks"] if each["status"] == "unchecked"]
    # pulumi-eks asks for another version of the last than the SDK does.
    assert unchecked == ["aws plugin", "eks plugin", "gcp plugin", *["kubernetes plugin"] * 2]
    assert all(each["fix"] for each in found["checks"] if each["status"] != "ok")
    faults.inject(open_store(offline.directory), "deny", "tpu.nodes.create")
    printed = offline.cli("doctor", status=1).stdout
    assert "MISSING      roles/tpu.admin: Not allowed: tpu.nodes.create." in printed
    assert not list((offline.directory / "backend").iterdir())
