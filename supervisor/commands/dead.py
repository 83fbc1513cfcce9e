"""`dead list|show|retry|purge`."""

import argparse
import base64
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from supervisor.commands import terminal
from supervisor.commands.terminal import (
    ROWS,
    counted,
    labelled,
    moment,
    say,
    show,
    show_json,
    table,
)
from supervisor.reports.progress import carry_out
from supervisor.reports.targets import find_queues
from workers.core.errors import ConfigurationError
from workers.core.settings import FleetSettings
from workers.core.text import shorten
from workers.store.admin import Admin
from workers.store.dead import DeadLetter

_PAGE = 500

_DESCRIPTION = """\
Dead letters are the messages that were parked, each kept whole with the reason.

  python -m supervisor dead list orders
  python -m supervisor dead show orders 1767225600000-0
  python -m supervisor dead retry orders --all"""


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "dead", help="list, show, retry or purge parked messages", description=_DESCRIPTION
    )
    parser.set_defaults(run=run)
    actions = terminal.add_actions(
        parser,
        list="one line for each dead letter, newest first",
        show="their whole payloads and last tracebacks",
        retry="send them back to the queue, under the same ids",
        purge="delete them for good",
    )
    for name, action in actions.items():
        action.add_argument("key", metavar="KEY", help="the queue")
        action.add_argument("--all", action="store_true", help="every dead letter of the queue")
        if name != "list":
            action.add_argument("ids", metavar="ID", nargs="*", help="as `dead list` shows them")


def run(args: argparse.Namespace, settings: FleetSettings) -> int:
    admin = find_queues(settings, [args.key])[args.key]
    if args.action == "list":
        _list(args, admin)
        return 0
    if bool(args.ids) == args.all:
        raise ConfigurationError(f"give either the ids of the letters to {args.action}, or --all")
    ids = list(dict.fromkeys(args.ids))
    found = _show(args, admin, ids) if args.action == "show" else _clear(args, admin, ids)
    missing = [message_id for message_id in ids if message_id not in found]
    for message_id in missing:
        say(f"error: {args.key} has no dead letter {message_id}: see `dead list {args.key}`")
    return 2 if missing else 0


def _list(args: argparse.Namespace, admin: Admin) -> None:
    total = admin.count_dead().total
    limit = args.limit or (total if args.all or args.json else ROWS)
    letters = _newest(admin, limit, whole=args.json)
    if args.json:
        _show_json_list(letters)
    elif not total:
        show(f"{args.key} has no dead letters")
    else:
        show(table(("ID", "PARKED", ">FAILURES", "REASON", "DATA"), map(_row, letters)))
        if total > limit:
            show(f"The newest {limit:,} of {total:,}: --all lists the rest.")


def _show(args: argparse.Namespace, admin: Admin, ids: Sequence[str]) -> set[str]:
    letters: Iterable[DeadLetter]
    if ids:
        letters = list(admin.dead_letters(ids, whole=True))
        found = {letter.id for letter in letters}
    else:
        letters, found = _newest(admin, admin.count_dead().total, whole=True), set()
    if args.json:
        _show_json_list(letters)
    else:
        for letter in letters:
            show(_in_full(letter))
    return found


def _clear(args: argparse.Namespace, admin: Admin, ids: Sequence[str]) -> set[str]:
    done = "retried" if args.action == "retry" else "purged"
    found: set[str] = set()
    if args.all:
        count = carry_out(admin.clear_dead_until(args.action, admin.count_dead().cutoff), done)
    else:
        count = carry_out(map(found.add, admin.clear_dead(args.action, ids)), done)
    if args.json:
        show_json({"queue": args.key, done: count})
    else:
        show(f"{done} {counted(count, 'dead letter')} of {args.key}")
    return found


def _newest(admin: Admin, limit: int, *, whole: bool) -> Iterator[DeadLetter]:
    seen: set[str] = set()  # letters parked meanwhile push older ones onto the next page
    offset = 0
    while len(seen) < limit and (page := admin.dead_ids(offset, min(_PAGE, limit - len(seen)))):
        offset += len(page)
        yield from admin.dead_letters([each for each in page if each not in seen], whole=whole)
        seen.update(page)


def _show_json_list(letters: Iterable[DeadLetter]) -> None:
    sys.stdout.write("[")
    for place, letter in enumerate(letters):
        fields = letter._asdict() | {"data": _text(letter)}
        if fields["data"].encode() != letter.data:
            fields["data_base64"] = base64.b64encode(letter.data).decode()
        sys.stdout.write((",\n" if place else "") + json.dumps(fields))
    sys.stdout.write("]\n")


def _row(letter: DeadLetter) -> tuple[object, ...]:
    reason, data = shorten(letter.reason, 60), shorten(_text(letter), 40)
    return letter.id, moment(letter.parked_at), letter.failures, reason, data


def _in_full(letter: DeadLetter) -> str:
    fields = {
        "id": letter.id,
        "task": letter.task or "",
        "parked": moment(letter.parked_at),
        "reason": letter.reason,
        "delivery": letter.delivery,
        "failures": letter.failures,
        "crashes": letter.crashes,
        "size": counted(letter.size, "byte"),
        "data": _text(letter),
        "error": letter.error.rstrip(),
    }
    return labelled(fields, indent=10) + "\n"


def _text(letter: DeadLetter) -> str:
    return letter.data.decode(errors="backslashreplace")
