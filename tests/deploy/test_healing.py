"""`heal` on the real TPU client and the fake cloud, with the stack's lock played by the test."""

import itertools
from contextlib import contextmanager, suppress

import pytest

from accelfleet.deploy import DeployError, healing
from accelfleet.deploy.engine.state import State
from accelfleet.plan import swaps
from accelfleet.sandbox.gcp import tpu
from support.payloads import queued
from support.world import Engine, Killed, queue_by_hand

SPOT = queued(spot={}, node={"metadata": {"startup-script": "ls"}})


class Stack:
    """Requests in one stack. `before_lock` runs between a heal's first look and its lock."""

    def __init__(self, world):
        self.world, self.engines, self.extra = world, {}, []
        self.before_lock, self.held, self.locks = lambda: None, True, 0

    def add(self, request=SPOT, **options):
        engine = self.engines[request["queuedResourceId"]] = Engine("QueuedResource")
        engine.defaults = {"force_destroy": True} | options
        engine.up(request)
        self.world.settle()
        return engine

    def state(self):
        def named(name, record):
            return record | {"urn": record["urn"].removesuffix("it") + name, "custom": True}

        engines = self.engines.items()
        return State(
            {
                "resources": [named(n, r) for n, e in engines for r in e.resources] + self.extra,
                "pending_operations": [
                    {"type": e.pending[0], "resource": named(n, e.pending[1])}
                    for n, e in engines
                    if e.pending
                ],
            }
        )

    @contextmanager
    def lock(self):
        act, self.before_lock = self.before_lock, lambda: None
        act()
        self.locks += 1
        yield lambda: self.held

    def heal(self):
        return [(one.action, one.why) for one in healing.heal(self.state, self.lock)]

    def strike(self, fault, name="sweep"):
        self.world.inject(fault, name)
        self.world.settle()
        self.world.calls.clear()

    def states(self):
        self.world.settle()
        found = self.world.objects(tpu.KIND).values()
        return {item["name"].removeprefix("fleet-"): item["state"]["state"] for item in found}


@pytest.fixture
def stack(world):
    world.store.delay = 0.3
    return Stack(world)


ASKED = [("asked", None)]


@pytest.mark.parametrize("account", [None, "own@acme.iam.gserviceaccount.com"])
def test_a_healed_request_has_the_account_and_the_labels_that_were_last_applied(stack, account):
    engine = stack.add(queued(spot={}, node={"labels": {"owner": "a"}}), account=account)
    assert engine.up(queued(spot={}, node={"labels": {"owner": "b"}})) == "update"
    stack.strike("preempt")
    assert stack.heal() == ASKED
    (stored,) = stack.world.objects(tpu.KIND).values()
    node = stored["body"]["tpu"]["nodeSpec"][0]["node"]
    assert (node["labels"]["owner"], node.get("serviceAccount", {}).get("email")) == ("b", account)


@pytest.mark.parametrize("fault", ["preempt", "fail", "vanish"])
@pytest.mark.parametrize("options", [{}, {"retain": True}, {"force_destroy": False}])
def test_a_dead_request_is_asked_for_as_it_was(world, stack, fault, options):
    engine = stack.add(**options)
    (before,) = world.objects(tpu.KIND).values()
    stack.strike(fault)
    assert stack.heal() == ASKED
    assert stack.states() == {"sweep": "ACTIVE"}
    assert world.objects(tpu.KIND)[engine.id]["body"] == before["body"]
    assert not any("force=true" in path for path in world.sent("DELETE"))
    assert engine.preview(SPOT)[0] == "same"


def test_a_request_that_is_still_suspending_is_waited_for(world, stack):
    stack.add()
    world.inject("preempt", "sweep")
    assert (stack.heal(), stack.states()) == (ASKED, {"sweep": "ACTIVE"})


@pytest.mark.parametrize("fault", ["clear", "long-queue", "stuck-provisioning"])
def test_with_nothing_dead_nothing_is_locked_or_sent(world, stack, fault):
    world.inject(fault, "sweep")
    stack.add()
    world.calls.clear()
    assert (stack.heal(), stack.locks, world.writes()) == ([], 0, [])


def test_an_adopted_request_stays_the_stacks_own(world, stack):
    queue_by_hand(world, SPOT)
    engine = stack.add(adopt=True)
    stack.strike("preempt")
    assert (stack.heal(), engine.preview(SPOT)[0]) == (ASKED, "same")
    engine.destroy()
    assert stack.states() == {}


@pytest.mark.parametrize("dead", [False, True])
def test_a_strangers_request_of_the_same_name_is_left_alone(world, stack, dead):
    stack.add()
    stack.strike("vanish")
    stack.before_lock = lambda: (
        queue_by_hand(world, SPOT),
        stack.strike("preempt" if dead else "clear"),
    )
    for _ in range(2):
        [(action, why)] = stack.heal()
        assert (action, "did not make" in why, world.writes()) == ("failed", True, [])


def test_protect_forbids_the_deletion_and_so_only_a_vanished_request_is_healed(world, stack):
    stack.add().state["protect"] = True
    stack.strike("preempt")
    [(action, why)] = stack.heal()
    assert (action, "protect" in why, world.writes()) == ("skipped", True, [])
    stack.strike("vanish")
    assert stack.heal() == ASKED


@pytest.mark.parametrize(
    ("policy", "action"),
    [
        ({"validUntilTime": "2020-01-01T00:00:00Z"}, "skipped"),
        ({"validInterval": {"endTime": "2020-01-01T00:00:00Z"}}, "skipped"),
        ({"validUntilTime": "2999-01-01T00:00:00Z"}, "asked"),
        ({"validUntilDuration": "60s"}, "asked"),
    ],
)
def test_a_time_that_has_passed_is_not_asked_for(stack, policy, action):
    stack.add(queued(queueingPolicy=policy))
    stack.strike("fail")
    assert stack.heal()[0][0] == action


@pytest.mark.parametrize(("force", "action"), [(False, "skipped"), (True, "asked")])
def test_nodes_deleted_by_hand_stay_so_where_that_is_the_way_to_remove_them(
    world, stack, force, action
):
    engine = stack.add(force_destroy=force)
    with world.store.open() as cloud:
        cloud.schedule(cloud.objects(tpu.KIND)[engine.id], tpu.state("SUSPENDED", "USER"))
    assert stack.heal()[0][0] == action


def test_one_failure_stops_no_other_and_the_next_heal_tries_again(world, stack):
    for name in ("a", "b", "c"):
        stack.add(queued(f"fleet-{name}"))
        stack.strike("preempt", name)
    world.inject("over-quota", "a")
    world.inject("lost-reply", "b")
    assert [action for action, _ in stack.heal()] == ["failed", "asked", "asked"]
    assert stack.heal() == ASKED
    assert set(stack.states().values()) == {"ACTIVE"}


@pytest.mark.parametrize("rival", ["heal", "up", "edit", "destroy"])
def test_a_run_that_gets_the_lock_first_leaves_nothing_to_do(world, stack, rival):
    engine = stack.add()
    stack.strike("preempt")
    runs = {
        "heal": stack.heal,
        "up": lambda: engine.up(SPOT),
        "edit": lambda: engine.up(queued()),
        "destroy": engine.destroy,
    }
    stack.before_lock = lambda: (runs[rival](), world.calls.clear())
    assert (stack.heal(), world.writes()) == ([], [])
    assert len(stack.states()) == (rival != "destroy")


def test_nothing_is_sent_without_the_lock(world, stack):
    def refuse():
        raise DeployError("The stack is locked by another update.")

    stack.add()
    stack.strike("preempt")
    stack.before_lock = refuse
    assert stack.heal() == [("failed", "The stack is locked by another update.")]
    stack.held = False
    assert (stack.heal()[0][0], world.writes()) == ("failed", [])


def test_a_request_that_a_swap_gives_up_is_not_brought_back(world, stack):
    engine = stack.add()
    (urn,) = swaps.urns_of([swaps.GIVES_UP + "tpu_requests/fleet-sweep"], engine.urn)
    stack.extra = [{"urn": urn, "type": swaps.MARK}]
    stack.strike("preempt")
    assert (stack.heal()[0][0], world.writes()) == ("skipped", [])


def kill_at_each_call(world, stack, run):
    """Yields a fresh stack on which `run` was killed, once for each moment at which it can be."""
    for fuse in itertools.count():
        engine = stack.add()
        doomed = run(engine)
        world.fuse = fuse
        with suppress(Killed):
            doomed()
        if world.fuse is not None:
            world.fuse = None
            assert fuse > 6
            return
        world.settle()
        world.calls.clear()
        yield engine
        engine.destroy()
        assert stack.states() == {}


@pytest.mark.long
@pytest.mark.parametrize("edit", [None, queued()], ids=["destroy", "replacement"])
def test_what_a_killed_run_was_removing_is_not_brought_back(world, stack, edit):
    def removal(engine):
        return (lambda: engine.up(edit)) if edit else engine.destroy

    for _ in kill_at_each_call(world, stack, removal):
        stack.heal()
        assert world.writes() == []


@pytest.mark.long
@pytest.mark.parametrize("then", ["heal", "up", "destroy"])
def test_a_killed_heal_leaks_nothing(world, stack, then):
    def healing_(engine):
        stack.strike("preempt")
        return stack.heal

    for engine in kill_at_each_call(world, stack, healing_):
        if then != "destroy":
            stack.heal() if then == "heal" else engine.up(SPOT)
            assert (stack.states(), engine.preview(SPOT)[0]) == ({"sweep": "ACTIVE"}, "same")
