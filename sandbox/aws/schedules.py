"""Auto Scaling's scheduled actions. Each runs once, and is then gone."""

from collections.abc import Iterator
from datetime import datetime

from accelfleet.sandbox.calls import Refusal
from accelfleet.sandbox.provider.resource_types import Backing, Properties, ProviderSide
from accelfleet.sandbox.store import FakeCloud, Json

TOKEN = "aws:autoscaling/schedule:Schedule"
KIND = "scheduled-actions"
"""Each has its `group`, its `time` in seconds, and its `sizes` in EKS's words."""


def sizes_in(form: dict[str, str]) -> Json:
    """Those of a call to Auto Scaling, in EKS's words."""
    names = {"MinSize": "minSize", "MaxSize": "maxSize", "DesiredCapacity": "desiredSize"}
    return {ours: int(form[theirs]) for theirs, ours in names.items() if theirs in form}


def due(cloud: FakeCloud) -> Iterator[tuple[str, Json]]:
    """Take out each action whose time has come, and give its group's name and its sizes."""
    actions = cloud.objects(KIND)
    for key in sorted(actions, key=lambda key: actions[key]["time"]):
        if actions[key]["time"] <= cloud.now:
            action = actions.pop(key)
            yield action["group"], action["sizes"]


class ScheduledAction(Backing):
    def _key(self, action: ProviderSide) -> str:
        names = ("autoscalingGroupName", "scheduledActionName", "startTime")
        return "/".join(action.state[name] for name in names)

    def create(self, cloud: FakeCloud, new: ProviderSide) -> None:
        state, actions = new.state, cloud.objects(KIND)
        group, time = state["autoscalingGroupName"], datetime.fromisoformat(state["startTime"])
        if time.timestamp() <= cloud.now:
            raise Refusal(400, "ValidationError", "Given start time is in the past")
        if any(
            (one["group"], one["time"]) == (group, time.timestamp()) for one in actions.values()
        ):
            message = "Scheduled action with this scheduled start time already exists"
            raise Refusal(400, "AlreadyExists", message)
        sizes = {key: state[key] for key in ("minSize", "maxSize")}
        sizes["desiredSize"] = state["desiredCapacity"]
        actions[self._key(new)] = {"group": group, "time": time.timestamp(), "sizes": sizes}

    def update(self, cloud: FakeCloud, old: ProviderSide, new: ProviderSide) -> None:
        self.delete(cloud, old)
        self.create(cloud, new)

    def read(self, cloud: FakeCloud, resource: ProviderSide) -> Properties | None:
        action = cloud.objects(KIND).get(self._key(resource))
        return {} if action and action["time"] > cloud.now else None

    def delete(self, cloud: FakeCloud, old: ProviderSide) -> None:
        """One that is due has run, though nobody may have looked at its group since."""
        if self.read(cloud, old) is not None:
            del cloud.objects(KIND)[self._key(old)]
