"""`messages list|causes|partitions|show|run|park|cancel|delete`."""

import argparse
from dataclasses import replace
from typing import Any

from supervisor.commands import listing, orders, terminal
from supervisor.commands.terminal import answer, labelled, moment, show, show_json, table
from supervisor.reports.contents import known_id, value_in
from supervisor.reports.lists import Letters, Lister, Messages, trouble_of
from supervisor.reports.lookup import look_up, messages_in, own_ids
from supervisor.reports.partitions import Survey
from workers.broker.inspect.messages import ENDED, STATES, Message
from workers.core.errors import ConfigurationError
from workers.core.text import shorten
from workers.declarations.options import FleetSettings

_DESCRIPTION = """\
The messages of a queue. One is failing if its last run raised, timed out or failed validation. It
is then also ready or delayed. One that has ended is known for as long as its keep_result says.

  python -m supervisor messages causes orders
  python -m supervisor messages list orders --state failing
  python -m supervisor messages list orders --state succeeded --task ship
  python -m supervisor messages show orders 1767225600000-0
  python -m supervisor messages park orders --all --cause 'KeyError in shop.ship'
  python -m supervisor messages cancel orders 1767225600000-0 --force

Only `cancel` reaches a running message. `delete` ends the others as cancelled too. `run` skips one
that is due already, or that waits for a running one with its debounce key. A warning names the
joins that an order fails. On a queue of Celery's, an ID may be the one that Celery gave the task.

A cause is the exception's type and the last function of the app that it passed through, or else
the reason. `causes` counts up to 1,000 different ones.

A search reads about 200 messages or 1 MiB at a time, and may miss one that moves meanwhile. With
--all it ends before anything changes. A failing message is then skipped only if its cause has
changed, or if another attempt at it lasts over 2 s. Each change is atomic, and an interrupted
command says how many it made.

--json prints:
  show, list   id, state, data (and data_base64 unless it is UTF-8), size, task, partition,
               failures, crashes, deliveries, error, reason (why it is invalid), cause, progress,
               owner, cancelled, is_held_back (by a limit), queued_at, due_at, failed_at, headers,
               fields, and steps (those that are done);
               once it has ended: result, started_at, ended_at and kept_until;
               join: its id, the message's role, and whether it is_needed and survives_parking;
               celery: the task's id, args and kwargs;
               on_end: the id, task and status that such a call reports
  causes       cause, count, sample
  partitions   partition, backlog, and the head that fails or holds it up
  the others   made_due, parked, cancelled or deleted, and counts by reason under skipped;
               stopping: how many of the cancelled had started"""


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "messages", help="search, show, run, park or cancel messages", description=_DESCRIPTION
    )
    parser.set_defaults(run=run, command="messages", force=False, state=None)
    actions = terminal.add_actions(
        parser,
        list="one line for each message: oldest first, or newest first if they have ended",
        causes="how many are failing for each cause",
        partitions="those that one message holds up, and those with the longest backlog",
        show="all that is known of one, live or kept",
        run="make delayed ones due now",
        park="move them to the dead letters",
        cancel="cancel them, even if they are running",
        delete="delete them for good, unless they are running",
    )
    for name, action in actions.items():
        action.add_argument("key", metavar="KEY", help="the queue")
        if name not in ("show", "partitions"):
            listing.add_filters(action, "match", "task", "partition")
        if name not in ("show", "partitions", "causes"):
            listing.add_filters(action, "cause")
            states = STATES + ENDED if name == "list" else STATES
            action.add_argument("--state", type=str.lower, choices=states, help="only those in it")
            action.add_argument("--all", action="store_true", help="every message that matches")
        if name in Messages.VERBS:
            action.add_argument("ids", metavar="ID", nargs="*", help="as `list` shows them")
    terminal.add_limit(actions["partitions"])
    actions["show"].add_argument("id", metavar="ID", help="as `list` shows it")
    actions["cancel"].add_argument(
        "--force",
        action="store_true",
        help="also stop a sync handler: it is interrupted, and after 2 s stopped as by a timeout",
    )


def run(args: argparse.Namespace, settings: FleetSettings) -> int:
    messages = messages_in(listing.open_queue(settings, args.key), args.state)
    if args.action == "list":
        _list(args, messages)
    elif args.action == "causes":
        wanted = replace(listing.filter_of(args), state="failing")
        listing.show_causes(args, messages, wanted, f"{args.key} has no such failing messages")
    elif args.action == "partitions":
        _partitions(args, messages)
    elif args.action == "show":
        _show(args, messages)
    else:
        return orders.give(args, messages, "force" if args.force else args.action)
    return 0


def _list(args: argparse.Namespace, messages: Lister) -> None:
    has_ended = args.state in ENDED
    nothing = f"{args.key} has no messages{' that match' if listing.filter_of(args) else ''}"
    nothing += ": only keep_result keeps those that have ended" if has_ended else ""
    if limit := listing.show_list(args, messages, _as_json, _row, nothing):
        show(f"The {'newest' if has_ended else 'first'} {limit:,}: --all lists the rest.")


def _partitions(args: argparse.Namespace, messages: Lister) -> None:
    survey = Survey(messages.admin, terminal.limit_of(args))
    listing.complete(survey)
    rows = survey.rows()
    if args.json:
        show_json(rows)
    elif not rows:
        show(f"{args.key} has no partition with a backlog or a failing message")
    else:
        headings = "PARTITION", ">BACKLOG", "HEAD", ">FAILURES", "WHY"
        show(table(headings, map(_partition_row, rows)))
        if survey.total > len(rows):
            show(f"The first {len(rows):,} of {survey.total:,}: --limit lists more.")


def _partition_row(row: dict[str, Any]) -> tuple[object, ...]:
    head = row["head"] or {"id": "", "failures": "", "why": ""}
    return (
        shorten(row["partition"], 60),
        row["backlog"],
        head["id"],
        head["failures"],
        shorten(head["why"], 100),
    )


def _show(args: argparse.Namespace, messages: Lister) -> None:
    message_id, *_ = own_ids(messages, [args.id])
    if message_id == args.id:
        message_id, *_ = own_ids(Letters(messages.admin), [args.id])
    message = look_up(messages.admin, message_id)
    if not isinstance(message, Message):
        raise ConfigurationError(listing.unknown(args, messages, message_id))
    answer(args, _as_json(message), _in_full(message))


def _as_json(message: Message) -> dict[str, Any]:
    return listing.as_json(message) | {
        "error": message.error or message.reason or None,
        "reason": message.reason or None,
        "cause": message.cause or None,
        "progress": value_in(message.progress),
        "result": value_in(message.result),
    }


def _row(message: Message) -> dict[str, object]:
    return {
        "ID": known_id(message),
        "STATE": _state(message),
        "TASK": message.task or "",
        "PARTITION": shorten(message.partition or "", 40),
        "DUE": _due(message),
        "ENDED": moment(message.ended_at),
        ">FAILURES": message.failures,
        "ERROR": shorten(trouble_of(message), 60),
        "PROGRESS": shorten(message.progress or "", 30),
        "RESULT": shorten(message.result or "", 40),
        "DATA": listing.data_cell(message),
    }


def _state(message: Message) -> str:
    return message.state + ", and cancelled" * message.cancelled


def _due(message: Message) -> str:
    return "when a limit allows" if message.is_held_back else moment(message.due_at)


def _in_full(message: Message) -> str:
    fields = {
        **listing.identity_of(message),
        "state": _state(message),
        "held by": message.owner or "",
        "queued": moment(message.queued_at),
        "due": _due(message),
        "failed": moment(message.failed_at),
        "started": moment(message.started_at),
        "ended": moment(message.ended_at),
        "kept until": moment(message.kept_until),
        "deliveries": message.deliveries,
        "failures": message.failures,
        "crashes": message.crashes,
        "progress": message.progress or "",
        **listing.contents_of(message),
        "result": message.result or "",
        "cause": message.cause,
        "error": message.error.rstrip(),
    }
    return labelled(fields, indent=12)
