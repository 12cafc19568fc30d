"""The fleet file: its model, its loader, and the outputs of a deployed fleet."""

from accelfleet.config.aws.settings import AwsSettings
from accelfleet.config.eks.cluster import EksSpec
from accelfleet.config.file.errors import FleetError
from accelfleet.config.file.loader import load_fleet, parse_fleet
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.gcp.settings import GcpSettings
from accelfleet.config.gke.cluster import GkeSpec
from accelfleet.config.hyperpod.eks import HyperPodSpec
from accelfleet.config.hyperpod.slurm import SlurmSpec
from accelfleet.config.outputs import FleetOutputs
from accelfleet.config.slots import SlotPolicy
from accelfleet.config.teams import Sharing, TeamSpec
from accelfleet.config.tpu.request import TpuRequestSpec

__all__ = [
    "AwsSettings",
    "EksSpec",
    "FleetError",
    "FleetOutputs",
    "FleetSpec",
    "GcpSettings",
    "GkeSpec",
    "HyperPodSpec",
    "Sharing",
    "SlotPolicy",
    "SlurmSpec",
    "TeamSpec",
    "TpuRequestSpec",
    "load_fleet",
    "parse_fleet",
]
