"""A SageMaker HyperPod cluster with its instance groups."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, ClassVar

import pulumi
from pulumi import contains_unknowns
from pulumi.output import Unknown

from accelfleet.clouds.aws.client import AwsAccess, Missing
from accelfleet.clouds.aws.hyperpod_events import failure
from accelfleet.clouds.aws.stock import is_sold_out
from accelfleet.clouds.errors import Busy, CloudError
from accelfleet.config.data import Json, at
from accelfleet.dynamic_providers import failures, permit, process
from accelfleet.dynamic_providers.adapter import Due, Observed
from accelfleet.dynamic_providers.driver import Lifecycle, Provider
from accelfleet.dynamic_providers.hyperpod import swap
from accelfleet.dynamic_providers.hyperpod.update import Update, paths_of
from accelfleet.dynamic_providers.hyperpod.words import steps
from accelfleet.dynamic_providers.resource import GatedResource
from accelfleet.dynamic_providers.sagemaker import SageMakerAdapter
from accelfleet.dynamic_providers.unknowns import is_unsettled
from accelfleet.kinds.documents import contrast, same, without
from accelfleet.kinds.hyperpod.fields import as_request
from accelfleet.kinds.hyperpod.holdings import GROUP_LISTS, groups_of
from accelfleet.kinds.hyperpod.live import PATIENCE, WORKED, nodes_of, require_nodes, short_of

_PLACE = ("VpcConfig", "Orchestrator.Eks")
_IN_FLIGHT = ("Creating", "Updating", "SystemUpdating", "RollingBack", "Deleting")
_KEEPS_TRYING = (
    "AWS keeps trying for up to 14 days, and bills each node that comes. The next `up` checks "
    "again. To stop it, give the pool `nodes: 0`."
)


class HyperPodClusterAdapter(SageMakerAdapter):
    noun = "HyperPod cluster"
    kind = "Cluster"
    timeouts: ClassVar = dict.fromkeys(("create", "update", "delete"), PATIENCE)
    create_only = ("access.region", "ClusterName", *_PLACE)
    found_by = ("ClusterName",)

    @property
    def name(self) -> str:
        return str(self.request.get("ClusterName"))

    def describe(self, id_: str) -> Observed:
        found = self.call("DescribeCluster", ClusterName=id_)
        status = found["ClusterStatus"]
        return Observed(
            id=found["ClusterArn"],
            status=status,
            description=found,
            message=_cause(found.get("FailureMessage", "")),
            changing=status in _IN_FLIGHT,
            deleting=status == "Deleting",
        )

    def find(self) -> Observed | None:
        try:
            return self.describe(self.name)
        except Missing:
            return None

    def create(self) -> str:
        # Merge is the default, and AWS refuses any strategy if it makes the cluster continuous.
        if at(self.request, "Orchestrator.Slurm.SlurmConfigStrategy") != "Merge":
            return super().create()
        slurm = without(self.request["Orchestrator"]["Slurm"], ["SlurmConfigStrategy"])
        return type(self)(self.props | {"Orchestrator": {"Slurm": slurm}}).create()

    def delete(self, live: Observed) -> None:
        try:
            self.call("DeleteCluster", ClusterName=live.id)
        except Missing:
            return

    def check_deletion(self, live: Observed) -> None:
        try:
            nodes = nodes_of(self.access, live.id)
        except Missing:
            return
        for node in nodes:
            message = node["InstanceStatus"].get("Message", "")
            if "does not have permission to perform" in message:
                role = at(groups_of(live.description), f"{node['InstanceGroupName']}.ExecutionRole")
                raise CloudError(
                    f"its deletion is blocked: {message.rstrip('.')}. Give {role} its "
                    "permissions on network interfaces back, then run the command again."
                )

    def misfit(self, live: Observed) -> list[str]:
        pairs = {path: (at(self.request, path), at(live.description, path)) for path in _PLACE}
        return [contrast(name, *pair) for name, pair in pairs.items() if not same(*pair)]

    def has_worked(self, live: Observed) -> bool:
        """Whether the cluster has ever worked.

        In doubt it has: a cluster with nodes, or one that others made, is not ours to drop.
        """
        return (
            bool(self.record.get("worked"))
            or (not live.changing and _nodes_in(live) > 0)
            or WORKED in self.tags(live)
            or not self.owns(live)
        )

    def spent(self, live: Observed) -> str | None:
        if live.status == "Failed" and not self.has_worked(live):
            return f"it is {live} and has never worked"
        return None

    def mark(self, live: Observed) -> None:
        if self.has_worked(live):
            self.add_tags(live, {WORKED: "true"})
        super().mark(live)

    def remember(self, live: Observed) -> Json:
        record = {**super().remember(live), "worked": self.has_worked(live)}
        plan = self.plan(live)
        if awaited := self._awaited(plan):
            # Only the gate of the deployment that began a swap may finish it.
            record["swap"] = {"awaited": awaited, "cuts": swap.cuts(plan), "by": process.run_id()}
        return record

    def _awaited(self, plan: Update) -> list[str]:
        return swap.awaited(plan, self.olds, self.record.get("swap", {}))

    def _needs(self, plan: Update) -> dict[str, int]:
        autoscaled = self.options.get("autoscaled_groups", ())
        return swap.needs(self.request, self._awaited(plan), autoscaled)

    def paths(self, request: Json) -> set[str]:
        tags = request.get("Tags", [])
        return paths_of(request) | super().paths({"Tags": [] if contains_unknowns(tags) else tags})

    def present(self, live: Observed) -> set[str]:
        return paths_of(as_request(live.description)) | super().present(live)

    def plan(self, live: Observed) -> Update:
        return Update(
            self.request,
            live.description,
            before=self.olds,
            dropped=self.dropped,
            autoscaled=self.options.get("autoscaled_groups", ()),
        )

    def forbidden(self) -> list[str]:
        # The cloud is asked, not the old inputs: after a rollback they name groups that do not
        # exist, and a cluster that never worked is about to be replaced anyway.
        if self.replaces() or not self._groups_known():
            return []
        live = self.find()
        return [] if not live or live.deleting or self.spent(live) else self.refusals(live)

    def _groups_known(self) -> bool:
        return not any(
            isinstance(groups := self.request.get(key, []), Unknown)
            or any(is_unsettled(group, "InstanceGroupName") for group in groups)
            for key in GROUP_LISTS
        )

    def shrinks(self, live: Observed) -> dict[str, tuple[int, int | None]]:
        if self._groups_known():
            return self.plan(live).shrinks()
        # A preview that cannot see the groups cannot promise that any of them stays.
        groups = groups_of(live.description).items()
        return {name: (group.get("TargetCount", 0), None) for name, group in groups}

    def refusals(self, live: Observed) -> list[str]:
        refusals = list(self.plan(live).refusals())
        if self.options.get("protect_groups"):
            refusals += [
                _protected(
                    name, "be removed" if new is None else f"shrink from {old} to {new} nodes"
                )
                for name, (old, new) in self.shrinks(live).items()
            ]
            refusals += [
                _protected(
                    name, f"lose its {n} nodes by going between a fixed size and autoscaling"
                )
                for name, n in self._handed_over(live).items()
            ]
        return refusals

    def _handed_over(self, live: Observed) -> dict[str, int]:
        """The live count of each group with nodes that Karpenter takes over or gives up.

        It empties one that it takes over, and deleting a NodePool ends that pool's nodes.
        """
        now = set(self.options.get("autoscaled_groups", ()))
        if self.olds:
            before = set(self.olds["options"].get("autoscaled_groups", ()))
        else:
            before = now if at(live.description, "AutoScaling.Mode") == "Enable" else set()
        moved = (now ^ before) - set(self.shrinks(live))
        groups = groups_of(live.description).items()
        return {n: g["TargetCount"] for n, g in groups if n in moved and g.get("TargetCount")}

    def unapplied(self, live: Observed) -> list[str]:
        return steps(self.plan(live))

    def as_seen(self, live: Observed) -> Json:
        tags = {key: value for key, value in super().as_seen(live).items() if key == "Tags"}
        return {**self.plan(live).as_seen(), **tags}

    def edits(self, live: Observed) -> dict[str, Callable[[], object]]:
        if live.status == "Failed":
            return {}  # It takes no update. The gate says what can be done.
        plan, first = self.plan(live), "settings"
        if permit.swap_marks() or self._lacks_nodes(live, plan):
            plan, first = plan.without_cuts(), "growth"
        calls = {
            f"image of {group}": ("UpdateClusterSoftware", parameters)
            for group, parameters in plan.software_updates().items()
        }
        if update := plan.update():
            calls = {first: ("UpdateCluster", update), **calls}
        return {
            name: partial(self.call, operation, ClusterName=live.id, **parameters)
            for name, (operation, parameters) in calls.items()
        }

    def _lacks_nodes(self, live: Observed, plan: Update) -> bool:
        return bool(self._awaited(plan)) and bool(
            plan.growing() or short_of(self.access, live.description, self._needs(plan))
        )

    def judge(self, live: Observed) -> None:
        plan, noted = self.plan(live), self.record.get("swap", {})
        cuts, later = swap.cuts(plan), bool(permit.swap_marks())
        owed = cuts.items() <= noted.get("cuts", {}).items()
        ours = owed and process.run_id() in (None, noted.get("by"))
        if live.status == "Failed" or not (cuts and (later or ours)):
            self._judge(live, plan.without_cuts() if later else plan)
            return
        try:
            self._judge_settings(live, plan.without_cuts())
            require_nodes(self.access, live.description, self._needs(plan))
        except Busy as busy:
            held = f"Nothing is taken from {', '.join(cuts)} meanwhile"
            raise Busy(f"{busy}. {held}", busy.patience) from None
        except CloudError as error:
            failures.tell(failures.Told(text=(advice := swap.untouched(cuts)), advises=True))
            raise CloudError(f"{error.cause.rstrip('. ')}. {advice}") from None
        if not later:
            raise Due(
                f"the new nodes are in service, so {', '.join(cuts)} can be shrunk or removed"
            )

    def judge_parts(self, live: Observed, parts: Collection[str]) -> None:
        """Only groups that are provisioned continuously, and are in no swap, stand alone."""
        plan = self.plan(live)
        rest = [name for name in plan.have if name not in parts]
        apart = not (plan.added or swap.cuts(plan) or live.status == "Failed")
        if not (apart and _continuous(live)):
            self.judge(live)
            return
        self._judge(live, plan.without(rest))

    def _judge(self, live: Observed, plan: Update) -> None:
        if live.status == "Failed":
            raise CloudError(
                f"{spent}. The next `up` replaces it."
                if (spent := self.spent(live))
                else f"it is {live}. It has worked before, so it is replaced only on request: "
                "`accelfleet up --replace NAME`, or pulumi up --replace '<urn>'"
            )
        self._judge_settings(live, plan)
        self._judge_nodes(live, plan, _counts(live))
        scaling = live.description.get("AutoScaling", {})
        if scaling.get("Status") == "Failed" and "AutoScaling" in self.request:
            raise CloudError(f"its autoscaler is Failed ({scaling.get('FailureMessage', '')}).")
        if scaling.get("Status") in _IN_FLIGHT:
            raise Busy(f"its autoscaler is {scaling['Status']}")

    def _judge_settings(self, live: Observed, plan: Update) -> None:
        counts = _counts(live)
        if live.changing:
            raise Busy(f"{live}; nodes: {counts}")
        for name in (*plan.want, *plan.removed):
            if plan.statuses.get(name) in _IN_FLIGHT:
                cause = _aside(self._failure(live, [name]))
                raise Busy(f"group {name} is {plan.statuses[name]}{cause}; nodes: {counts}")
        if unapplied := plan.drift():
            # AWS puts back the counts of a group that misses its minimum.
            undone = [c.group for c in plan.changes if c.group and c.name == "InstanceCount"]
            cause = f"it is {live} without the change: {'; '.join(unapplied[:3])}"
            cause += _aside(self._failure(live, undone))
            raise CloudError(f"{cause}. The next `up` tries again.", cause=cause)

    def _judge_nodes(self, live: Observed, plan: Update, counts: str) -> None:
        """Check that the groups have their nodes. InService can come before any node does."""
        groups = {name: groups_of(live.description)[name] for name in plan.want}
        short = [n for n, g in groups.items() if g.get("CurrentCount", 0) < _need(plan.want[n], g)]
        if not short and not _nodes_in(live):
            short = [name for name, group in groups.items() if _due(group)]
        if short:
            causes = {name: self._failure(live, [name]) for name in short}
            name = max(short, key=lambda name: bool(causes[name]))
            text = f"group {name} lacks its minimum of nodes; nodes: {counts}"
            if cause := causes[name] if _continuous(live) else live.message:
                trying = _KEEPS_TRYING if _continuous(live) else "The next `up` checks again."
                raise CloudError(f"{text} ({cause}). {trying}")
            raise Busy(text)
        autoscaled = self.options.get("autoscaled_groups", ())
        for name, group in groups.items() if _continuous(live) else ():
            awaited = name not in autoscaled and _on_its_way(plan.want[name], group)
            if awaited and not self._failure(live, [name]):
                raise Busy(f"group {name} is scaling; nodes: {counts}")

    def _failure(self, live: Observed, groups: list[str]) -> str:
        """The first cause that the events of these groups give."""
        causes = (failure(self.access, live.description, group) for group in groups)
        return _cause(next(filter(None, causes), ""))

    def confirm(self, live: Observed) -> list[str]:
        self.add_tags(live, {WORKED: "true"})
        declared = groups_of(self.request)
        return [
            f"Group {name} has {group.get('CurrentCount', 0)} of its {group['TargetCount']} nodes"
            f"{_aside(self._failure(live, [name]))}."
            for name, group in groups_of(live.description).items()
            if name in declared and group.get("CurrentCount", 0) < group.get("TargetCount", 0)
        ]


def _protected(group: str, fate: str) -> failures.PlacedReason:
    text, message = (
        f"The cluster is protected, and {part} {group} would {fate}. Set `protect: false` to allow "
        "that."
        for part in ("group", "pool")
    )
    return failures.PlacedReason.of(text, message, "protect")


def _continuous(live: Observed) -> bool:
    return live.description.get("NodeProvisioningMode") == "Continuous"


def _counts(live: Observed) -> str:
    return ", ".join(
        f"{name} {group.get('CurrentCount', 0)}/{group.get('TargetCount', 0)}"
        for name, group in groups_of(live.description).items()
    )


def _aside(text: str) -> str:
    return f" ({text})" if text else ""


def _cause(message: str) -> str:
    return f"sold out: {message}" if is_sold_out(message) else message


def _nodes_in(live: Observed) -> int:
    return sum(group.get("CurrentCount", 0) for group in groups_of(live.description).values())


def _due(described: Json) -> bool:
    """Whether a group should have nodes by now. Those of a training plan come when it starts."""
    return bool(described.get("TargetCount")) and described.get("TrainingPlanStatus") in (
        None,
        "Active",
    )


def _need(group: Json, described: Json) -> int:
    """The declared minimum, else one node. Spot nodes come and go, so they are not waited for."""
    if "MinInstanceCount" in group:
        return int(group["MinInstanceCount"])
    spot = "Spot" in group.get("CapacityRequirements", {})
    return int(bool(group["InstanceCount"]) and _due(described) and not spot)


def _on_its_way(group: Json, described: Json) -> bool:
    """Whether a group that names no minimum, and so is waited for in full, has yet to get there."""
    arrived = described.get("CurrentCount", 0) == described.get("TargetCount", 0)
    return not arrived and "MinInstanceCount" not in group and bool(_need(group, described))


class HyperPodClusterProvider(Provider):
    adapter = HyperPodClusterAdapter


class HyperPodCluster(GatedResource, module="accelfleet", name="HyperPodCluster"):
    """`request` is CreateCluster's. The id is the cluster's ARN.

    `protect_groups` refuses to remove or shrink a group. The live size of `autoscaled_groups`
    belongs to their autoscaler. With `essential_groups`, `gate` waits for those alone.
    """

    def __init__(
        self,
        name: str,
        request: Mapping[str, Any],
        *,
        access: AwsAccess,
        lifecycle: Lifecycle | None = None,
        protect_groups: bool = False,
        autoscaled_groups: Collection[str] = (),
        essential_groups: Collection[str] = (),
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__(
            HyperPodClusterProvider(),
            name,
            request,
            access,
            lifecycle,
            opts,
            essential_groups,
            protect_groups=protect_groups,
            autoscaled_groups=sorted(autoscaled_groups),
        )
