"""The probe that tests a node, and how its figures are judged."""

from accelfleet.jobs.burn_in.subject import Subject
from accelfleet.jobs.burn_in.verdicts import BurnIn, judge_logs
from accelfleet.jobs.manifest import manifests
from accelfleet.jobs.options import JobError
from accelfleet.jobs.sbatch import sbatch_script

__all__ = ["BurnIn", "JobError", "Subject", "judge_logs", "manifests", "sbatch_script"]
