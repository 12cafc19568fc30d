"""`find` through the real SDKs, against the sandbox and against replies that it never gives."""

import json
import os
import re
import shlex
import subprocess
import threading
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from urllib.parse import parse_qsl

import jsonschema
import pytest
from typer.testing import CliRunner

from accelfleet.cli.main import app
from accelfleet.clouds import offers
from accelfleet.clouds.reservation import Reservation
from accelfleet.deploy.finding import find
from accelfleet.plan.status.extending import how_to_go_on
from accelfleet.sandbox import session
from accelfleet.sandbox.aws.wire import refused
from accelfleet.sandbox.calls import Refusal
from accelfleet.sandbox.faults import inject
from accelfleet.sandbox.server import Reply, serve
from support import discovery
from support.tools import judge

AWS, GCP = "us-east-1", "us-central1"
WAYS = {"capacity-block", "training-plan", "calendar", "spot", "flex-start"}


@pytest.fixture
def wire(monkeypatch, request):
    """The calls and the pauses. `wire.instead` may answer a call, or pass on another."""
    route = session._route
    seen = SimpleNamespace(calls=[], pauses=[], instead=lambda call, on: on(call))

    def noting(store, call):
        reply = seen.instead(call, lambda passed: route(store, passed))
        seen.calls.append((call, reply))
        return reply

    monkeypatch.setattr(session, "_route", noting)
    monkeypatch.setattr(offers, "time", SimpleNamespace(sleep=seen.pauses.append))
    seen.store = session.open_store(request.getfixturevalue("cloud"))
    return seen


def operation(call):
    named = call.headers.get("x-amz-target") or dict(parse_qsl(call.body.decode())).get("Action")
    return re.split("[./]", named or call.path)[-1]


def h100(count=32, days=7, regions=(AWS, GCP), **keys):
    return find("h100", count, days, regions=regions, **keys)


def places(found):
    return {(one.how, one.machine, one.zone) for one in found.offers}


def test_one_list_has_every_way_in_order_and_nothing_is_bought(wire):
    start = (datetime.now(UTC) + timedelta(days=9)).date()
    found = h100(start=start)
    assert ({one.how for one in found.offers}, found.unread) == (WAYS, [])
    order = [(one.starts, one.accelerator_hourly or 1e9) for one in found.offers]
    assert order == sorted(order) and order[0][0].date() == start
    for one in found.offers:
        assert (one.nodes, one.ends - one.starts, one.nearest) == (4, timedelta(7), False)
        assert bool(one.buy) == (one.score is None) and one.on_demand_hourly
        assert one.total == (
            one.accelerator_hourly and pytest.approx(one.accelerator_hourly * 5376)
        )
    assert {one.total for one in found.offers if one.how == "calendar"} == {None}
    assert {operation(call) for call, _ in wire.calls} == {
        *("DescribeCapacityBlockOfferings", "SearchTrainingPlanOfferings"),
        *("GetSpotPlacementScores", "calendarMode", "capacity"),
    }


def test_googles_discovery_document_takes_each_call_and_each_reply(wire):
    for name in ("h100", "t4", "v5p", "v6e", "tpu7x"):
        found = find(name, 8, 3, regions=[GCP, "us-east5"], project="acme-ml")
        assert found.offers and not found.unread
    for call, reply in wire.calls:
        assert "/projects/acme-ml/" in call.path
        body = json.loads(call.body)
        discovery.check("advice", call.method, call.path, body, json.loads(reply.body))
    for wrong in (("minDuration", "leastDuration"), ('00s"', '00"'), ("VM_FAMILY", "FAMILY")):
        with pytest.raises(jsonschema.ValidationError):
            discovery.check(
                "advice", "POST", call.path, json.loads(call.body.decode().replace(*wrong))
            )


def test_every_call_is_under_way_before_any_is_answered(wire):
    regions = ["us-central1", "us-east4", "us-east5", "us-west1", "us-west4", "europe-west4"]
    h100(regions=[*regions, AWS])
    together = threading.Barrier(len(wire.calls))
    wire.instead = lambda call, on: (together.wait(30), on(call))[1]
    assert together.parties > 32 and not h100(regions=[*regions, AWS]).unread
    assert not together.broken


def test_it_reads_every_page_and_a_throttle_repeats_only_one(wire):
    whole, pages = places(h100(regions=[AWS])), []

    def one_a_page(call, on):
        if operation(call) != "DescribeCapacityBlockOfferings":
            return on(call)
        pages.append(dict(parse_qsl(call.body.decode())).get("NextToken"))
        if pages == [None, "1"]:
            return refused("ec2", Refusal(400, "CapacityBlockDescribeLimitExceeded", "Too many."))
        return on(replace(call, body=call.body.replace(b"MaxResults=1000", b"MaxResults=1")))

    wire.instead = one_a_page
    assert places(h100(regions=[AWS])) == whole
    assert pages[:4] == [None, "1", "1", "2"]


@pytest.mark.parametrize("region", [AWS, GCP])
def test_it_backs_off_and_a_throttle_that_lasts_is_unread(wire, region):
    whole = places(h100())
    inject(wire.store, "throttle", region)
    assert (places(found := h100()), found.unread, len(wire.pauses)) == (whole, [], 3)
    inject(wire.store, "server-error", region)
    assert places(h100()) == whole
    with wire.store.open() as cloud:
        cloud.arm("throttle", region, 100)
    wire.pauses.clear()
    name = "g6.xlarge" if region == AWS else "n2-standard-8"
    found = find(name, 1, 1, regions=[region])
    assert found.failed and [(one.region, one.how) for one in found.unread] == [(region, "spot")]
    assert len(wire.pauses) == 4 and wire.pauses == sorted(wire.pauses) and wire.pauses[-1] >= 4


def test_a_region_that_refuses_spoils_only_its_own_rows(wire):
    rest = places(h100())
    for region in ("us-east-2", "us-east4"):
        inject(wire.store, "closed-region", region)
    found = h100(regions=[AWS, GCP, "us-east-2", "us-east4"])
    assert places(found) == rest and not found.failed and not wire.pauses
    assert {one.region for one in found.unread} == {"us-east-2", "us-east4"}
    assert all("not enabled the region" in one.why for one in found.unread if one.cloud == "aws")
    inject(wire.store, "clear", "us-east4")
    assert not h100(regions=["us-east4"]).unread


def test_a_service_that_hangs_up_is_tried_twice_and_no_more(wire):
    def hang_up(call, on):
        if operation(call) == "SearchTrainingPlanOfferings":
            raise ConnectionResetError
        return on(call)

    wire.instead = hang_up
    found = h100(regions=[AWS])
    assert found.offers and [one.how for one in found.unread] == ["training-plan"]
    assert len(wire.pauses) == 1


@pytest.mark.parametrize(
    ("variables", "lost", "advice"),
    [
        (("AWS_ACCESS_KEY_ID", "AWS_SHARED_CREDENTIALS_FILE"), "aws", "aws sso login"),
        (("GOOGLE_OAUTH_ACCESS_TOKEN", "GOOGLE_APPLICATION_CREDENTIALS"), "gcp", "gcloud auth"),
        (("NOTHING", "GOOGLE_APPLICATION_CREDENTIALS"), "gcp", "--project"),
    ],
)
def test_a_cloud_that_cannot_be_asked_is_said_once(wire, variables, lost, advice):
    os.environ.pop(variables[0], None)
    os.environ[variables[1]] = os.devnull
    found = h100()
    [unread] = found.unread
    assert (unread.cloud, unread.region) == (lost, None) and advice in unread.why
    assert {one.cloud for one in found.offers} == {"aws", "gcp"} - {lost}


def test_a_reply_that_makes_no_sense_is_unread_and_a_fee_that_makes_none_is_null(wire):
    def garbled(call, on):
        reply = on(call)
        body = re.sub(r"<upfrontFee>[\d.]+", "<upfrontFee>0.00", reply.body)
        body = body.replace('"CurrencyCode": "USD"', '"CurrencyCode": "CNY"')
        return replace(reply, body=body.replace("startTime", "other"))

    wire.instead = garbled
    found = h100()
    bought = [one for one in found.offers if one.buy]
    assert {(one.how, one.total, one.accelerator_hourly) for one in bought} == {
        (how, None, None) for how in ("capacity-block", "training-plan")
    }
    assert [(one.region, one.how) for one in found.unread] == [(GCP, "calendar")]


def test_a_count_that_sagemaker_refuses_is_rounded_up_to_one_that_its_guide_lists(wire):
    no = refused("sagemaker", Refusal(400, "ValidationException", "Not that count."))
    wire.instead = lambda call, on: no if b'"InstanceCount": 3' in call.body else on(call)
    found = h100(24, regions=[AWS])
    assert {(one.how, one.nodes) for one in found.offers if one.buy} == {
        ("capacity-block", 3),
        ("training-plan", 4),
    }


def test_what_is_sold_out_is_not_offered_and_a_type_that_a_region_lacks_is_no_failure(wire):
    before = h100()
    zone = next(one.zone for one in before.offers if one.how == "capacity-block")
    for name in (zone, "a3-megagpu-8g", "spot"):
        inject(wire.store, "sold-out", name)
    left = {word for place in places(h100()) for word in place}
    assert left.isdisjoint((zone, "a3-megagpu-8g", "spot")) and left > WAYS - {"spot"}
    found = h100(regions=["eu-west-3"])
    assert (found.offers, found.unread, found.failed) == ([], [], False)


def test_when_nothing_fits_the_nearest_sizes_and_dates_are_offered_within_the_limits(wire):
    late = datetime.now(UTC) + timedelta(days=100)
    for keys, says in (
        ({"count": 1000}, "in place of 1000"),
        ({"days": 200}, "days in place of 200"),
        ({"start": late}, "starts before"),
    ):
        found = h100(**keys)
        bought = [one for one in found.offers if one.buy]
        assert bought and not found.unread
        assert all(one.nearest and says in one.differs[0] for one in bought)
    assert {reply.status for _, reply in wire.calls} == {200}
    assert max(one.starts for one in bought) > late - timedelta(days=50)


def test_hardware_that_has_no_search_is_said_to_be_unknown_and_not_absent():
    for name, clouds in (("v5e", ["gcp"]), ("gb200", ["aws", "gcp"])):
        found = find(name, 8, 1)
        assert (found.offers, [one.cloud for one in found.unread]) == ([], clouds)


def run(line):
    return CliRunner().invoke(app, shlex.split(line))


def test_the_table_gives_the_commands_and_a_pool_and_the_json_has_its_fields(wire):
    line = f"find h100 --count 32 --days 7 --region {AWS} --region {GCP}"
    found = json.loads(run(f"{line} --json").stdout)
    assert list(found) == ["offers", "unread"]
    fields = "cloud how machine nodes zone starts ends total accelerator_hourly buy pool"
    assert set(fields.split()) < set(found["offers"][0])
    page, bought = run(f"{line} --all").stdout, [one for one in found["offers"] if one["buy"]]
    assert bought[0]["pool"] in page and "unpriced" in page and "$0.00" not in page
    assert all(one["buy"] in page for one in bought if one["cloud"] == "aws")
    assert f"of {len(found['offers'])} offers. --all" in run(line).stdout
    assert "nearest: 16 in place" not in page and "nearest: " in run(f"{line} --days 200").stdout


def test_the_exit_status_tells_bad_input_from_no_answer(wire):
    inject(wire.store, "closed-region", AWS)
    for line, status in (
        (f"find h100 --count 8 --days 1 --region {AWS}", 1),
        ("find h100 --count 8 --days 1 --start soon", 2),
        ("find h100 --count 8 --days 1 --project a/b", 2),
        ("where h100 --region mars", 2),
    ):
        assert run(line).exception.status == status


def test_the_real_aws_cli_takes_the_commands_that_buy_and_that_list_extensions(
    judges, wire, tmp_path
):
    lines = {one.how: one.buy for one in h100(regions=[AWS]).offers if one.buy}
    plan = f"arn:aws:sagemaker:{AWS}:123456789012:training-plan/p"
    for id_, terms in (("cr-0123456789abcdef0", "capacity_block"), (plan, None)):
        ending = Reservation(id=id_, title="r", state="active", terms=terms, region=AWS)
        lines[id_] = how_to_go_on(ending, datetime.now(UTC)).split("`")[1]
    received = []

    def answer(call):
        received.append(call)
        return Reply(200, "<Response/>" if call.aws_scope[1] == "ec2" else "{}")

    with serve(answer) as url:
        env = {
            **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "dummy"),
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": url,
            "HOME": str(tmp_path),
            "PATH": os.defpath,
        }
        for line in lines.values():
            words = [judge("aws", "commands"), *shlex.split(line)[1:]]
            done = subprocess.run(words, env=env, capture_output=True, text=True, timeout=120)
            assert done.returncode == 0, done.stderr
    sent = {operation(call): call.body.decode() for call in received}
    assert {call.aws_scope[0] for call in received} == {AWS}
    assert "CapacityBlockOfferingId=cbo-" in sent["PurchaseCapacityBlock"]
    assert '"TrainingPlanOfferingId": "tpo-' in sent["CreateTrainingPlan"]
    assert "CapacityReservationId=cr-" in sent["DescribeCapacityBlockExtensionOfferings"]
    assert plan in sent["SearchTrainingPlanOfferings"]
