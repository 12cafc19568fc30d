"""`fallbacks` and `expires` in a fleet file."""

from datetime import UTC, datetime

import pytest

from accelfleet.config.file.errors import FleetError
from accelfleet.config.file.loader import load
from accelfleet.config.standing import Standing

FLEET = """\
name: lab
aws: {region: us-west-2}
gcp: {project: lab-project, zone: us-central1-b}
clusters:
  eks:
    kind: eks
    pools:
      h100:
        machine: p5.48xlarge
        nodes: 4
        zone: usw2-az2
        price: 50
        EKS
  pod:
    kind: hyperpod
    pools:
      a10:
        machine: ml.g5.12xlarge
        nodes: 2
        POD
  gke:
    kind: gke
    pools:
      l4:
        gpu: l4
        nodes: 2
        GKE
tpu_requests:
  big:
    tpu: v5p-32
    zone: us-east5-a
    TPU
teams:
  vision: {quota: {eks/h100: 16}}
"""
LINES = {"EKS": 13, "POD": 20, "GKE": 27, "TPU": 32}
EARLY = datetime(2020, 1, 1, tzinfo=UTC)


@pytest.fixture
def loaded(tmp_path):
    def write(**lines):
        text = FLEET
        for mark in LINES:
            indent = "\n" + " " * (4 if mark == "TPU" else 8)
            text = text.replace(mark, lines.get(mark, "").replace("\n", indent))
        (tmp_path / "fleet.yaml").write_text(text)
        return load(tmp_path / "fleet.yaml")

    return write


def at(fleet, **choices):
    return fleet.under(
        Standing(at=EARLY, choices={k.replace("_", "/", 1): n for k, n in choices.items()})
    )


def test_each_fallback_is_laid_over_the_pool_as_written(loaded):
    fallbacks = (
        "[{zone: usw2-az1}, {machine: p5en.48xlarge}, {capacity: spot, price: 20}, {nodes: 2}]"
    )
    fleet = loaded(EKS=f"fallbacks: {fallbacks}").fleet
    pools = [at(fleet, eks_h100=n).clusters["eks"].pools["h100"] for n in range(5)]
    assert [(p.zone, p.machine, p.capacity.mode, p.nodes.max, p.price) for p in pools] == [
        ("usw2-az2", "p5.48xlarge", "on-demand", 4, 50),
        ("usw2-az1", "p5.48xlarge", "on-demand", 4, 50),
        ("usw2-az2", "p5en.48xlarge", "on-demand", 4, None),
        ("usw2-az2", "p5.48xlarge", "spot", 4, 20),
        ("usw2-az2", "p5.48xlarge", "on-demand", 2, 50),
    ]
    assert not any(pool.fallbacks for pool in pools)
    assert at(fleet, eks_h100=2).pools_of("eks")["h100"].accelerator.name == "H200"
    assert fleet.pools_of("eks")["h100"].accelerator.name == "H100"


def test_other_hardware_takes_the_place_of_all_that_named_the_first(loaded):
    fleet = loaded(
        GKE="fallbacks: [{machine: a2-highgpu-1g}, {zones: [us-central1-a, us-central1-c]}]",
        TPU="topology: 2x2x4\nfallbacks: [{tpu: v6e-16, zone: europe-west4-a}]",
    ).fleet
    assert at(fleet, gke_l4=1).pools_of("gke")["l4"].accelerator.name == "a100-40gb"
    request = fleet.tpu_requests["big"].choices[1]
    assert (request.topology, request.chips, request.zone) == (None, 16, "europe-west4-a")


RESERVED = "capacity: {reservation: cr-0123456789abcdef0}"


@pytest.mark.parametrize(
    ("mark", "lines", "said"),
    [
        ("EKS", "fallbacks:\n- {zone: use1-az1}", "us-west-2"),
        ("EKS", "fallbacks:\n- {machine: p5.48xlarg}", "p5.48xlarge"),
        ("EKS", "fallbacks:\n- {zoen: usw2-az1}", "'zone'"),
        ("EKS", "fallbacks:\n- {bootstrap: [SECRET-TEXT]}", "the same for every choice"),
        ("EKS", "fallbacks:\n- {nodes: 1}", "holds 8 at most"),
        ("EKS", "fallbacks:\n- {nodes: {min: 0, max: 4}}", "fixed size"),
        ("EKS", "fallbacks:\n- {nodes: many}", "whole number"),
        ("EKS", "fallbacks:\n- {price: 3}", "the same as the keys beside"),
        ("EKS", "fallbacks:\n- {capacity: on-demand}", "the same as the keys beside"),
        ("EKS", "fallbacks:\n- {capacity: spot}\n- {capacity: spot}", "the same as fallback 1"),
        ("EKS", "efa: true\nfallbacks:\n- {machine: g5.xlarge, nodes: 16}", "`efa` is at fault"),
        ("EKS", f"{RESERVED}\nfallbacks:\n- {{zone: usw2-az1}}", "`capacity` of its own"),
        ("EKS", "fallbacks:\n- usw2-az1", "mapping"),
        ("EKS", "expires: 2027-01-25T09:00:00", "no offset"),
        ("EKS", "expires: 2027-01-25", "no offset"),
        ("EKS", "expires: 10d", "not a time"),
        ("POD", "fallbacks:\n- {capacity: {reservation: cr-0123456789abcdef0}}", "training_plan"),
        ("POD", "overrides: {InstanceCount: 2}\nfallbacks:\n- {nodes: 1}", "takes the place"),
        ("GKE", "fallbacks:\n- {zone: europe-west4-a}", "us-central1"),
        ("GKE", "fallbacks:\n- {capacity: flex-start}", "scale from zero"),
        ("GKE", "fallbacks:\n- {capacity: on-demand}", "the same as the keys beside"),
        ("TPU", "fallbacks:\n- {tpu: v9-8}", "v9"),
        ("TPU", "fallbacks:\n- {nodes: {a: {tpu: v5p-8}}}", "the same for every choice"),
        (
            "TPU",
            "network: {subnet: projects/lab-project/regions/us-east5/subnetworks/s}\n"
            "fallbacks:\n- {zone: us-central1-a}",
            "us-east5",
        ),
        ("TPU", "retain: true\nexpires: 2031-01-25T09:00:00Z", "`retain: true` forbids"),
        ("TPU", "protect: true\nexpires: 2031-01-25T09:00:00Z", "`protect: true` forbids"),
    ],
)
def test_what_could_never_work_is_refused_at_its_line(loaded, mark, lines, said):
    with pytest.raises(FleetError) as refused:
        loaded(**{mark: lines})
    (fault,) = refused.value.faults
    assert said in fault.message
    assert fault.line == LINES[mark] + lines.count("\n")
    assert "SECRET-TEXT" not in str(refused.value)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("nodes: 4", "nodes: {min: 2, max: 4}", "fixed size"),
        (
            "h100:\n        machine: p5.48xlarge",
            "system:\n        machine: m5.4xlarge",
            "cannot work without",
        ),
    ],
)
def test_some_pools_cannot_fall_back(loaded, old, new, said):
    path = loaded(EKS="fallbacks: [{zone: usw2-az1}]").path
    path.write_text(path.read_text().partition("teams")[0].replace(old, new))
    with pytest.raises(FleetError, match=said):
        load(path)


def test_a_zone_that_does_not_sell_a_choice_is_a_warning_at_that_choice(loaded):
    warnings = loaded(TPU="fallbacks:\n- {zone: us-west1-b}").warnings
    assert [w.line for w in warnings if "us-west1-b" in w.message] == [LINES["TPU"] + 1]


@pytest.mark.parametrize(
    "text", ["2031-01-25T09:00:00Z", "2031-01-25 01:00:00-08:00", '"2031-01-25 09:00 UTC"']
)
def test_from_its_time_on_it_has_no_nodes_and_its_quotas_are_zero(loaded, text):
    fleet = loaded(**dict.fromkeys(LINES, f"expires: {text}")).fleet
    before = fleet.under(Standing(at=datetime(2031, 1, 25, 8, 59, 59, tzinfo=UTC)))
    after = before.under(Standing(at=datetime(2031, 1, 25, 9, tzinfo=UTC)))
    sizes = [
        [one.named_pools()[name].nodes.max for name in ("eks/h100", "pod/a10", "gke/l4")]
        for one in (before, after)
    ]
    assert sizes == [[4, 2, 2], [0, 0, 0]]
    assert (list(before.tpu_requests), list(after.tpu_requests)) == (["big"], [])
    assert after.teams["vision"].quota == {"eks/h100": 0}
    # The team has no quota on GKE, and would lose its namespace there with the open pool.
    assert list(after.sharing("gke").members(after.pools_of("gke"))) == ["vision"]


def test_an_overlay_replaces_the_list_or_removes_it(loaded, tmp_path):
    loaded(EKS="fallbacks: [{zone: usw2-az1}, {capacity: spot}]\nexpires: 2031-01-25T09:00:00Z")
    head = "extends: fleet.yaml\nname: other\nclusters: {eks: {pools: {h100: "
    for keys, zones in {
        "{fallbacks: [{zone: usw2-az3}], expires: null}": ["usw2-az2", "usw2-az3"],
        "{zone: usw2-az3, expires: null}": ["usw2-az3", "usw2-az1", "usw2-az3"],
        "{fallbacks: null, expires: null}": ["usw2-az2"],
    }.items():
        (tmp_path / "over.yaml").write_text(head + keys + "}}}")
        pool = load(tmp_path / "over.yaml").fleet.clusters["eks"].pools["h100"]
        assert [(one.zone, one.expires) for one in pool.choices] == [(z, None) for z in zones]


def test_the_fingerprints_that_stacks_remember_never_change(loaded):
    lines = dict.fromkeys(LINES, "fallbacks: [{capacity: spot}]")
    marks = [one.choices[1].fingerprints() for one in loaded(**lines).fleet.obtainables().values()]
    assert marks == [
        ("5c40fd9c4baab6b3", "edf6528a2d05e422"),
        ("688fc7e19090a35b", "c133ee075ec5e35f"),
        ("16fb71c0b03d1893", "8ef3b9cd1b61f1aa"),
        ("a251dbacac60a8e4", "51cd0b575455590b"),
    ]
