"""Every command. Each is a module with an `add_parser`, which names the function that runs it."""

import argparse
import difflib
from collections.abc import Collection

from supervisor.commands import (
    celery,
    dead,
    doctor,
    enqueue,
    flatten,
    jobs,
    joins,
    messages,
    pause,
    schedules,
    status,
    tasks,
    web,
)

_COMMANDS = (
    *(enqueue, status, tasks, pause, messages, dead, jobs, joins, schedules),
    *(flatten, doctor, web, celery),
)
# What other tools call them.
_OTHER_WORDS = {
    **dict.fromkeys(("peek", "list", "ls", "inspect", "failing"), "messages list"),
    **dict.fromkeys(("dlq", "failed"), "dead list"),
}


def add_commands(parser: argparse.ArgumentParser, asked: str) -> None:
    """Ends with a hint if the word that was `asked` for is no command."""
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", prog=parser.prog)
    for command in _COMMANDS:
        command.add_parser(subparsers)
    if asked.isalpha() and asked not in subparsers.choices:
        parser.error(f"there is no command {asked!r}: {_hint(asked.lower(), subparsers.choices)}")


def _hint(word: str, commands: Collection[str]) -> str:
    known = {name: name for name in commands} | _OTHER_WORDS
    if nearest := difflib.get_close_matches(word, known, n=1):
        return f"did you mean {known[nearest[0]]}?"
    return f"the commands are {', '.join(commands)}"
