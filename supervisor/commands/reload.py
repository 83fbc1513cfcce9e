"""`--reload`: runs the fleet in a child, which is drained and replaced when a file changes.

This process never imports the app, so no mistake in the app can end it.
"""

import logging
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from types import FrameType

from workers.core.errors import ConfigurationError
from workers.redis import embedded

log = logging.getLogger(__name__)

_TICK_MILLIS = 200


def run(argv: list[str], settings_file: str | None) -> int:
    fleet = _Fleet(argv)
    with ExitStack() as held:
        try:
            for changed in _changes(settings_file):
                if changed:
                    log.info("%s changed: draining, then starting again", min(changed))
                    with suppress(ConfigurationError):
                        # Producers keep the server that the fleet started, also while it is down.
                        embedded.url_of_running_server()
                        held.enter_context(embedded.serving())
                    fleet.drain()
                if fleet.is_told_to_stop:
                    break
                # The first start waits for the first tick, so that no change goes unseen.
                if changed or not fleet.has_started:
                    fleet.start()
                fleet.report_if_ended()
        finally:
            status = fleet.drain()
    return status


def _changes(settings_file: str | None) -> Iterator[set[str]]:
    """The source and settings files that changed, or none at each tick."""
    try:
        import watchfiles
    except ImportError:
        raise ConfigurationError(
            "--reload needs watchfiles: run `pip install 'workqueue-supervisor[reload]'`"
        ) from None
    logging.getLogger("watchfiles").setLevel(logging.WARNING)
    here = Path.cwd()
    settings = {Path(name).resolve() for name in ("pyproject.toml", settings_file) if name}
    is_source = watchfiles.PythonFilter()

    def matters(change: watchfiles.Change, path: str) -> bool:
        return Path(path) in settings or is_source(change, os.path.relpath(path, here))

    for changes in watchfiles.watch(
        here,
        *(file for file in settings if not file.is_relative_to(here)),
        watch_filter=matters,
        rust_timeout=_TICK_MILLIS,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    ):
        yield {os.path.relpath(path, here) for _, path in changes}


class _Fleet:
    def __init__(self, argv: list[str]) -> None:
        self.is_told_to_stop = False
        self.has_started = False
        self._command = [sys.executable, "-m", "supervisor", *argv]
        self._process: subprocess.Popen[bytes] | None = None
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
            signal.signal(number, self._pass_on)

    def start(self) -> None:
        self.has_started = True
        self._process = subprocess.Popen(
            self._command,
            # Cached bytecode would hide an edit that keeps the file's size and second.
            env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
            start_new_session=True,  # so that it hears each Ctrl-C once, from here
        )

    def drain(self) -> int:
        if self._process is None:
            return 0
        self._process.terminate()
        status, self._process = self._process.wait(), None
        return max(status, 0)

    def report_if_ended(self) -> None:
        if self._process and self._process.poll() is not None and not self.is_told_to_stop:
            log.warning("the fleet ended with status %d: waiting for a change", self.drain())

    def _pass_on(self, number: int, frame: FrameType | None) -> None:
        self.is_told_to_stop |= number != signal.SIGUSR1
        if self._process:
            self._process.send_signal(signal.SIGTERM if number == signal.SIGHUP else number)
