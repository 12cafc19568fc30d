"""Who we act as on Google Cloud, and the calls that we make."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any
from urllib.parse import urlencode

from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.sessions import SESSIONS, Environment, environment, read_only
from accelfleet.clouds.threads import AT_ONCE
from accelfleet.config.data import Json
from accelfleet.config.gcp.settings import GcpSettings

SIGN_IN = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
IMPERSONATE = "generateAccessToken"
"""The call by which one acts as a service account."""

_GOOGLE = ("GOOGLE_", "GCLOUD_", "CLOUDSDK_")
_PROJECT_VARIABLES = (
    "GOOGLE_PROJECT",
    "GOOGLE_CLOUD_PROJECT",
    "GCLOUD_PROJECT",
    "CLOUDSDK_CORE_PROJECT",
)
_CLOUD_PLATFORM = ["https://www.googleapis.com/auth/cloud-platform"]
_VERBS = {"GET": "read", "DELETE": "delete"}
_TIMEOUT = 60


class GoogleError(CloudError):
    """Google answered, and refused."""

    __module__ = "builtins"  # As for CloudError.

    def __init__(self, message: str, status: int, reasons: frozenset[str], cause: str = "") -> None:
        super().__init__(message, cause=cause, code=str(status))
        self.status, self.reasons = status, reasons

    @property
    def api_is_off(self) -> bool:
        return not self.reasons.isdisjoint(("SERVICE_DISABLED", "accessNotConfigured"))


class NotSignedIn(CloudError):
    """There are no usable credentials, so Pulumi's provider can change nothing either."""

    __module__ = "builtins"


@dataclass(frozen=True)
class GcpAccess:
    """The same project and service account as the stack's Google provider."""

    project: str
    impersonate: str | None = None

    def client(self) -> Any:
        """A shared Cloud TPU client."""
        with SESSIONS:
            return _tpu_client(self, environment(*_GOOGLE))

    def credentials(self) -> Any:
        """Like Pulumi's provider, leave out a user's quota project.

        With it, Google would ask whether each API is on in that project, and not in the fleet's.
        """
        credentials = _google_credentials()
        if getattr(credentials, "quota_project_id", None):
            credentials = credentials.with_quota_project(None)
        named = None if read_only() else self.impersonate
        if account := named or os.environ.get("GOOGLE_IMPERSONATE_SERVICE_ACCOUNT"):
            return _impersonated(credentials, account)
        return credentials

    def sign_in(self) -> None:
        """Get a token now, or raise NotSignedIn. Calls made side by side would each get one."""
        from google.auth.exceptions import GoogleAuthError
        from google.auth.transport.requests import Request

        try:
            with SESSIONS:
                credentials = _google_session(self, False, environment(*_GOOGLE)).credentials
            if not credentials.valid:
                credentials.refresh(Request())
        except (GoogleAuthError, OSError, ValueError) as error:
            cause = str(error.args[0] if isinstance(error, GoogleAuthError) else error).rstrip(".")
            raise NotSignedIn(f"{cause}. {SIGN_IN}", cause=cause) from None

    def get(self, api: str, path: str) -> Any:
        """One object of another Google API, or None if there is no such object."""
        return self.call("GET", api, path)

    def call(self, method: str, api: str, path: str, body: Json | None = None) -> Any:
        """The reply's JSON, or None if there is no such object. Any other failure is a CloudError.

        `path` starts with the API's version, as in `v1/projects/…`, except on `compute`.
        """
        from google.auth.exceptions import GoogleAuthError

        failed = f"Could not {_VERBS.get(method, 'call')} {path.partition('?')[0]}"
        try:
            with SESSIONS:
                session = _google_session(self, api == "cloudquotas", environment(*_GOOGLE))
            url = f"{_endpoint(api)}/{path}"
            reply = session.request(method, url, json=body, timeout=_TIMEOUT)
            if reply.ok:
                return reply.json() if reply.content else {}
        except GoogleAuthError as error:
            cause, call = str(error).rstrip("."), getattr(error.__cause__, "call", "")
            raise NotSignedIn(f"{failed}: {cause}. {SIGN_IN}", cause=cause, call=call) from None
        except (OSError, ValueError) as error:
            raise CloudError(f"{failed}: {error}", cause=str(error)) from None
        if reply.status_code == 404:
            return None
        raise _refusal(failed, reply.status_code, reply.text)

    def pages(self, api: str, path: str, method: str = "GET", **query: Any) -> Iterator[Json]:
        """Each page of a list. There is none if its parent does not exist."""
        while True:
            page = self.call(method, api, f"{path}?{urlencode(query)}" if query else path)
            if page is None:
                return
            yield page
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    def listed(self, api: str, path: str, key: str, method: str = "GET", **query: Any) -> list[Any]:
        """What every page of a list holds under `key`."""
        pages = self.pages(api, path, method, **query)
        return [item for page in pages for item in page.get(key, [])]


def access_of(gcp: GcpSettings) -> GcpAccess:
    return GcpAccess(gcp.project, gcp.impersonate)


def default_project() -> str | None:
    """The project of the environment, of gcloud's settings or of the default credentials."""
    import google.auth
    from google.auth.exceptions import GoogleAuthError

    if named := next(filter(None, map(os.environ.get, _PROJECT_VARIABLES)), None):
        return named
    try:
        credentials, project = google.auth.default(_CLOUD_PLATFORM)
    except GoogleAuthError:
        return None
    return project or getattr(credentials, "quota_project_id", None)


def _refusal(failed: str, status: int, text: str) -> GoogleError:
    """The error for a failed reply.

    Older APIs give their reasons in `errors`, and newer ones in `details`.
    """
    try:
        error = json.loads(text)["error"]
        message, parts = error["message"], [*error.get("details", []), *error.get("errors", [])]
    except (ValueError, KeyError, TypeError):
        message, parts = f"HTTP {status} {text[:200]}", []
    reasons = frozenset(part["reason"] for part in parts if "reason" in part)
    advice = f" {SIGN_IN}" if status == 401 else ""
    return GoogleError(f"{failed}: {message}{advice}", status, reasons, message)


@cache
def _google_session(access: GcpAccess, quota_project: bool, variables: Environment) -> Any:
    """A session that is signed in.

    With `quota_project`, its calls name the fleet's project as the one whose quota they use.
    """
    from google.auth.transport.requests import AuthorizedSession
    from requests.adapters import HTTPAdapter
    from urllib3 import Retry

    # A POST is not repeated. The last reply is kept, since it holds Google's cause.
    passing = (429, 500, 502, 503, 504)
    retry = Retry(4, status_forcelist=passing, backoff_factor=0.5, raise_on_status=False)
    session = AuthorizedSession(access.credentials())
    if quota_project:
        session.headers["x-goog-user-project"] = access.project
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry, pool_maxsize=AT_ONCE))
    return session


@cache
def _tpu_client(access: GcpAccess, variables: Environment) -> Any:
    from google.cloud import tpu_v2

    credentials = access.credentials()
    options = {"api_endpoint": _endpoint("tpu")}
    return tpu_v2.TpuClient(transport="rest", credentials=credentials, client_options=options)


def _endpoint(api: str) -> str:
    """An API's address, as gcloud's variables write it: Compute Engine's alone holds the
    version.
    """
    override = os.environ.get(f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{api.upper()}")
    root = "/compute/v1" if api == "compute" else ""
    return (override or f"https://{api}.googleapis.com{root}").rstrip("/")


def _impersonated(source: Any, account: str) -> Any:
    """Credentials for an impersonated account.

    google-auth's own class takes fewer endpoints than gcloud's variable may name.
    """
    from google.auth.exceptions import RefreshError
    from google.auth.transport.requests import AuthorizedSession
    from google.oauth2.credentials import Credentials

    url = f"{_endpoint('iamcredentials')}/v1/projects/-/serviceAccounts/{account}"

    def renew(_request: object, scopes: list[str]) -> tuple[str, datetime]:
        with AuthorizedSession(source) as session:
            reply = session.post(f"{url}:{IMPERSONATE}", json={"scope": scopes})
        if not reply.ok:
            cause = f"Cannot act as {account}: {reply.text}"
            raise RefreshError(cause) from CloudError(cause, call=IMPERSONATE)
        expiry = datetime.fromisoformat(reply.json()["expireTime"])
        return reply.json()["accessToken"], expiry.replace(tzinfo=None)

    return Credentials(None, scopes=_CLOUD_PLATFORM, refresh_handler=renew)


def _google_credentials() -> Any:
    """Look where Pulumi's Google provider looks, in its order, so that both are one identity."""
    import google.auth
    from google.oauth2.credentials import Credentials

    if token := os.environ.get("GOOGLE_OAUTH_ACCESS_TOKEN"):
        return Credentials(token)
    for variable in ("GOOGLE_CREDENTIALS", "GOOGLE_CLOUD_KEYFILE_JSON", "GCLOUD_KEYFILE_JSON"):
        key = os.environ.get(variable, "").strip()
        if key.startswith("{"):
            return google.auth.load_credentials_from_dict(json.loads(key), _CLOUD_PLATFORM)[0]
        if key:
            return google.auth.load_credentials_from_file(key, _CLOUD_PLATFORM)[0]
    return google.auth.default(_CLOUD_PLATFORM)[0]
