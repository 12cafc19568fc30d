"""TPU queued resources."""

import json
import re
from dataclasses import replace

import pytest
from pulumi.output import UNKNOWN

from accelfleet.clouds.errors import CloudError
from accelfleet.dynamic_providers.queued_resource import as_label
from support.payloads import PARENT, queued
from support.world import Engine, Killed, Refused, queue_by_hand

NODE = {
    "networkConfig": {"network": "ml", "enableExternalIps": True},
    "serviceAccount": {"email": "tpu@acme.iam.gserviceaccount.com"},
    "metadata": {"startup-script": "secret"},
    "labels": {"owner": "ml"},
    "tags": ["a", "b"],
    "dataDisks": [{"sourceDisk": f"{PARENT}/disks/data", "mode": "READ_ONLY"}],
    "shieldedInstanceConfig": {"enableSecureBoot": True},
}
BODY = {
    "spot": {},
    "guaranteed": {"minDuration": "3600s"},
    "reservationName": f"{PARENT}/reservations/annual",
    "queueingPolicy": {"validUntilDuration": "21600s"},
}
VARIANTS = {key: queued(node={key: value}) for key, value in NODE.items() if key != "labels"} | {
    key: queued(**{key: value}) for key, value in BODY.items()
}


@pytest.fixture
def engine(world):
    return Engine("QueuedResource", force_destroy=True)


def state(world):
    (stored,) = world.objects("queued-resource").values()
    return stored["state"]["state"]


def test_up_returns_once_the_request_is_queued_and_its_echo_is_no_change(world, engine):
    engine.up(queued())
    assert state(world) == "WAITING_FOR_RESOURCES"
    assert re.match(r"projects/\d+/", engine.ready["tpu"]["nodeSpec"][0]["parent"])
    assert "requestId=" in world.sent("POST")[0]
    world.settle()
    assert not engine.refresh()


@pytest.mark.parametrize("field", VARIANTS)
def test_adding_or_removing_any_field_is_a_replacement_and_a_loss(engine, field):
    engine.up(VARIANTS[field])
    assert engine.preview(VARIANTS[field]) == ("same", [])
    assert engine.preview(queued()) == ("replace", ["queuedResource"])
    assert engine.forecast(queued()).spent is None
    engine.up(queued())
    assert engine.preview(VARIANTS[field]) == ("replace", ["queuedResource"])


def test_another_spelling_of_the_same_request_replaces_nothing(engine):
    engine.up(queued(node={"tags": ["a", "b"], "networkConfig": {"network": "ml"}}))
    network = {"network": "ml", "enableExternalIps": False}
    assert engine.preview(queued(node={"tags": ["b", "a"], "networkConfig": network}))[1] == []


def test_an_unknown_value_is_shown_as_the_replacement_that_it_may_be(engine):
    engine.up(queued())
    unknown = queued(node={"networkConfig": {"network": UNKNOWN}})
    assert engine.preview(unknown) == ("replace", ["queuedResource"])


def test_a_field_that_the_api_lacks_fails_the_preview(engine):
    with pytest.raises(Refused, match="runDuration"):
        engine.preview(queued(runDuration="60s"))


def test_it_waits_for_active_on_request_and_a_timeout_keeps_its_place_in_the_queue(world, engine):
    options = {"wait_until_active": True, "create_timeout": 600}
    world.inject("long-queue", "sweep")
    with pytest.raises(
        CloudError, match=r"gave up after 600s: WAITING_FOR_RESOURCES.*timeouts.create"
    ):
        engine.up(queued(), **options)
    world.inject("clear", "sweep")
    assert engine.up(queued(), **options) == "same"
    assert (state(world), len(world.sent("POST"))) == ("ACTIVE", 1)
    assert engine.progress == ["WAITING_FOR_RESOURCES", "PROVISIONING"]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("stockout", "no more capacity"),
        ("fail-create", "internal error"),
        ("long-queue", "expired"),
    ],
)
def test_a_failed_request_shows_its_cause_and_is_asked_for_again(world, engine, fault, cause):
    request = VARIANTS["queueingPolicy"]
    world.inject(fault, "sweep")
    with pytest.raises(CloudError, match=rf"FAILED \(.*{cause}"):
        engine.up(request, wait_until_active=True)
    assert engine.up(request, wait_until_active=True) == "replace"
    assert state(world) == "ACTIVE"


def test_a_timeout_before_the_request_is_queued_still_records_it(world, engine):
    world.store.delay = 30
    with pytest.raises(CloudError, match="gave up after 1s: CREATING"):
        engine.up(queued(), create_timeout=1)
    engine.destroy()
    assert not world.objects("queued-resource")


def test_a_request_over_quota_fails_at_once_and_leaves_nothing(world, engine):
    world.inject("over-quota", "sweep")
    with pytest.raises(CloudError, match=r"^TPU request fleet-sweep: Quota .* exhausted"):
        engine.up(queued())
    assert (len(world.sent("POST")), engine.state) == (1, None)


@pytest.mark.parametrize("retain", [False, True])
def test_a_preempted_request_is_replaced_without_consent(world, engine, retain):
    engine.up(queued(spot={}), wait_until_active=True, retain=retain)
    world.inject("preempt", "sweep")
    world.settle()
    assert engine.refresh()
    assert engine.preview(queued(spot={}), retain=retain) == ("replace", ["spent"])
    assert "preempted" in engine.forecast(None).spent
    engine.up(queued(spot={}), wait_until_active=True, retain=retain)
    assert state(world) == "ACTIVE"


def test_without_force_destroy_running_nodes_are_kept(world, engine):
    engine.up(queued(), wait_until_active=True, force_destroy=False)
    with pytest.raises(CloudError, match="force_destroy is off"):
        engine.destroy()
    assert state(world) == "ACTIVE"
    assert engine.up(queued(), force_destroy=True) == "update"
    engine.destroy()
    assert not world.objects("queued-resource")


def test_a_delete_waits_out_provisioning(world, engine):
    engine.up(queued())
    world.sleep(2)
    assert state(world) == "PROVISIONING"
    engine.destroy()
    assert len(world.sent("DELETE")) > 1
    assert not world.objects("queued-resource")


def test_an_adopted_request_is_managed_though_it_cannot_be_labelled(world, engine):
    queue_by_hand(world, queued(node=NODE, spot={}))
    with pytest.raises(CloudError, match="spot is true, not false"):
        engine.up(queued(node=NODE), adopt=True)
    with pytest.raises(CloudError, match="its nodes differ") as failure:
        engine.up(queued(node=NODE | {"metadata": {"startup-script": "hush"}}, spot={}), adopt=True)
    assert not re.search("secret|hush", str(failure.value))
    engine.up(queued(node=NODE, spot={}), adopt=True)
    assert engine.up(queued(node=NODE, spot={})) == "update"
    assert not engine.refresh()
    assert len(world.sent("POST")) == 1
    engine.destroy()
    assert not world.objects("queued-resource")


def test_a_stranger_who_takes_the_name_over_is_left_alone(world, engine):
    engine.up(queued())
    world.inject("vanish", "sweep")
    queue_by_hand(world, queued())
    with pytest.raises(CloudError, match="did not make it"):
        engine.up(queued())
    engine.destroy()
    assert state(world) == "ACTIVE"


def test_our_own_request_is_not_resumed_as_a_different_one(world, engine):
    world.fuse = 5
    with pytest.raises(Killed):
        engine.up(queued(node=NODE))
    engine.pending = None
    with pytest.raises(CloudError, match='network of fleet-sweep is "ml"'):
        engine.up(queued())


def test_a_retained_request_cannot_be_replaced_under_its_own_name(engine):
    engine.up(queued(), retain=True)
    with pytest.raises(Refused, match="retained"):
        engine.preview(queued(spot={}), retain=True)


def test_marks_are_valid_labels_that_keep_similar_names_apart(world):
    names = ["Prod", "prod", "prod.eu", "prod-eu", "x" * 70, "x" * 71]
    assert len({as_label(name) for name in names}) == len(names)
    engine = Engine("QueuedResource", stack="Prod.EU" * 12)
    engine.up(queued())
    assert as_label("Prod.EU" * 12) in json.dumps(engine.ready)


def test_a_first_preview_does_not_wait_for_an_api_that_is_still_off(world, engine, capsys):
    off = {"code": 403, "status": "PERMISSION_DENIED", "message": "Not used, or it is disabled."}
    world.tamper = lambda _, reply: replace(reply, status=403, body=json.dumps({"error": off}))
    assert engine.preview(queued()) == ("create", [])
    assert (len(world.calls), capsys.readouterr().err) == (1, "")
