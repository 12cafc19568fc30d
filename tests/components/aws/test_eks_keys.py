"""An EKS pool's zones, roles, tags, boot commands and overrides, and a cluster's `install`."""

import inspect
import json
import re

import botocore.session
import pulumi_aws
import pytest
from pulumi.runtime import rpc
from pydantic import ValidationError

from accelfleet.components.aws.eks.launch_template import plan_template
from accelfleet.config import FleetError
from accelfleet.config.eks.cluster import EksPoolSpec
from accelfleet.config.eks.overrides import REFUSED, TEMPLATE, snake
from accelfleet.kinds.aws.account_facts import Placement
from accelfleet.plan.diff import diff

POLICY = "arn:aws:iam::123456789012:policy"
ROLE = "arn:aws:iam::123456789012:role/nodes"
SMALL = "machine: m6i.xlarge, nodes: 2"
ZONES = "zones: [usw2-az1, usw2-az2]"


def eks(pool, keys=""):
    return f"{{kind: eks, pools: {{p: {{{pool}}}}}, {keys}}}"


@pytest.mark.parametrize(
    ("pool", "path", "words"),
    [
        (f"{SMALL}, zone: usw2-az1, {ZONES}", "zones", "not both"),
        (f"{SMALL}, zones: [usw2-az1, USW2-AZ1]", "zones.1", "twice"),
        (f"{SMALL}, zones: [usw2-az1, us-east-1a]", "zones.1", "not a zone of us-west-2"),
        (f"machine: p5.48xlarge, nodes: 2, {ZONES}", "zones", "efa: false"),
        (f"{SMALL}, {ZONES}, capacity: {{reservation: cr-12345678}}", "zones", "A reservation"),
        (f"{SMALL}, other_machines: [m6i.large]", "other_machines.0", "fewer vCPUs"),
        (f"{SMALL}, other_machines: [m6g.xlarge]", "other_machines.0", "processor"),
        (f"{SMALL}, other_machines: [g6.xlarge]", "other_machines.0", "accelerators"),
        (f"{SMALL}, tags: {{'aws:a': b}}", "tags.aws:a", "reserved for AWS"),
        (f"{SMALL}, tags: {{'eks:cluster-name': b}}", "tags.eks:cluster-name", "Remove it"),
        (f"{SMALL}, node_role: '{ROLE}', node_policies: ['{POLICY}/a']", "node_policies", "edit"),
        (f"{SMALL}, bootstrap: [{'x' * 15000}]", "bootstrap", "bytes"),
        (f"{SMALL}, node_config: {{kublet: {{}}}}", "node_config.kublet", "'kubelet'"),
        (f"{SMALL}, overrides: {{updateConfg: {{}}}}", "overrides.updateConfg", "'updateConfig'"),
        (f"{SMALL}, overrides: {{scalingConfig: {{}}}}", "overrides.scalingConfig", "`nodes`"),
        (f"{SMALL}, overrides: {{amiType: CUSTOM}}", "overrides.amiType", "AL2023"),
        (f"{SMALL}, overrides: {{launchTemplate: null}}", "overrides.launchTemplate", "mapping"),
        (
            f"{SMALL}, overrides: {{launchTemplate: {{Monitoring: {{Enabled: 3}}}}}}",
            "overrides.launchTemplate.Monitoring.Enabled",
            "true or false",
        ),
        (
            f"{SMALL}, overrides: {{nodeRepairConfig: {{maxParallelNodesRepairedCount: 1}}}}",
            "overrides.nodeRepairConfig",
            "auto_repair: true",
        ),
    ],
    ids=lambda value: value[-40:],
)
def test_a_mistake_is_refused_at_its_key(fleet, pool, path, words):
    with pytest.raises(FleetError) as refusal:
        fleet(eks(pool))
    (fault,) = refusal.value.faults
    assert ".".join(map(str, fault.path)) == f"clusters.c.pools.p.{path}"
    assert words in fault.message


def test_the_library_checks_overrides_too():
    with pytest.raises(ValidationError, match="KeyName"):
        EksPoolSpec(machine="m6i.large", nodes=1, overrides={TEMPLATE: {"Keyname": "a"}})


def test_the_provider_has_an_input_for_every_field_that_may_be_overridden():
    def lacking(shape, module, arguments, path):
        inputs = inspect.signature(getattr(module, arguments).__init__).parameters
        for key, member in shape.members.items():
            member = getattr(member, "member", member)
            if path + key in REFUSED or key == TEMPLATE:
                continue
            if snake(key) not in inputs:
                yield path + key
            elif member.type_name == "structure":
                inner = re.search(r"\w+Args", str(inputs[snake(key)].annotation))[0]
                yield from lacking(member, module, inner, f"{path}{key}.")

    model = botocore.session.get_session().get_service_model
    group = model("eks").shape_for("CreateNodegroupRequest")
    template = model("ec2").shape_for("RequestLaunchTemplateData")
    assert not list(lacking(group, pulumi_aws.eks, "NodeGroupArgs", ""))
    assert not list(lacking(template, pulumi_aws.ec2, "LaunchTemplateArgs", f"{TEMPLATE}."))


def test_a_pool_goes_in_the_zones_that_it_lists_and_only_it_has_its_tags_and_policies(build):
    pool = f"{SMALL}, zones: [us-west-2c, usw2-az1], tags: {{owner: vision}}"
    cluster = eks(f"{pool}, node_policies: ['{POLICY}/own']", f"node_policies: ['{POLICY}/all']")
    built = build(cluster, labels={"owner": "ml"})
    group, system = (built.named("NodeGroup", f"f-c.{key}").inputs for key in ("p", "system"))
    assert [subnet[-1] for subnet in group["subnetIds"]] == ["1", "3"]
    assert (group["tags"]["owner"], system["tags"]["owner"]) == ("vision", "ml")
    assert built.named("Tag", "f-c.p.owner").inputs["tag"]["value"] == "vision"

    def policies(of):
        attached = (one.inputs for one in built.all("RolePolicyAttachment"))
        return {one["policyArn"] for one in attached if of["nodeRoleArn"].endswith(one["role"])}

    assert f"{POLICY}/all" in policies(system)
    assert policies(group) == policies(system) | {f"{POLICY}/own"} != policies(system)


def test_a_listed_zone_must_have_a_subnet(fleet):
    with pytest.raises(FleetError, match="no subnet in usw2-az3"):
        fleet(eks(f"{SMALL}, zones: [usw2-az1, usw2-az3]", f"network: {{{ZONES}}}"))


def test_boot_commands_are_secret_and_an_edit_of_them_is_never_ignored(build, fleet):
    old, new = (eks(f"machine: p5.48xlarge, nodes: 1, bootstrap: [echo {w}]") for w in ("a", "pw1"))
    template = build(new).named("LaunchTemplate", "f-c.p")
    assert rpc.is_rpc_secret(template.inputs["userData"])
    assert "userData" not in template.request.ignoreChanges
    plan = diff(fleet(old), fleet(new)).model_dump_json()
    assert "bootstrap changed" in plan
    assert "pw1" not in plan


def test_keys_at_their_defaults_leave_the_templates_name_alone():
    def prefix(**keys):
        spec = EksPoolSpec(machine="g6.xlarge", nodes=1, **keys)
        return plan_template("g", spec, Placement(machine=spec.hardware, zones=[])).name_prefix

    in_place = {"updateConfig": {"maxUnavailable": 2}, TEMPLATE: {}}
    assert prefix() == prefix(disk_type="gp3", bootstrap=[], tags={"a": "b"}, overrides=in_place)
    assert prefix() != prefix(disk_type="gp2")


def test_a_pool_of_several_types_costs_up_to_its_dearest(fleet):
    before, after = fleet(eks(SMALL)), fleet(eks(f"{SMALL}, other_machines: [m6i.8xlarge]"))
    cost = diff(before, after).cost
    assert cost.unpriced == [] and cost.after.min == cost.before.min < cost.after.max


def test_install_gives_each_add_on_a_role_and_oidc_registers_the_issuer(build):
    keys = "install: [ebs, efs, cloudwatch, load-balancers, ebs], kubernetes: {oidc: true}"
    built = build(eks(SMALL, keys))
    accounts = {
        "aws-ebs-csi-driver": "ebs-csi-controller-sa",
        "aws-efs-csi-driver": "efs-csi-controller-sa",
        "amazon-cloudwatch-observability": "cloudwatch-agent",
    }
    for addon, account in accounts.items():
        inputs = built.named("Addon", f"f-c.{addon}").inputs
        assert [one["serviceAccount"] for one in inputs["podIdentityAssociations"]] == [account]
        (controller,) = json.loads(inputs["configurationValues"]).values()
        assert controller["nodeSelector"] == {"accelfleet.io/pool": "system"}
    values = built.named("Release", "f-c.aws-load-balancer-controller").inputs["values"]
    association = built.named("PodIdentityAssociation", "f-c.load-balancers").inputs
    assert values["serviceAccount"]["name"] == association["serviceAccount"]
    assert (values["clusterName"], values["vpcId"][:4]) == ("f-c", "vpc-")
    issuer = built.named("OpenIdConnectProvider", "f-c").inputs
    assert issuer["url"] == "https://oidc.invalid/id/1"
    assert issuer["clientIdLists"] == ["sts.amazonaws.com"]


def test_slots_leave_room_for_what_is_installed_and_keep_to_a_lower_pod_limit(fleet):
    def slots(pool="", keys=""):
        return fleet(eks(f"machine: g6.xlarge, nodes: 1, {pool}", keys)).pools()["c"]["p"].slots

    assert slots(keys="install: [cloudwatch]") != slots() == slots(keys="install: [load-balancers]")
    limited = EksPoolSpec(
        machine="g6.xlarge", nodes=1, node_config={"kubelet": {"config": {"maxPods": 20}}}
    )
    assert limited.node(limited.hardware).max_pods == 20
