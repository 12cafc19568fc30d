"""Each key that names something in the cloud takes an Output: known, unknown or secret."""

import json

import pulumi
import pulumi_aws
import pytest
from pulumi.output import UNKNOWN
from pulumi.runtime import rpc

from accelfleet.components import inputs, outgoing_nodes
from accelfleet.components.aws import EksCluster, HyperPodEksCluster, Role
from accelfleet.components.gcp import GkeCluster, TpuRequest
from accelfleet.config import (
    EksSpec,
    FleetError,
    GkeSpec,
    HyperPodSpec,
    TpuRequestSpec,
    parse_fleet,
)
from support.composed import (
    AWS,
    CASES,
    GCP,
    H100,
    IAM,
    L4,
    SUBNETS,
    VPC,
    alone,
    eks_with_own_nodes,
    in_a_fleet,
)

pytestmark = pytest.mark.long


def values_of(case):
    found = []
    case(lambda value: found.extend(value if isinstance(value, list) else [value]))
    return found


def unknown(_):
    return pulumi.Output.from_input(UNKNOWN)


def in_the_clear(sent):
    """Its text, less the secrets."""
    if isinstance(sent, dict) and sent.get(rpc._special_sig_key) != rpc._special_secret_sig:
        return in_the_clear([*sent, *sent.values()])
    if isinstance(sent, list):
        return " ".join(map(in_the_clear, sent))
    return sent if isinstance(sent, str) else ""


each_case = pytest.mark.parametrize("case", CASES)
each_way = pytest.mark.parametrize("build", [alone, in_a_fleet])


@each_case
def test_outputs_build_what_their_values_do_and_the_engine_learns_their_source(case, run):
    def from_a_resource():
        source = pulumi.CustomResource("test:index:Source", "source")
        alone(case, lambda value: source.id.apply(lambda _: value))

    plain = {(r.type, r.name): r.sent for r in run(lambda: alone(case, lambda value: value))}
    built = [r for r in run(from_a_resource) if r.name != "source"]
    assert {(r.type, r.name): r.sent for r in built} == plain
    for resource in built:
        for key, sent in resource.sent.items():
            if any(value in in_the_clear(sent) for value in values_of(case)):
                sources = resource.request.propertyDependencies[key].urns
                assert any(urn.endswith("::source") for urn in sources), (resource.type, key)


@each_case
@each_way
def test_a_preview_shows_the_same_resources_when_no_value_is_known(case, build, run, warnings):
    plain = run(lambda: build(case, lambda value: value))
    warnings.clear()
    pending = run(lambda: build(case, unknown))
    assert sorted(r.type for r in pending) == sorted(r.type for r in plain)
    # The ledger's `check` makes unknown what it has of the fleet.
    sent = json.dumps([r.sent for r in pending if not r.type.endswith(":Ledger")])
    assert rpc.UNKNOWN in sent
    assert "not known yet" not in sent + " ".join(warnings)


def test_user_data_is_as_unknown_or_as_secret_as_what_it_encodes(run):
    def templates(given):
        built = run(lambda: alone(eks_with_own_nodes, given))
        return [r.sent for r in built if r.type.endswith(":LaunchTemplate") and r.name[-1] in "pq"]

    pending, secret = templates(unknown), templates(pulumi.Output.secret)
    derived = [one[key] for one in pending for key in ("userData", "namePrefix")]
    assert [*map(rpc.unwrap_rpc_secret, derived)] == [rpc.UNKNOWN] * 4
    assert [in_the_clear(one["userData"]) for one in secret] == ["", ""]


@each_case
@each_way
def test_a_secret_is_in_no_plain_input_name_or_warning(case, build, run, warnings):
    built = run(lambda: build(case, pulumi.Output.secret))
    for value in (*values_of(case), "their-corpus"):
        last = value.rpartition("/")[2]
        assert not [(r.type, r.name) for r in built if last in in_the_clear([r.name, r.sent])]
        assert last not in " ".join(warnings)


@pytest.mark.parametrize(
    ("network", "fault"),
    [
        ({"subnets": ["sub-1", SUBNETS[1]]}, r"network.subnets.*'sub-1' is not a subnet id"),
        ({"subnets": SUBNETS[:1]}, "EKS needs subnets in two zones"),
        ({"subnets": SUBNETS[:1] * 2}, "listed twice"),
        ({"subnets": [SUBNETS[0], "subnet-0ccccccccccccccc1"]}, "one subnet for each zone"),
        ({"subnets": []}, "This Output has no value"),
        ({"subnets": SUBNETS, "vpc": None}, "network.vpc: This Output has no value"),
        ({"subnets": SUBNETS, "vpc": [VPC]}, "network.vpc"),
    ],
)
def test_a_check_that_a_preview_skips_runs_once_the_value_is_there(network, fault, run):
    def program(given):
        data = {"network": {key: given(value) for key, value in network.items()}}
        EksCluster("c", EksSpec.model_validate(data | {"pools": {"p": L4}}), aws=AWS)

    assert run(lambda: program(unknown))
    with pytest.raises(pulumi.RunError, match=fault):
        run(lambda: program(pulumi.Output.from_input))


def test_an_unknown_value_holds_back_no_other_check(run):
    def program():
        pool = {"machine": "g6.xlarge", "nodes": 1, "zone": "us-west-2f"}
        data = {"network": {"subnets": unknown(0)}, "pools": {"p": pool}}
        EksCluster("c", EksSpec.model_validate(data), aws=AWS)

    with pytest.raises(pulumi.RunError, match="This account has no us-west-2f"):
        run(program)


def test_a_subnet_of_the_program_is_checked_by_its_zone_before_it_has_an_id(run):
    def program():
        subnets = [
            pulumi_aws.ec2.Subnet(zone, vpc_id=VPC, availability_zone=zone, cidr_block=cidr)
            for zone, cidr in {"us-west-2a": "10.0.0.0/24", "us-west-2c": "10.0.1.0/24"}.items()
        ]
        for subnet in subnets:  # Mocks make up an id even in a preview.
            vars(subnet)["id"] = subnet.id.apply(unknown)
        data = {"network": {"subnets": [one.id for one in subnets]}, "pools": {"p": H100}}
        HyperPodEksCluster("c", HyperPodSpec.model_validate(data), aws=AWS)

    with pytest.raises(pulumi.RunError, match="No subnet is in usw2-az2"):
        run(program)


def test_an_override_of_any_type_is_checked_once_it_is_known(run):
    def program(given):
        pool = H100 | {"overrides": {"ThreadsPerCore": given(3)}}
        HyperPodEksCluster("c", HyperPodSpec.model_validate({"pools": {"p": pool}}), aws=AWS)

    assert run(lambda: program(unknown))
    with pytest.raises(pulumi.RunError, match="3 is above 2"):
        run(lambda: program(pulumi.Output.from_input))


@pytest.mark.parametrize("whole", [True, False])
def test_a_role_takes_its_policies_as_outputs(whole, run):
    arns = [f"{IAM}:policy/one", f"{IAM}:policy/two"]

    def program():
        given = pulumi.Output.from_input
        Role("r", service="s", policies=given(arns) if whole else [*map(given, arns)])

    assert sorted(r.sent["policyArn"] for r in run(program) if "policyArn" in r.sent) == arns


def test_a_network_with_the_clusters_own_name_does_not_take_the_registry_with_it(run):
    def program():
        name = pulumi.CustomResource("test:index:Source", "source").id.apply(lambda _: "lab")
        spec = GkeSpec.model_validate({"network": {"vpc": name, "subnet": name}})
        GkeCluster("lab", spec, gcp=GCP)

    [registry] = (r for r in run(program) if r.type.endswith(":Repository"))
    linked = {key for key, on in registry.request.propertyDependencies.items() if on.urns}
    assert linked <= {"labels"}  # These change in place.


def test_the_name_and_labels_refuse_an_output(run):
    spec = TpuRequestSpec.model_validate({"tpu": "v5p-8"})
    with pytest.raises(pulumi.RunError, match="`name` cannot be an Output"):
        run(lambda: TpuRequest(unknown(0), spec, gcp=GCP))
    with pytest.raises(pulumi.RunError, match="`labels` cannot be an Output"):
        run(lambda: TpuRequest("r", spec, gcp=GCP, labels={"team": unknown(0)}))


def test_a_preview_reads_a_state_in_which_a_secret_has_sealed_the_pools(cloud, monkeypatch):
    arn = "arn:aws:sagemaker:us-west-2:123456789012:cluster/0123456789ab"
    sealed = {rpc._special_sig_key: rpc._special_secret_sig, "ciphertext": "v1:sealed"}
    inputs = {"ClusterName": "f-c", "InstanceGroups": sealed, "access": {"region": AWS.region}}
    kind = "pulumi-python:dynamic/accelfleet:HyperPodCluster"
    record = {"urn": f"urn:pulumi:test::test::{kind}::f-c", "type": kind, "id": arn, "custom": True}
    state = {"resources": [record | {"inputs": inputs, "outputs": inputs | {"observed": sealed}}]}
    monkeypatch.setattr(outgoing_nodes.process, "deployment", lambda _: state)
    monkeypatch.setattr(pulumi.runtime, "is_dry_run", lambda: True)
    cluster = {"kind": "hyperpod", "pools": {"p": H100}}
    fleet = parse_fleet({"name": "f", "aws": {"region": AWS.region}, "clusters": {"c": cluster}})
    assert outgoing_nodes.of_stack(fleet) == []


def test_a_refusal_does_not_repeat_a_secret(run):
    def program():
        data = {"tpu": "v5p-8", "service_account": pulumi.Output.secret("hunter2 horse")}
        TpuRequest("r", TpuRequestSpec.model_validate(data), gcp=GCP)

    with pytest.raises(pulumi.RunError, match="is not a service account") as refusal:
        run(program)
    assert "hunter2" not in str(refusal.value) and "horse" not in str(refusal.value)


@pytest.mark.parametrize("key", ["machine", "nodes", "zone"])
def test_a_key_that_decides_what_is_built_refuses_an_output(key, run):
    def program():
        cluster = {"kind": "eks", "pools": {"p": L4 | {key: unknown(0)}}}
        parse_fleet({"name": "f", "aws": {"region": AWS.region}, "clusters": {"c": cluster}})

    with pytest.raises(FleetError, match=rf"pools\.p\.{key}\S* This key .* cannot be an Output"):
        run(program)


def test_pulumi_still_has_the_two_private_names_that_we_use(run):
    seen = []
    run(lambda: seen.append(inputs.wait(pulumi.Output.from_input("there").future())))
    assert seen == ["there"]
    assert pulumi_aws.ProviderAssumeRoleArgs._pulumi_input_type is True
