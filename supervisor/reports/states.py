"""Says what state a queue is in and why, from what Redis holds and what its workers say."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from workers.broker.inspect.admin import WorkerRecord
from workers.core.text import counted
from workers.core.units import format_duration

Fields = dict[str, Any]

_LONG_WAIT = 60
# A slot is free for a moment between two messages, even under full load.
_BUSY_SHARE = 0.8


class Diagnosis(NamedTuple):
    """`reason` follows the queue's name in a sentence, and is empty if all is well."""

    state: str
    reason: str = ""


def diagnose(queue: Fields, measured: Mapping[str, float]) -> Diagnosis:
    """The first state that applies. `measured` are the rates since the last reading."""
    return next(_states(queue, measured))


def worker_state(worker: WorkerRecord) -> str:
    # One renewal may come late. A worker that misses two is gone, long before its leases expire.
    timeout = worker.visibility_timeout
    if worker.silent_for > min(timeout, max(timeout / 2, 2 * worker.renewal_period)):
        return f"silent for {format_duration(worker.silent_for)}"
    return "draining" if worker.stopping else "up"


def _states(queue: Fields, measured: Mapping[str, float]) -> Iterator[Diagnosis]:
    up = [worker for worker in queue["workers"] if worker["state"] == "up"]
    holds = [worker["held_back_by"] for worker in up]
    ready = f"{counted(queue['ready'], 'message')} ready"
    if queue["paused"]:
        yield Diagnosis("paused", f"is paused with {ready}. None starts until it is resumed.")
    if not up:
        yield Diagnosis("no workers", _without_workers(queue, ready))
    if "maxmemory" in holds:
        yield Diagnosis(
            "limited",
            "has work that waits for room, since Redis is out of memory (maxmemory). "
            "Purge dead letters, or give it more memory.",
        )
    if stuck := queue["stuck"]:
        yield Diagnosis(
            "stuck",
            f"has held message {stuck[0]['id']} for {format_duration(stuck[0]['age'])}, and "
            "nothing else finishes. Send SIGUSR1 to the supervisor to log where its handler is.",
        )
    if all(hold == "gate" for hold in holds):
        yield Diagnosis("gated", f"has {ready}, and its ready gate is closed on every worker.")
    if queue["failing"]:
        yield Diagnosis("failing", _failing(queue))
    partition_limits = [worker["partition_limit"] for worker in up if queue["blocked"]]
    limits = sorted({*holds, *partition_limits, *queue["held_by"]} - {None, "gate"})
    if queue["ready"] and limits:
        yield Diagnosis("limited", f"has {ready}, held back by {' and '.join(limits)}.")
    if queue["ready"] and queue["oldest_ready_age"] >= _LONG_WAIT:
        yield Diagnosis("behind", _behind(queue, up))
    if measured["errored"] + measured["parked"] > measured["processed"]:
        yield Diagnosis("working", "fails or parks more messages than it finishes.")
    is_busy = queue["ready"] or queue["figures"]["running"] or any(measured.values())
    yield Diagnosis("working" if is_busy else "idle")


def _without_workers(queue: Fields, ready: str) -> str:
    waiting = [ready] if queue["ready"] else []
    # A draining worker will finish its own, and a plain consumer publishes nothing of itself.
    if held := sum(each["leased"] for each in queue["workers"] if each["state"] != "draining"):
        waiting.append(f"{counted(held, 'message')} held by workers that are gone")
    if queue["failing"]:
        waiting.append(counted(queue["failing"], "failing message"))
    if not waiting:
        return ""
    return f"has {', '.join(waiting)} and no live worker. Start a replica that consumes it."


def _failing(queue: Fields) -> str:
    failing = f"has {counted(queue['failing'], 'failing message')}"
    if not (common := queue["commonest_failure"]):
        return f"{failing}."
    lead = ":" if common["share"] == 1 else ", most often"
    return f"{failing}{lead} {common['cause']}" + (f" ({common['error']})" * bool(common["error"]))


def _behind(queue: Fields, workers: Sequence[Fields]) -> str:
    behind = f"is {format_duration(queue['oldest_ready_age'])} behind"
    slots = sum(each["concurrency"] for each in workers)
    for_others = sum(max(0, (each["busy"] or 0) - each["leased"]) for each in workers)
    busy = queue["running"] + for_others
    if busy >= _BUSY_SHARE * slots:
        whose = f"the slots of its pool {queue['pool']}" if for_others else "its slots"
        return f"{behind} with {whose} busy. Add replicas, processes or concurrency."
    return f"{behind}, with {busy:,} of {counted(slots, 'slot')} busy."
