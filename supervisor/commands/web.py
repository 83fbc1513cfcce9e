"""`web`: the console."""

import argparse
import os
import secrets
import signal
import socket
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from supervisor.commands.terminal import say
from supervisor.ipc.listener import is_loopback, listen
from workers.core.errors import ConfigurationError
from workers.declarations.options import FleetSettings

_PORT = "8080"

_DESCRIPTION = """\
Serve a live page of the fleet's queues, workers, dead letters and jobs. It shows payloads and
can purge them, so it asks for WORKQUEUE_WEB_PASSWORD, with any user name. Without one it serves
only loopback, and prints a URL with a random token, which a script sends as a Bearer token.

  python -m supervisor web
  python -m supervisor web --host 0.0.0.0 --allow-host queues.example.com

It refuses with:
  401  a request that lacks the password, on every path, or the token, but for the page's own files
  403  a Host that is not loopback, its own address, --host or an --allow-host; a foreign Origin
  413  an action of over 64 KiB
  415  an action that is not application/json

A proxy may serve it under a path that ends in /, if it strips that path. One that needs the
Authorization header for itself needs a console with a password.

It reads each queue once a second while any page is open, and otherwise every five. With no app and
no keys it scans for queues every ten. A list reads 20,000 messages at most unless you ask for the
rest, and the last 32 searches are kept in temporary files."""


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("web", help="serve the web console", description=_DESCRIPTION)
    parser.add_argument("keys", metavar="KEY", nargs="*", help="only these queues")
    parser.add_argument("--host", default="127.0.0.1", help="where to listen; default: %(default)s")
    parser.add_argument("--port", help=f"default: $PORT, or else {_PORT}; 0 takes any free one")
    parser.add_argument(
        "--allow-host",
        metavar="NAME",
        action="append",
        default=[],
        help="a name by which browsers reach the console; may hold * and be repeated",
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace, settings: FleetSettings) -> int:
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise ConfigurationError(
            "the console needs the `web` extra: pip install 'workqueue-supervisor[web]'"
        )
    from supervisor.console.server import serve

    host = args.host.strip().strip("[]").lower()
    if not (settings.web_password or is_loopback(host)):
        raise ConfigurationError(
            f"anyone who can reach {host or 'this machine'} could read and purge messages: "
            "set WORKQUEUE_WEB_PASSWORD, or leave out --host to serve this machine only"
        )
    names = [name.strip() for given in args.allow_host for name in given.split(",")]
    token = None if settings.web_password else secrets.token_hex(24)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        listen((host, _port(args.port)), fix="choose another --host or --port") as listener,
    ):
        # Not through `logging`, whose handlers may send it elsewhere.
        say(f"the console is at {_url(listener)}" + (f"#token={token}" if token else ""))
        serve(listener, settings, args.keys or args.queues, (host, *names), token)
    return 0


def _port(flag: str | None) -> int:
    text = (flag or os.environ.get("PORT") or _PORT).strip()
    if not (text.isdecimal() and len(text) <= 5 and int(text) < 65536):
        source = "--port" if flag else "PORT"
        raise ConfigurationError(f"{source} must be a number up to 65535, not {text!r:.40}")
    return int(text)


def _url(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
