"""Reads the command line, runs the fleet or a subcommand, and turns errors into exit statuses."""

import argparse
import os
import signal
import sys
from contextlib import redirect_stdout
from typing import Any, NoReturn

from supervisor.commands import fleet, reload
from supervisor.commands.terminal import say
from supervisor.plan import load_app
from supervisor.reports.targets import server_for
from workers import config
from workers.core.errors import ConfigurationError, InvalidMessageError, WorkqueueError
from workers.core.version import __version__
from workers.redis.address import hide_passwords
from workers.telemetry import logs

# Each flag is named after the setting that it beats.
_FLAGS_OF_EVERY_COMMAND = {
    "app": ("MODULE[,MODULE]", "modules that declare the queues and their consumers"),
    "redis_url": ("URL", "the server; without one, an embedded server in ./.workqueue"),
    "consumer_group": ("NAME", "the streams' consumer group"),
}
_FLAGS_OF_THE_FLEET = {
    "visibility_timeout": ("TIME", "how long a dead host's work waits"),
    "renewal_period": ("TIME", "how often leases are renewed"),
    "max_lease_age": ("TIME", "when an unsettled deferred lease counts as a leak"),
    "poll_interval": ("TIME", "the pace of a closed gate and of the look for expired leases"),
    "warn_timeout": ("TIME", "a handler slower than this is logged"),
    "stall_timeout": ("TIME", "a worker silent for this long is killed"),
    "drain_timeout": ("TIME", "how long work in hand may take after SIGTERM"),
    "http": ("HOST:PORT", "serve /metrics, /healthz and /readyz"),
    "log_level": ("LEVEL", "debug, info, warning or error"),
    "log_format": ("FORMAT", "text or json"),
}

_DESCRIPTION = """\
Run the consumers that your app declares or, with a COMMAND, inspect and steer their queues."""
_EPILOG = """\
examples:
  python -m supervisor --app shop.tasks             run until Ctrl-C or SIGTERM
  python -m supervisor --app shop.tasks --burst     work off what is ready, then end
  python -m supervisor enqueue orders '{"id": 1}'
  python -m supervisor status --watch

A TIME is seconds, or text such as 500ms, 45s or 1h30m. A flag beats the environment
(--drain-timeout is WORKQUEUE_DRAIN_TIMEOUT), which beats --config, which beats [tool.workqueue]
in pyproject.toml. Other users can read a command line, so put a password in REDIS_URL.

SIGTERM, SIGHUP and Ctrl-C let the running messages finish, and a second Ctrl-C does not wait.
SIGUSR1 makes every worker log its stacks. --reload watches the settings files and the Python files
under this folder, and after a failed import waits for the next change."""


def main(argv: list[str]) -> int:
    of_celery, own = None, argv
    if argv[:1] == ["celery"]:
        from supervisor.commands import celery

        of_celery, own = celery.parse(argv[1:])
    args = _parse(own)
    try:
        flags = {
            name: getattr(args, name, None)
            for name in _FLAGS_OF_EVERY_COMMAND | _FLAGS_OF_THE_FLEET
        }
        file = getattr(args, "config", None) or os.environ.get(config.CONFIG_VARIABLE)
        loader = config.Loader(flags, file)
        if of_celery:
            apps = ",".join([celery.APP, *loader.initial.settings.app])
            loader = config.Loader(flags | {"app": apps}, file)
        logs.configure(loader.initial.settings)
        if "run" in args:
            return _run_subcommand(args, loader)
        if args.reload:
            return reload.run([word for word in argv if word != "--reload"], file)
        if of_celery and (status := celery.prepare(of_celery, loader)) is not None:
            return status
        return fleet.run(loader, args.queues, burst=args.burst)
    except WorkqueueError as error:
        say("\n".join([f"error: {error}", *getattr(error, "__notes__", ())]))
        return 2 if isinstance(error, ConfigurationError | InvalidMessageError) else 1
    except (KeyboardInterrupt, SystemExit) as error:
        for note in getattr(error, "__notes__", ()):
            say(note)
        if isinstance(error, SystemExit):
            raise
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE


def _run_subcommand(args: argparse.Namespace, loader: config.Loader) -> int:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            # Unwinding lets go of the embedded server, where dying would leave it running.
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    with redirect_stdout(sys.stderr):  # what the app prints must not spoil --json
        loaded = load_app(loader, warn=lambda warning: say(f"warning: {warning}"))
    keys = [args.key] if getattr(args, "key", None) else getattr(args, "keys", [])
    with server_for(loaded, keys, announce=say) as served:
        exit_status: int = args.run(args, served.settings)
        sys.stdout.flush()
        return exit_status


def _parse(argv: list[str]) -> argparse.Namespace:
    args, rest = _fleet_parser(add_help=False).parse_known_args(argv)
    if not rest:
        return args
    parser = _fleet_parser(add_help=True)
    parser.add_argument(
        "--version", action="version", version=f"workqueue-supervisor {__version__}"
    )
    # Not at the top, or every replica would keep in memory what only the commands use.
    from supervisor.commands import catalogue

    catalogue.add_commands(parser, asked=rest[0])
    if "--" not in rest:
        rest.sort(key="--json".__eq__)  # argparse takes no optional positional after a flag
    parser.parse_args(rest, args)
    if "run" in args and (args.burst or args.reload):
        parser.error("--burst and --reload run the fleet, and go with no command")
    return args


def _fleet_parser(*, add_help: bool) -> argparse.ArgumentParser:
    parser = _Parser(
        prog="python -m supervisor",
        usage="%(prog)s [options] [COMMAND ...]",
        description=_DESCRIPTION,
        epilog=_EPILOG,
        add_help=add_help,
    )
    group = parser.add_argument_group("running the fleet")
    group.add_argument(
        "--queues", metavar="KEY[,KEY]", type=_keys, default=(), help="run only these queues"
    )
    ending = group.add_mutually_exclusive_group()
    ending.add_argument("--burst", action="store_true", help="end once nothing is ready or running")
    ending.add_argument("--reload", action="store_true", help="restart when source files change")
    _add_flags(group, _FLAGS_OF_THE_FLEET)
    return parser


class _Parser(argparse.ArgumentParser):
    """Subparsers are of this class too, so each one's help lists the common flags."""

    def __init__(self, **options: Any) -> None:
        options.setdefault("formatter_class", argparse.RawDescriptionHelpFormatter)
        options.setdefault("allow_abbrev", False)
        super().__init__(**options)
        group = self.add_argument_group("options of every command")
        _add_flags(group, _FLAGS_OF_EVERY_COMMAND | {"config": ("FILE", "a TOML file of settings")})

    def error(self, message: str) -> NoReturn:
        message = " ".join(hide_passwords(w) if "://" in w else w for w in message.split(" "))
        say(f"error: {message}\nSee `{self.prog} --help`.")
        self.exit(2)


def _add_flags(group: argparse._ArgumentGroup, flags: dict[str, tuple[str, str]]) -> None:
    for name, (metavar, meaning) in flags.items():
        flag = "--" + name.replace("_", "-")
        group.add_argument(flag, metavar=metavar, help=meaning, default=argparse.SUPPRESS)


def _keys(text: str) -> tuple[str, ...]:
    if keys := tuple(dict.fromkeys(key.strip() for key in text.split(",") if key.strip())):
        return keys
    raise argparse.ArgumentTypeError("name at least one queue")
