"""`dead list|causes|show|retry|purge`."""

import argparse
from collections.abc import Iterable, Sequence
from typing import Any

from supervisor.commands import listing, orders, terminal
from supervisor.commands.terminal import labelled, moment, say, show, show_json_list
from supervisor.reports.contents import known_id
from supervisor.reports.lists import Letters, trouble_of
from workers.broker.inspect.dead import DeadLetter
from workers.core.text import shorten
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

Purging a member that its join still waits for fails that join, and a warning names it.

--all leaves alone what is parked later. An unknown id makes the exit status 2, once the others
are done. With --json, `list` and `show` print id, data (and data_base64 unless it is UTF-8), size,
reason, cause, error, task, failures, crashes, delivery, parked_at, partition, headers and fields;
steps, which names those that are done; and join, celery and on_end, as in `messages --help`."""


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
        listing.add_filters(action, "match", "task", "partition")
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
        if limit := listing.show_list(args, letters, listing.as_json, _row, nothing):
            among = "that match" if wanted else f"of {admin.count_dead().total:,}"
            show(f"The newest {limit:,} {among}: --all lists the rest.")
        return 0
    if args.action == "causes":
        listing.show_causes(args, letters, wanted, nothing)
        return 0
    if args.action == "show":
        return _show(args, letters, listing.chosen_ids(args, letters))
    if args.ids or wanted or not args.all:
        return orders.give(args, letters, args.action)
    cutoff = admin.count_dead().cutoff
    if args.action == "purge":
        orders.searched(letters, wanted, args.action)  # only for its warnings
    return orders.report(args, letters, admin.clear_dead_until(args.action, cutoff))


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


def _row(letter: DeadLetter) -> dict[str, object]:
    return {
        "ID": known_id(letter),
        "PARKED": moment(letter.parked_at),
        "TASK": letter.task or "",
        "PARTITION": shorten(letter.partition or "", 40),
        ">FAILURES": letter.failures,
        "REASON": shorten(trouble_of(letter), 60),
        "DATA": listing.data_cell(letter),
    }


def _in_full(letter: DeadLetter) -> str:
    fields = {
        **listing.identity_of(letter),
        "parked": moment(letter.parked_at),
        "reason": letter.reason,
        "cause": "" if letter.cause == letter.reason else letter.cause,
        "delivery": letter.delivery,
        "failures": letter.failures,
        "crashes": letter.crashes,
        **listing.contents_of(letter),
        "error": letter.error.rstrip(),
    }
    return labelled(fields, indent=12) + "\n"
