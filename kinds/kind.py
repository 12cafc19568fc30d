"""What shared code may ask of a kind. Each kind's package has one `Kind`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.needs import Needs
from accelfleet.config.data import Json
from accelfleet.config.fleet import FleetSpec
from accelfleet.kinds import service
from accelfleet.kinds.holding import Holding, Resource, Sort
from accelfleet.kinds.hosting import Hosting
from accelfleet.kinds.live import Found, Live
from accelfleet.kinds.meters import Billing
from accelfleet.kinds.stock import Stock
from accelfleet.kinds.vm import Action, Failures, Vm

if TYPE_CHECKING:
    from accelfleet.clouds.clients import Clouds, Place
    from accelfleet.clouds.reservation import Reservation
    from accelfleet.config.outputs import ClusterOutputs
    from accelfleet.kinds.sign_in import PlaneAddress, SignIn


def _nothing(*_: object) -> tuple[()]:
    return ()


def _not_offered(*_: object) -> NoReturn:
    raise CloudError("Its cloud has no call for that.")


@dataclass(frozen=True, kw_only=True, eq=False)
class Kind:
    """A kind is handed its clouds, so it loads offline. A call to a cloud raises CloudError."""

    names: Sequence[str] = ()
    """What a cluster's `kind` key calls it."""
    sorts: Sequence[Sort]
    """What it holds, each with its type token and the verdict on each edit."""
    declared: Callable[[FleetSpec, Mapping[Any, bytes] | None], Iterable[Holding]]
    """What the file asks for, given its scripts as they were read."""
    recorded: Callable[[Resource, Sort, str], Iterable[Holding]]
    """What a resource of the state, or of a step, holds. The text is its owner's first name."""
    notes: Callable[[Sequence[Holding]], Iterable[str]] | None = None
    """What a plan should say of its holdings that are new, or made again."""
    unmakeable: Callable[[Sequence[Holding]], Iterable[str]] = _nothing
    """Why its cloud would refuse to make something again, given all that a plan leaves."""
    overridden: Callable[[FleetSpec], Iterable[str]] = _nothing
    """The file's pools whose own keys are not sent, `price` among them."""
    defaults: Callable[[Holding, FleetSpec], Json] = lambda *_: {}
    """A declared holding's defaults that depend on other keys. None hides a stated default."""
    at_odds: Callable[[FleetSpec, Resource, Holding], Iterable[str]] = _nothing
    """The keys for which a refresh has recorded other machines than the file has."""
    billing: Billing = field(default_factory=Billing)
    needs: Callable[[FleetSpec], Iterable[Needs]] = _nothing
    """The plugins, tools and permissions of each of its clusters or requests."""
    hosting: Callable[[FleetSpec, str, str], Hosting] = _not_offered
    """What a job finds on a pool, given its cluster's name and its own."""
    sign_in: Callable[[FleetSpec, str, str | None, ClusterOutputs], SignIn] = _not_offered
    """A team's way in to a cluster. It never has the profile or the role that deploys the fleet."""
    address: Callable[[FleetSpec, str], PlaneAddress] = _not_offered
    """The Kubernetes cluster that is, or holds, one of the fleet's."""

    read: Callable[[Clouds, Holding], Live | None]
    """A holding's status and live size. None for a sort that is not read."""
    describe: Callable[[Clouds, Sort, Place], Json | None] = _not_offered
    """For a sort that has `created`: the cloud's own description, or None if there is none."""
    reservation: Callable[[Clouds, Holding, str], Reservation] = _not_offered
    """The one that a recorded pool or request was deployed on, given its name as it was sent."""
    find: Callable[[Clouds, set[str]], Iterable[Found]] = _nothing
    """What the clouds have that carries a stack's marks, other than these ids."""
    elsewhere: Callable[[Clouds, Holding], Iterable[str]] = _nothing
    """For a pool that is sold out: where it was tried, and which other zones sell its machine."""
    zones_selling: Callable[[Holding], list[str]] = lambda _: []
    """Where the catalog says that a pool's or request's hardware is sold, of where it may go."""
    groups: Callable[[Clouds, Place], Mapping[str, Live]] = _not_offered
    """For `in_cluster` pools: each that a cluster has, whoever made it, by its name there."""
    dropped: Callable[[Resource], Iterable[str]] = _nothing
    """Those of a cluster's groups that the stack has yet to delete."""
    with_owed: Callable[[Clouds, Resource], Resource] = lambda _, resource: resource
    """A cluster that may have such groups, with its groups as they run."""
    backups: Callable[[Clouds, Holding], Iterable[str]] = _nothing
    """The ids of the backups that the cloud took as it deleted a holding."""

    in_service: Callable[[Clouds, service.Awaited], None] = service.pool_runs
    patience: Callable[[Resource], float] = lambda _: service.BOOTING
    """Seconds to wait for that."""
    cancel: Callable[[Clouds, Holding], None] = _not_offered
    """For a holding that was seen `waiting`: give up its place in the queue."""
    stock: Callable[[Clouds, Holding], Stock] = _not_offered
    """For a declared pool or request: the earliest word on its machines, even mid-create."""
    give_back: Callable[[Clouds, Sequence[Holding]], None] = _not_offered
    """Delete declared pools or requests that found no stock. It raises Busy until all are gone."""
    release: Callable[[Clouds, Holding], None] = _not_offered
    """Begin to take every node from a recorded pool that has expired, so that none comes back."""
    unreleased: Callable[[Clouds, Holding], bool] = _not_offered
    """Whether `release` has yet to work. It only reads."""

    listed: Sort | None = None
    """The sort by which it lists nodes: a pool, a request, or a whole cluster."""
    nodes: Callable[[Clouds, Holding, Sequence[Holding]], list[Vm]] = _not_offered
    """Of a holding of that sort, given all that the holding's resource records."""
    launch_times: Callable[[Clouds, Holding, Sequence[Vm]], dict[str, str]] = lambda *_: {}
    """By id, where the list of nodes lacks them."""
    mend: Callable[[Clouds, Holding, Action, Sequence[Vm]], Failures] = _not_offered
    """Begin to replace, reboot or remove nodes of one pool."""
    upgrade: Callable[[Clouds, Holding], None] | None = None
    """Begin to bring a pool's nodes up to its control plane, where no key of the file does that."""
    keeps_node_names: bool = False
    """A machine that replaces another takes over its node in Kubernetes."""
