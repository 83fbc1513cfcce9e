"""`joins list|show|cancel`."""

import argparse
from collections.abc import Mapping
from itertools import islice
from typing import Any

from supervisor.commands import terminal
from supervisor.commands.terminal import answer, labelled, moment, say, show, show_json, table
from supervisor.reports import joins
from supervisor.reports.targets import find_queues
from workers.broker.inspect.admin import Admin
from workers.core.errors import ConfigurationError
from workers.declarations.options import FleetSettings

_DESCRIPTION = """\
A join runs a callback when all of its members have ended, and is unfinished until that has ended.

  python -m supervisor joins list
  python -m supervisor joins show 5be1c07a9d224e0c8a9f3b1d6c7e8f90

`cancel` exits with 1 if the join had ended or was cancelled already. --json prints id, queue,
status, cancelled, total, succeeded, failed, made_at and waits_for. That has up to 100 members that
have not ended, parked ones first, or else the callback. Each has a queue, an id and a state:
parked, gone, running, waiting or delayed."""


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "joins", help="list, show or cancel unfinished joins", description=_DESCRIPTION
    )
    parser.set_defaults(run=run)
    actions = terminal.add_actions(
        parser,
        list="one line for each unfinished join, queue by queue, oldest first",
        show="one join, and the messages that it waits for",
        cancel="cancel its members, so that `then` never runs",
    )
    actions["list"].add_argument("keys", metavar="KEY", nargs="*", help="its first member's queue")
    for name in ("show", "cancel"):
        actions[name].add_argument("id", metavar="ID", help="as `joins list` shows it")


def run(args: argparse.Namespace, settings: FleetSettings) -> int:
    admins = find_queues(settings, getattr(args, "keys", ()))
    if args.action == "list":
        _list(args, admins)
        return 0
    if not (join := joins.find(admins, args.id)):
        raise ConfigurationError(f"there is no join {args.id!r}, or it has ended: see `joins list`")
    if args.action == "show":
        answer(args, join, _in_full(join))
        return 0
    cancelled = joins.store_of(admins[join["queue"]]).cancel(args.id)
    if args.json:
        show_json({"id": args.id, "cancelled": cancelled})
    elif cancelled:
        show(f"cancelled join {args.id}")
    else:
        say(f"join {args.id} had already ended, or been cancelled")
    return 0 if cancelled else 1


def _list(args: argparse.Namespace, admins: Mapping[str, Admin]) -> None:
    limit = terminal.limit_of(args)
    found = list(islice(joins.unfinished(admins), limit))
    if args.json:
        show_json(found)
    elif not found:
        show("there are no unfinished joins")
    else:
        headings = "ID", "QUEUE", "MADE", "STATUS", ">TOTAL", ">SUCCEEDED", ">FAILED", "WAITS FOR"
        show(table(headings, map(_row, found)))
        if len(found) == limit:
            show(f"The first {limit:,}: --limit lists more.")


def _row(join: dict[str, Any]) -> tuple[object, ...]:
    counts = (join[name] for name in ("total", "succeeded", "failed"))
    first = next(iter(_awaited(join)), "")
    return join["id"], join["queue"], moment(join["made_at"]), join["status"], *counts, first


def _in_full(join: dict[str, Any]) -> str:
    texts = {"cancelled": "yes" * join["cancelled"], "waits_for": "\n".join(_awaited(join))}
    return labelled(join | texts | {"made_at": moment(join["made_at"])}, indent=11)


def _awaited(join: dict[str, Any]) -> list[str]:
    return [f"{each['id']} of {each['queue']} ({each['state']})" for each in join["waits_for"]]
