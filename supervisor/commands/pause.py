"""`pause` and `resume`."""

import argparse
from typing import Any

from supervisor.commands.terminal import add_json_flag, answer, say
from supervisor.reports.targets import admin_of
from workers.declarations.options import FleetSettings


def add_parser(subparsers: Any) -> None:
    for name, summary in (
        ("pause", "stop every replica from starting a queue's messages"),
        ("resume", "undo a pause"),
    ):
        parser = subparsers.add_parser(
            name,
            help=summary,
            description="A pause is kept in Redis, so it holds for the whole fleet and across\n"
            "restarts. Work in hand finishes, and enqueueing goes on.",
        )
        parser.add_argument("key", metavar="KEY", help="the queue")
        add_json_flag(parser)
        parser.set_defaults(run=run, paused=name == "pause")


def run(args: argparse.Namespace, settings: FleetSettings) -> int:
    admin = admin_of(settings, args.key)
    stats = admin.stats()
    admin.set_paused(args.paused)
    has_messages = stats.entries or stats.ready or stats.delayed
    if args.paused and not (has_messages or admin.roster().workers):
        say(f"warning: {args.key} has no messages and no workers: is that the queue's key?")
    state = "paused" if args.paused else "no longer paused"
    answer(args, {"queue": args.key, "paused": args.paused}, f"{args.key} is {state}")
    return 0
