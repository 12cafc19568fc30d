"""The general call to Google's APIs, against a loopback server."""

import json

import pytest
from google.oauth2.credentials import Credentials

from accelfleet.clouds.gcp import client
from accelfleet.clouds.gcp.client import GcpAccess, GoogleError
from accelfleet.sandbox.server import Reply, serve

ACCESS = GcpAccess("acme-ml")


@pytest.fixture
def google(monkeypatch):
    """The replies to give, in order, and the requests that came."""
    replies, requests = [], []
    user = Credentials("dummy", quota_project_id="elsewhere")
    monkeypatch.setattr(client, "_google_credentials", lambda: user)
    with serve(lambda request: requests.append(request) or replies.pop(0)) as url:
        for api in ("CONTAINER", "CLOUDQUOTAS"):
            monkeypatch.setenv(f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{api}", url)
        yield replies, requests


def test_a_read_is_tried_again_and_a_post_is_not(google):
    replies, requests = google
    busy = Reply(503, json.dumps({"error": {"message": "Try later."}}))
    replies += [busy, Reply(404, "{}"), busy, Reply(400, "<html>")]
    assert ACCESS.get("container", "v1/a") is None
    with pytest.raises(GoogleError, match=r"^Could not call v1/b: Try later\.$"):
        ACCESS.call("POST", "container", "v1/b", {"nodeCount": 1})
    with pytest.raises(GoogleError, match="Could not delete v1/c: HTTP 400"):
        ACCESS.call("DELETE", "container", "v1/c")
    assert [each.method for each in requests] == ["GET", "GET", "POST", "DELETE"]


def test_the_api_that_needs_a_quota_project_gets_the_fleets_and_never_the_users(google):
    replies, requests = google
    replies += [Reply(200, "{}")] * 2
    for api in ("container", "cloudquotas"):
        ACCESS.get(api, "v1/a")
    assert [each.headers.get("x-goog-user-project") for each in requests] == [None, "acme-ml"]
