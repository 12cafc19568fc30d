"""One pool of a fleet, as the GKE node pools that make it up."""

from __future__ import annotations

from collections.abc import Mapping

import pulumi
from pulumi_gcp import compute, container

from accelfleet.catalog.kubernetes import is_at
from accelfleet.components.composing import composable
from accelfleet.components.gcp.gke import adopted, overrides, upgrades
from accelfleet.components.gcp.gke.node_config import node_config
from accelfleet.components.gcp.project import OrderedComponent
from accelfleet.config.cluster import SYSTEM_POOL
from accelfleet.config.data import Json, at
from accelfleet.config.gcp.settings import GcpSettings, region_of, short_name
from accelfleet.config.gke.pool import GkePoolSpec, start_in_each
from accelfleet.config.outputs import Bounds
from accelfleet.dynamic_providers.adoption import Adoption
from accelfleet.kinds.gke.preflight import Deployed
from accelfleet.kinds.gke.takeover import Handling
from accelfleet.kinds.live import Live
from accelfleet.kinds.takeover import Treatment

_SET_BY_GKE = ["initialNodeCount", "nodeConfig.advancedMachineFeatures"]
"""GKE rewrites the first on a resize, and adds the second. A diff in either would replace."""

_WITH_METADATA = ["nodeConfig"]
"""Another tool may have put secrets in a pool's metadata, which the provider reads back."""

_NEW_MACHINES = [
    "nodeLocations",
    "nodeConfig.machineType",
    "nodeConfig.gpudirectStrategy",
    "placementPolicy",
]
"""The provider calls these updates, but they give up every VM or are silently dropped."""


class NodePools(OrderedComponent):
    """One node pool, or one for each multi-host slice or NVLink rack.

    `cluster` is a cluster's id, `projects/P/locations/L/clusters/C`, and `pool` the pool's name.
    Without `workload_identity` the pool has it only if the cluster does. `private_nodes` is the
    cluster's default, and `deployed` has the node pools that run now. `on_channel` says
    whether the cluster is on a release channel, and is None if that could not be read.
    `handlings` are for the node pools that were made elsewhere.
    """

    node_pools: dict[str, container.NodePool]
    """By their names in GKE."""
    workload_policy: compute.ResourcePolicy | None = None

    @composable
    def __init__(
        self,
        name: str,
        spec: GkePoolSpec,
        *,
        pool: str,
        cluster: pulumi.Input[str],
        gcp: GcpSettings,
        node_account: pulumi.Input[str] | None,
        workload_identity: bool = True,
        private_nodes: pulumi.Input[bool] = True,
        on_channel: bool | None = True,
        deployed: Deployed | None = None,
        handlings: Mapping[str, Handling] | None = None,
        labels: Mapping[str, str] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("NodePools", name, opts)
        zones, deployed = spec.zones_in(gcp.zone), deployed or Deployed()
        hows = {one: (handlings or {}).get(one, Handling()) for one in spec.node_pools(pool)}
        builds = any(how.treatment is Treatment.BUILD for how in hows.values())
        placement = None
        if builds or not (hows or spec.made_elsewhere):
            placement = self._placement(name, spec, gcp.project, region_of(zones[0]))
        self.node_pools, first = {}, spec.first_name(pool)
        for index, (physical, vms) in enumerate(spec.node_pools(pool).items()):
            child, how = name + spec.part(index), hows[physical]
            if how.treatment is Treatment.HAND_BACK:
                # To read what it had managed makes the engine give that up, with no delete.
                container.NodePool.get(
                    child, how.path, self._child(additional_secret_outputs=_WITH_METADATA)
                )
            elif how.treatment in (Treatment.IMPORT, Treatment.KEEP):
                sizes = _sizes(vms, len(zones))
                inputs, ignored = adopted.arguments(first, spec, vms, sizes, how, on_channel)
                options = self._child(
                    import_=how.path if how.treatment is Treatment.IMPORT else None,
                    ignore_changes=ignored,
                    additional_secret_outputs=_WITH_METADATA,
                    custom_timeouts=timeouts(spec, vms),
                    delete_before_replace=True,
                )
                self.node_pools[physical] = container.NodePool(child, **inputs, opts=options)
                Adoption(child, self.node_pools[physical], parent=self)
                if spec.states_upgrades():
                    upgrades.version_hold(child, spec, self.node_pools[physical], gcp, self)
            if how.treatment is not Treatment.BUILD:
                continue
            assert node_account is not None
            live = deployed.staying.get(physical)
            derived = {
                **_sizes(vms, len(zones)),
                "node_locations": zones,
                "version": spec.version,
                "node_config": node_config(
                    first, spec, node_account, workload_identity, labels, live
                ),
                "placement_policy": placement,
                "queued_provisioning": {"enabled": True}
                if spec.capacity.mode == "queued"
                else None,
                "network_config": _networks(spec, private_nodes),
                **upgrades.arguments(spec, on_channel),
            }
            # The engine would hand ignored values on to a pool's replacement.
            kept = [] if physical in deployed.replaced else kept_as_created(spec, live)
            ignored = [*_SET_BY_GKE, *kept]
            if on_channel is None:  # It may be what holds the pool.
                ignored.append("management.autoUpgrade")
            # GKE fills in the rest of a version, which the provider would take for a change.
            if spec.version and (is_at(live.version, spec.version) if live else not deployed.known):
                ignored.append("version")
            # The system pool rolls over instead, so that webhooks and DNS stay up.
            replacing = None if pool == SYSTEM_POOL else _NEW_MACHINES
            if how.was_adopted:
                ignored, replacing = [], ["*"]
            self.node_pools[physical] = container.NodePool(
                child,
                name=physical,
                project=gcp.project,
                cluster=cluster,
                **overrides.laid_over(derived, spec.overrides),
                opts=self._child(
                    ignore_changes=[p for p in ignored if not overrides.sets(spec.overrides, p)],
                    custom_timeouts=timeouts(spec, vms),
                    replace_on_changes=replacing,
                    delete_before_replace=True,
                ),
            )
            upgrades.version_hold(child, spec, self.node_pools[physical], gcp, self)
        self.register_outputs({})

    def _placement(
        self, name: str, spec: GkePoolSpec, project: str, region: str
    ) -> container.NodePoolPlacementPolicyArgsDict | None:
        if not spec.domain_vms():
            return None
        chips = spec.tpu_slice()
        placement: container.NodePoolPlacementPolicyArgsDict = {"type": "COMPACT"}
        if chips:
            placement["tpu_topology"] = chips.topology
        if not chips or chips.generation.workload_policy:
            topology = chips.topology if chips else spec.gce_machine().nvlink_domain
            # A policy in use can be neither edited nor deleted, so a new topology is a new policy.
            self.workload_policy = compute.ResourcePolicy(
                f"{name}-{topology}",
                name=short_name(f"{name}-{topology}", 63),
                project=project,
                region=region,
                workload_policy={"type": "HIGH_THROUGHPUT", "accelerator_topology": topology},
                opts=self._child(),
            )
            # GKE reports no type beside a policy's name, so any other would be a diff for ever.
            placement["type"], placement["policy_name"] = "", self.workload_policy.name
        return placement


def _sizes(vms: Bounds, zones: int) -> Json:
    """A node pool's size arguments.

    GKE counts for each zone, but for the autoscaler's total limits. Slices refuse those.
    """
    each = start_in_each(vms, zones)
    if vms.min == vms.max:
        return {"node_count": each}
    total = "total_" * (zones > 1)
    limits = {f"{total}min_node_count": vms.min, f"{total}max_node_count": vms.max}
    return {"initial_node_count": each, "autoscaling": limits | {"location_policy": "ANY"}}


def _networks(
    spec: GkePoolSpec, private_nodes: pulumi.Input[bool]
) -> container.NodePoolNetworkConfigArgs | None:
    """A node pool's network config.

    With any network config, the provider asks for public nodes unless it is told otherwise.
    """
    if not (spec.has_accelerator_networks() or spec.overrides.get("networkConfig")):
        return None
    return container.NodePoolNetworkConfigArgs(
        accelerator_network_profile="auto" if spec.has_accelerator_networks() else None,
        enable_private_nodes=private_nodes,
    )


def kept_as_created(spec: GkePoolSpec, held: Live | None) -> list[str]:
    """The inputs that only a new node pool takes. One that runs ignores them, or loses nodes."""
    chips = spec.tpu_slice()
    named_policy = spec.domain_vms() and (not chips or chips.generation.workload_policy)
    # Release 0.1.0 gave every pool with `hardware` this disk.
    old_disk = spec.hardware and (
        not held or at(held.described, "config.diskType") in (None, "hyperdisk-balanced")
    )
    inputs = {
        "nodeConfig.resourceLabels": True,
        "upgradeSettings": True,
        "maintenancePolicies": True,
        "networkConfig.enablePrivateNodes": spec.has_accelerator_networks(),
        "placementPolicy.type": named_policy,
        "nodeConfig.diskType": old_disk and not spec.disk.type,
        "nodeConfig.linuxNodeConfig": spec.is_gb300(),
    }
    return [path for path, applies in inputs.items() if applies]


def timeouts(spec: GkePoolSpec, vms: Bounds) -> pulumi.CustomTimeouts:
    """The provider waits for a create twice: for GKE's operation, and then for the pool to rest.

    GKE keeps a sold-out TPU pool waiting with no limit, so that one gets less time. An update
    may recreate the nodes one by one, and each may take an hour to drain.
    """
    may_queue = spec.tpu_slice() and vms.min and not spec.capacity.reservation
    minutes = {
        "create": (60 if may_queue else 120) + vms.min // 4,
        "update": min(120 + 15 * vms.max, 24 * 60),
        "delete": 120 + vms.max // 4,
    }
    return pulumi.CustomTimeouts(**{step: f"{limit}m" for step, limit in minutes.items()})
