"""The total has all that a file can make the cloud bill, and a budget passes nothing unknown."""

import pytest

from accelfleet.catalog import gce, prices
from accelfleet.catalog.prices import Item
from support.priced import capped, on_aws, on_gke, under_pulumi

PLAN = "arn:aws:sagemaker:us-east-1:123456789012:training-plan/p"
ZONED = {"zone": "use1-az1"}
G5 = {"machine": "ml.g5.8xlarge"}
LUSTRE = {"FSxLustreConfig": {"SizeInGiB": 1200, "PerUnitStorageThroughput": 125}}
GROUP = {
    "InstanceGroupName": "z",
    "InstanceType": "ml.g5.xlarge",
    "InstanceCount": 30,
    "ExecutionRole": "arn:aws:iam::123456789012:role/x",
}


def listed(*item):
    return prices.lookup(Item(*item)).dollars


def provisioning(zone="us-central1-a", pools=(), **limits):
    cluster = {"kind": "gke", "auto_provisioning": limits or True, "pools": dict(pools)}
    return on_gke(zone) | {"clusters": {"c": cluster}}


def volumes(*ebs, **pool):
    mappings = [{"DeviceName": f"/dev/xvd{'abc'[n]}", "Ebs": one} for n, one in enumerate(ebs)]
    return on_aws(overrides={"launchTemplate": {"BlockDeviceMappings": mappings}}, **pool)


def hourly(run, fleet, line):
    found = run("cost", fleet, "--json")
    return (found["pools"] | found["other"])[line]["hourly"]


@pytest.mark.parametrize(
    ("name", "each"),
    [
        ("h100", listed("gce", "a3-highgpu-8g", "us-central1") / 8),
        ("l4", listed("gce", "g2-standard-32", "us-central1")),
        ("t4", listed("gce", "n1-standard-4", "us-central1") + 0.35),
        ("v5e", 1.2),
    ],
)
def test_auto_provisioned_accelerators_count_on_their_dearest_host(run, name, each):
    fleet = provisioning(accelerators={name: 256})
    found = hourly(run, fleet, f"c auto-provisioned {name}")
    assert found == pytest.approx({"min": 0, "max": 256 * each}, rel=0.01)
    run("cost", capped(fleet, monthly=10_000), status=4)
    run("diff", provisioning(), capped(fleet, monthly=10_000), status=4)
    run("diff", fleet, capped(fleet, monthly=10_000))


@pytest.mark.parametrize(("vcpus", "gib"), [(64, 256), (9600, 9600), (128, 3904)])
def test_no_machines_within_the_cpu_limits_cost_more(run, vcpus, gib):
    line = "c auto-provisioned CPU and memory"
    most = hourly(run, provisioning(vcpus=vcpus, memory_gib=gib), line)["max"]
    bills = [
        price.dollars * min(vcpus // one.vcpus, gib * 1024 // one.memory_mib)
        for one in gce.machines()
        if not one.accelerator and (price := prices.lookup(Item("gce", one.name, "us-central1")))
    ]
    assert max(bills) - 1e-5 <= most <= 1.5 * max(bills)


def test_auto_provisioning_may_fill_an_idle_spot_pools_room_on_demand(run):
    pools = {"p": {"tpu": "v5e-4", "slices": {"min": 0, "max": 2}, "capacity": "spot"}}
    found = hourly(run, provisioning(pools=pools), "c auto-provisioned v5e")
    assert found["max"] == pytest.approx(8 * 1.2)


@pytest.mark.parametrize(
    ("fleet", "line", "most"),
    [
        (on_aws("hyperpod", **G5, overrides={"InstanceCount": 50}), "c/p", 50 * 3.06),
        (
            on_aws("hyperpod", **G5, nodes={"min": 0, "max": 2}, overrides={"InstanceCount": 50}),
            "c/p",
            50 * 3.06,
        ),
        (on_aws("hyperpod", overrides={"InstanceType": "ml.g5.8xlarge"}), "c/p", 6.12),
        (
            on_aws("hyperpod", **G5, capacity="spot", overrides={"CapacityRequirements": None}),
            "c/p",
            6.12,
        ),
        (
            on_aws(
                "hyperpod",
                cluster={
                    "overrides": {"InstanceGroups": [GROUP | {"InstanceType": G5["machine"]}]}
                },
            ),
            "c/z",
            30 * 3.06,
        ),
        (
            volumes({"VolumeSize": 100}, {"VolumeSize": 16_000, "VolumeType": "gp3"}),
            "c disks",
            (2 * 16_100 + 2 * 100) * 0.08 / 730,
        ),
    ],
)
def test_what_overrides_ask_for_is_counted(run, fleet, line, most):
    assert hourly(run, fleet, line)["max"] == pytest.approx(most, abs=1e-5)


def hyperpod(**cluster):
    return on_aws("hyperpod", price=1, cluster=cluster)


def far_away(**cluster):
    return on_aws(region="ap-southeast-4", price=1, cluster=cluster)


@pytest.mark.parametrize(
    ("old", "new", "where", "label", "adds"),
    [
        (
            provisioning(),
            provisioning(accelerators={"v6e": 1024}),
            "auto_provisioning",
            "v6e",
            1024,
        ),
        (
            provisioning(),
            provisioning(accelerators={"b200": 800}),
            "auto_provisioning",
            "b200",
            800,
        ),
        (
            far_away(),
            far_away(filesystem={"size_gib": 960_000, "throughput": 1000}),
            "filesystem",
            "fsx-1000",
            960_000 / 730,
        ),
        (
            hyperpod(),
            hyperpod(overrides={"RestrictedInstanceGroups": [GROUP | {"InstanceCount": 300}]}),
            "overrides",
            "ml.g5.xlarge",
            300,
        ),
        (
            hyperpod(),
            hyperpod(
                overrides={
                    "InstanceGroups": [GROUP | {"InstanceGroupName": "p", "InstanceCount": 300}]
                }
            ),
            "overrides",
            "ml.g5.xlarge",
            298,
        ),
        (
            hyperpod(),
            hyperpod(
                overrides={
                    "InstanceGroups": [
                        GROUP | {"InstanceGroupName": "system", "InstanceCount": 300}
                    ]
                }
            ),
            "overrides",
            "ml.g5.xlarge",
            298,
        ),
        (
            on_aws("hyperpod", price=0, nodes=10),
            on_aws("hyperpod", price=0, nodes=10, disk_gib=16_000),
            "",
            "hyperpod-disk",
            160_000 / 730,
        ),
        (
            volumes({"VolumeSize": 100}, price=1),
            volumes({"VolumeSize": 100}, {"VolumeSize": 60_000, "VolumeType": "io2"}, price=1),
            "",
            "io2",
            120_000 / 730,
        ),
        (
            volumes({"VolumeSize": 100}, price=1),
            volumes({"VolumeSize": 100, "Iops": 80_000}, price=1),
            "",
            "gp3-iops",
            2 * 77_000 / 730,
        ),
    ],
)
def test_a_large_unpriced_thing_is_refused_with_a_way_through(
    unlisted, run, cloud, old, new, where, label, adds
):
    unlisted("hyperpod", "hyperpod-disk", "ebs", "ebs-speed", "fsx", "tpu")
    said = run("diff", old, capped(new, hourly=100), status=2)
    assert f"clusters.c{'.' * bool(where)}{where}: " in said
    assert f"Add `prices: {{{label}: N}}` to `budget`" in said
    assert f"{{{label}: N}}" in under_pulumi(old, capped(new, hourly=100))
    run("cost", capped(new, hourly=100), status=2)

    run("diff", old, capped(new, hourly=100, prices={label: 1}), status=4)
    found = run("diff", old, capped(new, hourly=5000, prices={label: 1}), "--json")["cost"]
    assert found["after"]["max"] - found["before"]["max"] == pytest.approx(adds, abs=0.2)
    run("diff", new, capped(new, hourly=100))


def test_restricted_file_systems_count_at_the_size_that_is_sent(run):
    pool = G5 | {"nodes": 1, "filesystem": {"size_gib": 1200, "throughput": 125}}
    larger = {"EnvironmentConfig": {"FSxLustreConfig": {"SizeInGiB": 9600}}}
    fleet = hyperpod(
        restricted_pools={"r": pool | {"overrides": larger}},
        overrides={"RestrictedInstanceGroupsConfig": {"SharedEnvironmentConfig": LUSTRE}},
    )
    guess = run("cost", fleet, "--json")["other"]["c restricted file systems"]
    assert (guess["monthly"]["max"], guess["estimate"]) == (pytest.approx(10800 * 0.145), True)
    priced = capped(fleet, hourly=100, prices={"hyperpod-fsx-125": 0.73})
    assert hourly(run, priced, "c restricted file systems")["max"] == pytest.approx(10.8)


@pytest.mark.parametrize(
    "fleet",
    [
        on_aws(overrides={"launchTemplate": {"Placement": {"Tenancy": "dedicated"}}}),
        on_aws("hyperpod", **G5, overrides={"TrainingPlanArn": PLAN}),
        on_gke(gpu="l4", overrides={"nodeConfig": {"confidentialNodes": {"enabled": True}}}),
    ],
)
def test_another_way_to_buy_in_overrides_has_no_ordinary_price(run, fleet):
    assert hourly(run, fleet, "c/p") is None


def test_a_budgets_prices_never_replace_a_list_price(run):
    run("cost", capped(on_aws(), hourly=100, prices={"p5.48xlarge": 1}), status=4)


IDLE = {"nodes": {"min": 0, "max": 4}, "price": 50}


@pytest.mark.parametrize(
    "fleet",
    [
        on_aws(capacity={"reservation": "cr-01234567"}, **ZONED, **IDLE),
        on_aws(capacity={"capacity_block": "cr-01234567"}, **ZONED, **IDLE),
        on_gke(gpu="l4", capacity={"reservation": "annual"}, **IDLE),
    ],
)
def test_what_is_paid_for_costs_the_same_when_idle(run, fleet):
    assert hourly(run, fleet, "c/p") == {"min": 200, "max": 200}


def test_a_smaller_pool_does_not_shrink_its_reservation(run):
    sides = (on_aws(capacity={"reservation": "cr-01234567"}, nodes=n, **ZONED) for n in (4, 2))
    assert "but not your bill" in run("diff", *sides)


@pytest.mark.parametrize("kind", ["eks", "hyperpod"])
def test_extended_support_starts_on_its_day_and_is_no_rise(run, cloud, today, kind):
    def at(version):
        return on_aws(kind, price=50, cluster={"kubernetes": {"version": version}})

    today("2026-12-01")
    assert "c extended support" not in run("cost", at("1.34"), "--json")["other"]
    today("2026-12-02")
    assert hourly(run, at("1.34"), "c extended support") == {"min": 0.5, "max": 0.5}
    assert under_pulumi(at("1.34"), capped(at("1.34"), hourly=1)) == ""
    found = run("diff", at("1.34"), at("1.35"), "--json")["cost"]
    assert found["before"]["max"] - found["after"]["max"] == pytest.approx(0.5)
    found = run("diff", at("1.34"), on_aws(kind, price=50), "--json")["cost"]
    assert found["before"] == found["after"]


def test_gkes_extended_channel_can_bring_the_fee(run):
    fleet = on_gke() | {"clusters": {"c": {"kind": "gke", "release_channel": "extended"}}}
    assert hourly(run, fleet, "c extended support") == {"min": 0, "max": 0.5}
