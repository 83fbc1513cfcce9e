"""`schedules list|pause|resume|run|delete`."""

import argparse
from itertools import chain, islice
from typing import Any

from supervisor.commands import terminal
from supervisor.commands.terminal import answer, moment, show, show_json_list, table
from supervisor.reports.schedules import catalogue_of, described
from supervisor.reports.targets import admin_of
from workers.core.errors import ConfigurationError
from workers.declarations.options import FleetSettings
from workers.features.schedules.catalogue import Catalogue, is_unknown
from workers.features.schedules.records import UnknownScheduleError

_DESCRIPTION = """\
A schedule is declared in the app's code, or set while the app runs. Only the second kind can be
deleted.

  python -m supervisor schedules list reports
  python -m supervisor schedules pause reports nightly

`run` exits with 1 if the schedule has overlap=False and its last message has not ended. For `list`,
--json prints name, rule (also as cron, tz and every), paused, next, last, last_id, task, catch_up,
overlap, declared and problem, with times in seconds since 1970. For `run` it prints name, id and
enqueued."""


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "schedules", help="list, pause, resume, run or delete schedules", description=_DESCRIPTION
    )
    parser.set_defaults(run=run)
    actions = terminal.add_actions(
        parser,
        list="one line for each schedule: the declared ones and then the rest, by name",
        pause="skip its ticks until it is resumed",
        resume="end a pause, without catching up",
        run="enqueue its message now, even if it is paused",
        delete="remove one that was set at run time",
    )
    for name, action in actions.items():
        action.add_argument("key", metavar="KEY", help="the queue")
        if name != "list":
            action.add_argument("name", metavar="NAME", help="as `schedules list` shows it")


def run(args: argparse.Namespace, settings: FleetSettings) -> int:
    catalogue = catalogue_of(admin_of(settings, args.key))
    actions = {"list": _list, "pause": _pause, "resume": _pause, "run": _run, "delete": _delete}
    try:
        return actions[args.action](args, catalogue)
    except UnknownScheduleError as error:
        raise ConfigurationError(f"{error}: see `schedules list`") from None


def _list(args: argparse.Namespace, catalogue: Catalogue) -> int:
    limit = terminal.limit_of(args)
    states = islice(chain.from_iterable(catalogue.pages()), limit)
    found = (described(args.key, state) for state in states)
    if args.json:
        show_json_list(found)
    elif rows := list(map(_row, found)):
        show(table(("NAME", "KIND", "TASK", "RULE", "NEXT", "LAST", "PROBLEM"), rows))
        if len(rows) == limit and (total := catalogue.count()) > len(rows):
            show(f"The first {limit:,} of {total:,}: --limit lists more.")
    else:
        show(f"{args.key} has no schedules")
    return 0


def _row(schedule: dict[str, Any]) -> tuple[object, ...]:
    return (
        schedule["name"],
        "declared" if schedule["declared"] else "set",
        schedule["task"] or "",
        schedule["rule"],
        "paused" if schedule["paused"] else moment(schedule["next"]),
        moment(schedule["last"]),
        schedule["problem"] or "",
    )


def _pause(args: argparse.Namespace, catalogue: Catalogue) -> int:
    paused = args.action == "pause"
    catalogue.pause(args.name, paused=paused)
    state = "paused" if paused else "no longer paused"
    answer(args, {"name": args.name, "paused": paused}, f"schedule {args.name!r} is {state}")
    return 0


def _run(args: argparse.Namespace, catalogue: Catalogue) -> int:
    ran = catalogue.run(args.name)
    text = (
        f"enqueued {ran.id}"
        if ran.is_new
        else f"nothing is enqueued: it has overlap=False, and its message {ran.id} has not ended"
    )
    answer(args, {"name": args.name, "id": ran.id, "enqueued": ran.is_new}, text)
    return 0 if ran.is_new else 1


def _delete(args: argparse.Namespace, catalogue: Catalogue) -> int:
    if not catalogue.delete(args.name):
        raise is_unknown(args.key, args.name)
    answer(args, {"name": args.name, "deleted": True}, f"deleted schedule {args.name!r}")
    return 0
