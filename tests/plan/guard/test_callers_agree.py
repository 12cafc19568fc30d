"""`diff`, the ledger and the preview give one verdict on each row of each table of edits."""

import copy
import inspect
import os
from contextlib import suppress
from functools import cache
from unittest import mock

import pytest
import yaml
from google.cloud import tpu_v2
from pulumi_gcp import container

from accelfleet import kinds
from accelfleet.config import FleetError, parse_fleet
from accelfleet.config.gke.overrides import camel
from accelfleet.dynamic_providers import guard, process
from accelfleet.dynamic_providers.ledger import LedgerProvider, inputs_of
from accelfleet.plan.diff import diff
from accelfleet.plan.guard.record import Record
from accelfleet.plan.preview import plan_of_steps
from accelfleet.sandbox.aws.wire import model
from accelfleet.sandbox.session import rehearse
from support.stepped import recorded, steps_between
from support.tools import ROOT

pytestmark = pytest.mark.long

AWS = "name: f\naws: {region: us-west-2, preflight: warn}\n"
GCP = "name: f\ngcp: {project: acme-ml, zone: us-central1-a, preflight: warn}\n"
FLEETS = {
    "eks": AWS
    + """
clusters:
  c:
    kind: eks
    filesystem: {size_gib: 2400, zone: usw2-az1}
    pools: {p: {machine: g6.8xlarge, nodes: 2, zone: usw2-az1}}
teams: {red: {}}
""",
    "pod": AWS
    + """
clusters:
  c:
    kind: hyperpod
    observability: true
    restricted_filesystem: {size_gib: 2400}
    restricted_pools:
      r: {machine: ml.p5.48xlarge, nodes: 1, zone: usw2-az2, filesystem: {size_gib: 2400}}
    pools:
      p: {machine: ml.p5.48xlarge, nodes: 2, zone: usw2-az2}
      auto: {machine: ml.g5.8xlarge, nodes: {min: 0, max: 4}, zone: usw2-az2}
      system: {machine: ml.m5.4xlarge, nodes: 1, zone: usw2-az2}
teams: {red: {quota: {c/p: 8}}}
""",
    "slurm": AWS
    + """
clusters:
  c:
    kind: hyperpod-slurm
    network: {vpc: vpc-12345678, subnets: [subnet-12345672]}
    pools:
      head: {machine: ml.m5.4xlarge, nodes: 1, role: controller, zone: usw2-az2}
      p: {machine: ml.g5.8xlarge, nodes: 2, zone: usw2-az2}
""",
    "gke": GCP
    + """
clusters: {c: {kind: gke, pools: {p: {gpu: l4, nodes: 2}}}}
teams: {red: {}}
""",
    "tpu": GCP + "tpu_requests: {t: {tpu: v5p-32}}",
}
ROLE = "arn:aws:iam::123456789012:role/r"
POLICY = "arn:aws:iam::aws:policy/P"
PLAIN = "{machine: m6i.xlarge, nodes: 1, zones: [usw2-az1, usw2-az3]}"
WHOLE = "c c/p c/system teams/red=data"
KEPT = "C.retain: true, C.restricted_pools.r.nodes: 0"
BARE = "teams: {}, C.version: '1.36', C.buckets.force_destroy: true"
SCRIPTS = ROOT / "tests" / "fixtures" / "released" / "0.1.0" / "slurm-scripts"
ACCOUNT = "nodes@acme-ml.iam.gserviceaccount.com"
BROUGHT = "C.network.subnets: [subnet-12345671, subnet-12345672]"
TAINT = "[{key: a, value: b}]"
SOONER, LATER = "'2098-01-01T00:00:00Z'", "'2099-01-01T00:00:00Z'"
OBTAINABLE = [
    *((base, "P", "c/p") for base in ("eks", "pod", "slurm", "gke")),
    ("tpu", "tpu_requests.t", "tpu_requests/t"),
]
FLEET_WIDE = "labels: {a: b}, fit_nodes: false, priorities: {high: 90}, teams.red.weight: 5"

# The fleet, the edit, and its losses. An edit may follow another, after `then`. In a path, C is
# the cluster and P its pool `p`. Edits of different things go together, as each case is slow.
CASES = [
    ("eks", "C.kubernetes.service_cidr: 172.20.0.0/16", WHOLE),
    (
        "eks",
        "C.kubernetes.version: '1.36', C.filesystem.size_gib: 1200, teams: {blue: {}}",
        "c:filesystem=data c/p=recreated c/system=recreated teams/red=data",
    ),
    (
        "eks",
        f"C.node_role: '{ROLE}', C.filesystem.zone: usw2-az2",
        "c:filesystem=data c/p c/system",
    ),
    (
        "eks",
        f"""C.pools.a: {PLAIN}, C.pools.b: {PLAIN}, C.pools.d: {PLAIN}, C.pools.e: {PLAIN},
        C.pools.f: {PLAIN}, C.pools.g: {PLAIN}, C.pools.h: {PLAIN}, C.pools.i: {PLAIN},
        C.pools.j: {PLAIN}, C.pools.k: {PLAIN}, P.node_policies: ['{POLICY}']
        then C.pools.a.other_machines: [m6a.xlarge], C.pools.b.disk_type: gp2,
        C.pools.d.bootstrap: [date], C.pools.e.node_config.kubelet.config.maxPods: 30,
        C.pools.f.overrides.launchTemplate.MetadataOptions.HttpPutResponseHopLimit: null,
        C.pools.g.overrides.releaseVersion: 1.35.0-20260120, C.pools.h.node_role: '{ROLE}',
        C.pools.i.node_policies: ['{POLICY}'], C.pools.j.zones: [usw2-az1, usw2-az2],
        C.pools.k.overrides.amiType: AL2023_x86_64_NVIDIA,
        P.node_policies: ['{POLICY}2'], P.tags: {{a: b}}, P.zone: null, P.zones: [usw2-az1],
        P.overrides.updateConfig.maxUnavailablePercentage: 50, C.install: [ebs, load-balancers],
        C.kubernetes.oidc: true""",
        "c/a c/b c/d c/e c/f c/g=recreated c/h c/i c/j c/k",
    ),
    (
        "eks",
        "P.version: '1.35' then C.kubernetes.version: '1.36', P.version: '1.36'",
        "c/p=recreated c/system=recreated",
    ),
    ("eks", "C.system_pool: false, P.nodes: {min: 2, max: 4, start: 3}", "c/system"),
    ("eks", "P.zone: usw2-az2, C.pools.system: {machine: m6i.xlarge, nodes: 2}", "c/p c/system"),
    (
        "eks",
        f"""{FLEET_WIDE}, C.protect: true, C.jobset: true, C.kubernetes.api_cidrs: [8.8.8.0/24],
        C.kubernetes.admins: ['{ROLE}'], C.node_policies: ['arn:aws:iam::aws:policy/P'],
        C.charts.nvidia-device-plugin.enabled: false, C.filesystem.size_gib: 4800,
        C.filesystem.throughput: 500, C.filesystem.final_backup: false,
        P.nodes: 3, P.price: 1, P.labels: {{a: b}}, P.drain: true,
        P.taints: {TAINT}, P.auto_repair: false, P.like: g6.8xlarge, aws.role_arn: '{ROLE}2'""",
        "",
    ),
    (
        "pod",
        """C.observability: false, C.pools.auto.labels: {a: b}, P.zone: usw2-az1,
        C.restricted_pools.r.filesystem.size_gib: 1200, teams.red.overrides: {Name: other}""",
        "c:metrics=data c/auto=recreated c/p c/r:filesystem=unknown teams/red=data",
    ),
    (
        "pod",
        """C.pools.auto.nodes: 4, P.nodes: {min: 0, max: 2}, teams.red.quota: {},
        C.restricted_filesystem.size_gib: 1200, C.restricted_pools.r.filesystem: null""",
        "c:restricted_filesystem=unknown c/auto=recreated c/p c/r:filesystem=unknown",
    ),
    ("pod", f"{KEPT} then C.pools.auto.nodes: 4", "c/auto=recreated"),
    ("pod", f"{KEPT} then clusters: {{}}, teams: {{}}", ""),
    ("pod", f"{KEPT} then C.restricted_pools: {{}}, C.observability: false", "c/r:filesystem=data"),
    (
        "pod",
        f"""{FLEET_WIDE}, C.protect: true, C.retain: true, C.adopt: true, C.tiered_storage: 20,
        C.training_operator: true, C.chart.values: {{a: b}}, C.restricted_filesystem.keep: false,
        C.restricted_filesystem.size_gib: 4800, C.restricted_filesystem.throughput: 500,
        C.restricted_pools.r.filesystem: {{size_gib: 4800, throughput: 500}}, P.min_nodes: 1,
        P.labels: {{a: b}}, P.health_checks: [InstanceStress], C.pools.auto.drain: true,
        C.pools.auto.nodes.max: 8, teams.red.overrides: {{Description: d}}""",
        "",
    ),
    ("slurm", "C.overrides.ClusterName: other", "c c/head c/p"),
    ("slurm", "C.overrides.VpcConfig: null", "c c/head c/p"),
    (
        "slurm",
        "P.overrides.OverrideVpcConfig: null, C.pools.head.overrides.InstanceStorageConfigs: []",
        "c/head=unknown c/p",
    ),
    ("slurm", "P.capacity: spot then P.overrides.CapacityRequirements: null", "c/p"),
    ("pod", "C.overrides.RestrictedInstanceGroupsConfig: null", "c:restricted_filesystem=data"),
    ("pod", "C.overrides.RestrictedInstanceGroups: null", "c/r c/r:filesystem=data"),
    (
        "pod",
        "C.region: us-east-2, C.pools: {}, C.restricted_pools.r.zone: null, teams: {}",
        """c c/auto c/p c/r c/system teams/red=data c:metrics=data c:restricted_filesystem=data
        c/r:filesystem=data""",
    ),
    ("slurm", "C.network.vpc: vpc-87654321", "c c/head c/p"),
    ("slurm", "C.network.security_groups: [sg-12345678]", "c c/head c/p"),
    (
        "slurm",
        "C.filesystem: {size_gib: 1200} then C.network.vpc: vpc-87654321",
        "c c/head c/p c:filesystem=data",
    ),
    ("slurm", "C.network: {zones: [usw2-az2]} then C.network.zones: [usw2-az2, usw2-az1]", ""),
    ("slurm", "C.network: {}", "c c/head c/p"),
    ("slurm", "C.slurm_config: scripts", "c/head=unknown c/p=unknown"),
    ("slurm", "C.slurm_config: scripts then P.role: login, C.scripts.s3: 's3://b/new'", ""),
    ("slurm", "P.disk_gib: 0", "c/p=unknown"),
    ("pod", "P.pool_label: false", ""),
    (
        "slurm",
        """C.network.subnets: [subnet-12345672, subnet-12345673], P.zone: null,
        P.subnet: subnet-12345672 then P.subnet: subnet-12345673""",
        "c/p",
    ),
    (
        "eks",
        f"{BROUGHT} then C.network.security_groups: [sg-12345678]",
        "c/p=recreated c/system=recreated",
    ),
    ("eks", f"{BROUGHT} then C.network.public_subnets: [subnet-12345673]", "c=unknown"),
    ("slurm", "P.capacity: spot, C.pools.head.disk_gib: 600", "c/head=unknown c/p"),
    (
        "slurm",
        "P.threads_per_core: 1, C.pools.head.overrides.ImageId: ami-12345678",
        "c/head=recreated c/p",
    ),
    ("slurm", "P.overrides.InstanceGroupName: w then P.nodes: 1", "c/w"),
    (
        "slurm",
        f"""C.filesystem: {{size_gib: 1200}}, P.partition: x, C.node_recovery: false,
        C.continuous: true, C.overrides.ClusterName: f-c, C.network.subnets: [subnet-12345672,
        subnet-12345671], C.scripts: {{folder: '{SCRIPTS}', on_init_complete: extend.sh}},
        P.overrides: {{ThreadsPerCore: 2, InstanceType: ml.g5.8xlarge, InstanceGroupName: p}}""",
        "",
    ),
    ("gke", "gcp.project: acme-two", WHOLE),
    ("gke", "C.existing: us-central1/prod", WHOLE),
    ("gke", "C.pools.s: {tpu: v5p-16} then C.pools.s.cloud_names: [other]", "c/s"),
    ("gke", "C.network.nodes_cidr: 10.1.0.0/19", WHOLE),
    ("gke", "C.zone: us-central1-b, C.network.pods_cidr: 10.96.0.0/11", "c=unknown c/p c/system"),
    ("gke", "C.version: '1.36', P.version: '1.35' then P.version: '1.36'", "c/p=recreated"),
    ("gke", "C.version: '1.36', P.gpus_per_node: 2", "c=recreated c/p"),
    ("gke", f"{BARE} then C.service_account: {ACCOUNT}, C.version: '1.35'", "c/p c/system"),
    ("gke", f"{BARE} then C.buckets.jobs: mine, P.gpu_driver: none", "c:buckets=data c/p"),
    (
        "gke",
        "P.disk.type: pd-ssd, C.pools.system: {machine: e2-standard-8, nodes: {min: 1, max: 3}}",
        "c/p=recreated c/system=recreated",
    ),
    (
        "gke",
        f"""{FLEET_WIDE}, C.protect: true, C.release_channel: stable, C.maintenance.days: [mon],
        C.auto_provisioning.vcpus: 8, C.security_group: gke-security-groups@example.com,
        C.network: {{nat: false, nodes_cidr: 10.0.0.0/18}}, C.jobset: true, C.buckets.builds: mine,
        C.buckets.mount: true, P.labels: {{a: b}}, P.taints: {TAINT}, P.auto_repair: false,
        P.auto_upgrade: false, P.nodes: {{min: 2, max: 4}}, gcp.enable_apis: false""",
        "",
    ),
    (
        "gke",
        """P.zones: [us-central1-a, us-central1-b], C.pools.q: {gpu: l4}, C.pools.r: {gpu: l4},
        C.pools.s: {gpu: l4}, C.pools.t: {gpu: l4}, C.pools.u: {gpu: l4}, C.pools.v: {gpu: l4}
        then P.zones: [us-central1-b, us-central1-a], P.nodes: 4, P.local_ssds: 0,
        P.overrides: {nodeConfig: {tags: [ssh]}, upgradeSettings: {maxSurge: 2}},
        C.pools.q.local_ssds: 1, C.pools.r.overrides.nodeConfig.gcfsConfig.enabled: true,
        C.pools.s.overrides.nodeConfig.gvnic: null, C.pools.t.overrides.maxPodsPerNode: 32,
        C.pools.u: {gpu: l4, nodes: 2, zones: [us-central1-a, us-central1-b]},
        C.pools.v.zones: [us-central1-a]""",
        "c/q c/r=unknown c/s=recreated c/t c/u",
    ),
    ("tpu", "tpu_requests.t.capacity: spot", "tpu_requests/t"),
    ("tpu", "labels: {a: b}", ""),
    ("tpu", "tpu_requests.t.cloud_name: other", "tpu_requests/t"),
    ("eks", "P.cloud_name: other, C.cloud_name: f-c", "c/p"),
    ("eks", "C.cloud_name: other", "c c/p c/system teams/red=data"),
    ("gke", "P.cloud_name: other, C.cloud_name: f-c", "c/p"),
    ("gke", f"{BARE} then C.cloud_name: other", "c c/p c/system"),
    ("slurm", "P.cloud_name: other, C.cloud_name: f-c", "c/p"),
    ("slurm", "C.cloud_name: other", "c c/head c/p"),
    (
        "gke",
        "C.pools: {q: {gpu: l4, nodes: 1, renamed_from: p}}, teams: {b: {renamed_from: red}}",
        "c/q",
    ),
    ("tpu", "gcp.project: acme-two", "tpu_requests/t"),
    ("tpu", "tpu_requests.t.retain: true then tpu_requests: {}", ""),
    ("tpu", "tpu_requests.t: {tpu: v5p-32, topology: 2x2x4, adopt: true, price: 1}", ""),
    *(
        case
        for base, at, name in OBTAINABLE
        for case in (
            (base, f"{at}.expires: {SOONER}", name),
            (
                base,
                f"""{at}.expires: {SOONER} then {at}.expires: {LATER},
                {at}.fallbacks: [{{capacity: spot}}], {at}.fallback_after: 5m""",
                "",
            ),
        )
    ),
    ("gke", f"P.expires: {LATER} then P.expires: {SOONER}", "c/p"),
]
NOT_TRIED = [
    "filesystem",  # Each key below it has a row of its own.
    "kind region network existing fleet.name fleet.aws.region",  # Only on an `existing` cluster.
    "managed adopt",  # It needs live pools, which tests/oracle/test_takeover.py has.
    "overrides",  # They do not reach a namespace.
    "slices",  # Sizes are compared apart from settings.
]


@pytest.fixture(scope="module", autouse=True)
def account(tmp_path_factory):
    with (
        rehearse(tmp_path_factory.mktemp("sandbox")) as environment,
        mock.patch.dict(os.environ, environment, clear=True),
    ):
        yield


@cache
def edited(base, *edits):
    data = yaml.safe_load(FLEETS[base])
    for edit in edits:
        for path, value in yaml.safe_load(f"{{{edit}}}").items():
            *parents, key = path.replace("P.", "C.pools.p.").replace("C.", "clusters.c.").split(".")
            inner = data
            for parent in parents:
                inner = inner.setdefault(parent, {})
            inner[key] = copy.deepcopy(value)
    return parse_fleet(data)


@cache
def resources(base, *edits):
    return recorded(edited(base, *edits))


def verdicts(losses):
    return {loss.name: (loss.kind, loss.consent) for loss in losses}


def under_plain_pulumi(old, new, made):
    """The losses that the ledger's `check` finds, on a state that holds what `old` made."""
    records = [
        {"urn": one.urn, "type": one.type, "parent": one.parent, "custom": one.custom}
        | {"inputs": one.inputs, "outputs": one.outputs, "retainOnDelete": one.retained}
        for one, _ in made.values()
    ]
    with (
        mock.patch.object(process, "resources", return_value=records),
        mock.patch.object(guard, "this_stack", return_value="test"),
        mock.patch.object(guard, "read_all", return_value={}),  # The other two read no cloud.
        mock.patch.object(guard, "_refusal", wraps=guard._refusal) as worded,
    ):
        olds, news = (inputs_of(one, Record.of(one), None) for one in (old, new))
        checked = LedgerProvider().check(olds, news | {"first_run": guard.facts("f", new)})
    losses = worded.call_args.args[0]
    assert bool(checked.failures) == bool(losses)
    return losses


def found_by_each(base, before, after):
    """The losses of the edits in `after`: by the preview, by `diff`, and by the ledger."""
    old, new = edited(base, *before), edited(base, *before, *after)
    made = resources(base, *before)
    steps = steps_between(made, resources(base, *before, *after))
    shown = plan_of_steps("s", steps, new).losses
    return tuple(map(verdicts, (shown, diff(old, new).losses, under_plain_pulumi(old, new, made))))


@pytest.mark.parametrize(
    ("base", "edit", "expected"), CASES, ids=[f"{one[0]} {one[1][:40]}" for one in CASES]
)
def test_the_three_callers_agree(base, edit, expected):
    edits = edit.split(" then ")
    shown, offline, guarded = found_by_each(base, edits[:-1], edits[-1:])
    assert shown == offline == guarded
    named = (word.partition("=") for word in expected.split())
    assert {name: kind for name, (kind, _) in offline.items()} == {
        n: k or "released" for n, _, k in named
    }


def members(service, shape):
    return list(model(service).shape_for(shape).members)


def arguments(args):
    return [
        camel(name) for name in inspect.signature(args.__init__).parameters if name != "__self__"
    ]


def fields_of(overrides):
    """The fleet and the owner of some `overrides`, and each field that their API has."""
    group = members("sagemaker", "ClusterInstanceGroupSpecification")
    cluster = members("sagemaker", "CreateClusterRequest")
    template = members("ec2", "RequestLaunchTemplateData")
    return {
        "slurm C": cluster,
        "slurm P": group,
        "pod C": cluster,
        "pod P": group,
        "pod C.restricted_pools.r": members(
            "sagemaker", "ClusterRestrictedInstanceGroupSpecification"
        ),
        "pod teams.red": members("sagemaker", "CreateComputeQuotaRequest"),
        "eks P": [
            *members("eks", "CreateNodegroupRequest"),
            *(f"launchTemplate.{name}" for name in template),
        ],
        "gke P": [
            *arguments(container.NodePoolArgs),
            *(f"nodeConfig.{name}" for name in arguments(container.NodePoolNodeConfigArgs)),
        ],
        "tpu tpu_requests.t": list(map(camel, tpu_v2.QueuedResource.meta.fields)),
    }[overrides]


@pytest.mark.parametrize(
    "overrides",
    [
        *("slurm C", "slurm P", "pod C", "pod P", "pod C.restricted_pools.r", "pod teams.red"),
        *("eks P", "gke P", "tpu tpu_requests.t"),
    ],
)
def test_they_agree_on_a_null_for_each_field_of_overrides(overrides):
    """The nulls that `diff` calls harmless are tried together, and each of the others alone.

    Only a preview builds the request. So the other two may call a null a loss where nothing was
    sent, but they never miss one.
    """
    (base, owner), harmless, losing = overrides.split(), [], []
    for field in fields_of(overrides):
        edit = f"{owner}.overrides.{field}: null"
        with suppress(FleetError):  # A request cannot do without it, or the fleet's keys own it.
            (losing if diff(edited(base), edited(base, edit)).losses else harmless).append(edit)
    assert harmless
    assert found_by_each(base, [], [", ".join(harmless)]) == ({}, {}, {})
    for edit in losing:
        shown, offline, guarded = found_by_each(base, [], [edit])
        assert not shown or shown == offline == guarded, edit


def test_each_row_that_has_fleet_keys_is_tried():
    tried = set()
    for base, edit, _ in CASES:
        edits = edit.split(" then ")
        before = {one.key: one for one in kinds.declared(edited(base, *edits[:-1]))}
        for new in kinds.declared(edited(base, *edits)):
            was = before[new.key].settings if new.key in before else new.settings
            paths = [p for p in {*was, *new.settings} if was.get(p) != new.settings.get(p)]
            tried |= {new.sort.rows.get(new.sort.row_of(path)) for path in paths}
    rows = {edit for sort in kinds.KIND_OF for edit in sort.edits if edit.keys}
    assert {edit.keys for edit in rows - tried} <= set(NOT_TRIED)
