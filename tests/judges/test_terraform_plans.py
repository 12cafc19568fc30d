"""The real providers plan all that the examples register, and then a change of each input."""

import functools
import json

import pytest

from accelfleet.sandbox.provider import differences
from accelfleet.sandbox.provider.eks_component import eks_child_inputs
from accelfleet.sandbox.provider.replacements import REPLACED_BY
from support import tofu
from support.tofu_edits import Edit, outcomes
from support.tofu_eks import sts
from support.tofu_fleets import resources_of
from support.tofu_inputs import terraform_path
from support.tools import EXAMPLES, STACKS

pytestmark = pytest.mark.usefixtures("judges")

PROVIDERS = {"aws": {"region": "us-west-2"}, "gcp": {"project": "acme-ml"}}
POOL = "gcp:container/nodePool:NodePool"
BREAKAGES = {
    "aws:eks/nodeGroup:NodeGroup": {"amiType": "AL2023_x86_64_AMD"},
    "aws:ec2/subnet:Subnet": {"cidrBlock": "10.0.0.1/17"},
    "aws:iam/role:Role": {"namePrefix": "x" * 39},
    "aws:ec2/launchTemplate:LaunchTemplate": {"networkInterfaces": [{"interfaceType": "rdma"}]},
    "gcp:container/cluster:Cluster": {"clusterIpv4Cidr": "10.0.0.0/14"},
    POOL: {"placementPolicy": {"policyName": "p"}},
}
INSTALLS = """
name: f
aws: {region: us-west-2}
clusters:
  c: {kind: eks, install: [ebs, efs, cloudwatch, load-balancers], kubernetes: {oidc: true}}
"""
NAMED_BY_PULUMI = ("aws:ec2/placementGroup:PlacementGroup", "gcp:storage/bucket:Bucket")


@functools.cache
def samples():
    """Each distinct resource of the examples, as a type token and inputs."""
    found = {}
    fleets = [*(STACKS / f"{name}.yaml" for name in EXAMPLES), INSTALLS]
    for each in (r for fleet in fleets for r in resources_of(fleet)):
        token, inputs = each.type, each.inputs
        if token == "eks:index:Cluster":
            token, inputs = "aws:eks/cluster:Cluster", eks_child_inputs(each.name, inputs)
        if token in NAMED_BY_PULUMI:
            inputs = {"name": f"{each.name}-0123abc"} | inputs
        if token.startswith(tuple(PROVIDERS)):
            found[token, json.dumps(inputs, sort_keys=True)] = token, inputs
    return list(found.values())


def samples_of(package):
    return [(token, inputs) for token, inputs in samples() if token.startswith(f"{package}:")]


@pytest.fixture(scope="module", params=PROVIDERS)
def planned(request):
    package = request.param
    with tofu.workspace(package, sts) as space:
        space.configure(PROVIDERS[package])
        return package, space, outcomes(space, samples_of(package))


def test_the_provider_knows_and_accepts_every_input(planned):
    """The fixture's first plan fails on an input that the provider refuses."""
    package, space, edits = planned
    assert space.unjudged == {path for path in tofu.NOT_IN_THIS_VERSION if path.startswith(package)}
    assert {edit.token for edit in edits} == {token for token, _ in samples_of(package)}


def test_the_stand_in_replaces_exactly_when_the_provider_does(planned):
    _, _, edits = planned
    assert {outcome.replaced for outcome in edits.values()} == {True, False}
    wrong = [
        f"{edit}: the provider {'replaces' if outcome.replaced else 'updates'}"
        for edit, outcome in edits.items()
        if outcome.replaced != bool(differences.forced(edit.token, outcome.old, outcome.new))
    ]
    assert not wrong, "\n".join(wrong)


def test_cost_allocation_is_turned_on_in_place(planned):
    package, _, edits = planned
    if package != "gcp":
        pytest.skip("it is GKE's")
    outcome = edits[Edit("gcp:container/cluster:Cluster", "costManagementConfig", "added")]
    assert outcome.new["costManagementConfig"] == {"enabled": True}
    assert (outcome.old["costManagementConfig"], outcome.replaced) == (None, False)


def test_the_stand_in_lists_only_types_and_inputs_that_exist(planned):
    package, space, edits = planned
    listed = {token: paths for token, paths in REPLACED_BY.items() if token.startswith(package)}
    assert listed.keys() <= {edit.token for edit in edits}
    assert not [
        f"{token}.{path}"
        for token, paths in listed.items()
        for path in paths
        if not terraform_path(path, space.block_of(token))
    ]


@pytest.mark.parametrize("package", PROVIDERS)
def test_the_provider_refuses_broken_inputs(package):
    sound = dict(samples_of(package))
    with tofu.workspace(package) as space:
        kinds = {space.type_of(token): token for token in BREAKAGES if token in sound}
        for kind, token in kinds.items():
            body = space.body(token, sound[token] | BREAKAGES[token])
            space.write(kind, {"resource": {kind: {"broken": body}}})
        report = json.loads(space.run("validate", "-json", check=False))
    errors = (each for each in report["diagnostics"] if each["severity"] == "error")
    assert kinds
    assert {each["range"]["filename"].removesuffix(".tf.json") for each in errors} == kinds.keys()
