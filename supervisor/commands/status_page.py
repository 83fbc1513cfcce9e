"""Lays out the report of `status` for people."""

import shlex

from supervisor.commands.terminal import moment, table
from supervisor.reports.states import Fields
from workers.core.units import format_duration
from workers.telemetry.logs import escape

_LEASES_SHOWN = 5
_COMMANDS = {
    "failing": "messages causes {}",
    "running": "messages list {} --state running",
    "delayed": "messages list {} --state delayed",
    "messages": "messages show {}",
    "dead": "dead causes {}",
    "partitions": "messages partitions {}",
    "schedules": "schedules list {}",
}


def page(report: Fields) -> str:
    queues: dict[str, Fields] = report["queues"]
    if not queues:
        return "No queues were found. Name their module with --app, or enqueue a message."

    def across_queues(field: str) -> list[tuple[str, Fields]]:
        return [(key, each) for key, queue in queues.items() for each in queue[field]]

    has_pools = any(queue["pool"] for queue in queues.values())

    def pool_of(queue: Fields) -> Fields:
        return {"POOL": queue["pool"] or "-"} if has_pools else {}

    leases = sorted(across_queues("longest_held"), key=lambda pair: -pair[1]["age"])
    sections = (
        [_queue(key, queue) | pool_of(queue) for key, queue in queues.items()],
        [_limit(key, limit) for key, limit in across_queues("limits")],
        [_calls(key, q["on_end"]) for key, q in queues.items() if q["on_end"]["pending"]],
        [_outbox(key, each) for key, each in across_queues("outbox")],
        [_pool(name, pool) for name, pool in report["pools"].items()],
        [_counts("REPLICA", name, counts) for name, counts in report["replicas"].items()],
        _workers(across_queues("workers")),
        [_lease(key, lease) for key, lease in leases[:_LEASES_SHOWN]],
        [_schedule(key, schedule) for key, schedule in across_queues("schedules")],
        [_counts("JOBS", key, counts) for key, counts in report["jobs"].items()],
    )
    first, *rest = (
        table(list(rows[0]), [list(row.values()) for row in rows]) for rows in sections if rows
    )
    return "\n\n".join(filter(None, (first, _findings(report), *rest)))


def _findings(report: Fields) -> str:
    lines = [f"The replica {each['replica']} {each['reason']}" for each in report["lost_replicas"]]
    lines += [f"{key} cannot be read: {problem}" for key, problem in report["problems"].items()]
    for key, queue in report["queues"].items():
        for problem in queue["problems"]:
            lines.append(f"{key} {problem['reason']}")
            commands = dict.fromkeys(_command(key, place) for place in problem["see"])
            lines += [f"  See `{command}`." for command in commands]
    return "\n".join(map(escape, lines))


def _command(key: str, place: Fields) -> str:
    words = [key, place["id"]] if place["list"] == "messages" else [key]
    return _COMMANDS[place["list"]].format(shlex.join(words))


def _queue(key: str, queue: Fields) -> Fields:
    figures = queue["figures"]
    return {
        "QUEUE": key,
        ">READY": figures["ready"],
        ">OLDEST": format_duration(queue["oldest_ready_age"]) if figures["ready"] else "-",
        ">RUNNING": figures["running"],
        ">DELAYED": figures["delayed"],
        ">FAILING": queue["failing"],
        ">DEAD": queue["dead"],
        **{f">{name.upper()}/S": _rate(figures[name]) for name in ("done", "retried", "failed")},
        "STATE": ", ".join(each["state"] for each in queue["problems"]) or queue["state"],
    }


def _rate(per_second: float) -> str:
    return f"{per_second:.2g}" if 0 < per_second < 0.95 else f"{per_second:,.1f}"


def _counts(heading: str, name: str, counts: dict[str, int]) -> Fields:
    return {heading: name} | {f">{what.upper()}": count for what, count in counts.items()}


def _limit(key: str, limit: Fields) -> Fields:
    return {
        "LIMIT": limit["key"],
        "QUEUE": key,
        ">RUNNING": limit["running"] or "-",
        ">WAITING": f"{limit['waiting']:,}" + "+" * limit["is_partial"],
        "SETTING": limit["setting"] or "-",
    }


def _calls(key: str, calls: Fields) -> Fields:
    return {
        "ON_END CALLS OF": key,
        ">PENDING": calls["pending"],
        ">OLDEST": format_duration(calls["oldest_age"]),
        ">FAILING": f"{calls['failing']:,}" + "+" * calls["is_partial"],
    }


def _outbox(key: str, waiting: Fields) -> Fields:
    return {
        "IN THE OUTBOX FOR": key,
        ">ROWS": waiting["rows"],
        ">OLDEST": format_duration(waiting["oldest_age"]),
        ">REFUSED": waiting["refused"],
        "WHERE": waiting["outbox"],
    }


def _pool(name: str, pool: Fields) -> Fields:
    counts = {what: pool[what] for what in ("workers", "slots", "leased")}
    return _counts("POOL", name, counts) | {"QUEUES": " ".join(pool["queues"])}


def _workers(listed: list[tuple[str, Fields]]) -> list[Fields]:
    """One row for each process, though a pool's is listed by each of its queues."""
    rows: dict[str, Fields] = {}
    for key, worker in listed:
        label = f"pool {worker['pool']}" if worker["pool"] else key
        row = rows.setdefault(worker["name"], _worker(label, worker | {"leased": 0}))
        row[">LEASED"] += worker["leased"]
    return list(rows.values())


def _worker(key: str, worker: Fields) -> Fields:
    return {
        "WORKER OF": key,
        "REPLICA": worker["replica"],
        ">PID": str(worker["pid"]),
        ">SLOTS": worker["concurrency"],
        ">LEASED": worker["leased"],
        "STATE": worker["state"],
    }


def _lease(key: str, lease: Fields) -> Fields:
    age = format_duration(lease["age"])
    return {"LONGEST HELD": lease["id"], "QUEUE": key, ">FOR": age, "BY": lease["owner"]}


def _schedule(key: str, schedule: Fields) -> Fields:
    rule, next_at = schedule["rule"], moment(schedule["next_at"]) or "paused"
    return {"SCHEDULE": schedule["name"], "QUEUE": key, "RULE": rule, "NEXT": next_at}
