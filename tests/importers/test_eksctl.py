"""eksctl's files as fleets."""

import pytest
from typer.testing import CliRunner

from accelfleet.cli.main import app
from accelfleet.config import FleetError, load_fleet
from accelfleet.importers.formats import import_file
from support.tools import SHARED

HEAD = """\
apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata: {name: 9-Lab, region: us-west-2}
"""
CPU = "{name: cpu, instanceType: m5.xlarge}"
BLOCK = "capacityReservation: {capacityReservationTarget: {capacityReservationID: cr-12345678}}"
CNI = "arn:aws:iam::aws:policy/AmazonEKS_CNI_Policy"
POLICY = "arn:aws:iam::123456789012:policy/data"


@pytest.fixture
def imported(tmp_path):
    """The result, with its cluster as `validate` reads it from the printed text."""

    def run(body, head=HEAD, region=None):
        (tmp_path / "in.yaml").write_text(head + body)
        result = import_file(tmp_path / "in.yaml", region)
        (tmp_path / "fleet.yaml").write_text(result.text)
        return result, load_fleet(tmp_path / "fleet.yaml").clusters["eks"]

    return run


def left(result):
    return {one.field for one in result.left}


@pytest.mark.parametrize(
    ("section", "sizes", "nodes"),
    [
        ("nodeGroups", "", 2),
        ("nodeGroups", "desiredCapacity: 0", 0),
        ("managedNodeGroups", "desiredCapacity: 0", {"min": 0, "max": 1}),
        ("managedNodeGroups", "minSize: 3", 3),
        ("managedNodeGroups", "maxSize: 5", {"min": 2, "max": 5}),
        ("nodeGroups", "desiredCapacity: 3, maxSize: 5", {"min": 3, "max": 5}),
        ("nodeGroups", "minSize: 0, desiredCapacity: 3", {"min": 0, "max": 3, "start": 3}),
    ],
)
def test_what_a_group_leaves_out_has_eksctls_default(imported, section, sizes, nodes):
    result, cluster = imported(f"{section}: [{{name: a, {sizes}}}]")
    pool = {"cloud_name": "a", "machine": "m5.large", "nodes": nodes, "disk_gib": 80}
    assert result.fleet["clusters"]["eks"]["pools"] == {"a": pool}
    assert (cluster.cloud_name, cluster.kubernetes.version, result.left) == ("9-Lab", "1.35", [])
    # Else the controllers would keep a node of a pool whose cost seems to start at nothing.
    assert cluster.system_pool == (cluster.pools["a"].nodes.min == 0)


@pytest.mark.parametrize(
    ("fields", "keys"),
    [
        ("instanceType: p4d.24xlarge", {"efa": False}),
        (BLOCK, {"capacity": {"reservation": "cr-12345678"}}),
        (
            f"instanceType: p5.48xlarge, efaEnabled: true, {BLOCK}, "
            "instanceMarketOptions: {marketType: capacity-block}",
            {"efa": True, "capacity": {"capacity_block": "cr-12345678"}},
        ),
        (
            "spot: true, instanceTypes: [g6.2xlarge, g6.xlarge]",
            {"capacity": "spot", "machine": "g6.xlarge", "other_machines": ["g6.2xlarge"]},
        ),
        ("availabilityZones: [us-west-2a, us-west-2b]", {"zones": ["us-west-2a", "us-west-2b"]}),
        ("volumeType: gp2, volumeSize: 300", {"disk_type": "gp2", "disk_gib": 300}),
        ("taints: {a: 'b:NoExecute'}", {"taints": ["a=b:NoExecute"]}),
        ("instanceName: n, tags: {cost: 010}", {"tags": {"cost": "010", "Name": "n"}}),
        ("preBootstrapCommands: ['echo ${HOME} # x']", {"bootstrap": ["echo ${HOME} # x"]}),
        ("maxPodsPerNode: 20", {"node_config": {"kubelet": {"config": {"maxPods": 20}}}}),
        (
            f"iam: {{attachPolicyARNs: ['{CNI}', '{POLICY}']}}",
            {
                "node_policies": [POLICY],
                "overrides": {
                    "launchTemplate": {"MetadataOptions": {"HttpPutResponseHopLimit": 2}}
                },
            },
        ),
        (
            f"iam: {{attachPolicyARNs: ['{POLICY}']}}, disablePodIMDS: true",
            {"node_policies": [POLICY], "overrides": None},
        ),
    ],
)
def test_a_groups_fields_are_carried(imported, fields, keys):
    result, _ = imported(f"managedNodeGroups: [{CPU}, {{name: a, {fields}}}]")
    pool = result.fleet["clusters"]["eks"]["pools"]["a"]
    assert ({key: pool.get(key) for key in keys}, result.left) == (keys, [])


@pytest.mark.parametrize(
    ("fields", "lost"),
    [
        ("newerThanThis: 1", "newerThanThis"),
        ("amiFamily: Bottlerocket", "amiFamily"),
        ("volumeSize: 8", "volumeSize"),
        ("efaEnabled: true", "efaEnabled"),
        ("labels: {ok: a, node-role.kubernetes.io/x: b}", "labels.node-role.kubernetes.io/x"),
        ("instanceTypes: [m5.large, m6g.large]", "instanceTypes[1]"),
        ("instancesDistribution: {maxPrice: 1.2}", "instancesDistribution.maxPrice"),
        ("instanceMarketOptions: {marketType: other}", "instanceMarketOptions.marketType"),
        ("iam: {withAddonPolicies: {autoScaler: true}}", "iam.withAddonPolicies.autoScaler"),
    ],
)
def test_a_field_that_cannot_be_carried_is_named_and_its_pool_stays(imported, fields, lost):
    result, cluster = imported(f"nodeGroups: [{CPU}, {{name: a, {fields}}}]")
    assert left(result) == {f"nodeGroups[1].{lost}"}
    assert f"nodeGroups[1].{lost}" in result.text
    assert list(cluster.pools) == ["cpu", "a"]


@pytest.mark.parametrize(
    "fields",
    [
        "instanceType: p3.8xlarge",
        "instanceType: t3.nano",
        "amiFamily: WindowsServer2022CoreContainer",
        "instanceSelector: {vCPUs: 2}",
    ],
)
def test_a_group_that_cannot_be_a_pool_is_named_at_the_top(imported, fields):
    result, cluster = imported(f"nodeGroups: [{CPU}, {{name: odd, {fields}}}]")
    assert (list(cluster.pools), left(result)) == (["cpu"], {"nodeGroups[1]"})
    assert any("LEFT OUT" in note and "odd" in note for note in result.notes)


def test_anchors_are_followed_and_names_become_keys_that_differ(imported):
    result, cluster = imported("""
managedNodeGroups:
  - &gpu {name: 1_GPU, instanceType: g6.xlarge, labels: &labels {team: red}}
  - {<<: *gpu, name: 1-gpu, desiredCapacity: 4}
nodeGroups:
  - {name: system, labels: *labels}
""")
    assert {k: (p.cloud_name, p.machine, p.nodes.max) for k, p in cluster.pools.items()} == {
        "ng-1-gpu": ("1_GPU", "g6.xlarge", 2),
        "ng-1-gpu-2": ("1-gpu", "g6.xlarge", 4),
        "system-nodes": ("system", "m5.large", 2),
    }
    assert all(pool.labels == {"team": "red"} for pool in cluster.pools.values())
    assert result.left == []


@pytest.mark.parametrize(
    "body", ["privateCluster: {enabled: true}", "vpc: {clusterEndpoints: {publicAccess: false}}"]
)
def test_a_private_api_stays_private(imported, body):
    assert imported(body)[1].kubernetes.api_cidrs == []


def test_a_vpc_of_the_users_own_is_kept_and_a_groups_subnet_gives_its_zone(imported):
    result, cluster = imported("""
vpc:
  id: vpc-12345678
  subnets:
    private: {us-west-2a: {id: subnet-00000001}, two: {id: subnet-00000002, az: us-west-2b}}
    public: {us-west-2a: {id: subnet-00000003}}
nodeGroups: [{name: a, subnets: [two], securityGroups: {attachIDs: [sg-12345678]}}]
""")
    assert cluster.network.model_dump(exclude_defaults=True) == {
        "vpc": "vpc-12345678",
        "subnets": ["subnet-00000001", "subnet-00000002"],
        "public_subnets": ["subnet-00000003"],
        "security_groups": ["sg-12345678"],
    }
    assert (cluster.pools["a"].zone, result.left) == ("us-west-2b", [])
    result, cluster = imported("vpc: {id: vpc-12345678}")
    assert cluster.network.is_new
    assert any("NEW VPC" in note for note in result.notes)


@pytest.mark.parametrize("vpc", ["cidr: 10.0.0.0/16", "subnets: {private: {a: {id: subnet-x}}}"])
def test_a_new_vpc_is_widened_until_the_pools_fit(imported, vpc):
    big = "{name: big, instanceType: p5.48xlarge, efaEnabled: true, maxSize: 400}"
    result, cluster = imported(f"vpc: {{{vpc}}}\nnodeGroups: [{CPU}, {big}]")
    assert (cluster.network.cidr, cluster.pools["big"].nodes.max) == ("10.0.0.0/13", 400)
    assert left(result) == {f"vpc.{vpc.partition(':')[0]}"}


@pytest.mark.parametrize(
    ("body", "line", "words"),
    [
        ("nodeGroups:\n- name: a\n  instanceType: ${TYPE}", 6, "placeholder"),
        ("nodeGroups:\n- name: a\n  desiredCapacity: $COUNT", 6, "placeholder"),
        ("availabilityZones: [${AZ1}, ${AZ2}]", 4, "placeholder"),
        ("nodeGroups:\n- name: a\n  minSize: 3\n  maxSize: 1", 6, "out of order"),
        ("nodeGroups:\n- instanceType: m5.large", 5, "missing"),
        ("nodeGroups: {name: a}", 4, "must be a list"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_at_its_line(imported, body, line, words):
    with pytest.raises(FleetError) as refusal:
        imported(body)
    (fault,) = refusal.value.faults
    assert (fault.line, words in fault.message) == (line, True)


def test_the_flag_gives_the_region_that_the_file_lacks(imported):
    head = HEAD.replace("us-west-2", "'${AWS_REGION}'")
    assert imported("", head, "eu-west-1")[0].fleet["aws"] == {"region": "eu-west-1"}
    with pytest.raises(FleetError, match="--region"):
        imported("", HEAD.replace(", region: us-west-2", ""))


@pytest.mark.parametrize(
    ("name", "pools", "lost"),
    [
        ("b200-capacity-block", 2, {"fsx"}),
        ("p5-capacity-block", 2, {"fsx"}),
        ("trn-inf", 3, {"fsx"}),
        ("kubeflow-spot", 5, {"version", "tags", "maxPrice", "spotAllocationStrategy"}),
    ],
)
def test_a_published_file_imports_and_validates(tmp_path, name, pools, lost):
    source = SHARED / "data" / "definitions" / f"eksctl-{name}.yaml"
    if not source.exists():
        pytest.skip("ACCELFLEET_TEST_DATA has no published definitions")
    run = CliRunner().invoke(app, ["import", str(source)])
    (tmp_path / "fleet.yaml").write_text(run.stdout)
    cluster = load_fleet(tmp_path / "fleet.yaml").clusters["eks"]
    assert (run.exit_code, len(cluster.all_pools)) == (0, pools)
    fields = left(import_file(source))
    assert {field.rpartition(".")[2] for field in fields if "." in field} == lost
    assert all(field in run.stdout and field in run.stderr for field in fields)


def test_the_header_names_the_pools_whose_pods_get_their_nodes_rights(imported):
    rights = "iam: {withAddonPolicies: {imageBuilder: true}}"
    result, _ = imported(f"nodeGroups: [{{name: open, {rights}}}, {{name: shut}}]")
    assert any("every pod on open DOES get" in note for note in result.notes)
