"""What `validate` refuses of HyperPod, and what it only warns of."""

import pytest

from accelfleet.config.file.errors import FleetError
from accelfleet.config.file.loader import warnings_of

TRN = "region: sa-east-1, pools: {p: {machine: ml.trn2.3xlarge, nodes: 1}}"


def said(spec):
    return " ".join(f"{'.'.join(p.path[2:])}: {p.message}" for p in warnings_of(spec))


def pool(keys):
    return f"pools: {{p: {{nodes: 1, {keys}}}}}"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("tiered_storage: 19", "tiered_storage: HyperPod takes 20% or more"),
        ("kubernetes: {version: '1.36'}", "version: HyperPod supports Kubernetes 1.30 to 1.35"),
        ("pools: {p: {machine: ml.c7g.4xlarge, nodes: {min: 0, max: 2}}}", "nodes: .*only amd64"),
        (TRN, "machine: The Neuron plugin"),
        (f"{TRN}, chart: {{git: 'https://mirror.invalid/cli.git'}}", "machine: The Neuron plugin"),
    ],
)
def test_what_hyperpod_does_not_support_is_refused_unless_the_file_says_warn(fleet, keys, words):
    with pytest.raises(FleetError, match=f"{words}.*`aws.preflight: warn`"):
        fleet(f"{{kind: hyperpod, {keys}}}")
    spec = fleet(f"{{kind: hyperpod, {keys}}}", aws={"region": "us-west-2", "preflight": "warn"})
    assert words.rpartition(".*")[2] in said(spec)


@pytest.mark.parametrize(
    "spec",
    [
        "kind: hyperpod, tiered_storage: 20, kubernetes: {version: '1.35'}",
        "kind: eks, kubernetes: {version: '1.36'}",
        f"kind: hyperpod, {pool('machine: ml.c7g.4xlarge')}",
        f"kind: hyperpod, {pool('machine: ml.trn2.48xlarge')}",
        f"kind: hyperpod, {pool('machine: ml.g7e.2xlarge')}",
        f"kind: hyperpod, {pool('machine: ml.g4dn.xlarge')}, node_recovery: false",
        f"kind: hyperpod, {TRN}, chart: {{url: 'oci://mirror.invalid/chart:2'}}",
        f"kind: hyperpod, {TRN}, chart: {{enabled: false}}",
    ],
)
def test_their_neighbours_pass_in_silence(fleet, spec):
    assert said(fleet(f"{{{spec}}}")) == ""


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (pool("machine: ml.g4dn.xlarge"), "p.machine: HyperPod's health agent does not run"),
        (pool("machine: ml.g7.2xlarge"), "p.machine: HyperPod's health agent does not run"),
        ("continuous: false", "continuous: Without continuous provisioning"),
        ("overrides: {ClusterName: other}", "overrides.ClusterName: "),
        (pool("machine: m5.large, overrides: {InstanceGroupName: W}"), "InstanceGroupName: "),
        (pool("machine: m5.large, overrides: {InstanceCount: 3}"), "Use `nodes`."),
    ],
)
def test_what_works_but_misleads_is_a_warning(fleet, keys, words):
    assert words in said(fleet(f"{{kind: hyperpod, {keys}}}"))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (
            pool("machine: m5.large, overrides: {InstanceGroupName: system}"),
            "group of this name too",
        ),
        ("chart: {url: 'oci://a/b', mirror: 'https://c/d'}", "Remove `mirror`"),
    ],
)
def test_what_could_never_work_is_refused(fleet, keys, words):
    with pytest.raises(FleetError, match=words):
        fleet(f"{{kind: hyperpod, {keys}}}")


def test_an_override_of_a_groups_name_is_held_against_a_renamed_pools_first_name(fleet):
    def beside(name):
        size = "machine: m5.large, nodes: 1"
        renamed = f"new: {{{size}, renamed_from: old}}"
        other = f"other: {{{size}, overrides: {{InstanceGroupName: {name}}}}}"
        return fleet(f"{{kind: hyperpod, pools: {{{renamed}, {other}}}}}")

    with pytest.raises(FleetError, match="'new' has an instance group of this name too"):
        beside("old")
    assert "InstanceGroupName" in said(beside("new"))


@pytest.mark.parametrize("kind", ["hyperpod", "hyperpod-slurm"])
@pytest.mark.parametrize(
    ("override", "cause"),
    [("InstanceCount: null", "requires InstanceCount"), ("ImageID: x", "Did you mean 'ImageId'")],
)
def test_a_pools_overrides_are_held_against_the_api(fleet, kind, override, cause):
    pool = f"{{machine: ml.g5.8xlarge, nodes: 2, overrides: {{{override}}}}}"
    with pytest.raises(FleetError, match=cause):
        fleet(f"{{kind: {kind}, pools: {{p: {pool}}}}}")
