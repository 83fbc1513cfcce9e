"""Every instrument. Each carries `queue`, at most one more attribute, and perhaps `task`."""

from typing import Literal, NamedTuple


class Instrument(NamedTuple):
    """`fleet_wide` marks a reading from Redis or an outbox, which every replica reports alike."""

    kind: Literal["counter", "gauge", "histogram"]
    unit: str
    description: str
    attribute: str = ""
    fleet_wide: bool = False


INSTRUMENTS: dict[str, Instrument] = {}


def _add(name: str, instrument: Instrument) -> str:
    INSTRUMENTS[f"workqueue.{name}"] = instrument
    return f"workqueue.{name}"


def _counter(name: str, description: str, attribute: str = "") -> str:
    return _add(name, Instrument("counter", "", description, attribute))


def _histogram(name: str, description: str, attribute: str = "") -> str:
    return _add(name, Instrument("histogram", "s", description, attribute))


def _gauge(name: str, description: str, unit: str = "") -> str:
    return _add(name, Instrument("gauge", unit, description))


def _reading(name: str, description: str, unit: str = "", attribute: str = "") -> str:
    return _add(name, Instrument("gauge", unit, description, attribute, fleet_wide=True))


ENTRIES = _reading("entries", "Length of the stream")
READY = _reading("ready", "Messages that could start now")
RUNNING = _reading("running", "Messages that some consumer holds")
DELAYED = _reading("delayed", "Delayed messages and retries that are not yet due")
FAILING = _reading("failing", "Messages whose last run raised, timed out or failed validation")
DEAD = _reading("dead", "Dead letters")
PAUSED = _reading("paused", "1 while the queue is paused")
READY_AGE = _reading("ready.age.max", "Age of the oldest ready message", "s")
LOST_REPLICAS = _reading("replicas.lost", "Replicas gone without a shutdown in the last 10 minutes")
JOBS = _reading("jobs", "Jobs, by status", attribute="status")
OUTBOX_ROWS = _reading("outbox.rows", "Committed messages that are still in an outbox")
OUTBOX_AGE = _reading("outbox.age.max", "Age of the oldest row in an outbox", "s")
OUTBOX_REFUSED = _reading("outbox.refused", "Rows in an outbox that Redis has refused")

MESSAGES = _counter("messages", "Deliveries settled", "outcome")
PROCESSING = _histogram("processing", "Time in the handler", "outcome")
WAIT = _histogram("wait", "Time from becoming ready to the first start")
TASK_MESSAGES = _counter("task.messages", "Deliveries settled, by task", "outcome")
TASK_PROCESSING = _histogram("task.processing", "Time in the function, by task")
DEFERRED = _counter("deferred", "Deliveries deferred")
SATURATED = _counter("saturated", "Polls skipped at a closed gate, full slots or a limit")
UTILIZATION = _gauge("utilization", "Busy share of the slots")

LEASED = _gauge("leased", "Leases held")
STUCK = _gauge("stuck", "Handlers that show no progress")
LEASE_AGE = _gauge("lease.age.max", "Age of the oldest lease", "s")
RENEWAL = _histogram("lease.renewal", "Time of one renewal tick")
RENEWAL_AGE = _gauge("lease.renewal.age", "Time since the last successful renewal tick", "s")
RENEWAL_ERRORS = _counter("lease.renewal.errors", "Renewal ticks that failed")
LOST = _counter("lease.lost", "Leases that another consumer took")
LEAK = _counter("lease.leak", "Deferred leases given up because nobody settled them")

OUTBOX_UNREADABLE = _gauge("outbox.unreadable", "1 while the relay cannot read an outbox")

RESTARTS = _counter("worker.restarts", "Workers replaced", "cause")
DRAIN = _histogram("drain", "Time that a worker took to stop", "outcome")

# Series that start at zero, so that the first increase shows in a rate.
STARTING_AT_ZERO: dict[str, tuple[str, ...]] = {
    MESSAGES: ("processed", "retried", "errored", "parked"),
    RESTARTS: ("crash", "stall", "timeout", "recycle", "boot", "signal"),
    **dict.fromkeys((DEFERRED, SATURATED, RENEWAL_ERRORS, LOST, LEAK), ("",)),
}
