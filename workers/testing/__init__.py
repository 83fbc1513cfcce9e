"""Helpers for testing an application's handlers and producers. None of them needs pytest."""

from workers.testing.draining import adrain, drain
from workers.testing.memory.inliner import inline
from workers.testing.memory.recorder import Sent, recorded
from workers.testing.recording import RecordingLease
from workers.testing.server import private_server

__all__ = ["RecordingLease", "Sent", "adrain", "drain", "inline", "private_server", "recorded"]
