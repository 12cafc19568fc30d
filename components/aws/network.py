"""The VPC, or the user's own, and the security group that nodes share."""

from collections.abc import Mapping, Sequence

import pulumi
from pulumi_aws import ec2, vpc

from accelfleet.clouds.aws.client import AwsAccess
from accelfleet.components.aws import timeouts
from accelfleet.components.composing import composable
from accelfleet.config.aws.network import AwsNetwork
from accelfleet.dynamic_providers.vpc_sweep import VpcSweep


class Network(pulumi.ComponentResource):
    """A private subnet in each of `zones` (ids), whatever the pools are, behind one NAT gateway.

    With `spec.subnets`, `subnets` gives the id of the user's subnet in each zone, `vpc_id` their
    VPC, and only the security group is made. Without `own_group`, `spec.security_groups` take its
    place. Depend on the whole component, so that its routes come before your nodes and outlive
    them. With `access`, a new VPC is cleared of what GuardDuty and the nodes leave before it goes.
    A network that nothing of ours is placed in is not `in_use`, and gets no security group.
    """

    @composable
    def __init__(
        self,
        name: str,
        spec: AwsNetwork,
        *,
        region: str,
        zones: Sequence[str],
        subnets: Mapping[str, pulumi.Input[str]] | None = None,
        vpc_id: pulumi.Input[str] | None = None,
        own_group: bool = True,
        in_use: bool = True,
        access: AwsAccess | None = None,
        tags: Mapping[str, str] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("accelfleet:aws:Network", name, None, opts)
        self._prefix, self._tags = name, dict(tags or {})
        self.vpc: ec2.Vpc | None = None
        self.vpc_id: pulumi.Input[str]
        self.subnet_ids: dict[str, pulumi.Input[str]] = {}
        """By zone id."""
        self.public_subnet_ids = list(spec.public_subnets)
        """The user's."""
        if spec.is_new:
            self._build(spec, region, zones)
        elif theirs := spec.vpc or vpc_id:
            self.vpc_id = theirs
            self.subnet_ids.update({zone: (subnets or {})[zone] for zone in zones})
        self.security_group_ids: list[pulumi.Input[str]] = list(spec.security_groups)
        """For the nodes. The first is also the file system's."""
        if own_group := in_use and spec.enabled and (own_group or not spec.security_groups):
            self.security_group = self._security_group()
            self.security_group_ids.insert(0, self.security_group.id)
        if self.vpc and access:
            held = [*self.subnets.values(), *([self.security_group] if own_group else [])]
            VpcSweep(
                name, self.vpc.id, access, pulumi.ResourceOptions(parent=self, depends_on=held)
            )
        self.register_outputs({})

    def _build(self, spec: AwsNetwork, region: str, zones: Sequence[str]) -> None:
        name, inside = self._prefix, pulumi.ResourceOptions(parent=self)
        primary = spec.block_of(spec.public_subnet(zones[0]))
        self.vpc = ec2.Vpc(
            name,
            cidr_block=str(primary),
            enable_dns_hostnames=True,
            enable_dns_support=True,
            tags=self._named(name),
            opts=inside,
        )
        self.vpc_id = self.vpc.id
        blocks = {
            block: ec2.VpcIpv4CidrBlockAssociation(
                f"{name}.{block.network_address}",
                vpc_id=self.vpc.id,
                cidr_block=str(block),
                opts=inside,
            )
            for block in sorted({spec.block_of(spec.private_subnet(z)) for z in zones} - {primary})
        }
        tables = {
            reach: ec2.RouteTable(
                f"{name}.{reach}",
                vpc_id=self.vpc.id,
                tags=self._named(f"{name}-{reach}"),
                opts=inside,
            )
            for reach in ("public", "private")
        }
        self.subnets: dict[tuple[str, str], ec2.Subnet] = {}
        """By `public` or `private`, and zone id. The public ones are for load balancers and NAT."""
        for zone in zones:
            for reach, cidr, role in (
                ("public", spec.public_subnet(zone), "elb"),
                ("private", spec.private_subnet(zone), "internal-elb"),
            ):
                block = blocks.get(spec.block_of(cidr))
                self.subnets[reach, zone] = subnet = ec2.Subnet(
                    f"{name}.{reach}-{zone}",
                    vpc_id=self.vpc.id,
                    cidr_block=str(cidr),
                    availability_zone_id=zone,
                    tags=self._named(f"{name}-{reach}-{zone}")
                    | {f"kubernetes.io/role/{role}": "1"},
                    opts=pulumi.ResourceOptions(
                        parent=self,
                        depends_on=[block] if block else [],
                        custom_timeouts=timeouts.HOLDS_INTERFACES,
                    ),
                )
                ec2.RouteTableAssociation(
                    f"{name}.{reach}-{zone}",
                    subnet_id=subnet.id,
                    route_table_id=tables[reach].id,
                    opts=inside,
                )
            self.subnet_ids[zone] = self.subnets["private", zone].id
        self._route(tables["public"], tables["private"], self.subnets["public", zones[0]], region)

    def _route(
        self, public: ec2.RouteTable, private: ec2.RouteTable, nat_subnet: ec2.Subnet, region: str
    ) -> None:
        name, tags = self._prefix, self._named(self._prefix)
        inside = pulumi.ResourceOptions(parent=self)
        gateway = ec2.InternetGateway(name, vpc_id=self.vpc_id, tags=tags, opts=inside)
        online = pulumi.ResourceOptions(parent=self, depends_on=[gateway])
        address = ec2.Eip(name, domain="vpc", tags=tags, opts=online)
        self.nat_gateway = ec2.NatGateway(
            name,
            allocation_id=address.id,
            subnet_id=nat_subnet.id,
            tags=tags,
            opts=online.merge(pulumi.ResourceOptions(custom_timeouts=timeouts.NAT_GATEWAY)),
        )
        ec2.Route(
            f"{name}.public",
            route_table_id=public.id,
            destination_cidr_block="0.0.0.0/0",
            gateway_id=gateway.id,
            opts=inside,
        )
        ec2.Route(
            f"{name}.private",
            route_table_id=private.id,
            destination_cidr_block="0.0.0.0/0",
            nat_gateway_id=self.nat_gateway.id,
            opts=inside,
        )
        # Data sets, checkpoints and image layers then pass by the NAT gateway and its fees.
        ec2.VpcEndpoint(
            f"{name}.s3",
            vpc_id=self.vpc_id,
            service_name=f"com.amazonaws.{region}.s3",
            vpc_endpoint_type="Gateway",
            route_table_ids=[private.id],
            tags=tags,
            opts=inside,
        )

    def _security_group(self) -> ec2.SecurityGroup:
        """The group that the nodes share.

        EFA is not IP, so only rules that name the group itself let it in and out.
        """
        name, inside = self._prefix, pulumi.ResourceOptions(parent=self)
        group = ec2.SecurityGroup(
            name,
            name_prefix=f"accelfleet-{name}-",
            description="Nodes and their file system",
            vpc_id=self.vpc_id,
            tags=self._named(name),
            opts=pulumi.ResourceOptions(parent=self, custom_timeouts=timeouts.HOLDS_INTERFACES),
        )
        for rule in (vpc.SecurityGroupIngressRule, vpc.SecurityGroupEgressRule):
            rule(
                f"{name}.members",
                security_group_id=group.id,
                ip_protocol="-1",
                referenced_security_group_id=group.id,
                tags=self._tags,
                opts=inside,
            )
        vpc.SecurityGroupEgressRule(
            f"{name}.internet",
            security_group_id=group.id,
            ip_protocol="-1",
            cidr_ipv4="0.0.0.0/0",
            tags=self._tags,
            opts=inside,
        )
        return group

    def _named(self, name: str) -> dict[str, str]:
        return {"Name": name} | self._tags
