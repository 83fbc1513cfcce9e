"""Launch, watch and finish long external work under a fleet-wide cap."""

from workers.jobs.backend import Job, Report
from workers.jobs.local import LocalProcesses
from workers.jobs.manager import JobManager, UnknownJobError
from workers.jobs.store import JobState

__all__ = ["Job", "JobManager", "JobState", "LocalProcesses", "Report", "UnknownJobError"]
