"""One pool of plain EKS: a managed node group and its launch template."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta

import pulumi
from pulumi_aws import autoscaling, ec2, eks

from accelfleet.catalog.ec2 import Ec2Type
from accelfleet.catalog.nodes import EFA, HUGEPAGES
from accelfleet.clouds.aws.client import access_of
from accelfleet.components import inputs
from accelfleet.components.aws import timeouts
from accelfleet.components.aws.control_plane import ControlPlane
from accelfleet.components.aws.eks.launch_template import SCRATCH_TAG, TemplatePlan, plan_template
from accelfleet.components.aws.eks.rebalancing import suspend_rebalancing
from accelfleet.components.cluster import refuse
from accelfleet.components.composing import composable
from accelfleet.config.base import Problem, merge
from accelfleet.config.cluster import Range
from accelfleet.config.data import Json, at
from accelfleet.config.eks.cluster import HINT_TAG, EksPoolSpec
from accelfleet.config.eks.overrides import TEMPLATE, as_inputs
from accelfleet.dynamic_providers.aws_settings import NodeTags
from accelfleet.kinds.aws.account_facts import Placement
from accelfleet.kinds.eks.adopted import MACHINE_TAG, RESERVATION_TAG
from accelfleet.kinds.eks.differences import as_sent
from accelfleet.kinds.eks.holdings import remade_at

_CAPACITY_TYPES = {"spot": "SPOT", "capacity_block": "CAPACITY_BLOCK"}
_TIME = "%Y-%m-%dT%H:%M:%SZ"
_SOON = timedelta(minutes=2)
"""The earliest for a scheduled action whose own time has passed."""
_ON_THE_WAY = timedelta(seconds=5)


class Pool(pulumi.ComponentResource):
    """A node group, whoever made it, with what accelfleet sets on its Auto Scaling group."""

    node_group: eks.NodeGroup

    def __init__(self, name: str, opts: pulumi.ResourceOptions | None) -> None:
        super().__init__("accelfleet:aws:NodeGroup", name, None, opts)

    def _look_after(
        self,
        child: str,
        spec: EksPoolSpec,
        place: Placement,
        control_plane: ControlPlane,
        tags: Mapping[str, str],
        *,
        balanced: bool = False,
    ) -> None:
        """Finish the component. Auto Scaling goes on evening out the zones of one `balanced`."""
        # A new pool that `--target` leaves out has no outputs, here or above.
        self.autoscaling_group: pulumi.Output[str] = self.node_group.resources.apply(
            lambda made: made[0]["autoscaling_groups"][0]["name"] if made else ""
        )
        if len(place.zones) > 1 and not balanced:
            suspend_rebalancing(self.autoscaling_group, access_of(control_plane.aws), self)
        start = place.reservation.starts if place.waiting and place.reservation else None
        if start and spec.nodes.first and not (spec.expires and spec.expires <= start):
            self._start_at(child, start, spec.nodes)
        if spec.expires and spec.nodes.max:  # Once it has expired, a pool has a maximum of 0.
            self._end_at(child, spec.expires, place.waiting)
        for_new_nodes = [
            autoscaling.Tag(
                f"{child}.{key.replace(':', '%3A')}",
                autoscaling_group_name=self.autoscaling_group,
                tag={"key": key, "value": value, "propagate_at_launch": True},
                opts=pulumi.ResourceOptions(parent=self),
            )
            for key, value in tags.items()
        ]
        if tags:
            NodeTags(
                child,
                self.autoscaling_group,
                tags=tags,
                access=access_of(control_plane.aws),
                opts=pulumi.ResourceOptions(parent=self, depends_on=for_new_nodes),
            )
        self.register_outputs({})

    def _start_at(self, child: str, start: datetime, nodes: Range) -> None:
        """Have Auto Scaling fill the pool when its reservation begins, and so is first paid for."""

        def when() -> datetime:
            # AWS refuses a time that has passed, as it may have while the cluster was made.
            return max(start, datetime.now(UTC) + _SOON)

        self._schedule(child, "start", when, nodes)

    def _end_at(self, child: str, end: datetime, waiting: bool) -> None:
        """Have Auto Scaling empty the pool when it expires, whether or not anything of ours runs.

        The maximum goes too, so that Cluster Autoscaler cannot fill it again. Only EKS refuses 0.
        """

        def when() -> datetime:
            # The time may pass while the cluster is made. It then comes after a start that is late.
            now = datetime.now(UTC)
            latest_start = now + _SOON + timedelta(minutes=1)
            in_time = end > (latest_start if waiting else now + _ON_THE_WAY)
            return end if in_time else latest_start

        self._schedule(child, "end", when, None)

    def _schedule(
        self, child: str, action: str, when: Callable[[], datetime], nodes: Range | None
    ) -> None:
        """Set the sizes at a time, which is worked out once the group exists. None empties it."""
        autoscaling.Schedule(
            f"{child}.{action}",
            autoscaling_group_name=self.autoscaling_group,
            scheduled_action_name=f"accelfleet-{action}",
            start_time=self.autoscaling_group.apply(lambda _: f"{when():{_TIME}}"),
            min_size=nodes.min if nodes else 0,
            max_size=nodes.max if nodes else 0,
            desired_capacity=nodes.first if nodes else 0,
            opts=pulumi.ResourceOptions(parent=self, delete_before_replace=True),
        )


class NodeGroup(Pool):
    """The pool `pool` of the cluster `name`, in `subnet_ids`."""

    @composable
    def __init__(
        self,
        name: str,
        spec: EksPoolSpec,
        *,
        pool: str,
        place: Placement,
        control_plane: ControlPlane,
        subnet_ids: pulumi.Input[Sequence[pulumi.Input[str]]],
        role_arn: pulumi.Input[str],
        protect: bool = False,
        tags: Mapping[str, str] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        child, physical = f"{name}.{spec.first_name(pool)}", spec.group_name(name, pool)
        if protect:
            refuse(problem.under(name, "pools", pool) for problem in shrink_problems(spec, place))
        plan = plan_template(physical, spec, place)
        if spec.version and control_plane.target not in (None, spec.version) and not plan.stays:
            refuse([Problem((name, "pools", pool, "version"), remade_at(control_plane.target))])
        super().__init__(child, opts)
        machine, tags = place.machine, {**(tags or {}), **spec.tags}
        self.placement_group = None
        if wants_placement_group(spec, machine):
            self.placement_group = ec2.PlacementGroup(
                # A placement group keeps to the zone of its first instance.
                f"{child}.{place.zones[0]}",
                strategy="cluster",
                tags=tags,
                opts=pulumi.ResourceOptions(parent=self),
            )
        self.launch_template = self._template(
            child, physical, spec, place, plan, control_plane.security_group_ids, tags
        )
        sizes, autoscaler_owns_size = scaling(spec, place)
        ignored = {
            "scalingConfig.desiredSize": autoscaler_owns_size,
            "nodeRepairConfig": spec.auto_repair is None and not place.replaces,
            "version": plan.stays
            and not (spec.version or control_plane.spec.version or control_plane.spec.existing),
        }
        marks = {
            MACHINE_TAG: spec.machine,
            RESERVATION_TAG: spec.capacity.reserved,
            SCRATCH_TAG: "local" if plan.striped else None,
        }
        self.node_group = eks.NodeGroup(
            child,
            cluster_name=control_plane.cluster_name,
            node_group_name=physical,
            version=spec.version or control_plane.version,
            node_role_arn=role_arn,
            subnet_ids=subnet_ids,
            capacity_type=_CAPACITY_TYPES.get(spec.capacity.mode, "ON_DEMAND"),
            instance_types=None
            if spec.capacity.capacity_block
            else [spec.machine, *spec.other_machines],
            launch_template={
                "id": self.launch_template.id,
                "version": self.launch_template.latest_version.apply(lambda n: str(int(n or 1))),
            },
            scaling_config=sizes,
            **_overridable(spec, machine),
            labels=spec.node_labels(pool, machine),
            taints=as_sent([*spec.node_taints(machine), *spec.drain_taints]),
            tags=tags
            | {k: v for k, v in marks.items() if v}
            | template_tags(spec, machine, plan.striped),
            opts=pulumi.ResourceOptions(
                parent=self,
                protect=protect or None,
                depends_on=opts.depends_on if opts else None,
                delete_before_replace=True,
                ignore_changes=[path for path, ignore in ignored.items() if ignore],
                custom_timeouts=timeouts.NODE_GROUP,
            ),
        )
        self._look_after(child, spec, place, control_plane, tags)

    def _template(
        self,
        child: str,
        physical: str,
        spec: EksPoolSpec,
        place: Placement,
        plan: TemplatePlan,
        security_groups: Sequence[pulumi.Input[str]],
        tags: dict[str, str],
    ) -> ec2.LaunchTemplate:
        reserved, block = spec.capacity.reserved, spec.capacity.capacity_block
        machine, terms = place.machine, place.reservation.conditions if place.reservation else {}
        named = spec.placement_group or (None if block else terms.get("placement"))
        group = self.placement_group.name if self.placement_group else named
        disk: ec2.LaunchTemplateBlockDeviceMappingEbsArgsDict = {
            "volume_type": spec.disk_type,
            "volume_size": spec.disk_on(machine),
            "encrypted": "true",
            "delete_on_termination": "true",
        }
        given = inputs.current()
        user_data = given.made_from(plan.user_data, [spec.bootstrap, spec.node_config])
        derived: Json = {
            "name_prefix": given.made_from(plan.name_prefix, [reserved, spec.template_changes]),
            # Commands often hold a token.
            "user_data": pulumi.Output.secret(user_data)
            if spec.bootstrap or spec.node_config
            else user_data,
            "instance_type": spec.machine if block else None,
            "instance_market_options": {"market_type": "capacity-block"} if block else None,
            "capacity_reservation_specification": (
                {"capacity_reservation_target": {"capacity_reservation_id": reserved}}
                if reserved
                else None
            ),
            "placement": None if group is None else {"group_name": group},
            "network_interfaces": interfaces(spec, machine, security_groups),
            "block_device_mappings": [{"device_name": "/dev/xvda", "ebs": disk}],
            # One hop keeps pods from the node's credentials.
            "metadata_options": {
                "http_endpoint": "enabled",
                "http_tokens": "required",
                "http_put_response_hop_limit": 1,
            },
            "tag_specifications": [
                {"resource_type": kind, "tags": {"Name": physical} | tags}
                for kind in ("instance", "volume")
            ],
            "tags": tags,
        }
        return ec2.LaunchTemplate(
            child,
            **merge(derived, as_inputs(spec.overrides.get(TEMPLATE, {}))),
            opts=pulumi.ResourceOptions(parent=self, ignore_changes=plan.kept),
        )


def _overridable(spec: EksPoolSpec, machine: Ec2Type) -> Json:
    """The node group's inputs that `overrides` can reach."""
    given = as_inputs({key: value for key, value in spec.overrides.items() if key != TEMPLATE})
    # The default launches new nodes first, for which a reservation has no room.
    target = f"{TEMPLATE}.CapacityReservationSpecification.CapacityReservationTarget"
    reserved = spec.capacity.reserved or at(spec.overrides, target)
    updates: Json = {"update_strategy": "MINIMAL" if reserved else "DEFAULT"}
    if not at(given, "update_config.max_unavailable_percentage"):
        updates["max_unavailable"] = 1
    derived = {
        "ami_type": ami_type(machine),
        "update_config": updates,
        "node_repair_config": {"enabled": spec.auto_repair is not False},
    }
    return merge(derived, given)


def repairs(spec: EksPoolSpec, place: Placement) -> bool:
    """Whether EKS will repair the pool's nodes once this deployment is done."""
    if spec.auto_repair is None and place.held:
        return bool(place.held.described.get("nodeRepairConfig", {}).get("enabled"))
    return spec.auto_repair is not False


def ami_type(machine: Ec2Type) -> str:
    processor = "ARM_64" if machine.architecture == "arm64" else "x86_64"
    devices = machine.accelerator.type if machine.accelerator else ""
    return f"AL2023_{processor}_" + {"gpu": "NVIDIA", "neuron": "NEURON"}.get(devices, "STANDARD")


def wants_placement_group(spec: EksPoolSpec, machine: Ec2Type) -> bool:
    """Whether a pool gets a placement group. Reserved capacity has been placed already."""
    placed = spec.capacity.reserved or spec.placement_group
    return spec.uses_efa(machine) and machine.cluster_placement and not placed


def interfaces(
    spec: EksPoolSpec, machine: Ec2Type, security_groups: Sequence[pulumi.Input[str]]
) -> list[ec2.LaunchTemplateNetworkInterfaceArgsDict]:
    """A launch template's network interfaces.

    Card 0 carries IP, and EFA where it can. The other cards carry EFA alone, and no address.
    """
    cards = machine.efa_cards if spec.uses_efa(machine) else ()
    kinds = {0: "efa" if 0 in cards else "interface"} | {card: "efa-only" for card in cards if card}
    return [
        {
            "network_card_index": card,
            "device_index": 0 if card in machine.single_cards else min(card, 1),
            "interface_type": kind,
            "security_groups": list(security_groups),
            # EC2 gives no public address to an instance with several interfaces.
            "associate_public_ip_address": "false" if len(kinds) == 1 else None,
            "delete_on_termination": "true",
        }
        for card, kind in kinds.items()
    ]


def scaling(spec: EksPoolSpec, place: Placement) -> tuple[eks.NodeGroupScalingConfigArgsDict, bool]:
    """The sizes to send, and whether the desired one is to be ignored.

    The provider sends all three sizes when one changes. An ignored desired size would then be the
    stale one from the state, which drops nodes or falls outside the new bounds. The engine
    carries an ignored value into a replacement too.
    """
    least = 0 if place.waiting else spec.nodes.min
    first = 0 if place.waiting else spec.nodes.first
    most = spec.nodes.max or _ceiling_of_empty(place)
    held = place.held if spec.nodes.autoscaled else None
    desired = min(max(held.size, least), most) if held else first
    settled = held.bounds == (least, most) if held else not place.replaces
    ignored = spec.nodes.autoscaled and settled
    return {"min_size": least, "max_size": most, "desired_size": desired}, ignored


def _ceiling_of_empty(place: Placement) -> int:
    """The maximum size to send for an empty pool.

    EKS refuses a maximum of 0, so an empty pool has 1.

    But a pool that scaled from 0 to 1 has those very sizes in the state. The provider would send
    nothing, and its node would stay. That pool gets 2, and keeps it.
    """
    held = place.held
    return 2 if held and held.bounds == (0, 1 if held.size else 2) else 1


def shrink_problems(spec: EksPoolSpec, place: Placement) -> Iterator[Problem]:
    """Refuse a lower size for a protected pool.

    Pulumi's own `protect` stops a deletion, and not a lower size.
    """
    desired = scaling(spec, place)[0]["desired_size"]
    assert isinstance(desired, int)
    if place.held and desired < place.held.size:
        yield Problem(
            ("nodes",),
            f"The pool is protected, and would shrink from {place.held.size} nodes to {desired}. "
            f"Raise `nodes` to {place.held.size}, or remove `protect: true`.",
        )


def template_tags(spec: EksPoolSpec, machine: Ec2Type, striped: bool = False) -> dict[str, str]:
    """What Cluster Autoscaler cannot know of an empty pool. It reads labels and taints from EKS."""
    if not spec.nodes.autoscaled:
        return {}
    node = spec.node(machine)
    scratch = machine.nvme_gib if striped else spec.disk_on(machine)
    resources = {"ephemeral-storage": f"{scratch * 4 // 5}Gi"}
    if node.resource:
        resources[node.resource] = str(node.units)
    if node.efa:
        resources |= {EFA: str(node.efa), HUGEPAGES: f"{node.hugepages_mib}Mi"}
    return {HINT_TAG + resource: amount for resource, amount in resources.items()}
