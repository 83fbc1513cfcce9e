"""`dead list|causes|show|retry|purge`."""

import argparse
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from supervisor.commands import listing, terminal
from supervisor.commands.terminal import labelled, moment, say, show, show_json_list, table
from supervisor.reports.lists import Letters, payload_text, trouble_of
from workers.broker.inspect.dead import DeadLetter
from workers.core.text import counted, shorten
from workers.declarations.options import FleetSettings

_DESCRIPTION = """\
Dead letters are the messages that were parked, each kept whole with the reason.

  python -m supervisor dead causes orders
  python -m supervisor dead list orders --match ada@example.com
  python -m supervisor dead show orders 1767225600000-0
  python -m supervisor dead retry orders --all --cause 'TimeoutError in shop.ship'

`retry` sends each back atomically, oldest first, with its failures reset. One that was parked
before it was due waits until then, unless it was in a back-off. One that a newer message with its
debounce key replaces counts as `dropped`, and if you named it the exit status is 1.

--all leaves alone what is parked later. An unknown id makes the exit status 2, once the others
are done. With --json, `list` and `show` print id, data (and data_base64 unless it is UTF-8), size,
reason, cause, error, task, failures, crashes, delivery and parked_at."""


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "dead", help="search, show, retry or purge parked messages", description=_DESCRIPTION
    )
    parser.set_defaults(run=run, command="dead")
    actions = terminal.add_actions(
        parser,
        list="one line for each dead letter, newest first",
        causes="how many there are of each cause",
        show="their whole payloads and last tracebacks",
        retry="send them back to the queue, under the same ids",
        purge="delete them for good",
    )
    for name, action in actions.items():
        action.add_argument("key", metavar="KEY", help="the queue")
        listing.add_filters(action, "match", "task")
        if name != "causes":
            listing.add_filters(action, "cause")
            action.add_argument("--all", action="store_true", help="every dead letter that matches")
        if name not in ("list", "causes"):
            action.add_argument("ids", metavar="ID", nargs="*", help="as `dead list` shows them")


def run(args: argparse.Namespace, settings: FleetSettings) -> int:
    admin = listing.open_queue(settings, args.key)
    letters, wanted = Letters(admin), listing.filter_of(args)
    nothing = f"{args.key} has no dead letters{' that match' if wanted else ''}"
    if args.action == "list":
        _list(args, letters, nothing)
        return 0
    if args.action == "causes":
        listing.show_causes(args, letters, wanted, nothing)
        return 0
    ids = listing.chosen_ids(args, letters)
    if args.action == "show":
        return _show(args, letters, ids)
    if ids:
        steps = letters.act(args.action, dict.fromkeys(ids))
    elif wanted:
        steps = listing.act_on_matches(args, letters)
    else:
        steps = admin.clear_dead_until(args.action, admin.count_dead().cutoff)
    return listing.report_order(args, letters, steps)


def _list(args: argparse.Namespace, letters: Letters, nothing: str) -> None:
    wanted, limit = listing.filter_of(args), terminal.limit_of(args)
    found = listing.find(letters, wanted, whole=args.json)
    if args.json:
        show_json_list(map(listing.as_json, islice(found, limit)))
        return
    rows = list(map(_row, islice(found, limit and limit + 1)))
    headings = "ID", "PARKED", ">FAILURES", "REASON", "DATA"
    show(table(headings, rows[:limit]) if rows else nothing)
    if limit and len(rows) > limit:
        among = "that match" if wanted else f"of {letters.admin.count_dead().total:,}"
        show(f"The newest {limit:,} {among}: --all lists the rest.")


def _show(args: argparse.Namespace, letters: Letters, ids: Sequence[str]) -> int:
    named = {letter.id: letter for letter in letters.read(ids, whole=True)}
    found: Iterable[DeadLetter] = (
        named.values() if ids else listing.find(letters, listing.filter_of(args), whole=True)
    )
    if args.json:
        show_json_list(map(listing.as_json, found))
    else:
        for letter in found:
            show(_in_full(letter))
    missing = [message_id for message_id in ids if message_id not in named]
    for message_id in missing:
        say(f"error: {listing.unknown(args, letters, message_id)}")
    return 2 if missing else 0


def _row(letter: DeadLetter) -> tuple[object, ...]:
    reason, data = shorten(trouble_of(letter), 60), shorten(payload_text(letter), 40)
    return letter.id, moment(letter.parked_at), letter.failures, reason, data


def _in_full(letter: DeadLetter) -> str:
    fields = {
        "id": letter.id,
        "task": letter.task or "",
        "parked": moment(letter.parked_at),
        "reason": letter.reason,
        "cause": "" if letter.cause == letter.reason else letter.cause,
        "delivery": letter.delivery,
        "failures": letter.failures,
        "crashes": letter.crashes,
        "size": counted(letter.size, "byte"),
        "data": payload_text(letter),
        "error": letter.error.rstrip(),
    }
    return labelled(fields, indent=10) + "\n"
