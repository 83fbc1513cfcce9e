"""Jobs, as plain data."""

from collections.abc import Sequence

from supervisor.reports.states import Fields
from workers.jobs.store import JobState, JobStore


def described(store: JobStore, states: Sequence[JobState]) -> list[Fields]:
    """A job is `stopping` if it has ended while its work may still run, and holds its place."""
    ended = [state.id for state in states if state.status in ("cancelled", "failed")]
    stopping = store.stopping(ended)[1] if ended else set()
    return [vars(state) | {"stopping": state.id in stopping} for state in states]


def job_counts(store: JobStore) -> dict[str, int]:
    """`stopping` are among the cancelled."""
    return store.counts() | {"stopping": store.stopping()[0]}
