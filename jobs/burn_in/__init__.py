"""The probe that tests a node, and how its figures are judged."""

from accelfleet.jobs.burn_in.subject import Subject
from accelfleet.jobs.burn_in.verdicts import BurnIn, judge_logs
from accelfleet.jobs.options import JobError

__all__ = ["BurnIn", "JobError", "Subject", "judge_logs"]
