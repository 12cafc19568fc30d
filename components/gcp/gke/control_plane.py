"""A GKE control plane with no nodes of its own, and the address that reaches one."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

import pulumi
from pulumi_gcp import container

from accelfleet.catalog import gce
from accelfleet.components.composing import composable
from accelfleet.components.gcp.gke.network import Network
from accelfleet.components.gcp.project import CLOUD_PLATFORM, OrderedComponent
from accelfleet.config.gcp.settings import GcpSettings, region_of
from accelfleet.config.gke.cluster import GkeSpec
from accelfleet.config.gke.sections import Maintenance


class ControlPlane(OrderedComponent):
    """Regional, and reached from outside only at its DNS endpoint, which IAM guards."""

    cluster: container.Cluster

    @composable
    def __init__(
        self,
        name: str,
        spec: GkeSpec,
        *,
        gcp: GcpSettings,
        network: Network,
        node_account: pulumi.Input[str],
        security_group: str | None = None,
        labels: Mapping[str, str] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("ControlPlane", name, opts)
        zone = spec.home_zone(gcp)
        self.cluster = container.Cluster(
            name,
            name=spec.name_in_cloud(name),
            project=gcp.project,
            location=region_of(zone),
            resource_labels=labels or None,
            # The provider's default is true, which would fail every destroy.
            deletion_protection=spec.protect,
            # GKE insists on a first pool. It lives for minutes, but its machine must be on sale
            # and its account usable.
            remove_default_node_pool=True,
            initial_node_count=1,
            node_locations=[zone],
            node_config={
                "machine_type": gce.system_machine(zone),
                "service_account": node_account,
                "oauth_scopes": [CLOUD_PLATFORM],
                "shielded_instance_config": {"enable_secure_boot": True},
            },
            network=network.vpc_id,
            subnetwork=network.subnet_id,
            networking_mode="VPC_NATIVE",
            ip_allocation_policy=container.ClusterIpAllocationPolicyArgs(
                cluster_secondary_range_name=network.pods_range
            ),
            # Dataplane V2 cannot be turned on later, and a GPU pool added later may need both.
            datapath_provider="ADVANCED_DATAPATH",
            enable_multi_networking=True,
            private_cluster_config={"enable_private_nodes": True, "enable_private_endpoint": True},
            master_authorized_networks_config={"gcp_public_cidrs_access_enabled": False},
            control_plane_endpoints_config={
                "dns_endpoint_config": {"allow_external_traffic": True}
            },
            workload_identity_config={"workload_pool": workload_pool(gcp)},
            authenticator_groups_config=(
                {"security_group": security_group} if security_group else None
            ),
            addons_config={"gcs_fuse_csi_driver_config": {"enabled": True}},
            # The billing export is split by namespace only from the day that this is turned on.
            cost_management_config={"enabled": True},
            release_channel={"channel": spec.release_channel.upper()},
            min_master_version=spec.version,
            maintenance_policy=_maintenance(spec),
            cluster_autoscaling=_auto_provisioning(spec, zone, node_account),
            opts=self._child(
                depends_on=[network.nat] if network.nat else [],
                # These describe the first pool, and the provider reads them back from whichever
                # pool is first now. A change of the cluster's locations would move every pool.
                ignore_changes=["nodeConfig", "initialNodeCount", "nodeLocations"],
                delete_before_replace=True,
                # An update waits for any upgrade under way, and a regional one takes over an hour.
                custom_timeouts=pulumi.CustomTimeouts(create="2h", update="4h", delete="2h"),
            ),
        )
        self.register_outputs({})


def workload_pool(gcp: GcpSettings) -> str:
    domain, _, project = gcp.project.rpartition(":")
    return ".".join(filter(None, (project, domain, "svc.id.goog")))


def _maintenance(spec: GkeSpec) -> container.ClusterMaintenancePolicyArgsDict:
    policy: container.ClusterMaintenancePolicyArgsDict = {
        "recurring_window": _window(spec.maintenance)
    }
    if spec.auto_provisioning and spec.auto_provisioning.holds_cluster():
        policy["maintenance_exclusions"] = [
            {
                "exclusion_name": "accelfleet-version-hold",
                "start_time": "2026-01-01T00:00:00Z",  # Any past time does.
                "exclusion_options": {
                    "scope": "NO_MINOR_OR_NODE_UPGRADES",
                    "end_time_behavior": "UNTIL_END_OF_SUPPORT",
                },
            }
        ]
    return policy


def _window(spec: Maintenance) -> container.ClusterMaintenancePolicyRecurringWindowArgsDict:
    """The cluster's maintenance window.

    Of the first occurrence only the time of day and the length matter, so any past date does.
    """
    start = datetime.fromisoformat(f"2025-01-04T{spec.start}").replace(tzinfo=UTC)
    days = ",".join(dict.fromkeys(day[:2].upper() for day in spec.days))
    return {
        "start_time": f"{start:%Y-%m-%dT%H:%M:%SZ}",
        "end_time": f"{start + timedelta(seconds=spec.duration):%Y-%m-%dT%H:%M:%SZ}",
        "recurrence": f"FREQ=WEEKLY;BYDAY={days}",
    }


def _auto_provisioning(
    spec: GkeSpec, zone: str, node_account: pulumi.Input[str]
) -> container.ClusterClusterAutoscalingArgsDict:
    if not spec.auto_provisioning:
        # Left out, the provider would keep whatever the cluster has.
        return {"enabled": False}
    pools = spec.all_pools(zone).values()
    return {
        "enabled": True,
        "resource_limits": [
            {"resource_type": resource, "maximum": most}
            for resource, most in spec.auto_provisioning.limits(pools).items()
        ],
        "auto_provisioning_locations": sorted({z for pool in pools for z in pool.zones_in(zone)}),
        "auto_provisioning_defaults": {
            "service_account": node_account,
            "oauth_scopes": [CLOUD_PLATFORM],
            "shielded_instance_config": {"enable_secure_boot": True},
        },
    }


def server_of(cluster: container.Cluster) -> pulumi.Output[dict[str, str]]:
    """A kubeconfig's `cluster` entry: the DNS endpoint where it is open, else the IP endpoint.

    The DNS endpoint has a public certificate, so it survives a rotation of the cluster's own.
    """

    def entry(
        endpoints: container.outputs.ClusterControlPlaneEndpointsConfig,
    ) -> pulumi.Output[dict[str, str]]:
        if (dns := endpoints.dns_endpoint_config) and dns.allow_external_traffic:
            return pulumi.Output.from_input({"server": f"https://{dns.endpoint}"})
        # The provider marks `master_auth` secret for its client key. A CA's certificate is not.
        authority = pulumi.Output.unsecret(cluster.master_auth.cluster_ca_certificate)
        return pulumi.Output.all(cluster.endpoint, authority).apply(
            lambda known: {"server": f"https://{known[0]}", "certificate-authority-data": known[1]}
        )

    return cluster.control_plane_endpoints_config.apply(entry)
