"""What holds for all four resources: ownership, kills, drift, retries and credentials."""

import base64
import dataclasses
import itertools
import json
import os
import subprocess
import sys

import dill
import pytest
from pulumi.dynamic.dynamic import serialize_provider

from accelfleet.clouds.errors import CloudError
from accelfleet.dynamic_providers import forecast
from support.payloads import ROLE, cluster, group, policy, queued, quota, tags
from support.world import Engine, Killed

SAGEMAKER = ["HyperPodCluster", "SchedulerPolicy", "ComputeQuota"]
STORED = ["cluster", "cluster-scheduler-config", "compute-quota", "queued-resource"]
EVERY = pytest.mark.parametrize("case", [*SAGEMAKER, "QueuedResource"], indirect=True)
TAGGED = pytest.mark.parametrize("case", SAGEMAKER, indirect=True)


class Case:
    def __init__(self, world, host, kind):
        self.world, self.kind, self.host = world, kind, host
        self.request, self.name, self.stored = {
            "HyperPodCluster": (cluster(), "train", STORED[0]),
            "SchedulerPolicy": (policy(host), "priorities", STORED[1]),
            "ComputeQuota": (quota(host), "vision", STORED[2]),
            "QueuedResource": (queued(), "sweep", STORED[3]),
        }[kind]
        self.engine = self.stack("prod")

    def stack(self, name):
        return Engine(self.kind, name, force_destroy=True)

    def objects(self):
        return {k: v for k, v in self.world.objects(self.stored).items() if k != self.host}


@pytest.fixture
def case(request, world, host):
    return Case(world, host, request.param)


@EVERY
def test_it_is_marked_stays_unchanged_and_is_destroyed(case):
    case.engine.up(case.request)
    text = json.dumps(case.objects())
    for key, value in {"project": "accelfleet", "stack": "prod", "resource": "it"}.items():
        assert f'{key}": "{value}"' in text
    assert not case.engine.refresh()
    assert case.engine.up(case.request) == "same"
    case.engine.destroy()
    assert not case.objects()


@EVERY
def test_a_strangers_object_stops_a_create_and_is_untouched(case):
    case.stack("other").up(case.request)
    case.world.settle()
    before = case.objects()
    with pytest.raises(CloudError, match=r"stack accelfleet/other. Nothing was changed.*adopt"):
        case.engine.up(case.request)
    case.engine.destroy()
    assert case.objects() == before


@EVERY
def test_a_retained_object_survives_and_its_stack_resumes_it(case):
    case.engine.up(case.request, retain=True)
    first = case.engine.id
    case.engine.destroy()
    case.world.calls.clear()
    case.engine.up(case.request)
    assert (case.engine.id, case.world.writes()) == (first, [])


@pytest.mark.long
@EVERY
@pytest.mark.parametrize("then", ["up", "up without recovery", "destroy"])
def test_a_kill_at_every_call_of_a_create_neither_doubles_nor_orphans(case, then):
    for fuse in itertools.count():
        case.world.fuse = fuse
        try:
            case.engine.submit(case.request)
        except Killed:
            pass
        else:
            break
        if then == "up without recovery":
            case.engine.pending = None
        if then != "destroy":
            case.engine.up(case.request)
            assert list(case.objects()) == [case.engine.id]
        case.engine.destroy()
        assert not case.objects()
    assert fuse >= 6


def test_a_group_added_by_a_killed_update_is_still_ours_to_remove(world):
    engine = Engine("HyperPodCluster")
    engine.up(cluster())

    def kill(operation, reply):
        if operation == "UpdateCluster":
            raise Killed
        return reply

    world.tamper = kill
    with pytest.raises(Killed):
        engine.up(cluster(group("h100"), group("extra")))
    world.tamper = lambda operation, reply: reply
    engine.up(cluster())
    assert world.objects("cluster")[engine.id]["counts"] == {"h100": 2}


@EVERY
@pytest.mark.parametrize("fault", ["throttle", "server-error", "lost-reply"])
def test_throttling_and_server_errors_are_retried_without_a_duplicate(case, fault):
    case.world.inject(fault, case.name)
    case.engine.up(case.request)
    assert list(case.objects()) == [case.engine.id]
    with case.world.store.open() as cloud:
        assert not cloud.data["faults"]


@TAGGED
def test_a_wait_outlasts_more_throttling_than_the_sdk_retries(case):
    case.engine.submit(case.request)
    for _ in range(5):
        case.world.inject("throttle", case.name)
    case.engine.gate()
    assert "ThrottlingException" in case.engine.progress[0]


@TAGGED
def test_a_new_object_that_reads_do_not_show_yet_is_not_taken_for_deleted(case):
    hidden = [True] * 3
    missing = '{"__type": "ResourceNotFound", "Message": "no"}'
    case.world.tamper = lambda operation, reply: (
        dataclasses.replace(reply, status=400, body=missing)
        if operation.startswith("Describe") and reply.status == 200 and hidden and hidden.pop()
        else reply
    )
    assert case.engine.up(case.request) == "create"
    assert not hidden


@EVERY
@pytest.mark.parametrize("refreshed", [True, False])
def test_a_deleted_object_is_made_again(case, refreshed):
    case.engine.up(case.request)
    case.world.inject("vanish", case.name)
    if refreshed:
        assert case.engine.refresh()
    assert case.engine.up(case.request) == ("create" if refreshed else "replace")
    assert list(case.objects()) == [case.engine.id]


@TAGGED
def test_refresh_writes_drift_into_state_and_up_mends_it(case):
    case.engine.up(case.request)
    before = case.engine.state["inputs"]
    case.world.inject("drift", case.name)
    assert case.engine.refresh()
    assert case.engine.state["inputs"] != before
    assert case.engine.up(case.request) == "update"
    assert not case.engine.refresh()


@TAGGED
def test_our_tags_are_mended_and_removed_and_others_are_left(case):
    many = {f"key{number}": "x" for number in range(25)}
    case.engine.up(case.request | {"Tags": tags(owner="ml", old="1", **many)})
    arn, aws = case.engine.id, case.world.aws
    aws.add_tags(ResourceArn=arn, Tags=tags(theirs="1"))
    assert not case.engine.refresh()
    aws.add_tags(ResourceArn=arn, Tags=tags(owner="someone"))
    aws.delete_tags(ResourceArn=arn, TagKeys=["accelfleet:stack"])
    assert case.engine.refresh()
    case.world.calls.clear()
    case.engine.up(case.request | {"Tags": tags(owner="ml", **many)})
    stored = case.objects()[arn]["tags"]
    assert (stored["owner"], stored["theirs"], stored["accelfleet:stack"]) == ("ml", "1", "prod")
    assert "old" not in stored
    assert set(case.world.writes()) == {"AddTags", "DeleteTags"}


@TAGGED
def test_what_another_stack_has_adopted_is_neither_taken_back_nor_deleted(case):
    case.engine.up(case.request)
    case.stack("new").up(case.request, adopt=True)
    before = case.objects()
    with pytest.raises(CloudError, match=r"now belongs to .* accelfleet/new"):
        case.engine.up(case.request)
    case.engine.destroy()
    assert case.objects() == before


@EVERY
def test_a_renamed_stack_keeps_its_objects(case):
    case.engine.up(case.request)
    case.engine.stack = "renamed"
    assert case.engine.up(case.request) == "same"
    case.engine.destroy()
    assert not case.objects()


@EVERY
def test_a_new_timeout_is_recorded_with_no_call_that_changes_anything(case):
    case.engine.up(case.request)
    case.world.calls.clear()
    assert case.engine.up(case.request, delete_timeout=1) == "update"
    assert not case.world.writes()
    with pytest.raises(CloudError, match="gave up after 1s"):
        case.engine.destroy()


@TAGGED
def test_a_new_profile_and_role_are_used_at_once_and_replace_nothing(case, tmp_path):
    case.engine.up(case.request)
    file = tmp_path / "credentials"
    file.write_text("[ops]\naws_access_key_id = OPSKEY\naws_secret_access_key = hush\n")
    os.environ["AWS_SHARED_CREDENTIALS_FILE"] = str(file)
    case.world.calls.clear()
    case.engine.access = case.engine.access | {"profile": "ops"}
    assert case.engine.up(case.request) == "update"
    assert "OPSKEY" in case.world.authorization
    case.engine.access = case.engine.access | {"role_arn": ROLE, "external_id": "word"}
    assert case.engine.up(case.request) == "update"
    assert "ExternalId=word" in case.world.sent("Sts")[0]
    assert "OPSKEY" not in case.world.authorization
    assert not case.world.writes()
    assert not any(word in json.dumps(case.engine.state) for word in ("OPSKEY", "hush", "127.0"))


@TAGGED
def test_credentials_for_another_account_are_an_error_and_not_a_deletion(case):
    case.engine.up(case.request)
    missing = '{"__type": "ResourceNotFound", "Message": "no"}'
    case.world.tamper = lambda operation, reply: (
        dataclasses.replace(reply, body=reply.body.replace("123456789012", "999999999999"))
        if operation == "Sts"
        else dataclasses.replace(reply, status=400, body=missing)
    )
    for action in (case.engine.refresh, case.engine.destroy, lambda: case.engine.up(case.request)):
        with pytest.raises(CloudError, match=r"account 123456789012.*are for 999999999999"):
            action()
    assert case.engine.state


def test_a_service_account_is_impersonated_at_the_endpoint_that_gcloud_would_use(world):
    engine = Engine("QueuedResource")
    engine.up(queued())
    engine.access = {"project": "acme", "impersonate": "deployer@acme.iam.gserviceaccount.com"}
    assert engine.up(queued()) == "update"
    assert world.sent("POST")[1].endswith(
        "deployer@acme.iam.gserviceaccount.com:generateAccessToken"
    )
    assert world.authorization == "Bearer impersonated"


def test_a_new_region_is_a_replacement_that_counts_as_a_loss(world):
    engine = Engine("HyperPodCluster")
    engine.up(cluster())
    engine.access = {"region": "us-east-2"}
    assert engine.preview(cluster()) == ("replace", ["access"])
    assert engine.forecast(cluster()).spent is None
    engine.up(cluster())
    assert [arn.split(":")[3] for arn in world.objects("cluster")] == ["us-east-2"]


@pytest.mark.filterwarnings("ignore:The load_credentials_from_file")
def test_missing_credentials_get_one_line_with_the_fix(world, tmp_path):
    del os.environ["AWS_ACCESS_KEY_ID"], os.environ["GOOGLE_OAUTH_ACCESS_TOKEN"]
    os.environ["GOOGLE_CREDENTIALS"] = str(tmp_path / "absent.json")
    with pytest.raises(CloudError, match=r"Unable to locate credentials. Sign in"):
        Engine("HyperPodCluster").up(cluster())
    with pytest.raises(CloudError, match=r"absent.json was not found.*gcloud auth"):
        Engine("QueuedResource").up(queued())


@pytest.mark.parametrize("token", forecast.TYPES)
def test_the_provider_in_state_is_an_import_path_and_nothing_more(token):
    pickled = base64.b64decode(serialize_provider(forecast.provider_of(token)))
    assert f"accelfleet.dynamic_providers.{forecast.TYPES[token]}".encode() in pickled
    assert vars(dill.loads(pickled)) == {}


@pytest.mark.parametrize(
    ("module", "other"),
    [("hyperpod_cluster", "google.cloud.tpu_v2"), ("queued_resource", "botocore")],
)
def test_one_clouds_resources_do_not_import_the_others_sdk(module, other):
    code = f"import sys, accelfleet.dynamic_providers.{module}; assert {other!r} not in sys.modules"
    subprocess.run([sys.executable, "-P", "-c", code], check=True)
