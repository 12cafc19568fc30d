"""The service account that a TPU request runs as, and what that may use."""

from dataclasses import dataclass

import pulumi
from pulumi_gcp import projects, serviceaccount, storage

from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.gcp.client import access_of
from accelfleet.components import inputs
from accelfleet.components.cluster import warn
from accelfleet.components.gcp import project
from accelfleet.config.data import Json, at, digest, without_secrets
from accelfleet.config.gcp.settings import GcpSettings, short_name
from accelfleet.config.identity import RequestIdentity
from accelfleet.config.tpu.body import with_text
from accelfleet.config.tpu.request import TpuRequestSpec
from accelfleet.dynamic_providers import process
from accelfleet.dynamic_providers.adapter import Observed
from accelfleet.dynamic_providers.ownership import NAMES, alike, records, this_stack
from accelfleet.dynamic_providers.queued_resource import (
    QueuedResourceAdapter,
    owner_in,
)
from accelfleet.dynamic_providers.tpu.matching import same_but_for_labels
from accelfleet.kinds.common import name_of
from accelfleet.kinds.tpu.holdings import REQUEST, readable_body

ROLES = ("roles/logging.logWriter", "roles/monitoring.metricWriter")
_ACCOUNT = "gcp:serviceaccount/account:Account"
_PLACE = ("parent", "queuedResourceId")


@dataclass(frozen=True)
class RequestAccount:
    email: str | None
    """None leaves it to the request, and so to Compute Engine's default."""
    ours: bool = False
    """Whether the stack makes it."""


@dataclass(frozen=True)
class RecordedAccount:
    """What the stack's state has of a request."""

    readable: bool
    exists: bool = False
    in_place: bool = False
    """It has the zone and the id that the file gives it."""
    unedited: bool = False
    account: RequestAccount = RequestAccount(None)


def recorded(name: str, request: Json) -> RecordedAccount:
    if (state := process.state(this_stack())) is None:
        return RecordedAccount(readable=False)
    requests = [one for one in records(state) if one["type"] == REQUEST.token]
    # An alias can have given it another name.
    here = [one for one in requests if all(one["inputs"].get(k) == request[k] for k in _PLACE)]
    if not (found := here or [one for one in requests if name_of(one["urn"]) == name]):
        return RecordedAccount(readable=True)
    olds, parent = found[0]["inputs"], found[0].get("parent")
    made = [
        one["inputs"]["accountId"]
        for one in state.get("resources") or []
        if one["type"] == _ACCOUNT and one.get("parent") == parent
    ]
    email = at(olds, "options.account")
    if isinstance(email, dict):  # It is encrypted.
        account = RequestAccount(None, ours=bool(made))
    else:
        account = RequestAccount(email, ours=(email or "").partition("@")[0] in made)
    body, asked = readable_body(olds), request["queuedResource"]
    if body is not olds["queuedResource"]:
        asked = with_text(asked, None)
    sent = {"queuedResource": body}
    # One that holds a program's secret cannot be compared.
    unedited = without_secrets(sent) != sent or same_but_for_labels(sent, {"queuedResource": asked})
    return RecordedAccount(True, True, bool(here), bool(here) and unedited, account)


def own_email(name: str, request: Json, gcp: GcpSettings) -> str:
    """The address of a request's own account.

    Two fleets can derive one `name`, but no two requests of a project share a zone and an id.
    """
    label = short_name(f"tpu-{name.lower()}", 24).rpartition("-")[0]
    unique = digest([name, *(request[key] for key in _PLACE)])[:12]
    domain = ".".join(reversed(gcp.project.split(":")))
    return f"{label}-{unique}@{domain}.iam.gserviceaccount.com"


def choose(
    name: str, spec: TpuRequestSpec, request: Json, gcp: GcpSettings, old: RecordedAccount
) -> RequestAccount:
    """A request that runs as another account keeps it until it is edited or has an `identity`.

    So one that is preempted comes back with the access that its job has been using.
    """
    if not spec.wants_account():
        return RequestAccount(None)
    own = RequestAccount(own_email(name, request, gcp), ours=True)
    if old.in_place and (old.account.ours or old.account.email == own.email):
        return RequestAccount(old.account.email or own.email, ours=True)
    if not old.in_place and (found := _of_live(name, spec, request, gcp, own, old.readable)):
        return found
    if spec.identity or old.account.ours or not old.exists:
        return own
    if old.unedited:
        return old.account
    warn(
        f"TPU request {name} is made again, and then runs as an account of its own, which can "
        "only write logs and metrics. Name the buckets that its job uses in `identity`."
    )
    return own


def _of_live(
    name: str,
    spec: TpuRequestSpec,
    request: Json,
    gcp: GcpSettings,
    own: RequestAccount,
    unheld: bool,
) -> RequestAccount | None:
    """The account of the request that the cloud has. `unheld`: the state certainly lacks it."""
    asked = dict(zip(NAMES, (pulumi.get_project(), pulumi.get_stack(), name), strict=True))
    adapter = QueuedResourceAdapter(
        request | {"access": vars(access_of(gcp)), "owner": asked, "options": {}}
    )
    live = _found(adapter, spec.adopt)
    if live is None or live.deleting:
        return None
    if unheld and not (spec.adopt or alike(owner_in(live) or {}, asked, NAMES)):
        return RequestAccount(
            None
        )  # The request is refused, and its owner's account must gain nothing.
    accounts = adapter.runs_as(live)
    if spec.identity or accounts <= {own.email}:
        return own
    if len(accounts) > 1:
        raise pulumi.RunError(
            f"The nodes of {live.id} run as different accounts. Give each its `service_account`."
        )
    return RequestAccount(accounts.pop() or None)


def _found(adapter: QueuedResourceAdapter, needed: bool) -> Observed | None:
    try:
        return adapter.find()
    except CloudError as error:
        if needed:
            raise pulumi.RunError(f"Cannot adopt TPU request {adapter.name}: {error}") from None
        return None


def make(
    name: str, email: str, spec: TpuRequestSpec, gcp: GcpSettings, opts: pulumi.ResourceOptions
) -> list[pulumi.Resource]:
    """The account and its grants, which must exist for as long as the request does."""
    id_ = email.partition("@")[0]
    api = project.once_usable(project.enable_apis(name, ["iam"], gcp, opts), gcp)
    # A request that moves has another account, and a retained one must keep its old grants.
    child = f"{name}/{id_}"
    account = serviceaccount.Account(
        child,
        account_id=id_,
        project=gcp.project,
        display_name=f"TPU request {name}"[:100],
        create_ignore_already_exists=True,  # A retained request's, or one from a killed `up`.
        opts=opts.merge(
            pulumi.ResourceOptions(depends_on=api, retain_on_delete=spec.retain or None)
        ),
    )
    # With `retain_on_delete`, a grant that is taken out of `identity` would stay too.
    with_account = opts.merge(pulumi.ResourceOptions(deleted_with=account if spec.retain else None))
    identity = spec.identity or RequestIdentity()
    made: list[pulumi.Resource] = [
        projects.IAMMember(
            f"{child}/{role}",
            project=gcp.project,
            role=role,
            member=account.member,
            opts=with_account,
        )
        for role in sorted({*ROLES, *identity.google_roles})
    ]
    for url, writes in identity.buckets().items():
        role = "roles/storage.objectUser" if writes else "roles/storage.objectViewer"
        bucket = pulumi.Output.from_input(inputs.current().linked(url))
        # With the role in its name, a new grant is made before the old one goes.
        grant = storage.BucketIAMMember(
            f"{child}/{inputs.in_a_name(url).removeprefix('gs://')}/{role}",
            bucket=bucket.apply(lambda known: known.removeprefix("gs://")),
            role=role,
            member=account.member,
            opts=with_account,
        )
        made.append(grant)
    return [account, *made]
