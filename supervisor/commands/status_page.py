"""Lays out the report of `status` for people."""

import shlex

from supervisor.commands.terminal import moment, table
from supervisor.reports.states import Fields
from workers.core.units import format_duration
from workers.telemetry.logs import escape

_LEASES_SHOWN = 5
_NEXT_COMMANDS = {"failing": "messages causes {}", "stuck": "messages list {} --state running"}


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
    lines = [f"{key} cannot be read: {problem}" for key, problem in report["problems"].items()]
    for key, queue in report["queues"].items():
        if queue["reason"]:
            lines.append(f"{key} {queue['reason']}")
        if command := _NEXT_COMMANDS.get(queue["state"]):
            lines.append(f"  See `{command.format(shlex.quote(key))}`.")
    return "\n".join(map(escape, lines))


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
        "STATE": queue["state"],
    }


def _rate(per_second: float) -> str:
    return f"{per_second:.2g}" if 0 < per_second < 0.95 else f"{per_second:,.1f}"


def _counts(heading: str, name: str, counts: dict[str, int]) -> Fields:
    return {heading: name} | {f">{what.upper()}": count for what, count in counts.items()}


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
