"""`tasks`: which of a queue's tasks is slow, or failing."""

import argparse
from typing import Any

from supervisor.commands.terminal import add_json_flag, moment, say, show, show_json, table
from supervisor.reports.targets import admin_of
from supervisor.reports.tasks import TaskReport, in_order_of
from workers.core.units import format_duration, to_seconds
from workers.declarations.options import FleetSettings
from workers.features.figures.history import LONGEST_SPAN

_DESCRIPTION = """\
Counts and run times for each task of a queue, across the fleet. They count runs, so a message that
fails twice and then succeeds adds 2 to FAILED and 1 to SUCCEEDED. RETRIED is for the runs that
asked to run again, or were interrupted. They are no failures.

  python -m supervisor tasks default
  python -m supervisor tasks default --since 7d --sort p95

Figures are kept by the minute for an hour, by the quarter of an hour for a day, and by the hour
for a week. --since reaches back to the start of such a period.

--json prints a list. Each task has task, succeeded, failed (of which some timed_out or crashed),
retried, failure_rate (from 0 to 1), p50, p95, max and total_time (in seconds), since (in seconds
since 1970) and limits. Each limit has a name if it is shared, max_running, rate, text, and
is_holding if messages wait for it. A figure is null if no run tells it."""
_ORDERS = "failed", "failure_rate", "succeeded", "p50", "p95", "max", "total_time", "task"


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "tasks", help="counts, failure rates and run times for each task", description=_DESCRIPTION
    )
    parser.add_argument("key", metavar="KEY", help="the queue")
    meaning = "how far back, up to 7d (default: 1h)"
    parser.add_argument("--since", metavar="DURATION", type=_span, default="1h", help=meaning)
    meaning = f"one of {', '.join(_ORDERS)} (default: failed)"
    parser.add_argument("--sort", metavar="FIELD", choices=_ORDERS, default="failed", help=meaning)
    add_json_flag(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace, settings: FleetSettings) -> int:
    admin = admin_of(settings, args.key)
    report = TaskReport(admin, args.since)
    rows, since = in_order_of(args.sort, report.rows), report.history.since
    if not (rows or admin.exists()):
        say(f"warning: {args.key} has never had a worker or a message: is that the queue's key?")
    if args.json:
        show_json([row | {"since": since} for row in rows])
    elif rows:
        show(f"Runs of {args.key} that have ended since {moment(since)}\n\n{_table(rows)}")
    else:
        show(f"no run of {args.key} has ended since {moment(since)}")
    return 0


def _span(text: str) -> float:
    try:
        seconds = to_seconds(text)
    except ValueError:
        seconds = 0
    if not 0 < seconds <= LONGEST_SPAN:
        raise argparse.ArgumentTypeError(
            f"{text!r:.80} is not a duration of up to 7 days, which is how long figures are kept: "
            "write it as 15m, 6h or 7d"
        )
    return seconds


def _table(rows: list[dict[str, Any]]) -> str:
    counts = ">SUCCEEDED", ">FAILED", ">FAILURE RATE", ">RETRIED"
    notes = "NOTES" if any(map(_notes, rows)) else ""
    headings = "TASK", *counts, ">P50", ">P95", ">MAX", ">TOTAL TIME", notes
    return table(headings, map(_row, rows))


def _row(row: dict[str, Any]) -> tuple[object, ...]:
    counts = row["succeeded"], row["failed"], _share(row["failure_rate"]), row["retried"]
    times = (_time(row[name]) for name in ("p50", "p95", "max", "total_time"))
    return row["task"], *counts, *times, _notes(row)


def _share(rate: float | None) -> str:
    """Rounding never hides a failure, or a success."""
    if rate is None:
        return "-"
    return f"{rate:.0%}" if rate in (0, 1) else f"{min(max(rate, 0.001), 0.999):.1%}"


def _time(seconds: float | None) -> str:
    if not seconds:
        return "-"
    if seconds < 0.0001:
        return "<0.1ms"
    return format_duration(float(f"{seconds:.3g}") if seconds < 60 else seconds)


def _notes(row: dict[str, Any]) -> str:
    causes = {"timed out": row["timed_out"], "crashed": row["crashed"]}
    notes = [f"{count:,} {cause}" for cause, count in causes.items() if count]
    for limit in row["limits"]:
        notes.append(f"{'held back by' if limit['is_holding'] else 'limit'} {limit['text']}")
    return "; ".join(notes)
