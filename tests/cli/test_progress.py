"""Progress by cluster and pool: how steps are grouped, and what a log and a terminal show."""

import io
import json
import re
from copy import deepcopy
from dataclasses import replace

import pytest
from rich.console import Console

from accelfleet.cli.console import err
from accelfleet.cli.progress import Progress
from accelfleet.deploy import Event
from accelfleet.kinds.common import name_of
from accelfleet.plan.steps import Step, resources_of
from accelfleet.plan.work import OTHER, tasks_of
from support.tools import ROOT

POOL = "gcp:container/nodePool:NodePool"


def resources(fleet="research"):
    saved = ROOT / f"tests/fixtures/released/0.2.0/{fleet}.state.json"
    return resources_of(json.loads(saved.read_text())["deployment"]["resources"])


def creating(fleet="research"):
    return [Step("create", None, one) for one in resources(fleet)]


def ops(steps, **options):
    return {task.name: task.op for task in tasks_of(steps, **options)}


def with_one(name, type_, make):
    """The research fleet, unchanged but for the step that `make` gives for one resource."""
    return [
        make(one)
        if name_of(one.urn) == name and one.type.endswith(type_)
        else Step("same", one, one)
        for one in resources()
    ]


def test_each_step_belongs_to_a_cluster_a_pool_or_a_request():
    assert [name for name in ops(creating()) if name != OTHER] == [
        *("jax", "jax/l4", "jax/system", "jax/v6e", "tpu_requests/sweep"),
        *("train", "train/h100", "train/prep", "train/system"),
    ]
    (pool,) = (task for task in tasks_of(creating("aws-full")) if task.name == "prod/l4")
    assert {"LaunchTemplate", "NodeGroup"} <= {u.split("::")[2].split(":")[-1] for u in pool.steps}
    assert set(ops([Step("delete", one, None) for one in resources()]).values()) == {"delete"}


def test_tasks_have_todays_names_and_only_what_the_stage_reaches():
    names = {"jax": "tpus", "jax/l4": "tpus/serve"}
    steps = [Step("create", None, replace(one, names=names)) for one in resources()]
    assert {"tpus", "tpus/serve", "tpus/v6e"} <= ops(steps).keys()
    assert ops(steps, reaches=lambda urn: urn.endswith("/l4")) == {"tpus/serve": "create"}


def test_of_a_hyperpod_clusters_pools_only_the_changed_one_is_a_task():
    def grown(old):
        new = deepcopy(old)
        for side in (new.inputs, new.outputs):
            text = json.dumps(side).replace('"InstanceCount": 4', '"InstanceCount": 6')
            side.update(json.loads(text))
        return Step("update", old, new)

    steps = with_one("research-train", ":HyperPodCluster", grown)
    assert ops(steps) == {"train": "update", "train/h100": "update"}


@pytest.fixture
def screen(monkeypatch):
    def use(terminal=False, height=40):
        console = Console(
            file=io.StringIO(),
            force_terminal=terminal,
            width=100,
            height=height,
            markup=False,
            soft_wrap=True,
            _environ={"TERM": "xterm"},
        )
        monkeypatch.setitem(vars(err), "console", console)
        return console.file

    return use


def start(progress, steps):
    progress(Event("phase", "Applying", tasks=tasks_of(steps)))


def take(progress, steps, kinds=("begun", "ended")):
    for step in steps:
        for kind in kinds:
            progress(Event(kind, "creating", step.resource.urn, step.resource.type))


def named(steps, end):
    return [step for step in steps if step.resource.custom and step.resource.urn.endswith(end)]


def frame(progress):
    console = Console(file=io.StringIO(), width=100)
    console.print(progress)
    return [" ".join(line.split()) for line in console.file.getvalue().splitlines()[1:]]


def test_a_log_has_two_plain_lines_for_each_task(screen):
    log, progress, steps = screen(), Progress(), creating()
    with progress.shown():
        start(progress, steps)
        take(progress, steps)
    lines = log.getvalue().splitlines()
    assert len(steps) > 100 > 4 * len(lines)
    assert [line for line in lines if "v6e" in line] == [
        "  jax/v6e: creating",
        "  jax/v6e: created",
    ]
    assert "  train/h100: requested" in lines  # Its nodes come after its cluster's step.
    assert all(re.fullmatch(r"  [\w/ ]+: \w+", line) for line in lines)


def test_a_log_keeps_waits_warnings_and_failures_and_follows_a_second_round(screen):
    log, progress, steps = screen(), Progress(), creating()
    (l4,), (first,), (second,) = (named(steps, end) for end in ("/l4", "v6e-0", "v6e-1"))
    with progress.shown():
        start(progress, steps)
        take(progress, [first])
        take(progress, [l4], ["begun"])
        progress(Event("waiting", "no stock\x1b[2J", l4.resource.urn))
        take(progress, [l4], ["failed"])
        for _ in range(2):
            progress(Event("warning", "look"))
        progress(Event("info", "jax/l4 gave up choice 0."))
        start(progress, [s if s in (l4, second) else Step("same", s.new, s.new) for s in steps])
        take(progress, [l4, second])
    assert log.getvalue().splitlines() == [
        "  jax/v6e: creating",
        "  jax/l4: creating",
        r"  jax/l4: no stock\x1b[2J",
        "  jax/l4: failed while creating gcp:container:NodePool research-jax/l4",
        "warning: look",
        "  jax/l4 gave up choice 0.",
        "  jax/l4: creating",
        "  jax/l4: created",
        "  jax/v6e: created",
    ]


def test_a_replacement_is_not_over_after_its_deletion(screen):
    log, progress = screen(), Progress()
    steps = with_one("research-jax/l4", POOL, lambda one: Step("replace", one, one))
    start(progress, steps)
    take(progress, named(steps, "/l4"))
    assert log.getvalue() == "  jax/l4: replacing\n"
    take(progress, named(steps, "/l4"))
    assert log.getvalue().endswith("  jax/l4: replaced\n")


@pytest.mark.parametrize("height", [40, 6])
def test_a_terminal_has_a_row_for_each_unfinished_task(screen, height):
    shown, progress, steps = screen(terminal=True, height=height), Progress(), creating()
    with progress.shown():
        start(progress, steps)
        take(progress, named(steps, "/l4") + named(steps, "v6e-0"))
        take(progress, second := named(steps, "v6e-1"), ["begun"])
        progress(Event("waiting", "[red]no stock yet", second[0].resource.urn))
        rows = frame(progress)
    (row,) = (row for row in rows if row.startswith("jax/v6e"))
    assert re.fullmatch(r"jax/v6e creating █{6}·{6} 1 of 2 \d+s \[red\]no stock yet", row)
    assert not any("jax/l4" in row for row in rows)
    assert len(rows) < height
    assert "jax/l4: created" in shown.getvalue()
    assert "jax/l4: creating" not in shown.getvalue()


def test_a_hyperpod_cluster_keeps_its_row_until_its_nodes_have_come(screen):
    shown, progress, steps = screen(terminal=True), Progress(), creating()
    (cluster,) = (step for step in steps if step.resource.type.endswith(":HyperPodCluster"))
    with progress.shown():
        start(progress, steps)
        take(progress, steps)
        progress(Event("waiting", "nodes: h100 1/4", cluster.resource.urn))
        (row,) = (row for row in frame(progress) if row.startswith("train"))
        assert re.fullmatch("train creating .* nodes: h100 1/4", row)
        assert "train: created" not in shown.getvalue()
    assert "train: created" in shown.getvalue()
