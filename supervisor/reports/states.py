"""Lists what is wrong with a queue, from what Redis holds and what its workers say.

Each check looks at its own evidence, so that no problem hides another.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from supervisor.reports import schedules
from workers.broker.inspect.roster import WorkerRecord
from workers.core.text import counted
from workers.core.units import format_duration

Fields = dict[str, Any]

_LONG_WAIT = 60
# A slot is free for a moment between two messages, even under full load.
_BUSY_SHARE = 0.8
# For so long after a worker's death, its supervisor is taken to be replacing it.
_TIME_TO_REPLACE = 30
_MESSAGES_NAMED = 3


class Finding(NamedTuple):
    """`text` follows the queue's name in a sentence. Each of `see` names a `list` with more, and
    perhaps an `id` in it, or a `cause` or a `match` by which to narrow it.
    """

    text: str
    see: Sequence[Fields] = ()


def diagnose(queue: Fields, measured: Mapping[str, float]) -> Fields:
    """Its `problems`, and the `state` and `reason` of the worst. `measured` are its last rates."""
    problems = [
        {
            "state": state,
            "reason": " It ".join(each.text for each in found),
            "see": [place for each in found for place in each.see],
        }
        for state, checks in _checks(queue).items()
        if (found := [finding for check in checks for finding in check(queue)])
    ]
    is_busy = queue["ready"] or queue["figures"]["running"] or any(measured.values())
    worst = problems[0] if problems else {"state": "working" if is_busy else "idle", "reason": ""}
    return {"state": worst["state"], "reason": worst["reason"], "problems": problems}


def worker_state(worker: WorkerRecord) -> str:
    if is_silent(worker):
        return f"silent for {format_duration(worker.silent_for)}"
    return "draining" if worker.stopping else "up"


def is_silent(worker: WorkerRecord) -> bool:
    """One renewal may come late. A worker that misses two is gone, before its leases expire."""
    timeout = worker.visibility_timeout
    return worker.silent_for > min(timeout, max(timeout / 2, 2 * worker.renewal_period))


def roughly(seconds: float) -> str:
    """A duration in whole seconds."""
    return format_duration(max(1, round(seconds)))


def _checks(queue: Fields) -> dict[str, list[Callable[[Fields], Iterator[Finding]]]]:
    """The worst state first. Handlers that wait for room are not at fault, so that comes early."""
    is_full = any(worker["held_back_by"] == "maxmemory" for worker in _up(queue))
    return {
        "paused": [_paused],
        "no workers": [_without_workers],
        "crashing": [_crashing],
        **({"limited": []} if is_full else {}),
        "stuck": [_stuck, partial(_in_the_outbox, are_refused=False)],
        "gated": [_gated],
        "failing": [
            _failing,
            _retried_by_celery,
            _failing_calls,
            _parking,
            _failing_schedules,
            partial(_in_the_outbox, are_refused=True),
        ],
        "limited": [_out_of_memory, _limited, _held_by_heads],
        "behind": [_behind],
    }


def _up(queue: Fields) -> list[Fields]:
    return [worker for worker in queue["workers"] if worker["state"] == "up"]


def _ready(queue: Fields) -> str:
    return f"{counted(queue['ready'], 'message')} ready"


def _paused(queue: Fields) -> Iterator[Finding]:
    if queue["paused"]:
        yield Finding(f"is paused with {_ready(queue)}. None starts until it is resumed.")


def _without_workers(queue: Fields) -> Iterator[Finding]:
    if _up(queue) or any(death["age"] < _TIME_TO_REPLACE for death in queue["crashes"]):
        return
    waiting = [_ready(queue)] if queue["ready"] else []
    # A draining worker will finish its own, and a plain consumer publishes nothing of itself.
    if held := sum(each["leased"] for each in queue["workers"] if each["state"] != "draining"):
        waiting.append(f"{counted(held, 'message')} held by workers that are gone")
    if queue["failing"]:
        waiting.append(counted(queue["failing"], "failing message"))
    if waiting:
        advice = "Start a replica that consumes it."
        yield Finding(f"has {', '.join(waiting)} and no live worker. {advice}")
    else:
        yield Finding("has no live worker.")


def _crashing(queue: Fields) -> Iterator[Finding]:
    if not (crashes := queue["crashes"]):
        return
    last, lost = crashes[0], "a worker"
    if len(crashes) > 1:
        lost = f"{len(crashes)} workers in the last {roughly(crashes[-1]['age'])}, most recently"
    yield Finding(
        f"lost {lost} {roughly(last['age'])} ago: pid {last['pid']} of {last['replica']} "
        f"{last['how']}."
    )


def _stuck(queue: Fields) -> Iterator[Finding]:
    if not (named := queue["stuck"][:_MESSAGES_NAMED]):
        return
    workers = [each for each in queue["workers"] if each["state"] == "up" or each["stuck"]]
    total, slots = (sum(each[name] for each in workers) for name in ("stuck", "concurrency"))
    names = [
        each["id"]
        + f" ({each['subject']})" * bool(each["subject"])
        + f" of {each['task']}" * bool(each["task"])
        + f" for {roughly(each['quiet_for'])}"
        for each in named
    ]
    rest = f", and {total - len(named):,} more" if total > len(named) else ""
    yield Finding(
        f"shows no progress in {total:,} of {counted(slots, 'slot')}: {', '.join(names)}{rest}. "
        "Send SIGUSR1 to the supervisor to log where the handlers are.",
        [{"list": "running", "id": each["id"]} for each in named],
    )


def _gated(queue: Fields) -> Iterator[Finding]:
    up = _up(queue)
    if errors := [worker["gate_error"] for worker in up if worker["gate_error"]]:
        where = "every worker" if len(errors) == len(up) else f"{len(errors)} of {len(up)} workers"
        yield Finding(f"has {_ready(queue)}, and its ready gate raises on {where} ({errors[0]}).")
    elif up and all(worker["held_back_by"] == "gate" for worker in up):
        yield Finding(f"has {_ready(queue)}, and its ready gate is closed on every worker.")


def _failing(queue: Fields) -> Iterator[Finding]:
    calls = queue["on_end"]
    if queue["failing"] > calls["failing"]:
        cause = _cause(queue["commonest_failure"])
        yield Finding(
            f"has {counted(queue['failing'], 'failing message')}{cause}.", [{"list": "failing"}]
        )


def _retried_by_celery(queue: Fields) -> Iterator[Finding]:
    if retrying := queue["retrying"]:
        yield Finding(
            f"has {counted(retrying['count'], 'task')} that Celery retries after a failure, most "
            f"recently {retrying['error']}.",
            [{"list": "delayed"}],
        )


def _failing_calls(queue: Fields) -> Iterator[Finding]:
    if (calls := queue["on_end"])["failing"]:
        amount = "at least " * calls["is_partial"] + counted(
            calls["failing"], "failing on_end call"
        )
        yield Finding(
            f"has {amount} ({calls['error']}).", [{"list": "failing", "match": "on_end:"}]
        )


def _parking(queue: Fields) -> Iterator[Finding]:
    if parking := queue["parking"]:
        yield Finding(
            f"has {counted(queue['dead'], 'dead letter')}, the last from "
            f"{roughly(parking['age'])} ago{_cause(parking)}.",
            [{"list": "dead", "cause": parking["cause"]}],
        )


def _failing_schedules(queue: Fields) -> Iterator[Finding]:
    if troubled := queue["troubled_schedules"]:
        yield Finding(f"{schedules.trouble_with(troubled)}.", [{"list": "schedules"}])


def _in_the_outbox(queue: Fields, *, are_refused: bool) -> Iterator[Finding]:
    for each in queue["outbox"]:
        if each["trouble"] and bool(each["refused"]) == are_refused:
            yield Finding(f"{each['trouble']}.")


def _cause(common: Fields | None) -> str:
    if not common:
        return ""
    lead = ":" if common["share"] == 1 else ", most often"
    return f"{lead} {common['cause']}" + f" ({common['error']})" * bool(common["error"])


def _out_of_memory(queue: Fields) -> Iterator[Finding]:
    if any(worker["held_back_by"] == "maxmemory" for worker in _up(queue)):
        yield Finding(
            "has work that waits for room, since Redis is out of memory (maxmemory). "
            "Purge dead letters, or give it more memory."
        )


def _limits(queue: Fields) -> list[str]:
    up = _up(queue)
    limits = {*(worker["held_back_by"] for worker in up), *(queue["held_by"] if up else ())}
    if queue["blocked"] and not queue["heads"]:
        limits |= {worker["partition_limit"] for worker in up}
    return sorted(limits - {None, "gate", "maxmemory"})


def _limited(queue: Fields) -> Iterator[Finding]:
    if queue["ready"] and (limits := _limits(queue)):
        yield Finding(f"has {_ready(queue)}, held back by {' and '.join(limits)}.")


def _held_by_heads(queue: Fields) -> Iterator[Finding]:
    if not (heads := queue["heads"]) or not _up(queue):
        return
    head, others = heads[0], " Other partitions wait for their own heads." * bool(heads[1:])
    yield Finding(
        f"has {counted(head['behind'], 'message')} of the ordered partition {head['partition']!r} "
        f"behind its head, {head['id']}, which {head['why']}.{others}",
        [{"list": "messages", "id": head["id"]}, *[{"list": "partitions"}] * bool(others)],
    )


def _behind(queue: Fields) -> Iterator[Finding]:
    if not queue["ready"] or queue["oldest_ready_age"] < _LONG_WAIT:
        return
    behind, up = f"is {format_duration(queue['oldest_ready_age'])} behind", _up(queue)
    slots = sum(each["concurrency"] for each in up)
    for_others = sum(max(0, (each["busy"] or 0) - each["leased"]) for each in up)
    busy, stuck = queue["running"] + for_others, queue["stuck_slots"]
    whose = f"the slots of its pool {queue['pool']}" if for_others else "its slots"
    if queue["paused"] or not up:
        yield Finding(f"{behind}.")
    elif busy < _BUSY_SHARE * slots or _limits(queue):
        yield Finding(f"{behind}, with {busy:,} of {counted(slots, 'slot')} busy.")
    elif stuck:
        yield Finding(f"{behind}, with {stuck:,} of {whose} stuck.")
    else:
        yield Finding(f"{behind} with {whose} busy. Add replicas, processes or concurrency.")
