"""What was held and what ran, over time, and the report of it."""

from accelfleet.jobs.history.models import UsageReport
from accelfleet.jobs.history.page import as_html
from accelfleet.jobs.history.report import usage
from accelfleet.jobs.history.sheet import as_csv
from accelfleet.jobs.history.store import HistoryError

__all__ = ["HistoryError", "UsageReport", "as_csv", "as_html", "usage"]
