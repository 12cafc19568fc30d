"""The volumes that users have claimed in a cluster, which outlast it unless they go first."""

from collections.abc import Collection, Iterator

from accelfleet.clouds.errors import CloudError
from accelfleet.config.data import at
from accelfleet.deploy.clusters import kubernetes_of
from accelfleet.deploy.engine.state import State
from accelfleet.plan.cost import listed

_BILLED = ("ebs.csi.aws.com", "pd.csi.storage.gke.io", "filestore.csi.storage.gke.io")


def notes(state: State, going: Collection[str]) -> Iterator[str]:
    """What becomes of the claimed volumes of each cluster whose control plane is among `going`."""
    ending = {h.name for r, h in state.held if r.urn in going and h.sort.created and not h.cluster}
    ending &= {h.name for h in state.holdings if h.sort.role == "cluster" and not h.retained}
    namespaces = {
        (one.cluster, at(resource.inputs, "metadata.name"))
        for resource, one in state.held
        if one.sort.role == "team" and resource.urn in going
    }
    for name, api in kubernetes_of(state).items():
        if name not in ending:
            continue
        try:
            volumes = api.listed("v1", "persistentvolumes")
        except CloudError as error:
            yield f"Volumes that were claimed in {name} may stay, and be billed. {error}"
            continue
        fates: dict[bool, list[str]] = {True: [], False: []}
        for spec in (one["spec"] for one in volumes if at(one, "spec.csi.driver") in _BILLED):
            claim, id_ = spec.get("claimRef", {}), spec["csi"]["volumeHandle"].rpartition("/")[2]
            goes = (name, claim.get("namespace")) in namespaces
            goes &= spec.get("persistentVolumeReclaimPolicy") == "Delete"
            owner = f"{claim['namespace']}/{claim['name']}" if claim else "no claim"
            fates[goes].append(f"{id_} ({owner}, {at(spec, 'capacity.storage')})")
        if fates[True]:
            yield f"These volumes of {name} are deleted with their teams: {listed(fates[True])}."
        if fates[False]:
            yield (
                f"These volumes of {name} stay, and are billed: {listed(fates[False])}. To have "
                "them go, delete their claims first."
            )
