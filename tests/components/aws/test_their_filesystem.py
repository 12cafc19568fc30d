"""`filesystem.existing`: the key, what is mounted, and what the preview refuses."""

import pulumi
import pytest

from accelfleet import kinds
from accelfleet.config import FleetError
from accelfleet.config.file.loader import load_fleet
from accelfleet.dynamic_providers import process
from accelfleet.kinds import billed_objects
from accelfleet.kinds.aws import their_filesystem
from accelfleet.kinds.aws.holdings import CLUSTER_TAG, FILESYSTEM
from accelfleet.kinds.aws.their_filesystem import Side, allows
from accelfleet.plan.cost import estimate
from support.lustre import SUBNETS, file_system, security_group

ID = "fs-0123456789abcdef0"
POOLS = {
    "eks": "{p: {machine: g6e.xlarge, nodes: 1}}",
    "hyperpod": "{p: {machine: ml.g5.8xlarge, nodes: 1}}",
    "hyperpod-slurm": "{h: {machine: ml.m5.xlarge, nodes: 1, role: controller}, "
    "p: {machine: ml.g5.8xlarge, nodes: 1}}",
}


def cluster(made, kind="hyperpod-slurm", groups=(), more=""):
    id_ = made["FileSystemId"] if isinstance(made, dict) else made
    network = f"{{subnets: {SUBNETS}, security_groups: {list(groups)}}}"
    stored = f"{{existing: {id_}{more}}}"
    return f"{{kind: {kind}, network: {network}, filesystem: {stored}, pools: {POOLS[kind]}}}"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        *[
            (cluster(ID, more=f", {key}: {value}"), f"`{key}` is for a new file system")
            for key, value in (
                ("size_gib", 1200),
                ("throughput", 250),
                ("zone", "usw2-az1"),
                ("final_backup", "true"),
            )
        ],
        (cluster("lustre"), "not a file system's id"),
        (cluster("null"), "Give `size_gib`"),
        (
            f"{{kind: eks, filesystem: {{existing: {ID}}}, pools: {POOLS['eks']}}}",
            "network.subnets",
        ),
    ],
)
def test_what_does_not_go_with_it_is_refused(fleet, text, said):
    with pytest.raises(FleetError, match=said):
        fleet(text)


def test_an_overlay_must_remove_the_size_that_it_inherits(tmp_path):
    ours = cluster(ID).replace(f"existing: {ID}", "size_gib: 1200")
    (tmp_path / "a.yaml").write_text(
        f"name: a\naws: {{region: us-west-2}}\nclusters: {{c: {ours}}}"
    )
    overlay = f"extends: a.yaml\nname: b\nclusters: {{c: {{filesystem: {{existing: {ID}}}}}}}"
    (tmp_path / "b.yaml").write_text(overlay)
    with pytest.raises(FleetError, match=r"(?s)a\.yaml:3.*`size_gib: null`"):
        load_fleet(tmp_path / "b.yaml")
    (tmp_path / "b.yaml").write_text(overlay.replace(ID, f"{ID}, size_gib: null"))
    assert load_fleet(tmp_path / "b.yaml").clusters["c"].their_filesystem == ID


@pytest.mark.parametrize("kind", POOLS)
def test_it_is_borrowed_and_neither_held_nor_billed(fleet, kind):
    spec = fleet(cluster(ID, kind))
    assert FILESYSTEM not in {one.sort for one in kinds.declared(spec, {})}
    wanted = billed_objects.wanted(billed_objects.parts_of(spec), spec.aws, None)
    assert FILESYSTEM.token not in {one.token for one in wanted}
    assert list(billed_objects.borrowed(spec)) == [(FILESYSTEM.token, "us-west-2", ID)]
    assert "file system" not in estimate(spec).model_dump_json()


@pytest.mark.parametrize("kind", POOLS)
def test_each_kind_mounts_it_and_makes_none(build, warnings, kind):
    made = file_system()
    built = build(cluster(made, kind))
    dns, mount = made["DNSName"], made["LustreConfiguration"]["MountName"]
    assert not built.all("LustreFileSystem")
    assert not warnings
    if kind == "hyperpod-slurm":
        for group in built.all("HyperPodCluster")[0].inputs["InstanceGroups"]:
            config = {"DnsName": dns, "MountName": mount, "MountPath": "/fsx"}
            assert {"FsxLustreConfig": config} in group["InstanceStorageConfigs"]
    else:
        csi = built.named("PersistentVolume", "f-c.default").inputs["spec"]["csi"]
        assert csi["volumeHandle"] == made["FileSystemId"]
        assert csi["volumeAttributes"] == {"dnsname": dns, "mountname": mount}
        claim = built.named("PersistentVolumeClaim", "f-c.default")
        assert claim.inputs["spec"]["volumeName"] == f"fsx.f-c.default.{made['FileSystemId']}"


def test_what_cannot_be_mounted_is_refused(build):
    elsewhere = security_group("0.0.0.0/0", vpc="vpc-12345678")
    closed = security_group("self", "10.0.0.0/24")
    for made, said in [
        (ID, "us-west-2 has no file system"),
        (file_system(FileSystemType="OPENZFS"), "is FSx for OPENZFS"),
        (file_system(elsewhere), "is in vpc-12345678, and the cluster in vpc-0"),
        (file_system(closed), f"988 and 1018-1023 from 10.0.0.0/18, or add {closed} to"),
    ]:
        with pytest.raises(pulumi.RunError, match=said):
            build(cluster(made))


@pytest.mark.parametrize("status", ["CREATING", "DELETING", "FAILED"])
def test_one_that_is_not_in_service_is_refused(status):
    found = {"FileSystemType": "LUSTRE", "Lifecycle": status}
    (problem,) = their_filesystem.problems(ID, found, None, "us-west-2")
    assert status in problem.message


def test_a_shared_group_lets_the_nodes_in_and_lesser_faults_are_warnings(build, warnings):
    group = security_group("self", ports=())
    build(cluster(file_system(group, efa=True), groups=[group]))
    assert not warnings
    for made, said in [
        (file_system(efa=True), "cannot use EFA"),
        (file_system(security_group("10.0.0.0/8", ports=[(988, 988)])), "more ports"),
        (file_system("sg-12345678"), "Could not read whether the nodes may reach"),
        (file_system(FileSystemTypeVersion="2.10"), "Lustre 2.10"),
    ]:
        build(cluster(made))
        assert said in warnings.pop()


def test_nodes_whose_only_group_lets_nothing_out_are_refused(build, account):
    account("vpc-lodgers", {"sg-12345678": {"GroupId": "sg-12345678", "VpcId": ""}})
    with pytest.raises(pulumi.RunError, match="In sg-12345678, allow TCP"):
        build(cluster(file_system(), groups=["sg-12345678"]))


def test_rules_add_up_and_only_tcp_counts():
    def rule(cidr, protocol="tcp"):
        return {
            "IpProtocol": protocol,
            "FromPort": 0,
            "ToPort": 999,
            "IpRanges": [{"CidrIp": cidr}],
        }

    nodes = Side([], ["10.0.0.0/23"])
    assert allows([rule("10.0.0.0/24"), rule("10.0.1.0/24")], [988], nodes)
    assert not allows([rule("10.0.0.0/24"), rule("10.0.1.0/24", "udp")], [988], nodes)


def test_one_with_our_tags_needs_a_state_that_does_not_delete_it(build, monkeypatch):
    made = file_system(Tags=[{"Key": CLUSTER_TAG, "Value": "f-c"}])
    record = {"urn": "urn:pulumi:s::p::t::f-old", "type": FILESYSTEM.token}
    record["id"] = made["FileSystemId"]
    for state, said in [(None, "could not be read"), ([record], "for f-old and would delete it")]:
        monkeypatch.setattr(process, "state", lambda _, state=state: state and {"resources": state})
        with pytest.raises(pulumi.RunError, match=said):
            build(cluster(made))
    for state in ([], [record | {"retainOnDelete": True}]):
        monkeypatch.setattr(process, "state", lambda _, state=state: {"resources": state})
        build(cluster(made))


def test_one_that_was_made_for_the_cluster_keeps_the_names_of_its_volumes(build, monkeypatch):
    monkeypatch.setattr(process, "state", lambda _: {})
    made = file_system("sg-12345678", Tags=[{"Key": CLUSTER_TAG, "Value": "f-c"}])
    volume = build(cluster(made, "eks")).named("PersistentVolume", "f-c.default")
    assert volume.inputs["metadata"]["name"] == "fsx.f-c.default"
