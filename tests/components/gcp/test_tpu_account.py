"""Which service account a TPU request runs as, and what an edit of labels does to it."""

import json
import re
from unittest import mock

import pytest
from google.cloud import tpu_v2

from accelfleet import kinds
from accelfleet.clouds.errors import CloudError
from accelfleet.components.gcp.tpu.request import TpuRequest
from accelfleet.config import load_fleet, parse_fleet
from accelfleet.config.tpu.body import request_body
from accelfleet.kinds import released
from accelfleet.kinds.holding import Resource
from accelfleet.kinds.tpu import holdings as tpu
from accelfleet.plan import notes
from accelfleet.plan.guard import edits, ledger
from accelfleet.plan.guard.losses import compare
from accelfleet.plan.steps import resources_of
from support.mocks import registered
from support.payloads import PARENT, queued
from support.tools import ROOT
from support.world import Engine, Refused, World, queue_by_hand

V5P = {"tpu": "v5p-32"}
OURS = "tpu-own@acme.iam.gserviceaccount.com"
THEIRS = "trainer@acme.iam.gserviceaccount.com"
ACCOUNT = "gcp:serviceaccount/account:Account"
RELEASED = ROOT / "tests/fixtures/released/0.2.0"


@pytest.fixture
def world(tmp_path):
    with World(tmp_path / "world").entered() as entered:
        yield entered


@pytest.fixture
def engine(world):
    return Engine("QueuedResource", force_destroy=True)


def fleet_of(keys, name="f", key="r", **top):
    gcp = {"project": "acme-ml", "zone": PARENT.rpartition("/")[2]}
    return parse_fleet({"name": name, "gcp": gcp, "tpu_requests": {key: V5P | keys}} | top)


def body_of(keys):
    fleet = fleet_of(keys)
    return request_body("f-r", fleet.tpu_requests["r"], fleet.gcp, {})


def built(keys, state=(), **names):
    """The request's options, its account if one is made, and its grants."""
    fleet = fleet_of(keys, **names)
    ((key, spec),) = fleet.tpu_requests.items()
    export = {"deployment": {"resources": list(state)}}
    with mock.patch("accelfleet.dynamic_providers.process.ask", return_value=export):
        made = registered(
            lambda: TpuRequest(fleet.pulumi_name(key, spec), spec, gcp=fleet.gcp, surveyed=True)
        )
    (request,) = (one for one in made if one.type == tpu.REQUEST.token)
    account = next((one for one in made if one.type == ACCOUNT), None)
    grants = [one for one in made if one.type.endswith("IAMMember")]
    for one in filter(None, [account, *grants]):
        assert any(urn.endswith(f"::{one.name}") for urn in request.request.dependencies)
    return request.inputs["options"], account, grants


def record_of(keys, **options):
    inputs = body_of(keys) | {"owner": {}, "options": options}
    urn = f"urn:pulumi:test::test::{tpu.REQUEST.token}::f-r"
    return {"urn": urn, "type": tpu.REQUEST.token, "id": "it", "inputs": inputs}


def live_nodes(world):
    (stored,) = world.objects("queued-resource").values()
    return [spec["node"] for spec in stored["body"]["tpu"]["nodeSpec"]]


def test_a_new_request_has_an_account_with_logs_metrics_and_its_identity(world):
    options, account, grants = built({})
    assert options["account"] == f"{account.inputs['accountId']}@acme-ml.iam.gserviceaccount.com"
    least = {(None, "roles/logging.logWriter"), (None, "roles/monitoring.metricWriter")}
    assert {(one.inputs.get("bucket"), one.inputs["role"]) for one in grants} == least
    identity = {"read": ["gs://data"], "write": ["gs://models"], "google_roles": ["roles/a.b"]}
    again, _, grants = built({"identity": identity})
    assert again["account"] == options["account"]
    assert {one.inputs["member"] for one in grants} == {f"serviceAccount:{options['account']}"}
    assert {(one.inputs.get("bucket"), one.inputs["role"]) for one in grants} - least == {
        ("data", "roles/storage.objectViewer"),
        ("models", "roles/storage.objectUser"),
        (None, "roles/a.b"),
    }


def test_no_two_requests_share_an_account_and_a_rename_keeps_it(world):
    def id_of(keys, **names):
        return built(keys, **names)[1].inputs["accountId"]

    ids = [
        id_of({}, name="a", key="b-c"),
        id_of({"zone": "us-central1-a"}, name="a-b", key="c"),
        id_of({"cloud_name": "a-b-c"}, name="other"),
        id_of({}, name="a" * 20, key="b" * 20 + "1"),
        id_of({}, name="a" * 20, key="b" * 20 + "2"),
    ]
    assert len(set(ids)) == len(ids)
    assert all(re.fullmatch(r"[a-z][-a-z0-9]{4,28}[a-z0-9]", one) for one in ids)
    assert id_of({"renamed_from": "b-c"}, name="a", key="new") == ids[0]


def test_an_account_of_the_users_own_is_given_nothing(world, refusal):
    assert built({"service_account": THEIRS})[1:] == (None, [])
    keys = V5P | {"service_account": THEIRS, "identity": {"read": ["gs://data"]}}
    assert "adds no rights" in refusal(request=keys)
    assert "no identity on AWS" in refusal(request=V5P | {"identity": {"read": ["s3://data"]}})


def test_a_tpu_in_overrides_that_cannot_be_counted_is_refused(refusal):
    node = {"acceleratorType": "v99-8", "runtimeVersion": "v2"}
    overrides = {"tpu": {"nodeSpec": [{"parent": PARENT, "node": node}]}}
    assert "could not count" in refusal(request=V5P | {"overrides": overrides})


def test_only_nodes_that_name_no_account_get_ours(world, engine):
    request = body_of({"nodes": {"a": {"service_account": THEIRS}, "b": {"scopes": ["x"]}}})
    engine.up(request, account=OURS)
    assert [node["serviceAccount"]["email"] for node in live_nodes(world)] == [THEIRS, OURS]
    assert engine.up(request, account=OURS, identity=True) == "same"


def test_a_retained_request_keeps_its_account_and_loses_a_grant_that_is_removed(world):
    _, account, grants = built({"retain": True, "identity": {"read": ["gs://data"]}})
    assert account.request.retainOnDelete
    assert account.inputs["createIgnoreAlreadyExists"]
    assert all(one.request.deletedWith and not one.request.retainOnDelete for one in grants)


@pytest.mark.parametrize(
    ("keys", "own"),
    [
        ({}, False),
        ({"labels": {"a": "b"}, "topology": "2x2x4"}, False),
        ({"identity": {}}, True),
        ({"capacity": "spot"}, True),
        ({"cloud_name": "other"}, True),
    ],
)
def test_a_request_on_the_default_account_keeps_it_until_it_is_edited(world, keys, own):
    options, account, _ = built(keys, [record_of({})])
    assert (bool(options.get("account")), bool(account)) == (own, own)


@pytest.mark.parametrize("email", [None, THEIRS])
def test_an_adopted_request_keeps_its_account(world, email):
    request = body_of({"service_account": email})
    world.tpu.create_queued_resource(
        parent=request["parent"],
        queued_resource_id="f-r",
        queued_resource=_message(request),
    )
    options, account, _ = built({"adopt": True})
    assert (options.get("account"), account) == (email, None)
    assert built({"identity": {"read": ["gs://data"]}})[1:] == (None, [])


def _message(request):
    return tpu_v2.QueuedResource.from_json(json.dumps(request["queuedResource"]))


def test_status_is_told_of_a_request_on_the_default_account():
    def told(keys, **options):
        resource = Resource("urn", tpu.REQUEST.token, inputs=record_of(keys, **options)["inputs"])
        return list(next(tpu.recorded(resource, tpu.REQUEST, "r")).old_defaults)

    assert "default account" in told({})[0]
    assert told({}, account=OURS) == told({"service_account": THEIRS}) == []


def test_an_identity_that_cannot_reach_a_live_request_is_refused(world, engine):
    given = {"account": OURS, "identity": True}
    engine.up(queued(spot={}), wait_until_active=True)
    with pytest.raises(Refused, match=r"default account.*--replace"):
        engine.preview(queued(spot={}), **given)
    assert engine.replace(queued(spot={}), **given)
    world.inject("preempt", "sweep")
    world.settle()
    assert engine.up(queued(spot={}), **given) == "replace"
    assert live_nodes(world)[0]["serviceAccount"]["email"] == OURS


def test_an_identity_is_refused_on_a_request_that_is_being_adopted(world, engine):
    queue_by_hand(world, queued())
    with pytest.raises(Refused, match="default account"):
        engine.preview(queued(), adopt=True, account=OURS, identity=True)


@pytest.mark.parametrize("refusals", [3, 1000])
def test_a_request_waits_a_while_for_its_new_account(world, engine, refusals):
    left = [refusals]
    provider = engine.provider.adapter
    send = provider._send

    def slow(adapter):
        left[0] -= 1
        if left[0] >= 0:
            raise CloudError(f"Service account {OURS} does not exist.")
        return send(adapter)

    with mock.patch.object(provider, "_send", slow):
        if refusals == 3:
            assert engine.up(queued(), account=OURS) == "create"
        else:
            with pytest.raises(CloudError, match="does not exist"):
                engine.up(queued(), account=OURS)
            assert left[0] > 900


@pytest.mark.parametrize("options", [{"protect": True}, {"retain": True}, {"force_destroy": False}])
@pytest.mark.parametrize("new", [queued(spot={}), queued("other")], ids=["edited", "moved"])
def test_a_safety_key_holds_in_the_update_that_sets_it(world, engine, options, new):
    engine.up(queued(), wait_until_active=True)
    for attempt in (engine.preview, engine.replace):
        with pytest.raises(Refused, match=next(iter(options))):
            attempt(new, **options)
    world.inject("vanish", "sweep")
    assert engine.up(new, **options) == "replace"


def test_protect_holds_in_the_update_that_removes_it(engine):
    engine.up(queued())
    engine.state["protect"] = True
    with pytest.raises(Refused, match="the last `up` set `protect"):
        engine.preview(queued(spot={}))


@pytest.mark.parametrize("new", [{}, {"a": "2"}, {"a": "1", "b": "1"}])
def test_a_live_request_keeps_its_labels_and_the_next_one_has_the_new(world, engine, new):
    def given():
        return {k: v for k, v in live_nodes(world)[0]["labels"].items() if "-" not in k}

    edited = queued(node={"labels": new}, spot={})
    engine.up(queued(node={"labels": {"a": "1"}}, spot={}), wait_until_active=True, retain=True)
    assert [engine.up(edited, retain=True) for _ in range(2)] == ["update", "same"]
    engine.destroy()
    engine.up(edited)
    assert (given(), len(world.sent("POST"))) == ({"a": "1"}, 1)
    world.inject("preempt", "sweep")
    world.settle()
    engine.up(edited)
    assert given() == new


def test_the_note_names_what_keeps_its_labels():
    def fleet(labels, machine="g2-standard-4", **keys):
        pools = {"p": {"machine": "g2-standard-4"}, "q": {"machine": machine}}
        return fleet_of(keys, labels=labels, clusters={"c": {"kind": "gke", "pools": pools}})

    def told(new):
        old = fleet({})
        sides = kinds.declared(old), kinds.declared(new)
        edited = [(one.name, one.key or "") for one in edits.between(old, new, None, None)]
        said = notes.of(*sides, edited)
        return [note.split(": ")[1].split(". ")[0] for note in said if "old labels" in note]

    assert told(fleet({"a": "b"})) == ["tpu_requests/r", "c/p, c/q, c/system"]
    assert told(fleet({"a": "b"}, "g2-standard-8", capacity="spot")) == ["c/p, c/system"]
    assert told(fleet({}, wait=True)) == []
    own = fleet({})
    own.tpu_requests["r"] = fleet_of({"labels": {"a": "b"}}).tpu_requests["r"]
    assert told(own) == ["tpu_requests/r"]


@pytest.mark.parametrize(
    ("old", "new", "warned"),
    [
        (None, {}, True),
        ({}, {"capacity": "spot"}, True),
        ({}, {"labels": {"a": "b"}}, False),
        (None, {"network": {"external_ips": False}}, False),
        (None, {"network": {"vpc": "ml", "external_ips": True}}, False),
    ],
)
def test_a_plan_warns_of_new_public_addresses_on_the_default_network(old, new, warned):
    before = [] if old is None else kinds.declared(fleet_of(old))
    assert bool(notes.of(before, kinds.declared(fleet_of(new)), [])) == warned


@pytest.mark.parametrize(
    ("edit", "lost"),
    [
        (("", ""), False),
        (("owner: ml-platform", "owner: b"), False),
        (("tpu: v5p-32,", "tpu: v5p-2x2x4, labels: {a: b},"), False),
        (("valid_until: 6h", "valid_until: 7h"), True),
        (("valid_until: 6h", "valid_until: 6h, overrides: {spot: null}"), True),
    ],
)
def test_the_ledger_of_a_release_tells_labels_from_other_edits(tmp_path, edit, lost):
    saved = json.loads((RELEASED / "research.state.json").read_text())
    state = resources_of(saved["deployment"]["resources"])
    (entries,) = (one.inputs["holdings"] for one in state if one.type.endswith(":Ledger"))
    file = tmp_path / "fleet.yaml"
    file.write_text((RELEASED / "research.yaml").read_text().replace(*edit, 1))
    sides = (entries, ledger.written(kinds.declared(load_fleet(file))))
    before, after = ([h for h in ledger.parsed(one) if h.sort is tpu.REQUEST] for one in sides)
    assert bool(compare(released.caught_up(before, state), after)) == lost
