"""What the supervisor takes for a worker's silence."""

import math
from time import monotonic
from types import SimpleNamespace

import pytest

from supervisor.parent.awake import AwakeClock
from supervisor.parent.worker_handle import WorkerHandle
from tests.support.waiting import PATIENCE


@pytest.mark.parametrize(
    ("heard_ago", "woke_ago", "silence"),
    [(400, None, -100), (700, None, 200), (400, 100, 100), (100, 400, 100)],
    ids=["idle", "idle and overdue", "just woken", "at work"],
)
def test_silence_counts_from_when_a_report_was_owed(monkeypatch, heard_ago, woke_ago, silence):
    # No loop reads the clock in this process, so the usual one would take it for frozen.
    monkeypatch.setattr("supervisor.parent.worker_handle.awake", AwakeClock())
    worker, now = object.__new__(WorkerHandle), monotonic()
    worker.slot = SimpleNamespace(idle_report_interval=500)
    worker.shared = SimpleNamespace(idle_until=math.inf if woke_ago is None else now - woke_ago)
    worker.heard_at = now - heard_ago

    assert worker.silent_for == pytest.approx(silence, abs=PATIENCE)
