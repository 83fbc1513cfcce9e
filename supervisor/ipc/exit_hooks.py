"""Runs `atexit` hooks in a worker, which shares what the app's import made with other processes.

An agent's hook must run in each worker, to send what that one has recorded. But a hook that cleans
up would do so under the siblings' feet, and nothing tells the two apart beforehand. So a hook from
the import is ended at its first step that would destroy something shared. The supervisor has the
same hook, and runs it to its end when the workers have gone.
"""

import atexit
import logging
import os
import signal
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

log = logging.getLogger(__name__)

# Python has no public way to run these, or to list the finalizers.
run_all: Callable[[], None] = atexit._run_exitfuncs  # noqa: SLF001
_finalize: Any = weakref.finalize

_CREATIONS = {"open", "os.mkdir"}
_REMOVALS = {"os.remove", "os.rmdir", "shutil.rmtree"}
_SIGNALS = {"os.kill", "os.killpg"}
_PROGRAMS = {"subprocess.Popen", "os.system", "os.posix_spawn"}


class _LeftToSupervisor(BaseException):
    """Not an Exception, since what follows in the hook would be more of the same."""


class _TimeUp(BaseException):
    pass


def disown_finalizers() -> None:
    """First in a worker: an inherited object, such as a `TemporaryDirectory`, is the parent's."""
    for finalizer in list(_finalize._registry):  # noqa: SLF001
        finalizer.atexit = False


class ExitHooks:
    """Made once the app is imported. Hooks that are registered later are the worker's own."""

    def __init__(self) -> None:
        self._is_guarding = False
        self._created: set[str] = set()
        # Hooks run in reverse, so this one runs between the two kinds. No alarm can interrupt it.
        atexit.register(setattr, self, "_is_guarding", True)

    def run(self, has_time: Callable[[], bool], pace: float) -> None:
        """On the main thread. `has_time` is asked every `pace`, and a no ends the current hook."""
        finalize_all = _finalize._exitfunc  # noqa: SLF001
        # Finalizers go last and unguarded, and the log is closed as the process ends.
        atexit.unregister(finalize_all)
        atexit.unregister(logging.shutdown)
        for name in ("multiprocess.util", "multiprocessing.util"):
            if module := sys.modules.get(name):  # it would wait for the parent's children
                atexit.unregister(module._exit_function)  # noqa: SLF001
        sys.unraisablehook = self._report
        sys.addaudithook(self._audit)  # only now, since it slows all code and cannot be removed
        with suppress(_TimeUp), _interrupted_unless(has_time, pace):
            try:
                run_all()
            finally:
                self._is_guarding = False
            finalize_all()

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if not self._is_guarding:
            return
        if event in _CREATIONS and (path := _path(args[0])) and not os.path.lexists(path):
            self._created.add(path)
        elif (
            (event in _REMOVALS and self._is_shared(_path(args[0])))
            or (event in _SIGNALS and args[1] and not _is_own_process(args[0]))
            or event in _PROGRAMS
        ):
            raise _LeftToSupervisor(event)

    def _is_shared(self, path: str) -> bool:
        return os.path.lexists(path) and path not in self._created

    @staticmethod
    def _report(failure: "sys.UnraisableHookArgs") -> None:
        error = failure.exc_value
        # Python 3.13 names the hook in the message instead.
        hook = getattr(failure.object, "__qualname__", None) or failure.err_msg
        if isinstance(error, _LeftToSupervisor):
            log.debug("an exit hook (%s) is left to the supervisor, as it calls %s", hook, error)
        elif isinstance(error, _TimeUp):
            log.warning("an exit hook (%s) is cut short at the drain deadline", hook)
        else:
            log.error("an exit hook (%s) failed", hook, exc_info=error)


@contextmanager
def _interrupted_unless(has_time: Callable[[], bool], pace: float) -> Iterator[None]:
    def ask(*_: object) -> None:
        may_go_on = has_time()
        signal.setitimer(signal.ITIMER_REAL, pace)
        if not may_go_on:
            raise _TimeUp

    signal.signal(signal.SIGALRM, ask)
    signal.setitimer(signal.ITIMER_REAL, pace)
    try:
        yield
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        signal.setitimer(signal.ITIMER_REAL, 0)


def _path(named: Any) -> str:
    """Empty for a file descriptor."""
    return "" if isinstance(named, int) else os.path.abspath(os.fsdecode(named))


def _is_own_process(pid: int) -> bool:
    return any(each.pid == pid for each in psutil.Process().children(recursive=True))
