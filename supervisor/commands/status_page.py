"""Lays out the report of `status` for people."""

from supervisor.commands.terminal import moment, table
from supervisor.reports.status import Fields, queue_state, worker_state
from workers.core.units import format_duration

_LEASES_SHOWN = 5


def page(report: Fields) -> str:
    queues: dict[str, Fields] = report["queues"]
    if not queues:
        return "No queues were found. Name their module with --app, or enqueue a message."

    def across_queues(field: str) -> list[tuple[str, Fields]]:
        return [(key, each) for key, queue in queues.items() for each in queue[field]]

    leases = sorted(across_queues("longest_held"), key=lambda pair: -pair[1]["age"])
    sections = (
        [_queue(key, queue) for key, queue in queues.items()],
        [_counts("REPLICA", name, counts) for name, counts in report["replicas"].items()],
        [_worker(key, worker) for key, worker in across_queues("workers")],
        [_lease(key, lease) for key, lease in leases[:_LEASES_SHOWN]],
        [_schedule(key, schedule) for key, schedule in across_queues("schedules")],
        [_counts("JOBS", key, counts) for key, counts in report["jobs"].items()],
    )
    return "\n\n".join(
        table(list(rows[0]), [list(row.values()) for row in rows]) for rows in sections if rows
    )


def _queue(key: str, queue: Fields) -> Fields:
    rates = queue["rates"]
    return {
        "QUEUE": key,
        ">READY": queue["ready"],
        ">OLDEST": format_duration(queue["oldest_ready_age"]) if queue["ready"] else "-",
        ">RUNNING": queue["running"],
        ">DELAYED": queue["delayed"],
        ">DEAD": queue["dead"],
        ">DONE/S": f"{rates['processed']:,.1f}",
        ">RETRIED/S": f"{rates['retried']:,.1f}",
        ">FAILED/S": f"{rates['errored'] + rates['parked']:,.1f}",
        "STATE": queue_state(queue),
    }


def _counts(heading: str, name: str, counts: dict[str, int]) -> Fields:
    return {heading: name} | {f">{what.upper()}": count for what, count in counts.items()}


def _worker(key: str, worker: Fields) -> Fields:
    return {
        "WORKER OF": key,
        "REPLICA": worker["replica"],
        ">PID": str(worker["pid"]),
        ">SLOTS": worker["concurrency"],
        ">LEASED": worker["leased"],
        "STATE": worker_state(worker),
    }


def _lease(key: str, lease: Fields) -> Fields:
    age = format_duration(lease["age"])
    return {"LONGEST HELD": lease["id"], "QUEUE": key, ">FOR": age, "BY": lease["owner"]}


def _schedule(key: str, schedule: Fields) -> Fields:
    rule, next_at = schedule["rule"], moment(schedule["next_at"])
    return {"SCHEDULE": schedule["name"], "QUEUE": key, "RULE": rule, "NEXT": next_at}
