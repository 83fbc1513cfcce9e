"""Starting, killing and reaping a child process."""

import io
import logging
import os
import signal
import socket
import sys
import weakref
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, NoReturn

from setproctitle import setproctitle

from supervisor.ipc import signals
from supervisor.ipc.channel import Channel
from supervisor.ipc.descendants import kill_group, kill_tree
from supervisor.ipc.output import flush_at_exit
from supervisor.ipc.start_methods import Connection, Pipe, fork_child, spawn_child
from workers.telemetry import log_writer

log = logging.getLogger(__name__)

# A child that kept its parent's ends of the pipes would keep its siblings from seeing end of file.
PARENT_ONLY: weakref.WeakSet[Connection | socket.socket] = weakref.WeakSet()

_LIKELY_CAUSES = {
    signal.SIGKILL: "most likely the kernel ran out of memory, or someone killed it",
    signal.SIGSEGV: "most likely a crash in native code",
    signal.SIGBUS: "most likely a crash in native code, or a mapped file that shrank",
    signal.SIGILL: "most likely native code built for another processor",
    signal.SIGABRT: "most likely native code called abort()",
}


class Child:
    """Runs `main(channel, *args)` as the leader of a process group, so it can be killed whole."""

    def __init__(self, method: str, title: str, main: Callable[..., None], *args: Any) -> None:
        ours, theirs = Pipe()
        PARENT_ONLY.add(ours)
        self.channel = Channel(ours)
        start = spawn_child if method == "spawn" else fork_child
        with theirs, signals.blocked():
            self.pid = start(_enter, title, main, theirs, *args)
        self._status: int | None = None

    def reap(self) -> int | None:
        """The exit status once it has ended, negative for a signal. What it left running dies."""
        if self._status is None:
            try:
                has_ended, status = os.waitpid(self.pid, os.WNOHANG)
            except ChildProcessError:  # the program ignores SIGCHLD, or has reaped it
                has_ended, status = True, 0
            if has_ended:
                self._status = os.waitstatus_to_exitcode(status)
                kill_group(self.pid)
        return self._status

    def signal(self, number: int) -> None:
        if self._status is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self) -> None:
        if self._status is None:
            kill_tree(self.pid)


def reap_strays(own: Collection[int]) -> None:
    """As PID 1 we inherit every orphan in the container."""
    if sys.platform != "linux" or os.getpid() != 1:
        return
    with suppress(ChildProcessError):
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if ended.si_pid in own:
                return
            os.waitpid(ended.si_pid, 0)


def explain_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    if -status not in list(signal.Signals):
        return f"was killed by signal {-status}"
    number = signal.Signals(-status)
    cause = _LIKELY_CAUSES.get(number)
    return f"was killed by {number.name}" + (f" ({cause})" if cause else "")


def _lead_a_group() -> None:
    """A terminal stops a whole background group when one member touches it, so leave it."""
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        os.setpgid(0, 0)
    else:
        os.setsid()
    if os.isatty(0):  # or a subprocess would take the user's keys, and could turn off Ctrl-C
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)


def _enter(title: str, main: Callable[..., None], end: Connection, *args: Any) -> NoReturn:
    status = 1
    try:
        _lead_a_group()
        setproctitle(f"workqueue {title}")
        if isinstance(sys.stdout, io.TextIOWrapper):  # or a kill would lose what was printed
            sys.stdout.reconfigure(line_buffering=True)
        for inherited in list(PARENT_ONLY):
            if inherited not in args:
                inherited.close()
        main(Channel(end), *args)
        status = 0
    except SystemExit as error:
        status = error.code if isinstance(error.code, int) else 1
    except BaseException:
        log.exception("the %s failed", title)
    finally:
        end_child(status)


def end_child(status: int) -> NoReturn:
    """For any thread. A normal exit would wait for those that the app has left running."""
    try:
        log_writer.flush()
        flush_at_exit()
    finally:
        os._exit(status)
