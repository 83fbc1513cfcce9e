"""What `messages` and `dead` share: their filters, and finding, counting and showing matches."""

import argparse
import base64
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields
from itertools import islice
from typing import Any

from supervisor.commands.terminal import (
    Progress,
    answer,
    limit_of,
    say,
    show,
    show_json_list,
    table,
)
from supervisor.reports.contents import (
    Item,
    celery_task,
    ending_call,
    gist,
    headers_of,
    other_fields,
    particulars,
    payload_text,
)
from supervisor.reports.lists import Filter, Lister
from supervisor.reports.lookup import look_up, own_ids
from supervisor.reports.partitions import Survey
from supervisor.reports.search import Causes, Search, matching
from supervisor.reports.targets import admin_of
from workers.broker.inspect.admin import Admin
from workers.broker.inspect.dead import DeadLetter
from workers.core.errors import ConfigurationError
from workers.core.text import counted, shorten
from workers.declarations.options import FleetSettings

_FILTERS = {
    "match": (
        "TEXT",
        "only those with this in their id, payload, error, result, headers, partition, join's id "
        "or steps' names, in any case",
    ),
    "task": ("NAME", "only this task's"),
    "partition": ("NAME", "only this partition's"),
    "cause": ("TEXT", "only those with this cause, as `causes` shows it"),
}
_SEARCHING = "searched: {:,}"


def open_queue(settings: FleetSettings, key: str) -> Admin:
    """A mistyped key must not pass for a queue with nothing wrong."""
    admin = admin_of(settings, key)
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
    return own_ids(lister, list(dict.fromkeys(args.ids)))


def find(lister: Lister, wanted: Filter, *, whole: bool) -> Iterator[Any]:
    with Progress(_SEARCHING) as progress:
        # The line of progress would mix with JSON that goes to the same terminal as it is found.
        is_quiet = whole and sys.stdout.isatty()
        yield from matching(lister, wanted, None if is_quiet else progress.update, whole=whole)


def show_list(
    args: argparse.Namespace,
    lister: Lister,
    json_of: Callable[[Any], object],
    row_of: Callable[[Any], Mapping[str, object]],
    nothing: str,
) -> int | None:
    """Returns the limit, if that has cut a table short. A table has no empty column."""
    found, limit = find(lister, filter_of(args), whole=args.json), limit_of(args)
    if args.json:
        show_json_list(map(json_of, islice(found, limit)))
    elif rows := list(map(row_of, islice(found, limit))):
        has_more = next(found, None) is not None
        headings = [name for name in rows[0] if any(row[name] != "" for row in rows)]
        show(table(headings, [[row[name] for name in headings] for row in rows]))
        return limit if has_more else None
    else:
        show(nothing)
        if args.match and (elsewhere := whereabouts(args, lister, args.match)):
            show(f"One has that id, and {elsewhere}")
    return None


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


def unknown(args: argparse.Namespace, lister: Lister, message_id: str) -> str:
    lack = f"{args.key} has no {lister.NOUN} {message_id}"
    return f"{lack}: {whereabouts(args, lister, message_id) or _where_to_look(args)}"


def _where_to_look(args: argparse.Namespace) -> str:
    hint = f"see `{args.command} list {args.key}`"
    return hint if args.command == "dead" else f"{hint}. Only keep_result keeps one that has ended"


def whereabouts(args: argparse.Namespace, lister: Lister, message_id: str) -> str | None:
    """For an id that is not in the list where it was looked for."""
    if not (item := look_up(lister.admin, message_id)):
        return None
    if isinstance(item, DeadLetter):
        return f"it has been parked: see `dead show {args.key} {message_id}`"
    return f"its state is {item.state}: see `messages show {args.key} {message_id}`"


def data_cell(item: Item) -> str:
    return shorten(gist(item), 80 if ending_call(item) else 40)


def identity_of(item: Item) -> dict[str, object]:
    """How `show` begins."""
    task, join = celery_task(item), item.join
    return {
        "id": item.id,
        "celery id": task.id if task else "",
        "task": item.task or "",
        "purpose": ending_call(item) or "",
        "args": task.args if task else "",
        "kwargs": task.kwargs if task else "",
        "partition": item.partition or "",
        "join": f"{join.id}, as {'a' if join.role == 'member' else 'its'} {join.role}"
        if join
        else "",
    }


def contents_of(item: Item) -> dict[str, object]:
    """How `show` goes on."""
    cut = "" if len(item.data) == item.size else f", of which {len(item.data):,} are kept"
    return {
        "steps done": ", ".join(item.steps),
        "headers": _lines(headers_of(item)),
        "fields": _lines(other_fields(item)),
        "size": counted(item.size, "byte") + cut if item.size or item.data else "",
        "data": payload_text(item),
    }


def _lines(values: Mapping[str, str]) -> str:
    return "\n".join(f"{name}: {value}" for name, value in values.items())


def as_json(item: Item) -> dict[str, Any]:
    found = item._asdict() | particulars(item) | {"data": payload_text(item)}
    del found["stamp"]
    if found["data"].encode() != item.data:
        found["data_base64"] = base64.b64encode(item.data).decode()
    return found
