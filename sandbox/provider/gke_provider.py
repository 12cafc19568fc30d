"""What pulumi-gcp sends to GKE, after hashicorp/terraform-provider-google-beta at 93c65b2."""

from accelfleet.sandbox.calls import Refusal
from accelfleet.sandbox.gcp import gke_objects as objects
from accelfleet.sandbox.gcp.gke_objects import CLUSTER, KIND, POOL
from accelfleet.sandbox.provider import contents
from accelfleet.sandbox.provider.resource_types import Backing, Properties, ProviderSide, dig, put
from accelfleet.sandbox.store import FakeCloud

DELETED = "gke-deleted"
_SENT = (
    *objects.IN_PLACE,
    "bootDisk",
    "confidentialNodes",
    "containerdConfig",
    "diskSizeGb",
    "diskType",
    "fastSocket",
    "gcfsConfig",
    "gvnic",
    "imageType",
    "kubeletConfig",
    "linuxNodeConfig",
    "loggingVariant",
    "machineType",
    "resourceLabels",
    "storagePools",
    "workloadMetadataConfig",
)
"""The parts of `nodeConfig` that `nodePoolNodeConfigUpdate` sends. It drops any other change."""
_ADDRESS = ("controlPlaneEndpointsConfig", "endpoint", "masterAuth")
_AUTOSCALERS_MOST = ("autoscaling.maxNodeCount", "autoscaling.totalMaxNodeCount")
_CLIENTS = "gpuSharingConfig.maxSharedClientsPerGpu"
_AT_REST = ("RUNNING", "RUNNING_WITH_ERROR", "ERROR")


class _Cluster(Backing):
    name_input = "name"

    def create(self, cloud: FakeCloud, new: ProviderSide) -> None:
        if new.id in cloud.objects(KIND):
            raise Refusal(409, "ALREADY_EXISTS", f"Already exists: {new.id}.")
        cloud.objects(DELETED).pop(new.id, None)
        cloud.objects(KIND)[new.id] = made = objects.cluster_from(new)
        if "minMasterVersion" not in new.state:
            channel = dig(new.state, "releaseChannel.channel")
            made["currentMasterVersion"] = objects.CHANNELS.get(channel, objects.VERSION)

    def read(self, cloud: FakeCloud, resource: ProviderSide) -> Properties | None:
        if resource.id in cloud.objects(DELETED):
            return None
        item = cloud.objects(KIND).get(resource.id, {})
        return {key: item[key] for key in _ADDRESS if key in item}

    def update(self, cloud: FakeCloud, old: ProviderSide, new: ProviderSide) -> None:
        if old.id not in cloud.objects(KIND):
            raise objects.missing(old.id)
        live, wanted = objects.cluster(cloud, old.id), objects.cluster_from(new)
        if live["shieldedNodes"] != wanted["shieldedNodes"]:
            for path in objects.pools(cloud, f"{old.id}/"):
                objects.renew(cloud, objects.stored_pool(cloud, path))
        # A minimum version only ever raises the control plane's. Nodes follow in their own time.
        versions = [side["currentMasterVersion"] for side in (live, wanted)]
        newest = max(versions, key=_numbers) if "minMasterVersion" in new.state else versions[0]
        cloud.objects(KIND)[old.id] |= wanted | {"currentMasterVersion": newest}

    def delete(self, cloud: FakeCloud, old: ProviderSide) -> None:
        for path in objects.pools(cloud, f"{old.id}/"):
            objects.delete_pool(cloud, path, at_once=True)
        cloud.objects(KIND).pop(old.id, None)
        cloud.objects(DELETED)[old.id] = {}
        contents.forget_cluster(cloud, old.id.rpartition("/")[2])


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.replace("-gke", "").split(".") if part.isdecimal()]


def _check_skew(cloud: FakeCloud, pool: str, version: str) -> None:
    plane = objects.cluster(cloud, pool.partition("/nodePools/")[0])["currentMasterVersion"]
    if not 0 <= _numbers(plane)[1] - _numbers(version)[1] <= 2:
        message = f"Node version {version} is not supported with master version {plane}."
        raise Refusal(400, "INVALID_ARGUMENT", message)


def _node_config(config: Properties) -> Properties:
    """The API's `config` in the provider's words."""
    renamed = ("accelerators", "gpuDirectConfig", "taints")
    given = {key: value for key, value in config.items() if key not in renamed}
    given["gpudirectStrategy"] = dig(config, "gpuDirectConfig.gpuDirectStrategy")
    given["guestAccelerators"] = [
        {key: value for key, value in card.items() if not key.startswith("accelerator")}
        | {"count": int(card["acceleratorCount"]), "type": card["acceleratorType"]}
        for card in config.get("accelerators", [])
    ]
    for card in given["guestAccelerators"]:
        if clients := dig(card, _CLIENTS):
            card |= put(card, _CLIENTS, int(clients))
    if tier := dig(given.pop("loggingConfig", None), "variantConfig.variant"):
        given["loggingVariant"] = tier
    return {key: value for key, value in given.items() if value}


class _NodePool(Backing):
    name_input = "name"
    read_back = (
        *("nodeCount", "initialNodeCount", "placementPolicy.type", "nodeConfig.machineType"),
        *_AUTOSCALERS_MOST,
    )

    def create(self, cloud: FakeCloud, new: ProviderSide) -> None:
        if new.id in cloud.objects(KIND):
            raise Refusal(409, "ALREADY_EXISTS", f"resource - {new.id} - already exists")
        if (parent := new.id.partition("/nodePools/")[0]) in cloud.objects(DELETED):
            raise objects.missing(parent)
        pool = cloud.objects(KIND)[new.id] = objects.pool_from(cloud, new)
        objects.check_exclusion(cloud, new.id, pool)
        _check_skew(cloud, new.id, pool["version"])
        if objects.name_of(pool).struck(cloud, "fail-create"):
            objects.trouble(pool, "ERROR", "UNKNOWN", "An internal error has occurred.")
        objects.launch(cloud, pool)

    def imported(self, cloud: FakeCloud, id_: str) -> Properties | None:
        """The provider records the cluster by its name, and only those taints that it knew."""
        if (pool := objects.pools(cloud, id_).get(id_)) is None:
            return None
        _, project, _, location, _, cluster, *_ = id_.split("/")
        same = ("name", "version", "initialNodeCount", "placementPolicy", "queuedProvisioning")
        found = {key: pool.get(key) for key in (*same, "networkConfig", "upgradeSettings")}
        scaling = dict(pool.get("autoscaling", {}))
        if "management" in pool:
            found["management"] = {"autoRepair": False, "autoUpgrade": False} | pool["management"]
        found |= {
            "project": project,
            "location": location,
            "cluster": cluster,
            "nodeLocations": pool.get("locations"),
            "nodeCount": objects.size(cloud, pool),
            "autoscaling": scaling if scaling.pop("enabled", False) else None,
            "maxPodsPerNode": int(dig(pool, "maxPodsConstraint.maxPodsPerNode") or 0),
            "nodeConfig": _node_config(pool["config"]),
        }
        return {key: value for key, value in found.items() if value}

    def creating(self, cloud: FakeCloud, new: ProviderSide) -> bool:
        pool = cloud.objects(KIND).get(new.id, {})
        return pool.get("status") == "PROVISIONING" and bool(pool.get("steps"))

    def unsettled(self, cloud: FakeCloud, resource: ProviderSide) -> str | None:
        pool = cloud.objects(KIND).get(resource.id)
        if pool is None or pool["status"] in _AT_REST:
            return None
        message = pool.get("statusMessage", "")
        return f'NodePool "{resource.id}" has state "{pool["status"]}" with message "{message}"'

    def stillborn(self, cloud: FakeCloud, new: ProviderSide) -> str | None:
        """The provider's error for a create that failed.

        The provider does not pass on GKE's cause.
        """
        if (pool := cloud.objects(KIND).get(new.id)) is None:
            return str(objects.missing(new.id))
        if pool["status"] == "RUNNING":
            return None
        return f'NodePool {pool["name"]} was created in the error state "{pool["status"]}"'

    def read(self, cloud: FakeCloud, resource: ProviderSide) -> Properties | None:
        if (pool := cloud.objects(KIND).get(resource.id)) is None:
            return None
        live: Properties = {
            key: pool[key] for key in ("instanceGroupUrls", "version") if key in pool
        }
        if placement := self.corrected(resource.state).get("placementPolicy"):
            live["placementPolicy"] = placement
        if resource.state.get("autoscaling") and dig(pool, "autoscaling.enabled") is False:
            live["autoscaling"] = {}
        if (config := resource.state.get("nodeConfig")) and "machineType" in config:
            live["nodeConfig"] = config | {"machineType": pool["config"]["machineType"]}
        return live | {"nodeCount": objects.size(cloud, pool)}

    def corrected(self, state: Properties) -> Properties:
        if dig(state, "placementPolicy.policyName"):
            state = put(state, "placementPolicy.type", "")
        return {"nodeCount": dig(state, "autoscaling.minNodeCount") or 0} | state

    def update(self, cloud: FakeCloud, old: ProviderSide, new: ProviderSide) -> None:
        """Send an edit to GKE, as `nodePoolUpdate` does.

        It never sends `maintenancePolicies` or `placementPolicy`.
        """
        pool, wanted = objects.stored_pool(cloud, old.id), objects.pool_from(cloud, new)

        def changed(path: str) -> bool:
            return bool((dig(old.state, path) or None) != (dig(new.state, path) or None))

        def set_anew(path: str) -> bool:
            return changed(path) and dig(new.state, path) is not None

        if set_anew("version"):
            _check_skew(cloud, old.id, wanted["version"])
        if changed("autoscaling"):
            objects.autoscale(cloud, pool, wanted["autoscaling"])
        sent = [key for key in _SENT if changed(f"nodeConfig.{key}")]
        objects.configure(cloud, pool, {key: wanted["config"].get(key) for key in sent})
        if set_anew("nodeCount"):
            objects.set_size(cloud, pool, new.state["nodeCount"])
        for key in filter(set_anew, ("management", "upgradeSettings", "version")):
            pool[key] = wanted[key]
        if set_anew("nodeLocations"):
            count = objects.size(cloud, pool)
            for path in objects.groups(cloud, pool).keys() - objects.groups(cloud, wanted).keys():
                del cloud.objects(KIND)[path]
            pool |= {key: wanted[key] for key in ("locations", "instanceGroupUrls")}
            objects.place(cloud, pool, count)
        private = "networkConfig.enablePrivateNodes"
        moves = set_anew(private) and dig(pool, private) != dig(wanted, private)
        if moves:
            pool |= put(pool, private, dig(wanted, private))
        if moves or set_anew("version"):
            objects.renew(cloud, pool)

    def delete(self, cloud: FakeCloud, old: ProviderSide) -> None:
        if old.id in cloud.objects(KIND):
            objects.delete_pool(cloud, old.id, at_once=True)


BACKINGS: dict[str, Backing] = {CLUSTER: _Cluster(), POOL: _NodePool()}
