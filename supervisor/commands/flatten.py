"""`flatten`: repairs a partitioned backlog, by moving it into the stream."""

import argparse
from typing import Any

from supervisor.commands.terminal import add_json_flag, answer, say
from supervisor.reports.targets import admin_of
from workers.core.text import counted
from workers.declarations.options import FleetSettings
from workers.features.partitions.admin import flatten

_DESCRIPTION = """\
Repair a queue whose messages count as ready and never start, because Redis has lost a key of its
backlog. Messages with a partition, a priority or a debounce key wait outside the stream. This
moves them all into it, oldest first, where workers sort them anew and plain consumers reach them.
Stop the queue's workers first. It is safe to interrupt, and to run again.

The messages keep their ids and lose their debounce keys. Newer ones may pass them, so where order
matters stop the producers too. Plain consumers run them with no order, limit or expiry.
--json prints `queue` and how many were `moved`."""


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "flatten", help="repair a partitioned backlog that is stuck", description=_DESCRIPTION
    )
    parser.add_argument("key", metavar="KEY", help="the queue")
    add_json_flag(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace, settings: FleetSettings) -> int:
    admin = admin_of(settings, args.key)
    if not ((moved := flatten(admin)) or admin.stats().entries):
        say(f"warning: {args.key} has no ready messages: is that the queue's key?")
    text = f"moved {counted(moved, 'message')} of {args.key} into its stream"
    answer(args, {"queue": args.key, "moved": moved}, text)
    return 0
