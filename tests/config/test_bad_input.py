"""Hostile or mistaken input ends in a few short lines that name the key."""

import os
import subprocess
import sys

import pytest

from accelfleet.config import FleetError, load_fleet
from accelfleet.config.file.errors import MOST_FAULTS
from accelfleet.config.file.loader import load

TOP = "name: f\naws: {region: us-west-2}\ngcp: {project: acme-ml, zone: us-east5-b}\n"
LONG = "a" * 2**20


def faults(text):
    with pytest.raises(FleetError) as caught:
        load_fleet("fleet.yaml", (TOP + text).encode())
    return str(caught.value).splitlines()


def pool(keys, kind="hyperpod"):
    return f"clusters:\n  c:\n    kind: {kind}\n    pools:\n      p: {{{keys}}}\n"


def request(keys):
    return f"tpu_requests:\n  r: {{{keys}}}\n"


def test_aliases_of_a_long_text_are_counted_by_their_size():
    [fault] = faults(f"x-a: &a {LONG}\n" + request(f"tpu: v5p-8, tags: [{'*a,' * 3000}]"))
    assert "tpu_requests.r.tags" in fault
    assert "over the limit of 16 MiB" in fault


@pytest.mark.parametrize(
    "text",
    [
        request("tpu: *a"),
        request("tpu: v5p-8, tags: [*a]"),
        request("tpu: v5p-8, capacity: *a"),
        request("tpu: v5p-8, labels: {*a : x}"),
        request("tpu: v5p-8, *a : 1"),
        pool("machine: *a, nodes: 1"),
        pool("machine: ml.g5.8xlarge, nodes: 1, zone: *a"),
        "teams: {t: {borrow: *a}}",
    ],
)
@pytest.mark.parametrize("value", ["a" * 50_000, "a " * 25_000], ids=["word", "words"])
def test_a_long_value_is_not_quoted_whole(text, value):
    [fault] = faults(f"x-a: &a {value}\n{text}")
    assert len(fault) < 750


@pytest.mark.parametrize("key", ["k{}", "same"])
def test_a_flood_of_faults_is_cut_short_and_counted(key):
    keys = ", ".join(f"{key.format(n)}: 1" for n in range(2000))
    found = faults(pool(f"machine: ml.g5.8xlarge, nodes: 1, {keys}").replace(", ", ",\n        "))
    assert len(found) == MOST_FAULTS + 1
    assert f"at least {2000 - MOST_FAULTS:,} more" in found[-1]


@pytest.mark.parametrize("number", ["010", "+010", "0_10", "010.0", "-010", "' 010'", "00"])
def test_a_leading_zero_is_ambiguous_however_it_is_written(number):
    [fault] = faults(pool(f"machine: ml.g5.8xlarge, nodes: {number}"))
    assert "is ambiguous" in fault


@pytest.mark.parametrize(("number", "read"), [("0", 0), ("+10", 10), ("10.0", 10), ("0.0", 0)])
def test_other_numbers_are_read(number, read):
    text = TOP + pool(f"machine: ml.g5.8xlarge, nodes: {number}")
    assert load_fleet("f", text.encode()).clusters["c"].pools["p"].nodes.max == read


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("{tpu: null}", "no TPU"),
        ("{tpu: {nodeSpec: []}}", "no TPU"),
        ("{tpu: {nodeSpec: null}}", "no TPU"),
        ("{tpu: {nodeSpec: [{node: {description: x}}]}}", "node.acceleratorType"),
        ("{tpu: {nodeSpec: [{parent: p, node: {acceleratorType: v4-8}}]}}", "runtimeVersion"),
    ],
)
def test_overrides_cannot_leave_a_request_without_a_tpu(overrides, cause):
    [fault] = faults(request(f"tpu: v5p-8, overrides: {overrides}"))
    assert "tpu_requests.r.overrides.tpu" in fault
    assert cause in fault


def test_overrides_may_give_a_whole_node_with_a_warning():
    node = "{parent: p, nodeId: n, node: {acceleratorType: v4-8, runtimeVersion: r}}"
    text = TOP + request(f"tpu: v4-8, overrides: {{tpu: {{nodeSpec: [{node}]}}}}")
    assert any("replaces the nodes" in w.message for w in load("f", content=text.encode()).warnings)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("a: {tpu: v5p-8, slices: 2}", "a-0: {tpu: v5p-8"),
        ("a: {tpu: v5p-8, node_prefix: n}", "b: {tpu: v5p-8, node_prefix: n"),
        ("a: {tpu: v5p-8, nodes: {x: {}}}", "a-x: {tpu: v5p-8"),
    ],
)
def test_two_requests_cannot_share_a_node_id_in_one_zone(first, second):
    [fault] = faults(f"tpu_requests:\n  {first}\n  {second}}}")
    assert fault.startswith("fleet.yaml:6: ")
    assert "Request 'a' also has a node called" in fault
    apart = f"{TOP}tpu_requests:\n  {first}\n  {second}, zone: us-east5-a}}"
    assert len(load_fleet("f", apart.encode()).tpu_requests) == 2


G5 = "machine: ml.g5.8xlarge"


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (pool(f"{G5}, nodes: 1, spot: true"), "`capacity: spot`"),
        (pool("gpu: l4, nodes: 1, preemptible: true", "gke"), "`capacity: spot`"),
        (request("tpu: v5p-8, spot: true"), "`capacity: spot`"),
        (pool(f"{G5}, nodes: 1, capacity_block: x"), "spot, on-demand, {training_plan: ARN}."),
        (pool(f"{G5}, nodes: 1, capacity: {{bought: x}}"), "Use one of: spot, training_plan."),
        (pool(f"{G5}, nodes: 1, capacity: reserved"), "on-demand, spot, {training_plan: ARN}."),
        (pool(f"{G5}, count: 2"), "Use `nodes`."),
        (pool(f"{G5}, InstanceCount: 2"), "Use `nodes`."),
        (pool(f"{G5}, node: 2"), "Use `nodes`."),
        (pool(f"{G5}, max_size: 2"), "{min: 0, max: 4}"),
        (pool("instance_type: g5.8xlarge, nodes: 1", "eks"), "Use `machine`."),
        (pool("machineType: n2-standard-8, nodes: 1", "gke"), "Use `machine`."),
        (pool("gpu: a100, nodes: 1"), "`machine`, as in ml.p4d"),
        (pool("gpu: l4, nodes: 1", "eks"), "`machine`, as in g6"),
        (request("accelerator_type: v5p-8"), "Use `tpu`."),
        (request("tpu: v5p-8, count: 2"), "`slices`"),
        (pool(f"{G5}, nodes: 1, slot: true"), "Did you mean 'slots'?"),
    ],
)
def test_a_key_from_another_tool_is_one_fault_that_names_ours(text, advice):
    [fault] = faults(text)
    assert advice in fault


def test_a_fault_under_a_misspelt_key_is_placed_where_the_file_has_it():
    assert [fault.split(": ")[:2] for fault in faults("taems:\n  t:\n    weight: 101\n")] == [
        ["fleet.yaml:4", "taems"],
        ["fleet.yaml:6", "taems.t.weight"],
    ]


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("teams: {t: {borrow: 0.5, quota: {c/x: 1}}}", ["borrow", "c/x"]),
        ("teams: {t: {borrow: 5, lend: false, quota: {c/x: 1}}}", ["borrow", "c/x"]),
        (request("tpu: v5p-8, wait: maybe, min_duration: 1h"), ["wait", "min_duration"]),
    ],
)
def test_a_bad_key_of_a_team_or_a_request_hides_no_other(text, keys):
    found = faults(pool(f"{G5}, nodes: 1") + text)
    assert [fault.split(": ")[1].rpartition(".")[2] for fault in found] == keys


def run(*arguments, **options):
    command = [sys.executable, "-P", "-m", "accelfleet.cli", *arguments]
    options = {"stdout": subprocess.PIPE} | options
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False, **options)


@pytest.mark.parametrize("command", ["schema", "--version"])
def test_a_full_disk_is_one_line(command):
    if not os.path.exists("/dev/full"):  # noqa: PTH110
        pytest.skip("There is no /dev/full.")
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = run(command, stdout=full)
    assert (done.returncode, done.stderr) == (
        1,
        "accelfleet had to stop: No space left on device.\n",
    )


def test_init_refuses_a_folder_that_cannot_exist(tmp_path):
    done = run("init", "x" * 300, "--name", "lab", cwd=tmp_path)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert not list(tmp_path.iterdir())


def test_a_fleet_from_a_pipe_is_read_and_an_ascii_terminal_gets_stand_ins():
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    fleet = f"name: {'é→' * 40}"
    done = run("validate", "/dev/stdin", input=fleet, env=ascii_only, encoding="utf-8")
    assert done.returncode == 2
    assert "\\xe9->\\xe9->" in done.stderr
