"""`celery`: runs a Celery app's tasks, with the flags of `celery worker`."""

import argparse
import logging
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from supervisor.commands.terminal import say, show
from supervisor.plan import load_app
from workers import config
from workers.contrib.celery.flags import Flags
from workers.core.errors import ConfigurationError

log = logging.getLogger(__name__)

APP = "workers.contrib.celery.worker"
_HELP = "run a Celery app in the place of `celery worker`"
_EPILOG = """\
Each flag means what it means to `celery worker`. Those of the fleet, such as --drain-timeout and
--http, work too."""
# They tune parts of Celery that are replaced.
_NOT_READ = ("--without-gossip", "--without-mingle", "--without-heartbeat")
_NOT_READ_WITH_A_VALUE = ("-O", "--optimization", "--prefetch-multiplier", "--heartbeat-interval")


def add_parser(subparsers: Any) -> None:
    """Only for the list of commands: `parse` reads the flags, of which some have ours' names."""
    subparsers.add_parser("celery", help=_HELP)


def parse(argv: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """Celery's flags, and the words that are left for the fleet."""
    parser = argparse.ArgumentParser(
        prog="python -m supervisor celery", description=_HELP, epilog=_EPILOG, allow_abbrev=False
    )
    add = parser.add_argument
    add("-A", "--app", help="the Celery app")
    add("-Q", "--queues", type=_names, help="consume only these queues")
    add("-X", "--exclude-queues", type=_names, help="all but these")
    add("-I", "--include", type=_names, help="further modules to import")
    add("-c", "--concurrency", type=int, help="how many tasks run at once")
    add("-n", "--hostname", help="the node's name")
    add("-l", "--loglevel", type=str.upper, default="WARNING")
    add("-f", "--logfile")
    add("-E", "--task-events", "--events", action="store_true", default=None)
    add("-P", "--pool", help="prefork, threads or solo")
    add("--time-limit", type=float, metavar="SECONDS")
    add("--soft-time-limit", type=float, metavar="SECONDS")
    add("--max-tasks-per-child", type=int, metavar="N")
    add("--max-memory-per-child", type=int, metavar="KIB")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--check", action="store_true", help="list what would differ; exit 1 if any is wrong")
    instead("--hand-back", action="store_true", help="return all that waits to Celery's own lists")
    add("-B", "--beat", action="store_true", help=argparse.SUPPRESS)
    add("--autoscale", help=argparse.SUPPRESS)
    add("-S", "--statedb", help=argparse.SUPPRESS)
    for flag in _NOT_READ:
        add(flag, dest="unread", action="append_const", const=flag, help=argparse.SUPPRESS)
    for flag in _NOT_READ_WITH_A_VALUE:
        add(flag, dest="unread", action="append", type=partial(_only, flag), help=argparse.SUPPRESS)
    args, rest = parser.parse_known_args(argv)
    if args.concurrency is not None and args.concurrency < 0:
        parser.error("-c must be 1 or more")
    return args, [word for word in rest if word != "worker"]


def prepare(args: argparse.Namespace, loader: config.Loader) -> int | None:
    """Load the app. Returns an exit status, unless the fleet is to run."""
    if not find_spec("celery"):
        raise ConfigurationError("this needs Celery: pip install 'workqueue-supervisor[celery]'")
    Flags.model_validate(vars(args)).hand_down()
    load_app(loader, warn=lambda _: None)
    loaded = import_module(APP)
    notes = [f"{flag} is not read: it has no counterpart here" for flag in args.unread or ()]
    notes += [each.text for each in loaded.findings if not each.is_wrong]
    wrong = [each.text for each in loaded.findings if each.is_wrong]
    if args.check:
        lines = [*(f"wrong: {text}" for text in wrong), *(f"differs: {text}" for text in notes)]
        show("\n".join(lines) or "Nothing in this app would behave differently.")
        return int(bool(wrong))
    if wrong:
        raise ConfigurationError(
            "this app would not work as under Celery:\n- " + "\n- ".join(wrong)
        )
    if args.hand_back:
        return _hand_back(loaded.node)
    for text in notes:
        log.warning("unlike Celery: %s", text)
    return None


def _hand_back(node: Any) -> int:
    from workers.contrib.celery.handing_back import hand_back  # it needs Celery

    any_left = False
    for key, returned, left, dead in hand_back(node):
        show(f"{key}: {returned:,} returned to Celery, and {dead:,} dead letter(s) kept")
        if left:
            any_left = True
            say(
                f"{key}: {left:,} had started or ended when their workers went. For Celery to "
                "hear of them, run this command without --hand-back for a moment, and then again"
            )
    return int(any_left)


def _only(flag: str, value: str) -> str:
    return flag


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
