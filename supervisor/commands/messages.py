"""`messages list|causes|partitions|show|run|park|delete`."""

import argparse
import json
from dataclasses import replace
from itertools import islice
from typing import Any

from supervisor.commands import listing, terminal
from supervisor.commands.terminal import answer, labelled, moment, show, show_json, table
from supervisor.reports.lists import Messages, payload_text, trouble_of
from supervisor.reports.partitions import Survey
from workers.broker.inspect.messages import STATES, Message
from workers.core.errors import ConfigurationError
from workers.core.text import counted, shorten
from workers.declarations.options import FleetSettings

_DESCRIPTION = """\
The live messages of a queue. One is failing if its last run raised, timed out or failed
validation. It is then also ready or delayed. A running message is never changed, and `run` also
skips one that waits for a running one with its debounce key. `delete` ends them as cancelled.

  python -m supervisor messages causes orders
  python -m supervisor messages list orders --state failing
  python -m supervisor messages show orders 1767225600000-0
  python -m supervisor messages park orders --all --cause 'KeyError in shop.ship'

A cause is the exception's type and the last function of the app that it passed through, or else
the reason. `causes` counts up to 1,000 different ones.

A search reads about 200 messages or 1 MiB at a time, and may miss one that moves meanwhile. With
--all it ends before anything changes, and those that have failed again since are skipped. Each
change is atomic, and an interrupted command says how many it made.

--json prints:
  show, list         id, state, data (and data_base64 unless it is UTF-8), size, task, partition,
                     failures, crashes, deliveries, error, reason (why it is invalid), cause,
                     progress, owner, cancelled, queued_at, due_at, failed_at, fields, and for
                     `show` the steps that are done
  causes             cause, count, sample
  partitions         partition, backlog, and the head that fails or holds it up
  run, park, delete  made_due, parked or deleted, and counts by reason under skipped"""


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "messages", help="search, show, run, park or delete live messages", description=_DESCRIPTION
    )
    parser.set_defaults(run=run, command="messages")
    actions = terminal.add_actions(
        parser,
        list="one line for each message, oldest first",
        causes="how many are failing for each cause",
        partitions="those that one message holds up, and those with the longest backlog",
        show="all that is known of one",
        run="make them due now",
        park="move them to the dead letters",
        delete="delete them for good",
    )
    for name, action in actions.items():
        action.add_argument("key", metavar="KEY", help="the queue")
        if name not in ("show", "partitions"):
            listing.add_filters(action, "match", "task", "partition")
        if name not in ("show", "partitions", "causes"):
            listing.add_filters(action, "cause")
            action.add_argument("--state", type=str.lower, choices=STATES, help="only those in it")
            action.add_argument("--all", action="store_true", help="every message that matches")
        if name in Messages.VERBS:
            action.add_argument("ids", metavar="ID", nargs="*", help="as `list` shows them")
    terminal.add_limit(actions["partitions"])
    actions["show"].add_argument("id", metavar="ID", help="as `list` shows it")


def run(args: argparse.Namespace, settings: FleetSettings) -> int:
    messages = Messages(listing.open_queue(settings, args.key))
    if args.action == "list":
        _list(args, messages)
    elif args.action == "causes":
        wanted = replace(listing.filter_of(args), state="failing")
        listing.show_causes(args, messages, wanted, f"{args.key} has no such failing messages")
    elif args.action == "partitions":
        _partitions(args, messages)
    elif args.action == "show":
        _show(args, messages)
    elif ids := listing.chosen_ids(args, messages):
        return listing.report_order(args, messages, messages.act(args.action, dict.fromkeys(ids)))
    else:
        return listing.report_order(args, messages, listing.act_on_matches(args, messages))
    return 0


def _list(args: argparse.Namespace, messages: Messages) -> None:
    wanted, limit = listing.filter_of(args), terminal.limit_of(args)
    found = listing.find(messages, wanted, whole=args.json)
    if args.json:
        terminal.show_json_list(map(_as_json, islice(found, limit)))
        return
    rows = list(map(_row, islice(found, limit and limit + 1)))
    if not rows:
        show(f"{args.key} has no messages{' that match' if wanted else ''}")
        return
    headings = [name for name in rows[0] if any(row[name] != "" for row in rows)]
    show(table(headings, [[row[name] for name in headings] for row in rows[:limit]]))
    if limit and len(rows) > limit:
        show(f"The first {limit:,}: --all lists the rest.")


def _partitions(args: argparse.Namespace, messages: Messages) -> None:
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


def _show(args: argparse.Namespace, messages: Messages) -> None:
    if not (message := next(messages.read([args.id], whole=True), None)):
        if any(messages.admin.dead_letters([args.id], whole=False)):
            raise ConfigurationError(f"it has been parked: see `dead show {args.key} {args.id}`")
        raise ConfigurationError(listing.unknown(args, messages, args.id))
    answer(args, _as_json(message), _in_full(message))


def _as_json(message: Message) -> dict[str, Any]:
    return listing.as_json(message) | {
        "error": message.error or message.reason or None,
        "reason": message.reason or None,
        "cause": message.cause or None,
        "progress": json.loads(message.progress or "null"),
    }


def _row(message: Message) -> dict[str, object]:
    return {
        "ID": message.id,
        "STATE": message.state,
        "TASK": message.task or "",
        "PARTITION": message.partition or "",
        "DUE": moment(message.due_at),
        ">FAILURES": message.failures,
        "ERROR": shorten(trouble_of(message), 60),
        "PROGRESS": shorten(message.progress or "", 30),
        "DATA": shorten(payload_text(message), 40),
    }


def _in_full(message: Message) -> str:
    fields = {
        "id": message.id,
        "state": message.state + ", and cancelled" * message.cancelled,
        "task": message.task or "",
        "partition": message.partition or "",
        "held by": message.owner or "",
        "queued": moment(message.queued_at),
        "due": moment(message.due_at),
        "failed": moment(message.failed_at),
        "deliveries": message.deliveries,
        "failures": message.failures,
        "crashes": message.crashes,
        "progress": message.progress or "",
        "steps done": ", ".join(message.steps),
        "fields": "\n".join(f"{name}: {value}" for name, value in message.fields.items()),
        "size": counted(message.size, "byte"),
        "data": payload_text(message),
        "cause": message.cause,
        "error": message.error.rstrip(),
    }
    return labelled(fields, indent=12)
