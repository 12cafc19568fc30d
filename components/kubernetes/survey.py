"""Hold what a stack would put in the user's own cluster against what is there already."""

from collections.abc import Iterable, Iterator, Mapping

import pulumi
import yaml

from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.kubernetes import Kubernetes
from accelfleet.clouds.sessions import read_only
from accelfleet.components import inputs, own_state
from accelfleet.components.cluster import refusal, refuse, warn
from accelfleet.components.kubernetes import neighbours
from accelfleet.components.kubernetes.kueue import QueueSpecs
from accelfleet.components.kubernetes.marks import Marks
from accelfleet.components.kubernetes.their_settings import Drawback, Settings, drawbacks
from accelfleet.config.base import Problem
from accelfleet.config.data import Json, at
from accelfleet.config.file.errors import printable
from accelfleet.config.kueue import API_VERSION, TEAM_LABEL
from accelfleet.config.pending import is_known
from accelfleet.config.takeover import Takeable
from accelfleet.config.teams import Pools, Sharing
from accelfleet.kinds.common import RELEASE_TYPE
from accelfleet.kinds.occupants import Occupants, some


def upserts(kueue: str, pools: Mapping[str, Takeable]) -> bool | None:
    """`upsert_existing_objects`, for the provider of a cluster in which a lost stack may have left
    objects. Without it, pulumi-kubernetes fails to create what is there.
    """
    regained = any(pool.adopt and not pool.by_cloud_label for pool in pools.values())
    return kueue == "existing" or regained or None


def look_into(kubeconfig: pulumi.Input[str]) -> Occupants | None:
    """None in the preview of a program that has yet to make the cluster."""
    text = inputs.wait(pulumi.Output.from_input(kubeconfig).future())
    if text is None or not is_known(text):
        return None
    return Occupants(Kubernetes(yaml.safe_load(text)))


def recorded() -> list[Json] | None:
    """The stack's resources, with those that a killed run was making. None if it is unreadable."""
    return own_state.recorded(lambda _: True)


def has_release(records: list[Json] | None, name: str) -> bool:
    return any(
        one["type"] == RELEASE_TYPE and one["urn"].endswith(f"::{name}") for one in records or ()
    )


def unreadable(prefix: str, error: CloudError, *, creates: bool) -> None:
    """Stop if something would be made in a cluster that cannot be checked, and otherwise warn."""
    if creates and not read_only():
        message = (
            f"{error} What is in the cluster has to be checked before anything is made "
            "there. Deploy as one of its admins, from where its API can be reached."
        )
        raise refusal([Problem((prefix,), message)]) from None
    warn(printable(f"{prefix}: {error} So what is in the cluster was not checked."))


def lost_sight(prefix: str, program: str) -> pulumi.RunError:
    message = (
        f"Could not read the stack's state, to see whether it installed the cluster's "
        f"{program}. Check that `pulumi stack export` works."
    )
    return refusal([Problem((prefix,), message)])


class TeamsSurvey:
    """One cluster's teams and priorities, under their first names, and what the stack holds."""

    def __init__(self, prefix: str, sharing: Sharing, pools: Pools, *, mounts: bool) -> None:
        self._prefix, self._sharing, self._pools = prefix, sharing, pools
        self._records = recorded()
        self._held = {
            (one["type"].rpartition(":")[2], at(one, "inputs.metadata.name")): one
            for one in self._records or ()
            if one.get("parent", "").endswith(f":TeamQueues::{prefix}")
        }
        self._wanted = list(neighbours.names(prefix, sharing, pools, mounts=mounts))
        self._new = [key for key in self._wanted if key not in self._held]
        self._installed = has_release(self._records, f"{prefix}-kueue")

    def for_our_kueue(self, kubeconfig: pulumi.Input[str]) -> None:
        """Stop the program if installing Kueue, or making an object, would meet another's."""
        if not (self._new and (found := look_into(kubeconfig))):
            return
        try:
            if self._records is None and self._runs_our_kueue(found):
                raise lost_sight(self._prefix, "Kueue")
            if not self._installed and found.has_kueue:
                message = "The cluster has Kueue already. Add `kueue: existing`, to use that one."
                self._refuse([message])
            self._refuse(neighbours.clashes(found, self._prefix, self._pools, self._new))
        except CloudError as error:
            unreadable(self._prefix, error, creates=True)

    def for_their_kueue(self, kubeconfig: pulumi.Input[str]) -> Marks:
        """Stop the program if the cluster's Kueue cannot serve, and warn of what works worse."""
        if self._installed:
            message = (
                "This stack installed the cluster's Kueue. `kueue: existing` would uninstall it, "
                "and every queue would go with it. Remove this key."
            )
            self._refuse([message], "kueue")
        live: dict[neighbours.Key, Json] = {}
        if (self._wanted or self._records is None) and (found := look_into(kubeconfig)):
            try:
                if self._records is None and self._runs_our_kueue(found):
                    raise lost_sight(self._prefix, "Kueue")
                live = self._check(found) if self._wanted else {}
            except CloudError as error:
                unreadable(self._prefix, error, creates=bool(self._new))
        return Marks(self._prefix, self._held, live)

    def _check(self, found: Occupants) -> dict[neighbours.Key, Json]:
        """Gives the objects that the stack takes back."""
        if fault := _version_fault(found):
            self._judge([(True, fault)])
            return {}
        self._refuse(neighbours.clashes(found, self._prefix, self._pools, self._new))
        if self._sharing.members(self._pools):
            self._judge(list(self._drawbacks(found)))
        live = {key: item for key in self._new if (item := found.named(*key))}
        if live:
            warn(
                f"{self._prefix}: The stack takes back {some(map(' '.join, live))}, which are this "
                "fleet's but not in its state. The plan shows them as new, but they stay as they "
                "are, with their jobs, until `destroy`. If another stack holds them, use that one."
            )
        return live

    def _drawbacks(self, found: Occupants) -> Iterator[Drawback]:
        queues = QueueSpecs(self._sharing, self._pools)
        twice = neighbours.counted_twice(found, self._prefix, self._pools, queues.pools)
        yield from ((False, text) for text in twice)
        if not (controller := found.controller("kueue")):
            yield False, "Found no Deployment of Kueue's, so its settings were not checked."
            return
        namespaces = {}
        for team, one in self._sharing.team_outputs("kueue", self._pools).items():
            labels = at(found.named("Namespace", one.namespace), "metadata.labels") or {}
            namespaces[one.namespace] = labels | {TEAM_LABEL: team}
        yield from drawbacks(
            Settings.read(found.api, controller),
            self._sharing,
            queues,
            namespaces,
            self._prefix,
            has_jobset=bool(found.controller("jobset")),
        )

    def _judge(self, found: list[Drawback]) -> None:
        """Only a run that makes something is stopped, so the pools can always be managed."""
        stopping = [text for blocks, text in found if blocks and self._new]
        for text in (text for _, text in found if text not in stopping):
            warn(printable(f"{self._prefix}: {text}"))
        self._refuse(stopping, "kueue")

    def _refuse(self, messages: Iterable[str], *keys: str) -> None:
        refuse([Problem((self._prefix, *keys), text) for text in messages])

    def _runs_our_kueue(self, found: Occupants) -> bool:
        controller = found.controller("kueue")
        return bool(controller and Settings.read(found.api, controller).are_accelfleets)


def _version_fault(found: Occupants) -> str | None:
    if not found.has_kueue:
        return "The cluster has no Kueue. Remove `kueue: existing`, and accelfleet installs one."
    if any(found.version_of(kind) != API_VERSION for kind in ("ClusterQueue", "Cohort")):
        return f"The cluster's Kueue does not serve {API_VERSION}. Upgrade it to 0.15 or later."
    return None
