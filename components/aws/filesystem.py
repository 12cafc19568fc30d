"""FSx for Lustre, and its volume on Kubernetes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import pulumi
from pulumi_aws import fsx
from pulumi_kubernetes.core import v1

from accelfleet.components.aws import timeouts
from accelfleet.components.cluster import refusal
from accelfleet.components.composing import composable
from accelfleet.config.aws.filesystem import Filesystem
from accelfleet.config.base import Problem
from accelfleet.config.data import Json
from accelfleet.kinds.aws import backups
from accelfleet.kinds.aws.their_filesystem import volume_suffix


@dataclass(frozen=True)
class Mount:
    """How a cluster's nodes find a file system, whoever made it."""

    prefix: str
    """The cluster's Pulumi name."""
    id: pulumi.Input[str]
    dns_name: pulumi.Input[str]
    mount_name: pulumi.Input[str]
    suffix: str = ""
    """Ends the names of its volumes."""

    @classmethod
    def of_existing(cls, prefix: str, id_: str, described: Json | None) -> Self:
        """For the user's own. One that the update has yet to make has no description.

        Its id is then unknown, and stands in for all that is.
        """
        suffix = volume_suffix(prefix, id_, described)
        if not described:
            return cls(prefix, id_, id_, id_, suffix)
        mount_name = described["LustreConfiguration"]["MountName"]
        return cls(prefix, id_, described["DNSName"], mount_name, suffix)

    def claim(
        self, owner: str, namespace: pulumi.Input[str], opts: pulumi.ResourceOptions
    ) -> v1.PersistentVolumeClaim:
        """The claim `fsx` in one namespace. A volume binds to one claim, so each has its own."""
        name = f"{self.prefix}.{owner}"
        in_cluster = f"fsx.{name}{self.suffix}"
        # Lustre ignores this figure, and a bound claim could not follow the file system's growth.
        nominal = {"storage": "1200Gi"}
        volume = v1.PersistentVolume(
            name,
            metadata={"name": in_cluster},
            spec={
                "capacity": nominal,
                "access_modes": ["ReadWriteMany"],
                "mount_options": ["flock"],
                "persistent_volume_reclaim_policy": "Retain",
                "claim_ref": {"namespace": namespace, "name": "fsx"},
                "csi": {
                    "driver": "fsx.csi.aws.com",
                    "volume_handle": self.id,
                    "volume_attributes": {"dnsname": self.dns_name, "mountname": self.mount_name},
                },
            },
            opts=opts,
        )
        return v1.PersistentVolumeClaim(
            name,
            metadata={"name": "fsx", "namespace": namespace},
            spec={
                "access_modes": ["ReadWriteMany"],
                "storage_class_name": "",
                "volume_name": in_cluster,
                "resources": {"requests": nominal},
            },
            opts=opts.merge(
                pulumi.ResourceOptions(depends_on=[volume], delete_before_replace=True)
            ),
        )


class LustreFilesystem(pulumi.ComponentResource):
    """A persistent file system. FSx encrypts it at rest."""

    @composable
    def __init__(
        self,
        name: str,
        spec: Filesystem,
        *,
        subnet_id: pulumi.Input[str],
        security_group_id: pulumi.Input[str],
        protect: bool = False,
        tags: Mapping[str, str] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        if spec.existing:
            message = "This component makes a file system. Give `existing` to a cluster instead."
            raise refusal([Problem((name, "existing"), message)])
        super().__init__("accelfleet:aws:LustreFilesystem", name, None, opts)
        tags = {"Name": name, **(tags or {})}
        self.filesystem = fsx.LustreFileSystem(
            name,
            deployment_type="PERSISTENT_2",
            file_system_type_version="2.15",
            storage_capacity=spec.size_gib,
            per_unit_storage_throughput=spec.throughput,
            data_compression_type="LZ4",
            subnet_ids=subnet_id,
            security_group_ids=[security_group_id],
            skip_final_backup=not spec.final_backup,
            final_backup_tags={**tags, backups.TAG: name} if spec.final_backup else None,
            tags=tags,
            opts=pulumi.ResourceOptions(
                parent=self,
                protect=protect or None,
                # The default zone follows the largest pool, and the data must not.
                ignore_changes=None if spec.zone else ["subnetIds"],
                custom_timeouts=timeouts.FILESYSTEM,
            ),
        )
        made = self.filesystem
        self.mount = Mount(name, made.id, made.dns_name, made.mount_name)
        self.register_outputs({})
