"""The caller's provider, `protect`, `depends_on` and transformations reach every child."""

import pulumi
import pulumi_aws
import pulumi_gcp
import pulumi_kubernetes
import pytest
from pulumi.output import UNKNOWN

from accelfleet.components import providers
from accelfleet.components.aws import HyperPodSlurmCluster
from accelfleet.config import AwsSettings, SlurmSpec
from support.composed import AWS, GCP, IAM, alone, eks, gke, hyperpod, in_a_fleet, slurm, tpu

ROLE = f"{IAM}:role/deployer"
DEPLOYER = "deployer@acme-ml.iam.gserviceaccount.com"


def plain(value):
    return value


def theirs(external_id="handshake"):
    role = pulumi_aws.ProviderAssumeRoleArgs(role_arn=ROLE, external_id=external_id)
    return [
        pulumi_aws.Provider("theirs", region=AWS.region, assume_roles=[role]),
        pulumi_gcp.Provider("theirs", project=GCP.project, impersonate_service_account=DEPLOYER),
        pulumi_kubernetes.Provider("theirs", kubeconfig="of another cluster"),
    ]


def children(resources):
    return [r for r in resources if "accelfleet:" in r.request.parent]


@pytest.mark.parametrize("case", [eks, hyperpod, slurm, gke, tpu])
@pytest.mark.parametrize("build", [alone, in_a_fleet])
def test_every_child_has_the_callers_options(case, build, run):
    seen, secret = [], None if case in (eks, hyperpod) else "handshake"

    def program():
        opts = pulumi.ResourceOptions(
            providers=theirs(secret),
            protect=True,
            retain_on_delete=True,
            depends_on=[pulumi.CustomResource("test:index:First", "first")],
            transformations=[lambda args: seen.append((args.type_, args.name))],
        )
        build(case, plain, opts)

    built = [r for r in children(run(program)) if not r.type.startswith("accelfleet:")]
    assert len(built) > 2
    for resource in built:
        request, package = resource.request, resource.type.partition(":")[0]
        assert request.protect and (resource.type, resource.name) in seen
        assert any(urn.endswith("::first") for urn in request.dependencies), resource.type
        assert request.retainOnDelete or package == "pulumi"
        assert resource.type not in ("pulumi:providers:aws", "pulumi:providers:gcp")
        if package in ("aws", "gcp", "kubernetes"):
            assert request.provider
            assert ("::theirs::" in request.provider) == (package != "kubernetes")
        elif package == "eks":
            assert "::theirs::" in request.providers["aws"]
        elif package == "pulumi-python":
            identity = {DEPLOYER} if case in (gke, tpu) else {ROLE, secret or ROLE}
            assert identity <= set(resource.sent["access"].values())
            assert resource.sent["options"]["retain"]


@pytest.mark.parametrize("case", [eks, hyperpod])
def test_an_external_id_is_refused_where_kubernetes_could_not_be_told_it(case, run):
    with pytest.raises(pulumi.RunError, match=r"has an external id.*in a profile"):
        run(lambda: alone(case, plain, pulumi.ResourceOptions(providers=theirs())))


@pytest.mark.parametrize("case", [slurm, tpu])
@pytest.mark.parametrize("way", ["provider", "providers", "parent"])
def test_a_provider_is_found_in_each_way_that_pulumi_passes_one(case, way, run):
    def program():
        provider = theirs()[case is tpu]
        by_package = pulumi.ResourceOptions(providers={provider.package: provider})
        parent = pulumi.ComponentResource("test:index:Parent", "parent", None, by_package)
        ways = {"provider": provider, "providers": by_package.providers, "parent": parent}
        alone(case, plain, pulumi.ResourceOptions(**{way: ways[way]}))

    native = [r for r in children(run(program)) if r.type.startswith(("aws:", "gcp:"))]
    assert native and all("::theirs::" in r.request.provider for r in native)


@pytest.fixture
def with_provider(run, monkeypatch):
    monkeypatch.setattr(providers.process, "resources", lambda _: [])  # A new stack.

    def build(settings=None, **config):
        def program():
            pulumi.runtime.set_config("accelfleet:provider", None)
            provider = pulumi_aws.Provider("theirs", **config)
            HyperPodSlurmCluster(
                "c",
                SlurmSpec.model_validate(slurm(plain)[1]),
                aws=AwsSettings(region=AWS.region, **settings or {}),
                opts=pulumi.ResourceOptions(provider=provider),
            )

        return children(run(program))

    return build


@pytest.mark.parametrize(
    ("settings", "config", "fault"),
    [
        ({}, {"region": "eu-west-1"}, "is for the region eu-west-1.*provider to `own`"),
        ({"role_arn": ROLE}, {"region": AWS.region}, "Make them agree"),
        ({"profile": "default"}, {"region": AWS.region, "profile": "other"}, "acts as other"),
    ],
)
def test_a_provider_that_may_lead_to_another_account_is_refused(
    settings, config, fault, with_provider
):
    with pytest.raises(pulumi.RunError, match=fault):
        with_provider(settings, **config)


def test_a_providers_keys_reach_no_other_resource(with_provider, warnings):
    built = with_provider(region=AWS.region, access_key="their-key", secret_key="their-secret")
    assert "their-key" not in str([r.sent for r in built] + warnings)
    assert any("signs in with its accessKey" in warning for warning in warnings)


def test_an_identity_that_is_not_known_yet_is_refused(run):
    def program():
        aws = AwsSettings(region=AWS.region, role_arn=pulumi.Output.from_input(UNKNOWN))
        HyperPodSlurmCluster("c", SlurmSpec.model_validate(slurm(plain)[1]), aws=aws)

    with pytest.raises(pulumi.RunError, match=r"`aws\.role_arn` is not known yet"):
        run(program)


def test_a_stack_tells_whose_provider_made_a_component():
    def record(types, name, parent="", **more):
        urn = f"urn:pulumi:dev::p::{types}::{name}"
        return {"urn": urn, "type": types.rpartition("$")[2], "parent": parent} | more

    cluster = record("accelfleet:aws:EksCluster", "c")
    own = record(
        f"{cluster['type']}$pulumi:providers:aws", "c", cluster["urn"], inputs={"region": "r"}
    )
    assert providers.maker_in([cluster, own], {"c"}, "aws", "r") == "own"
    assert providers.maker_in([cluster, own], {"renamed", "c"}, "aws", "r") == "own"
    assert providers.maker_in([cluster, own], {"other"}, "aws", "r") is None
    child = record(f"{cluster['type']}$aws:iam/role:Role", "c", cluster["urn"])
    assert providers.maker_in([cluster, child], {"c"}, "aws", "r") == "caller"
