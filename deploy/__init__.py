"""Plan, apply, inspect and destroy a fleet from your own program."""

from accelfleet.clouds.checks import Check
from accelfleet.config.outputs import FirstSteps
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
from accelfleet.deploy.members import TeamMember
from accelfleet.deploy.nodes import Mending
from accelfleet.deploy.stack import FleetStack
from accelfleet.deploy.status.strays import LostState, without_stack
from accelfleet.jobs.burn_in.verdicts import BurnIn
from accelfleet.jobs.first_steps import first_steps
from accelfleet.jobs.history.models import Recorded
from accelfleet.jobs.queues.usage import Queues
from accelfleet.jobs.queues.why import Answer
from accelfleet.plan.guard.losses import Loss
from accelfleet.plan.metrics import Metrics
from accelfleet.plan.nodes import Node
from accelfleet.plan.offers import Offers
from accelfleet.plan.plan import Plan
from accelfleet.plan.status.models import Survey
from accelfleet.plan.where import BadSearch

__all__ = [
    "Answer",
    "BadRequest",
    "BadSearch",
    "BurnIn",
    "Check",
    "DeployError",
    "Destroyed",
    "Diagnosis",
    "Event",
    "Expired",
    "FirstSteps",
    "FleetStack",
    "Healed",
    "Loss",
    "LossRefused",
    "LostState",
    "MendFailed",
    "Mending",
    "Metrics",
    "NoStack",
    "Node",
    "Offers",
    "OverBudget",
    "Plan",
    "PlanFailed",
    "Protected",
    "Queues",
    "Recorded",
    "SoldOut",
    "StalePlan",
    "Survey",
    "TeamMember",
    "diagnose",
    "find",
    "first_steps",
    "without_stack",
]
