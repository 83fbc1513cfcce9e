"""What `messages` and `dead` share: their filters, and listing, counting and acting on matches."""

import argparse
import base64
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from typing import Any

from supervisor.commands.terminal import Progress, answer, say, show, show_json, table
from supervisor.reports.lists import Filter, Item, Lister, payload_text
from supervisor.reports.partitions import Survey
from supervisor.reports.progress import carry_out
from supervisor.reports.search import Causes, Search, matching
from supervisor.reports.targets import find_queues
from workers.broker.inspect.admin import Admin
from workers.broker.inspect.listing import Outcome
from workers.core.errors import ConfigurationError
from workers.core.text import counted, shorten
from workers.declarations.options import FleetSettings

_FILTERS = {
    "match": ("TEXT", "only those with this in their id, payload or error, in any case"),
    "task": ("NAME", "only this task's"),
    "partition": ("NAME", "only this partition's"),
    "cause": ("TEXT", "only those with this cause, as `causes` shows it"),
}
_SEARCHING = "searched: {:,}"
_WHY_DROPPED = "a newer message with the same debounce key runs instead"
_LEFT_ALONE: dict[Outcome, str] = {
    "running": "running",
    "changed": "failed again meanwhile",
    "successor": "waiting for a running message with the same debounce key",
    "call": "the call of an on_end, which has yet to run",
    "gone": "ended meanwhile",
}


def open_queue(settings: FleetSettings, key: str) -> Admin:
    """A mistyped key must not pass for a queue with nothing wrong."""
    admin = find_queues(settings, [key])[key]
    if not admin.exists():
        say(f"warning: Redis holds nothing of {key}: is that the queue's key? See `status`")
    return admin


def add_filters(parser: argparse.ArgumentParser, *names: str) -> None:
    for name in names:
        metavar, meaning = _FILTERS[name]
        parser.add_argument(f"--{name}", metavar=metavar, type=_not_empty, help=meaning)


def _not_empty(text: str) -> str:
    # An unset variable in a script must not turn an order for some into one for all.
    if not text.strip():
        raise argparse.ArgumentTypeError("must not be empty")
    return text


def filter_of(args: argparse.Namespace) -> Filter:
    return Filter(**{field.name: getattr(args, field.name, None) for field in fields(Filter)})


def chosen_ids(args: argparse.Namespace, lister: Lister) -> list[str]:
    """Empty for `--all`."""
    if bool(args.ids) == args.all:
        raise ConfigurationError(
            f"give either the ids of the {lister.NOUN}s to {args.action}, or --all"
        )
    if args.ids and filter_of(args):
        raise ConfigurationError("a filter goes with --all, not with ids")
    return list(dict.fromkeys(args.ids))


def find(lister: Lister, wanted: Filter, *, whole: bool) -> Iterator[Any]:
    with Progress(_SEARCHING) as progress:
        # The line of progress would mix with JSON that goes to the same terminal as it is found.
        is_quiet = whole and sys.stdout.isatty()
        yield from matching(lister, wanted, None if is_quiet else progress.update, whole=whole)


def show_causes(args: argparse.Namespace, lister: Lister, wanted: Filter, nothing: str) -> None:
    causes = Causes()
    for item in find(lister, wanted, whole=False):
        causes.add(item)
    rows = causes.commonest()
    headings = ">COUNT", "CAUSE", "SAMPLE", "ERROR", "DATA"
    answer(args, rows, table(headings, map(_cause_row, rows)) if rows else nothing)
    if causes.others:
        say(f"{causes.others:,} more have other causes than these {len(causes):,}: use --match")


def _cause_row(row: Mapping[str, Any]) -> tuple[object, ...]:
    sample = row["sample"]
    error = "" if row["cause"].startswith(sample["error"][:80]) else shorten(sample["error"], 80)
    return row["count"], row["cause"], sample["id"], error, shorten(sample["data"], 40)


def complete(search: Search | Survey) -> None:
    with Progress(_SEARCHING) as progress:
        while not search.is_complete:
            progress.update(search.examined)
            search.advance()


def act_on_matches(args: argparse.Namespace, lister: Lister) -> Iterator[tuple[str, Outcome]]:
    """The search ends before the first change, so what arrives during a long order is not hit."""
    search = Search(lister, filter_of(args))
    complete(search)
    with Progress(f"{{:,}} of {search.total:,}") as progress:
        for done, step in enumerate(search.act(args.action, 0, search.total)):
            progress.update(done)
            yield step


def report_order(
    args: argparse.Namespace, lister: Lister, steps: Iterable[tuple[str, Outcome]]
) -> int:
    """Carry out the steps, say what came of them, and return the exit status."""
    verb = lister.VERBS[args.action]
    counts = carry_out(_naming_exceptions(args, lister, steps), verb)
    skipped = {outcome: counts[outcome] for outcome in _LEFT_ALONE}
    if args.json:
        dropped = {"dropped": counts["dropped"]} if args.action == "retry" else {}
        done = {verb.replace(" ", "_"): counts["done"]}
        show_json({"queue": args.key, **done, **dropped, "skipped": skipped})
    else:
        show(f"{verb} {counted(counts['done'], lister.NOUN)} of {args.key}")
        if counts["dropped"]:
            show(f"dropped {counts['dropped']:,}: {_WHY_DROPPED}")
    if args.ids:
        return 2 if counts["gone"] else 1 if counts["done"] < counts.total() else 0
    if getattr(args, "cause", None) and not counts.total():
        say(f"--cause takes a whole cause, as `{args.command} causes {args.key}` shows it")
    for outcome, count in skipped.items():
        if count:
            say(f"skipped {count:,}: {_LEFT_ALONE[outcome]}")
    return 0


def _naming_exceptions(
    args: argparse.Namespace, lister: Lister, steps: Iterable[tuple[str, Outcome]]
) -> Iterator[tuple[str, Outcome]]:
    for message_id, outcome in steps:
        if args.ids and outcome == "gone":
            say(f"error: {unknown(args, lister, message_id)}")
        elif args.ids and outcome == "dropped":
            say(f"dropped {message_id}: {_WHY_DROPPED}")
        elif args.ids and outcome != "done":
            say(f"skipped {message_id}: it is {_LEFT_ALONE[outcome]}")
        yield message_id, outcome


def unknown(args: argparse.Namespace, lister: Lister, message_id: str) -> str:
    return f"{args.key} has no {lister.NOUN} {message_id}: see `{args.command} list {args.key}`"


def as_json(item: Item) -> dict[str, Any]:
    found = item._asdict() | {"data": payload_text(item)}
    del found["stamp"]
    if found["data"].encode() != item.data:
        found["data_base64"] = base64.b64encode(item.data).decode()
    return found
