"""Plan, apply, inspect and destroy a fleet from your own program."""

from accelfleet.clouds.checks import Check
from accelfleet.deploy.destroying import Destroyed
from accelfleet.deploy.doctor import Diagnosis, diagnose
from accelfleet.deploy.engine.events import Event
from accelfleet.deploy.errors import (
    BadRequest,
    DeployError,
    LossRefused,
    MendFailed,
    NoStack,
    OverBudget,
    PlanFailed,
    Protected,
    SoldOut,
    StalePlan,
)
from accelfleet.deploy.expiring import Expired
from accelfleet.deploy.finding import find
from accelfleet.deploy.healing import Healed
from accelfleet.deploy.nodes import Mending
from accelfleet.deploy.stack import FleetStack
from accelfleet.deploy.status.strays import LostState, without_stack
from accelfleet.jobs.queues.usage import Queues
from accelfleet.jobs.queues.why import Answer
from accelfleet.plan.guard.losses import Loss
from accelfleet.plan.nodes import Node
from accelfleet.plan.offers import Offers
from accelfleet.plan.plan import Plan
from accelfleet.plan.status.models import Survey
from accelfleet.plan.where import BadSearch

__all__ = [
    "Answer",
    "BadRequest",
    "BadSearch",
    "Check",
    "DeployError",
    "Destroyed",
    "Diagnosis",
    "Event",
    "Expired",
    "FleetStack",
    "Healed",
    "Loss",
    "LossRefused",
    "LostState",
    "MendFailed",
    "Mending",
    "NoStack",
    "Node",
    "Offers",
    "OverBudget",
    "Plan",
    "PlanFailed",
    "Protected",
    "Queues",
    "SoldOut",
    "StalePlan",
    "Survey",
    "diagnose",
    "find",
    "without_stack",
]
