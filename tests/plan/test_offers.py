"""The decisions of `find`, with no cloud: what it asks, and what it makes of an answer."""

from dataclasses import replace
from datetime import UTC, date, datetime, timedelta, timezone
from itertools import product

import pytest
import yaml

from accelfleet.catalog import accelerators, ec2, gce, tpu
from accelfleet.catalog.machine import HardwareError
from accelfleet.clouds.offers import Quote, Stretch
from accelfleet.config.file.loader import parse_fleet
from accelfleet.plan import inquiries
from accelfleet.plan.offers import arranged, offers_of
from accelfleet.plan.pasted import BLOCK_ID, PLAN_ARN
from accelfleet.plan.wanted import want
from accelfleet.plan.where import BadSearch, where
from accelfleet.sandbox.aws.wire import model

NOW, DAY = datetime(2031, 5, 1, 9, tzinfo=UTC), timedelta(days=1)
BOTH = ("us-east-2", "us-central1")


def wanted(name="h100", count=32, days=10, start=None, regions=BOTH):
    return want(name, count, days, start, regions, NOW)


def avenue(one, how):
    return next(each for each in inquiries.avenues(one) if each.how == how)


def asked(*arguments, **keys):
    one = wanted(*arguments, **keys)
    found = (inquiries.exact(one, each) for each in inquiries.avenues(one))
    return {(each.how, each.machine): (each.size, each.days) for each in found if each}


def test_each_family_is_asked_for_its_largest_machine_that_the_count_fills():
    assert asked(count=20, days=15) == {
        ("capacity-block", "p5.48xlarge"): (3, 21),
        ("training-plan", "ml.p5.48xlarge"): (3, 15),
        ("spot", "p5.48xlarge"): (3, 15),
        **dict.fromkeys(product(("calendar", "spot"), ("a3-highgpu-8g", "a3-megagpu-8g")), (3, 15)),
    }
    few = asked(count=2, days=7)
    assert few["capacity-block", "p5.4xlarge"] == (2, 7)
    assert few["flex-start", "a3-highgpu-2g"] == few["calendar", "a3-highgpu-8g"] == (1, 7)


@pytest.mark.parametrize(
    ("how", "most", "longest", "ahead"),
    [("capacity-block", 64, 182, 56), ("training-plan", 256, 182, 56), ("calendar", 80, 90, 60)],
)
def test_no_search_passes_a_limit_and_the_nearest_starts_at_it(how, most, longest, ahead):
    def sizes(**keys):
        one = wanted(**keys)
        way = avenue(one, how)
        later = [each for n in (1, 2, 3) for each in inquiries.nearer(one, way, n)]
        for each in later:
            assert 1 <= each.size <= most and 1 <= each.days <= longest
            assert NOW <= each.earliest <= NOW + ahead * DAY
        return bool(inquiries.exact(one, way)), (later[0].size, later[0].days)

    assert sizes(count=8 * most, days=longest, start=NOW + ahead * DAY)[0]
    assert sizes(count=8 * most + 1) == (False, (most, 10))
    assert sizes(days=longest + 1) == (False, (4, longest))
    assert sizes(start=NOW + (ahead + 1) * DAY) == (False, (4, 10))
    assert sizes(count=8, days=1) == (True, (1, 1))


@pytest.mark.parametrize(
    ("name", "count", "chips"),
    [("v6e", 1, 1), ("v5p", 1, 4), ("v6e", 33, 64), ("v5p-128", 65, 128), ("ironwood", 900, 1024)],
)
def test_tpus_are_reserved_in_the_sizes_that_google_lists(name, count, chips):
    assert list(asked(name, count).values()) == [(chips, 10)]


def test_google_is_asked_only_for_starts_that_can_still_be_bought():
    for name, hours in (("h100", 87), ("v6e", 6)):
        one = wanted(name)
        assert inquiries.exact(one, avenue(one, "calendar")).earliest > NOW + hours * DAY / 24


def test_the_types_of_training_plans_are_those_of_the_model_less_the_ultraserver():
    listed = set(model("sagemaker").shape_for("ReservedCapacityInstanceType").enum)
    assert listed - {"ml.p6e-gb200.36xlarge"} == inquiries.PLAN_TYPES


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ({"count": 0}, "from 1 to"),
        ({"count": 10**30}, "from 1 to"),
        ({"days": 1.5}, "whole number"),
        ({"start": "next week"}, "such as 2031-05-08"),
        ({"start": "2031-02-30"}, "not a date"),
        ({"start": "2031-05-09T09:00"}, "no offset"),
        ({"start": date(2031, 4, 29)}, "in the past"),
        ({"start": "0001-01-01T00:00+23:00"}, "in the past"),
        ({"start": "9999-12-31"}, "ten years"),
        ({"regions": ["us-wets-2"]}, "Did you mean 'us-west-2'"),
        ({"regions": ["us-central1/../x"]}, "not a region"),
        ({"name": "v6e", "regions": ["us-east-1"]}, "Only Google Cloud sells v6e"),
        ({"name": "h1000"}, "Did you mean 'h100'"),
    ],
)
def test_bad_input_is_told_its_fix(keys, says):
    with pytest.raises((BadSearch, HardwareError), match=says):
        wanted(**keys)


def test_a_start_is_kept_in_utc_and_today_means_now():
    assert wanted(start="2031-05-01").start == NOW
    start = wanted(start=datetime(2031, 5, 3, 1, tzinfo=timezone(timedelta(hours=2)))).start
    assert start.isoformat() == "2031-05-02T23:00:00+00:00"


def block(*parts, dollars=None, one=None):
    one = one or wanted()
    stretches = tuple(Stretch(z, n, NOW + a * DAY, NOW + b * DAY) for z, n, a, b in parts)
    quote = Quote(stretches=stretches, dollars=dollars, buy=("aws", "$(x) y"))
    [offer] = offers_of(one, avenue(one, "capacity-block"), [quote])
    return offer


def test_the_hourly_price_counts_only_the_hours_that_are_held():
    offer = block(("a", 4, 1, 6), ("b", 4, 8, 13), dollars=32 * 240 * 3)
    assert (offer.accelerator_hourly, offer.ends, offer.nearest) == (3, NOW + 13 * DAY, True)
    assert "b from 2031-05-09 09:00 UTC" in offer.differs[0]
    assert yaml.safe_load(offer.pool)["h100"]["price"] == 24
    assert offer.buy == "aws '$(x) y'"
    [usual] = [o for o in where("p5.48xlarge", "aws", ["us-east-2"]) if o.service == "ec2"]
    assert offer.on_demand_hourly == usual.accelerator_hourly


def test_an_unknown_price_is_null_and_comes_last_among_those_that_start_together():
    prices = [(2, 10), (1, None), (1, 9000), (1, 8000)]
    offers = [block(("a", 4, day, day + 10), dollars=fee) for day, fee in prices]
    assert [one.total for one in arranged(offers * 2)] == [8000, 9000, None, 10]
    assert offers[1].accelerator_hourly is None
    assert "price" not in yaml.safe_load(offers[1].pool)["h100"]


def test_what_falls_short_is_marked_and_is_kept_only_if_nothing_fits():
    one = wanted(start=NOW + DAY)
    parts = [("a", 2, 1, 11), ("a", 4, 1, 6), ("a", 4, 0, 10), ("a", 5, 1, 15)]
    *short, more = [block(part, one=one) for part in parts]
    assert [each.differs for each in (*short, more)] == [
        ["16 in place of 32"],
        ["5 days in place of 10"],
        ["starts before 2031-05-02 09:00 UTC"],
        ["40 in place of 32", "14 days in place of 10"],
    ]
    assert [each.nearest for each in arranged(short)] == [True] * 3
    assert arranged([*short, more]) == [more]


def test_a_zone_cannot_add_a_key_to_the_pool():
    zone = "a\n  protect: true"
    assert yaml.safe_load(block((zone, 4, 1, 11)).pool)["h100"]["zone"] == zone


def test_every_pool_is_valid_once_its_id_is_filled_in():
    models = {accelerators.model(m) for m in ec2.machines()}
    models |= {*gce.GPUS, *(one.name for one in tpu.GENERATIONS)}
    names = [*sorted(filter(None, models)), "g6f.large", "m6i.large", "n2-standard-8"]
    names += ["v5p-4x4x12", "v5p-4x4x16", "v6e-8", "ct6e-standard-8t", "ct6e-standard-4t"]
    seen = set()
    for name in names:
        named = wanted(name, days=3, regions=())
        for count in (1, 24, 2048) if named.generation else (1, 100):
            one = replace(named, count=count)
            for way in {(w.how, w.machine): w for w in inquiries.avenues(one)}.values():
                size = (inquiries.exact(one, way) or inquiries.nearer(one, way, 1)[0]).size
                if (key := (way.how, way.machine, way.each, size, one.slice)) not in seen:
                    seen.add(key)
                    _validate(one, way, size)
    assert len({how for how, *_ in seen}) == 5


def _validate(one, way, size):
    zone = way.region + ("a" if way.cloud == "aws" else "-a")
    stretch = Stretch(zone, size, NOW, NOW + 3 * DAY)
    quote = Quote(stretches=(stretch,), dollars=size * 72, score=1, reservation="r")
    [offer] = offers_of(one, way, [quote])
    text = offer.pool.replace(BLOCK_ID, "cr-0123456789abcdef0")
    text = text.replace(PLAN_ARN, f"arn:aws:sagemaker:{way.region}:123456789012:training-plan/p")
    kind, pools = text.partition("of kind ")[2].split()[0], yaml.safe_load(text)
    home = {"region": way.region} if way.cloud == "aws" else {"project": "acme-ml", "zone": zone}
    clusters = {"c": {"kind": kind, "pools": pools}}
    fleet = parse_fleet({"name": "f", way.cloud: home, "clusters": clusters})
    pool = fleet.pools()["c"][next(iter(pools))]
    assert pool.machine == offer.machine
    assert pool.nodes.max == offer.nodes or (one.slice and 0 < pool.nodes.max < offer.nodes)


def test_where_takes_a_cloud_and_regions():
    every = where("h100")
    assert where("h100", "gcp") == [one for one in every if one.cloud == "gcp"] != []
    assert {one.region for one in where("h100", regions=BOTH)} == set(BOTH)
    for cloud, regions, says in (("azure", (), "aws or gcp"), ("gcp", BOTH, "region of aws")):
        with pytest.raises(BadSearch, match=says):
            where("h100", cloud, regions)
