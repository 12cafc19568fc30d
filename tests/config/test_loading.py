"""A file as people really save or type it loads like a clean one, or names its fault."""

import codecs
import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from accelfleet.config import FleetError, load_fleet, parse_fleet
from accelfleet.config.base import merge
from accelfleet.config.file.document import MAX_BYTES
from support.tools import STACKS

CLEAN = (STACKS / "research.yaml").read_text()


def load(content):
    return load_fleet("fleet.yaml", content.encode() if isinstance(content, str) else content)


def faults(content):
    with pytest.raises(FleetError) as caught:
        load(content)
    return str(caught.value).splitlines()


def edited(*edits):
    text = CLEAN
    for old, new in edits:
        assert old in text
        text = text.replace(old, new, 1)
    return text


def line_of(text, fragment):
    return next(n for n, line in enumerate(text.splitlines(), 1) if fragment in line)


SAME = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "byte-order mark": codecs.BOM_UTF8 + CLEAN.encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "json": json.dumps(yaml.safe_load(CLEAN)),
    "json with tabs": json.dumps(yaml.safe_load(CLEAN), indent="\t"),
    "document markers": f"---\n{CLEAN}---\n",
    "quoted numbers": edited(("nodes: 4", 'nodes: "4"'), ("weight: 20", "weight: '20'")),
    "letter case": edited(("ml.p5.48x", "ML.P5.48X"), ("v6e-16", "V6E-16"), ("gpu: l4", "gpu: L4")),
    "anchors": "x-spot: &spot {capacity: spot, slices: 9}\n"
    + edited(("slices: 2, capacity: spot", "<<: *spot, slices: 2")),
}


@pytest.mark.parametrize("form", SAME)
def test_other_forms_give_the_same_fleet(form):
    assert load(SAME[form]) == load(CLEAN)


def test_structured_config_gives_the_same_fleet():
    assert parse_fleet(yaml.safe_load(CLEAN)) == load(CLEAN)


@pytest.mark.parametrize("word", ["no", "on", "1.30", "010", "1e3", "0x10", "2026-01-01"])
def test_text_is_never_read_as_something_else(word):
    fleet = load(edited(("nodes: 2}", f"nodes: 2, labels: {{flag: {word}}}}}")))
    assert fleet.clusters["train"].pools["prep"].labels == {"flag": word}


def test_a_team_may_be_called_no():
    assert "no" in load(edited(("vision:", "no:"))).teams


def test_a_section_with_every_entry_commented_out_is_empty():
    assert load(edited(("  sweep:", "  # sweep:"))).tpu_requests == {}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("nodes: 4", "nodez: 4", "Unknown key 'nodez'. Did you mean 'nodes'?"),
        ("priorities:", "priorites:", "Did you mean 'priorities'?"),
        ("nodes: 4", "nodes: four", "'four' has the wrong type. Write a whole number."),
        ("nodes: 4", "nodes: -1", "'-1' is out of range. Use at least 0."),
        ("nodes: 4", "nodes: 2.5", "Write a whole number."),
        ("nodes: 4", "nodes: yes", "Write a whole number."),
        ("nodes: 4", "nodes: 010", "010 is ambiguous"),
        ("nodes: 4", "nodes: ", "has no value"),
        ("nodes: 4", "nodes: 4, nodes: 5", "Duplicate key: 'nodes'"),
        ("{min: 0, max: 8}", "{min: 9, max: 8}", "min 9 is above max 8"),
        ("nodes: 4", "nodes: 4, tpu: v6e-4", "belongs to clusters of kind gke, not hyperpod"),
        ("kind: gke", "kind: gek", "Did you mean 'gke'?"),
        ("name: research", "name: My Research", "Try 'my-research'"),
        ("name: research", "name: Équipe Modèles", "Try 'equipe-modeles'"),
        ("ml.p5.48xlarge", "ml.p5.48xlrge", "ml.p5.48xlarge"),
        ("gpu: l4", "gpu: l44", "'l4'"),
        ("zone: usw2-az2", "zone: use1-az2", "us-west-2"),
        ("train/h100: 24", "train/h10: 24", "train/h100"),
        ("valid_until: 6h", "valid_until: 6", "6h"),
        ("    kind: gke", "\tkind: gke", "tab"),
        ("nodes: 4", "nodes: !!python/object:os.system x", "has no meaning in a fleet"),
        ("name: research", "name:\u00a0research", "no-break space"),
        ("nodes: 4", "nodes: *count", "No anchor &count"),
    ],
)
def test_one_mistake_is_one_line_with_its_place_and_fix(old, new, expected):
    text = edited((old, new))
    [fault] = faults(text)
    assert fault.startswith(f"fleet.yaml:{line_of(text, new)}: ")
    assert expected in fault


def test_faults_of_every_level_come_at_once_and_cause_no_others():
    mistakes = [
        ("labels:", "lables:"),
        ("ml.m5.12xlarge", "ml.m5.12xlrge"),
        ("slices: 2", "slices: many"),
        ("zone: usw2-az2", "zone: use1-az2"),
        ("jax/l4: 32", "jax/l44: 32"),
    ]
    text = edited(*mistakes)
    found = [int(fault.split(":")[1]) for fault in faults(text)]
    assert found == sorted(line_of(text, new) for _, new in mistakes)


def test_one_fault_in_a_pool_or_a_cluster_hides_no_other():
    text = edited(
        ("ml.p5.48xlarge, nodes: 4, zone: usw2-az2", "ml.p5.48xl, nodes: -4, zone: use1-az2"),
        ("kind: gke", "kind: gke\n    network: {pods_cidr: 10.64.0.1/11}"),
        ("capacity: spot}", "capacity: spot, zone: us-west1-a}"),
        ("train/h100: 8", "train/h10: 8"),
        ("jax/l4: 32", "jax/l4: 33"),
    )
    found = faults(text)
    assert sorted(fault.split(": ")[1] for fault in found) == [
        "clusters.jax.network.pods_cidr",
        "clusters.jax.pools.v6e.zone",
        "clusters.train.pools.h100.machine",
        "clusters.train.pools.h100.nodes",
        "clusters.train.pools.h100.zone",
        "teams.vision.quota.jax/l4",
        "teams.vision.quota.train/h10",
    ]
    assert any("Did you mean 'train/h100'?" in fault for fault in found)


def test_a_missing_cloud_block_is_named():
    [fault] = faults(edited(("aws: {region: us-west-2}\n", "")))
    assert "aws: {region:" in fault


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "empty"),
        ("- a list", "mapping"),
        (f"{CLEAN}---\n{CLEAN}", "second document"),
        (CLEAN.replace("Two", "Équipe").encode("latin-1"), "Save the file as UTF-8"),
        ("#" * (MAX_BYTES + 1), "over the limit of 2 MiB"),
        ("name: " + "[" * 100_000, "over the limit of 32 levels"),
        ("name: &loop [*loop]", "No anchor"),
        (
            "a0: &a0 [x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20)),
            "over the limit of 200,000 values",
        ),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_what_is_no_fleet_is_refused(content, expected):
    [fault] = faults(content)
    assert expected in fault


def test_control_characters_from_a_file_do_not_reach_the_terminal():
    [fault] = faults(CLEAN + '"\\e[2J": 1\n')
    assert "\x1b" not in fault


def test_overrides_merge_maps_replace_lists_and_remove_nulls():
    derived = {"a": {"b": 1, "c": 2}, "list": [1, 2], "gone": 3}
    overrides = {"a": {"c": 4}, "list": [5], "gone": None}
    assert merge(derived, overrides) == {"a": {"b": 1, "c": 4}, "list": [5]}


def _paths(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from _paths(value[key], (*path, key))


JUNK = [None, "", "x", "-1", 0, 10**12, 1.5, True, [], ["x"], [{}], {}, {"x": None}, {"min": 1}]
EXAMPLES = [path.read_text() for path in sorted(STACKS.glob("*.yaml"))]


@pytest.mark.long
@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(EXAMPLES), st.data())
def test_no_edit_crashes_the_loader(example, data):
    fleet = yaml.load(example, yaml.CSafeLoader)
    for _ in range(2):
        *parents, key = data.draw(st.sampled_from(list(_paths(fleet))[1:]))
        holder = fleet
        for parent in parents:
            holder = holder[parent]
        holder[key] = json.loads(json.dumps(data.draw(st.sampled_from(JUNK))))
    try:
        assert load_fleet(STACKS / "edited.yaml", json.dumps(fleet, default=str).encode()).name
    except FleetError as error:
        assert error.faults
        assert all(fault.line and fault.message for fault in error.faults)
