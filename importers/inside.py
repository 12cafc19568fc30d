"""What a live cluster's Kubernetes adds to its fleet: Kueue, JobSet, and a lost stack's teams."""

from accelfleet.clouds.errors import CloudError
from accelfleet.clouds.kubernetes import Kubernetes
from accelfleet.config.data import Json
from accelfleet.config.file.errors import FleetError
from accelfleet.config.file.loader import load
from accelfleet.config.fleet import FleetSpec
from accelfleet.importers.result import faults_of
from accelfleet.importers.source import Source
from accelfleet.importers.teams import Recovery
from accelfleet.importers.writing import as_yaml, without_blanks
from accelfleet.kinds.occupants import Occupants, marked_for, name_of, some

_UNTOLD = {
    "aws": "`access.iam_roles`, `identity` and `renamed_from`",
    "gcp": "`identity` and `renamed_from`",
}


def add_to(fleet: Json, cluster: str, kubeconfig: Json, source: Source, adopt: bool) -> None:
    """Add what runs in a cluster to a plain fleet, which is otherwise complete.

    Teams come back only with `adopt`, since `destroy` would then delete their namespaces.
    """
    found, keys = Occupants(Kubernetes(kubeconfig)), fleet["clusters"][cluster]
    try:
        if found.controller("jobset"):
            keys["jobset"] = True
        if found.has_kueue:
            keys["kueue"] = "existing"
            if spec := _parsed(fleet):
                _add_teams(fleet, spec, cluster, found, source, adopt)
    except CloudError as error:
        source.note(
            f"{error} So the fleet may lack `kueue: existing`, `jobset` and the teams that are "
            "there. Import again once `kubectl get clusterqueues,deployments -A` works."
        )


def _parsed(fleet: Json) -> FleetSpec | None:
    """None for a fleet with faults, which its importer goes on to report."""
    text = as_yaml(without_blanks(fleet))
    try:
        return load("fleet.yaml", content=text.encode(), scripts=False).fleet
    except FleetError:
        return None


def _add_teams(
    fleet: Json, spec: FleetSpec, cluster: str, found: Occupants, source: Source, adopt: bool
) -> None:
    prefix = spec.pulumi_name(cluster, spec.clusters[cluster])
    recovery = Recovery(found, prefix, spec.pools_of(cluster), source.note)
    others = [one for one in found.of("ClusterQueue") if one not in recovery.queues]
    fleets = [one for one in others if found.is_accelfleets("ClusterQueue", one)]
    if theirs := [name_of(one) for one in others if one not in fleets]:
        source.note(
            f"These ClusterQueues are not accelfleet's, and stay as they are: {some(theirs)}."
        )
    if fleets:
        owner = marked_for(fleets[0]) or "another name"
        source.note(
            f"These teams stay as they are: {some(map(name_of, fleets))}. A fleet made them, but "
            f"with {owner} as `<fleet>-<cluster>`, and this one has {prefix}. Only under that name "
            "can it take them back."
        )
    if not (recovery.queues or recovery.priorities):
        return
    teams = some(map(name_of, recovery.queues)) or f"the priorities {some(recovery.priorities)}"
    if not adopt:
        source.note(f"This fleet left queues here, for {teams}. To get them back, add --adopt.")
    elif faults := faults_of(fleet | (keys := recovery.keys(cluster))):
        where = ".".join(map(str, faults[0].path))
        source.note(
            f"The queues for {teams} stay as they are, since they make no valid fleet. "
            f"{where}: {faults[0].message} Write `teams` yourself, and `up` takes them back."
        )
    else:
        fleet.update(keys)
        source.note(
            "Any teams are read from their queues, which do not tell of "
            f"{_UNTOLD[spec.cloud_of(cluster)]}, or of quotas on other clusters. Add those."
        )
