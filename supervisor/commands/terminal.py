"""Writes for people and for scripts. Text from Redis or a file never steers the terminal."""

import argparse
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Self

from workers.core.clock import monotonic
from workers.telemetry.logs import escape

_ROWS = 50


def say(text: str) -> None:
    """A remark or an error, on standard error, where it cannot spoil a command's result."""
    print(_safe(text), file=sys.stderr, flush=True)


def show(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(_safe(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def show_json(result: object) -> None:
    print(json.dumps(result), flush=True)


def show_json_list(objects: Iterable[object]) -> None:
    """One at a time, however many there are."""
    sys.stdout.write("[")
    for place, each in enumerate(objects):
        sys.stdout.write((",\n" if place else "") + json.dumps(each))
    sys.stdout.write("]\n")


def answer(args: argparse.Namespace, result: object, text: str) -> None:
    """The `result` under `--json`, and otherwise the `text`."""
    if args.json:
        show_json(result)
    else:
        show(text)


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")


def add_actions(parser: argparse.ArgumentParser, **summaries: str) -> dict[str, Any]:
    """A parser for each action of a command, with `--json`, and with `--limit` for `list`."""
    group = parser.add_subparsers(title="actions", metavar="ACTION", dest="action", required=True)
    actions = {
        name: group.add_parser(name, help=text, description=text)
        for name, text in summaries.items()
    }
    add_limit(actions["list"])
    for action in actions.values():
        add_json_flag(action)
    return actions


def add_limit(parser: argparse.ArgumentParser) -> None:
    meaning = f"default: {_ROWS}, or all with --json"
    parser.add_argument("--limit", metavar="N", type=_positive, help=meaning)


def limit_of(args: argparse.Namespace) -> int | None:
    wants_all = args.json or getattr(args, "all", False)
    return args.limit or (None if wants_all else _ROWS)


def _positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A heading that begins with `>` has its column set to the right."""
    lines = [[heading.lstrip(">") for heading in headings]]
    lines += [[_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if heading.startswith(">") else cell.ljust(width)
            for cell, width, heading in zip(line, widths, headings, strict=True)
        ).rstrip()
        for line in lines
    )


def labelled(fields: Mapping[str, object], indent: int) -> str:
    """A line for each field that is not empty, with a value's later lines under its first."""
    lines = (
        f"{name:<{indent}}{value}" for name, value in fields.items() if value not in ("", None)
    )
    return "\n".join(line.replace("\n", "\n" + " " * indent) for line in lines)


class Progress:
    """One line that is rewritten on a terminal, and a line now and then in a log."""

    def __init__(self, template: str) -> None:
        self._template = template
        self._on_terminal = sys.stderr.isatty()
        self._period = 0.1 if self._on_terminal else 1.0
        self._due = monotonic() + (0 if self._on_terminal else self._period)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.clear()

    def update(self, count: int) -> None:
        if (now := monotonic()) >= self._due:
            self._due = now + self._period
            end = "\r" if self._on_terminal else "\n"
            print(self._template.format(count), end=end, file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._on_terminal:
            print("\x1b[K", end="", file=sys.stderr, flush=True)


def moment(epoch_seconds: float | None) -> str:
    if epoch_seconds is None:
        return ""
    try:
        return datetime.fromtimestamp(epoch_seconds, UTC).strftime("%Y-%m-%d %H:%M:%SZ")
    except (ValueError, OverflowError, OSError):  # a producer may give an entry any id
        return f"{epoch_seconds:.0f}"


def _cell(value: object) -> str:
    return f"{value:,}" if isinstance(value, int) else escape(str(value)).replace("\t", " ")


def _safe(text: str) -> str:
    return "\n".join(map(escape, text.split("\n")))
