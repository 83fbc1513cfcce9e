"""`status`: whether work is flowing, for the whole fleet."""

import argparse
import sys
import time
from collections.abc import Iterator
from typing import Any

from supervisor.commands.status_page import page
from supervisor.commands.terminal import add_json_flag, moment, show, show_json
from supervisor.reports.status import Monitor
from supervisor.reports.targets import find_queues
from workers.core.errors import RedisUnavailableError
from workers.declarations.options import FleetSettings

_BETWEEN_READINGS = 1.0
# Finding queues without an app scans every key, which is too dear to do each second.
_READINGS_PER_SEARCH = 10
_CLEAR_SCREEN = "\x1b[H\x1b[2J"

_DESCRIPTION = """\
Show each queue's backlog, rates and problems, the fleet's pools, replicas and workers, and the
leases that have been held longest. The queues are those given, or else the app's, or else all
that are found in Redis. Declared schedules and outboxes are shown only with the app. If a queue
or an outbox cannot be read, the rest is shown, and the exit status is 2.

  DELAYED  delayed messages, and retries that are not yet due
  FAILING  those whose last run raised, timed out or was invalid; they count elsewhere too
  RUNNING  in a job manager's processing queue, every job, also between checks
  .../S    the whole fleet's, from two readings; below 5 a second, from its last eight settlements

--json prints one object, or with --watch one on each line, which is {"error": ...} in an outage.
Durations are in seconds, and times in seconds since the epoch.

  queues.KEY     problems, worst first, each with a state, a reason and the lists to `see`;
                 state and reason, of the worst; ready, running, delayed, failing, dead, paused,
                 entries, group, pool, oldest_ready_age, rates, figures (as the table shows them),
                 commonest_failure, parking (the same of new dead letters), on_end (its calls),
                 unfinished_joins, and the lists workers, longest_held, stuck, crashes, heads (of
                 ordered partitions), limits (of tasks), joins (the oldest five), schedules and
                 outbox (what waits in each); troubled_schedules (a count, and one of them);
                 retrying (the count of those that Celery retries, and an error)
  replicas.NAME  workers, slots, leased
  lost_replicas  replica, age, queues and reason of each that has lately gone without a shutdown
  pools.NAME     workers, slots, leased, queues
  jobs.KEY       a job manager's counts; `stopping` are cancelled, and still hold their places
  problems.KEY   why that queue, or that outbox, cannot be read"""


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "status", help="show queues, rates, workers and leases", description=_DESCRIPTION
    )
    parser.add_argument("keys", metavar="KEY", nargs="*", help="only these queues")
    parser.add_argument("--watch", action="store_true", help="again each second, until Ctrl-C")
    add_json_flag(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace, settings: FleetSettings) -> int:
    keys = args.keys or args.queues
    if not args.watch:
        _present(report := next(_reports(settings, keys)), args)
        return 2 if report["problems"] else 0
    try:
        while True:
            try:
                for report in _reports(settings, keys):
                    _present(report, args)
            except RedisUnavailableError as error:
                _present({"error": str(error)}, args)
                time.sleep(_BETWEEN_READINGS)
    except KeyboardInterrupt:
        return 0


def _present(report: dict[str, Any], args: argparse.Namespace) -> None:
    if args.json:
        show_json(report)
        return
    if args.watch:
        sys.stdout.write(_CLEAR_SCREEN if sys.stdout.isatty() else "\n")
        show(f"{moment(time.time())}\n")
    show(report.get("error") or page(report))


def _reports(settings: FleetSettings, keys: list[str]) -> Iterator[dict[str, Any]]:
    monitor, admins = Monitor(intervals=1), find_queues(settings, keys)
    first = monitor.report(admins)
    # With nobody at work the rates are zero, so the first report need not wait for them.
    if not any(queue["running"] or queue["workers"] for queue in first["queues"].values()):
        yield first
    while True:
        for _ in range(_READINGS_PER_SEARCH):
            time.sleep(_BETWEEN_READINGS)
            yield monitor.report(admins)
        admins = find_queues(settings, keys)
